"""Standard errors from the rows' influence, and bootstrap intervals."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from jaxfda._core.intervals import INVERSION, Interval, bootstrap_status, explain_bootstrap
from jaxfda._core.numerics import epsilon, safe_divide, safe_sqrt
from jaxfda._core.ranks import order_statistics, sort_rows
from jaxfda._core.results import Result, raise_if_failed, replace, spoil, static
from jaxfda._core.text import Names, labels, table
from jaxfda._runtime.chunks import chunk_size
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.routes import get_devices, get_route
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_level, check_choice
from jaxfda._validation.weights import NO_DF, weigh
from jaxfda.mslca.blocks import Blocks
from jaxfda.mslca.fitting import Analysis, fit_problem
from jaxfda.mslca.inputs import as_problem, inference_status
from jaxfda.mslca.inversion import bound_eigenvalues
from jaxfda.mslca.operator import Axes, Sizes, find_axes, tied_axes, whiten_blocks
from jaxfda.mslca.resampling import USE_FAST, Bootstrap, unlabelled
from jaxfda.robust.linearised import check_influence_memory, linearise
from jaxfda.robust.refits import warm_start
from jaxfda.simulate.resampling import Units, as_clusters

_METHOD_NAMES = {"inversion": INVERSION, "bca": "BCa", "percentile": "percentile"}

_MAX_CPU_WORK = 5e10
"""Of n·q⁴. Two cores take about a minute for it."""


class StandardErrors(Result):
    """Asymptotic standard errors. The direction and loadings of a tied eigenvalue have none: NaN.

    Attributes:
        eigenvalues: (q,).
        directions: (q, q).
        loadings: (q, q).
        status: A `Status` code.
        names: The columns' labels, if they had any.
    """

    eigenvalues: Array
    directions: Array
    loadings: Array
    names: Names = static(default=None)

    def _summary(self) -> str:
        columns = {"": labels(self.names, len(self.eigenvalues))}
        columns |= {"direction 1": self.directions[:, 0], "loading 1": self.loadings[:, 0]}  # type: ignore[dict-item]
        eigenvalues = " ".join(f"{value:.3f}" for value in np.asarray(self.eigenvalues))
        title = "Asymptotic standard errors, with directions in the columns' own units"
        caveat = "They hold for well separated eigenvalues; bootstrap_interval covers any."
        return f"{title}\n\neigenvalues {eigenvalues}\n{caveat}\n\n{table(columns)}"


def standard_errors(
    x: Data, blocks: Blocks = None, *, clusters: Data | None = None, **options: Any
) -> StandardErrors:
    """Sandwich standard errors of the axes, from the fit's own derivative in each row's weight.

    They assume no law. `clusters` is as in `bootstrap`, and the other arguments are as in `fit`.
    """
    problem = as_problem(x, blocks, **options)
    units = Units(problem.weights, as_clusters(clusters, len(problem.x), problem.row_labels))
    check_influence_memory(problem.x)
    n, q = problem.x.shape
    if n * q**4 > _MAX_CPU_WORK and get_route(get_devices(problem.x)[0]) == "cpu":
        raise ValueError(
            f"standard errors of {n:,} rows and {q} columns would take minutes on a CPU, since "
            f"n·q⁴ exceeds {_MAX_CPU_WORK:.0e}; use mslca.bootstrap, or reduce the blocks"
        )
    fit = fit_problem(problem)
    errors = _standard_errors(problem.x, units, unlabelled(fit), problem.layout.sizes)
    raise_if_failed(errors, lambda _: NO_DF)
    return replace(errors, names=problem.layout.columns)


@kernel("sizes")
def _standard_errors(x: Array, units: Units, fit: Analysis, sizes: Sizes) -> StandardErrors:
    squares, _ = _influence_sums(x, units, fit, sizes, lambda axes: axes)
    eigenvalues, directions, loadings = map(safe_sqrt, squares)
    status = inference_status(fit.status, fit.estimate)
    unless_tied = jnp.where(tied_axes(fit.eigenvalues), jnp.nan, 0).astype(x.dtype)[None]
    return spoil(
        StandardErrors(status, eigenvalues, directions + unless_tied, loadings + unless_tied),
        status,
    )


def _influence_sums(
    x: Array, units: Units, fit: Analysis, sizes: Sizes, pick: Any
) -> tuple[Any, Any]:
    """The sums of the squares and of the cubes of the units' contributions to `pick(axes)`."""
    assert fit.estimate is not None
    sample, (n, q) = weigh(x, units.weights), x.shape
    linearised = linearise(
        warm_start(x, units.weights, fit.estimate), sample.shares, fit.estimate.estimator
    )
    contributions, copies = linearised.influence / sample.size, sample.shares * sample.size
    if units.clusters is not None:
        contributions = jax.ops.segment_sum(contributions * copies[:, None], units.clusters, n)
        copies = jnp.ones_like(copies)
    _, push = jax.linearize(
        lambda v: pick(find_axes(whiten_blocks(v, sizes), sizes)[0]), fit.scatter
    )

    # Once for each entry of the scatter, after which each row's change is a matrix product.
    by_entry = jax.vmap(push)(linearised.scatter_changes(jnp.eye(q * (q + 1) // 2, dtype=x.dtype)))

    def of_chunk(chunk: tuple[Array, Array]) -> tuple[Any, Any]:
        changes = jax.tree.map(lambda c: jnp.tensordot(chunk[0], c, 1), by_entry)
        powers = (
            jax.tree.map(lambda c, k=k: jnp.tensordot(chunk[1], c**k, 1), changes) for k in (2, 3)
        )
        return tuple(powers)

    size = chunk_size(4 * q * q * x.itemsize, n, least=64)
    padded = (jnp.pad(contributions, ((0, -n % size), (0, 0))), jnp.pad(copies, (0, -n % size)))
    chunks = jax.tree.map(lambda rows: rows.reshape(-1, size, *rows.shape[1:]), padded)
    sums: tuple[Any, Any] = jax.tree.map(lambda s: s.sum(axis=0), jax.lax.map(of_chunk, chunks))
    return sums


def bootstrap_interval(
    resampled: Bootstrap, of: str = "eigenvalues", *, level: float = 0.95, method: str | None = None
) -> Interval:
    """Bootstrap intervals for each entry of the axes. A tied eigenvalue's direction has NaN.

    Args:
        resampled: From `bootstrap`. Failed resamples are counted and left out.
        of: "eigenvalues", "directions", "loadings", or "curves" for the directions on the reduced
            blocks' own grids, one block after another.
        level: The coverage, in (0, 1).
        method: "inversion", the default for eigenvalues, allows for the bias of sample eigenvalues,
            and covers small and tied ones too. "bca", the default for the rest, corrects for bias
            and for skewness, which it takes from the rows' influence. "percentile" doesn't, nor
            does "bca" where the resamples are too few for the correction.

    Raises:
        FitError: In an eager call, if most resamples failed or there are too few for the level.
    """
    Bootstrap.require_one(resampled)
    check_choice(of, "of", *Axes._fields, "curves")
    if method is None:
        method = "inversion" if of == "eigenvalues" else "bca"
    check_choice(method, "method", *_METHOD_NAMES)
    if method == "inversion" and of != "eigenvalues":
        raise ValueError(f"method='inversion' is for eigenvalues; use 'bca' for {of}")
    fit = resampled.fit
    if method == "bca":
        check_influence_memory(resampled.x)
    expansion = fit.expansion if of == "curves" else None
    stripped = replace(resampled, fit=unlabelled(fit))
    if method == "inversion":
        bounds = _inverted_interval(stripped, as_level(level), fit.layout.sizes)
    else:
        bounds = _interval(stripped, expansion, as_level(level), of, method, fit.layout.sizes)
    bounds = replace(bounds, method=_METHOD_NAMES[method])
    raise_if_failed(bounds, lambda _: explain_bootstrap(resampled.status, level, USE_FAST))
    if of == "eigenvalues":
        return replace(bounds, names=tuple(f"axis {j + 1}" for j in range(len(fit.eigenvalues))))
    return replace(bounds, names=(fit.source if of == "curves" else fit.layout).columns)


@kernel("sizes")
def _inverted_interval(resampled: Bootstrap, level: float, sizes: Sizes) -> Interval:
    lower, upper = bound_eigenvalues(resampled, level, sizes)
    return _as_interval(resampled, resampled.fit.eigenvalues, lower, upper, level)


def _as_interval(
    resampled: Bootstrap, estimate: Array, lower: Array, upper: Array, level: float
) -> Interval:
    status = bootstrap_status(resampled.fit.status, resampled.status, level, (1 - level) / 2)
    return Interval.around(estimate, lower, upper, level, status).from_resamples(resampled.status)


@kernel("of", "method", "sizes")
def _interval(
    resampled: Bootstrap, expansion: Array | None, level: float, of: str, method: str, sizes: Sizes
) -> Interval:
    def pick(axes: Any) -> Array:
        picked: Array = getattr(axes, of) if expansion is None else expansion @ axes.directions
        return picked

    fit = resampled.fit
    estimate, replicates = pick(fit), pick(resampled)
    if of == "eigenvalues":
        # The parameter is the j-th largest, whichever axis has it in a resample.
        replicates = -sort_rows(-replicates)
    normal = ndtri((1 + level) / 2).astype(estimate.dtype)
    bias = acceleration = jnp.zeros_like(estimate)
    if method == "bca":
        n_used = jnp.sum(resampled.status == 0)
        n_below = jnp.sum(replicates < estimate[None], axis=0)
        bias = ndtri(((n_below + 0.5) / (n_used + 1)).astype(estimate.dtype))
        squares, cubes = _influence_sums(resampled.x, resampled.units, fit, sizes, pick)
        acceleration = safe_divide(safe_divide(cubes, squares), 6 * safe_sqrt(squares))

    def probability(z: Array) -> Array:
        stretch = jnp.maximum(1 - acceleration * (bias + z), epsilon(z))
        return ndtr(bias + (bias + z) / stretch)

    # Where the correction runs past the most extreme resample, it means nothing: leave it out.
    low, high = probability(-normal), probability(normal)
    is_resolved = jnp.minimum(low, 1 - high) * (len(replicates) + 1) >= 1
    is_defined = of == "eigenvalues" or ~tied_axes(fit.eigenvalues)
    lower, upper = (
        jnp.where(
            is_defined, order_statistics(replicates, jnp.where(is_resolved, p, ndtr(z))), jnp.nan
        )
        for p, z in ((low, -normal), (high, normal))
    )
    return _as_interval(resampled, estimate, lower, upper, level)
