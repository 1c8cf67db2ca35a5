"""A test that the curves have no effect on the response."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon
from jaxfda._core.results import Result, either, first_failure, raise_if_failed, spoil, static
from jaxfda._runtime.chunks import ceil_div
from jaxfda._runtime.compiling import kernel
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_count, as_key
from jaxfda.flr.data import Observations
from jaxfda.flr.diagnosis import explain
from jaxfda.flr.fitting import as_problem, design_and_tune
from jaxfda.flr.regulariser import Regulariser
from jaxfda.flr.sign_flips import SignFlips
from jaxfda.flr.variances import count_effective_clusters
from jaxfda.simulate.resampling import Units, resample_keys
from jaxfda.status import Status

_MOST_COMPONENTS = 32
_MIN_CLUSTER_COUNT = 5
"""Fewer equal clusters allow no small p-value, and beside a dominant one the flips aren't valid."""
_MAX_RESAMPLES = 10**8
"""This many flips take minutes, in one call that can't be interrupted."""


class EffectTest(Result):
    """The test of ρ = 0.

    Attributes:
        statistic: The largest (Tₖ − k)/√(2k), where Tₖ sums the squared t-ratios of the first k
            components' covariances with the response.
        n_components: The k at which it is largest.
        pvalue: From random sign flips of the residuals under the null.
        n_resamples: The number of flips.
        status: A `Status` code.
    """

    statistic: Array
    n_components: Array
    pvalue: Array
    n_resamples: int = static()

    def _summary(self) -> str:
        return (
            "Test that the curves have no effect\n"
            f"statistic {float(self.statistic):.4g} at {self.n_components} components, "
            f"p-value {float(self.pvalue):.4g} from {self.n_resamples} sign flips"
        )


def test(
    x: Data,
    y: Data,
    *,
    n_components: int | None = None,
    n_resamples: int = 1999,
    key: Array | None = None,
    grid: Data | None = None,
    covariates: Data | None = None,
    weights: Data | None = None,
    clusters: Data | None = None,
    intercept: bool = True,
    sobolev: int = 0,
) -> EffectTest:
    """Test ρ = 0, given the covariates. The noise may vary from row to row.

    Without `n_components`, the statistic is the largest over 1, 2, 4, ..., 32 components. The
    sign flips repeat that choice, so it doesn't disturb the level. `key=None` is a fixed key.
    `clusters` is as in `bootstrap`, and the other arguments are as in `fit`.

    Examples:
        >>> import numpy as np
        >>> from jaxfda import flr
        >>> x = np.random.default_rng(0).normal(size=(100, 30)).cumsum(axis=1)
        >>> float(flr.test(x, x[:, 10]).pvalue)
        0.0005
    """
    count = 1 if n_components is None else as_count(n_components, "n_components")
    data, layout, regulariser, intercept = as_problem(
        x,
        y,
        grid=grid,
        n_components=count,
        covariates=covariates,
        weights=weights,
        intercept=intercept,
        sobolev=sobolev,
        clusters=clusters,
    )
    counts = (count,) if n_components else tuple(2**i for i in range(_MOST_COMPONENTS.bit_length()))
    key = jax.random.key(0) if key is None else as_key(key)
    if (n_resamples := as_count(n_resamples, "n_resamples")) > _MAX_RESAMPLES:
        raise ValueError(f"n_resamples must be at most {_MAX_RESAMPLES:,}, not {n_resamples:,}")
    run = functools.partial(_test, key, data, regulariser, intercept, counts, n_resamples)
    result, eigenvalues, cluster_count = run()

    def explain_failure(status: Status) -> str:
        if status == Status.TOO_FEW_ROWS and cluster_count < _MIN_CLUSTER_COUNT:
            return (
                f"too few clusters for sign flips: they need {_MIN_CLUSTER_COUNT} of equal "
                f"size, and these count as {cluster_count:.0f}"
            )
        return explain(status, data, layout, regulariser, eigenvalues)

    raise_if_failed(result, explain_failure)
    return result


test.__test__ = False  # type: ignore[attr-defined]  # pytest would collect it from a user's module


@kernel("intercept", "counts", "n_resamples")
def _test(
    key: Array,
    data: Observations,
    regulariser: Regulariser,
    intercept: bool,
    counts: tuple[int, ...],
    n_resamples: int,
) -> tuple[EffectTest, Array, Array]:
    """Return the test, and the eigenvalues and the number of clusters that explain a failure."""
    design, sample, tuned = design_and_tune(data, regulariser, intercept)
    scores = design.scores[:, : counts[-1]]
    flips = SignFlips(design, scores, sample.size, Units(data.weights, data.clusters))
    sizes = jnp.minimum(np.array(counts), design.rank)
    is_counted = (np.arange(scores.shape[1])[:, None] < sizes[None]).astype(scores.dtype)

    def standardize(squared_ratios: Array) -> Array:
        k = sizes.astype(squared_ratios.dtype)[None]
        return (squared_ratios @ is_counted - k) / jnp.sqrt(2 * k)

    def compute_null(indices: Array) -> Array:
        return standardize(flips.draw_ratios(resample_keys(key, indices))).max(axis=1)

    observed = standardize(flips.observed_ratios[None])[0]
    size = flips.get_chunk_size(n_resamples)
    pvalue = _compute_pvalue(observed.max(), compute_null, n_resamples, size)
    has_no_df = sample.size <= design.fixed_df + counts[0]
    cluster_count = jnp.array(jnp.inf)
    if design.clusters is not None:
        cluster_count = jnp.round(count_effective_clusters(design, design.shares))
    is_short = has_no_df | (cluster_count < _MIN_CLUSTER_COUNT)
    status = either(tuned.status, first_failure((is_short, Status.TOO_FEW_ROWS)))
    result = EffectTest(status, observed.max(), sizes[observed.argmax()], pvalue, n_resamples)
    return spoil(result, status), design.eigenvalues, cluster_count


def _compute_pvalue(
    observed: Array, compute_null: Callable[[Array], Array], n_resamples: int, size: int
) -> Array:
    """Compute (1 + #{null ≥ observed})/(1 + B), `size` resamples at a time. Near ties count."""
    bound = observed - jnp.abs(observed) * epsilon(observed) ** 0.5

    def count_chunk(index: Array, count: Array) -> Array:
        indices = index * size + jnp.arange(size)
        return count + jnp.sum((compute_null(indices) >= bound) & (indices < n_resamples))

    count: Array = lax.fori_loop(0, ceil_div(n_resamples, size), count_chunk, jnp.zeros((), int))
    # The product keeps a failed fit's derivative NaN.
    return ((1 + count) / (1 + n_resamples)).astype(observed.dtype) + 0 * observed
