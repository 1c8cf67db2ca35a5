"""The bootstrap of the canonical axes, aligned with those of the full sample."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon
from jaxfda._core.results import (
    Replicates,
    all_finite,
    count_failures,
    either,
    first_failure,
    raise_if_failed,
    replace,
    spoil,
    static,
)
from jaxfda._runtime.chunks import chunk_size, map_chunks
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.parallel import parallel_map
from jaxfda._runtime.workers import Devices
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_count, as_key, check_choice
from jaxfda._validation.weights import NO_DF, weigh
from jaxfda.mslca.blocks import Blocks, Layout
from jaxfda.mslca.fitting import Analysis, fit_problem
from jaxfda.mslca.inputs import Problem, as_problem, inference_status
from jaxfda.mslca.operator import Axes, Sizes, find_axes, same_block, whiten_blocks
from jaxfda.robust.estimators import Estimator
from jaxfda.robust.linearised import Linearised, check_influence_memory, linearise
from jaxfda.robust.refits import WarmStart, refit_rows, require_room, warm_start
from jaxfda.simulate.resampling import Units, as_clusters, block_size, resample_weights
from jaxfda.status import Status

USE_FAST = (
    "Many resamples of a small sample are exact fits; the fast bootstrap, method='fast', has none"
)


class Bootstrap(Replicates):
    """Resampled axes, each matched in order and sign to an axis of `fit`.

    Attributes:
        eigenvalues: (B, q). After a swap of axes, a row is no longer descending.
        directions: (B, q, q).
        loadings: (B, q, q).
        status: `Status` codes (B,). A failed resample is NaN.
        fit: The full-sample `Analysis`.
    """

    eigenvalues: Array
    directions: Array
    loadings: Array
    fit: Analysis
    x: Array
    units: Units
    method: str = static()

    def _summary(self) -> str:
        unit = "row" if self.units.clusters is None else "cluster"
        kind = (
            "Fast and robust bootstrap"
            if self.method == "fast"
            else "Bootstrap of converged refits"
        )
        is_degenerate = np.isin(self.status, (Status.EXACT_FIT, Status.TOO_FEW_ROWS)).any()
        advice = f"\n{USE_FAST}." if is_degenerate else ""
        return f"{kind} by {unit}: {count_failures(self.status)}{advice}\n\n{self.fit}"


def bootstrap(
    key: Array,
    x: Data,
    blocks: Blocks = None,
    *,
    n_resamples: int = 1999,
    method: str = "refit",
    clusters: Data | None = None,
    devices: Devices = None,
    **options: Any,
) -> Bootstrap:
    """Resample the rows, for `bootstrap_interval`. Reduced blocks keep their components fixed.

    Args:
        key: A JAX key for the resamples. The full-sample fit uses the fixed key.
        x: As in `fit`.
        blocks: As in `fit`.
        n_resamples: B.
        method: "refit" iterates each resample to convergence. "fast" is the fast and robust
            bootstrap: one linear step in the logarithm of the scatter. It can't fail, and a
            resample that is rich in outliers can't break it. Use it below about n = 6q.
        clusters: A label for each row, such as its subject. Whole clusters are then drawn.
        devices: Where an eager call runs, as in `simulate.replicate`.
        **options: The options of `fit`.

    Raises:
        FitError: In an eager call, if the full sample has no fit. A failed resample raises nothing.

    Examples:
        >>> import jax
        >>> from jaxfda import mslca
        >>> x = jax.random.normal(jax.random.key(0), (200, 5))
        >>> mslca.bootstrap(jax.random.key(1), x, (2, 3), n_resamples=99).directions.shape
        (99, 5, 5)
    """
    check_choice(method, "method", "refit", "fast")
    key, n_resamples = as_key(key), as_count(n_resamples, "n_resamples")
    problem = as_problem(x, blocks, **options)
    clusters = as_clusters(clusters, len(problem.x), problem.row_labels)
    return resample_problem(key, problem, clusters, n_resamples, method, devices)


def resample_problem(
    key: Array,
    problem: Problem,
    clusters: Array | None,
    n_resamples: int,
    method: str,
    devices: Devices,
) -> Bootstrap:
    require_room(n_resamples, problem.x)
    if method == "fast":
        check_influence_memory(problem.x)
    units = Units(problem.weights, clusters)
    fit = fit_problem(problem)
    shared = _prepare(key, problem.x, units, unlabelled(fit), problem.layout.sizes, method)
    raise_if_failed(replace(fit, status=shared.status), lambda _: NO_DF)
    static_options: dict[str, Any] = {"estimator": problem.estimator, "sizes": problem.layout.sizes}
    axes, status = parallel_map(
        _resample, shared, np.arange(n_resamples), devices=devices, **static_options
    )
    return Bootstrap(status, *axes, fit, problem.x, units, method)


def unlabelled(fit: Analysis) -> Analysis:
    """The fit without its names, which would otherwise be compiled into a kernel."""
    estimate = replace(fit.estimate, names=None)
    return replace(fit, estimate=estimate, reductions=(), layout=Layout(()), source=Layout(()))


class _Shared(NamedTuple):
    key: Array
    units: Units
    start: WarmStart
    linearised: Linearised | None
    reference: Array
    """Φα of the full sample, whose product with a resample's α gives the cosines between them."""
    status: Array


@kernel("sizes", "method")
def _prepare(
    key: Array, x: Array, units: Units, fit: Analysis, sizes: Sizes, method: str
) -> _Shared:
    assert fit.estimate is not None
    start, linearised = warm_start(x, units.weights, fit.estimate), None
    if method == "fast":
        linearised = linearise(start, weigh(x, units.weights).shares, fit.estimate.estimator)
    reference = jnp.where(same_block(sizes), fit.scatter, 0) @ fit.directions
    return _Shared(
        key, units, start, linearised, reference, inference_status(fit.status, fit.estimate)
    )


def _resample(
    shared: _Shared, indices: Array, estimator: Estimator, sizes: Sizes
) -> tuple[Axes, Array]:
    n, q = shared.start.z.shape

    def aligned_axes(scatter: Array) -> Axes:
        return _align(find_axes(whiten_blocks(scatter, sizes), sizes)[0], shared.reference)

    def of_block(indices: Array) -> tuple[Axes, Array]:
        weights = resample_weights(shared.key, indices, shared.units, n)
        if shared.linearised is None:
            refits = refit_rows(shared.start, weights, estimator)
            scatters, status = refits.scatter, either(shared.status, refits.status)
        else:
            scatters, status = shared.linearised.resampled_scatters(weights), shared.status
        size = chunk_size(4 * q * q * scatters.itemsize, len(indices), least=256)
        axes = map_chunks(jax.vmap(aligned_axes), scatters, size)
        status = either(status, first_failure((~all_finite(axes, 1), Status.IMPRECISE)))
        return spoil(axes, status), status

    return map_chunks(of_block, indices, block_size(n, len(indices)))


def _align(axes: Axes, reference: Array) -> Axes:
    """Match the axes to the reference's, closest pair first, and point them the same way."""
    cosines = lax.stop_gradient(reference.T @ axes.directions)
    q = len(cosines)
    places = jnp.arange(q * q, dtype=cosines.dtype).reshape(q, q)

    def match(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        closeness, matches = state
        # Two blocks give axes in ± pairs, so ties are exact, and rounding mustn't break them.
        is_closest = closeness >= closeness.max() - epsilon(closeness) ** 0.5
        is_best = places == jnp.min(places, where=is_closest, initial=q * q)
        is_taken = is_best.any(axis=0, keepdims=True) | is_best.any(axis=1, keepdims=True)
        return jnp.where(is_taken, -1, closeness), matches | is_best

    _, matches = lax.fori_loop(0, q, match, (jnp.abs(cosines), jnp.zeros((q, q), bool)))
    permutation = matches.T.astype(cosines.dtype)
    signed = jnp.where(cosines.T < 0, -permutation, permutation)
    return Axes(axes.eigenvalues @ permutation, axes.directions @ signed, axes.loadings @ signed)
