"""MM regression: an S-scale of the residuals, then an efficient fit at that scale."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon, safe_divide, singular_below
from jaxfda._core.ranks import sort_rows, weighted_quantiles
from jaxfda._core.results import either
from jaxfda.robust.frames import standardise
from jaxfda.robust.iteration import Problem, Shape, slab
from jaxfda.robust.loss import biweight, regression_cutoff
from jaxfda.robust.rows import arrange
from jaxfda.robust.search import search
from jaxfda.robust.solve import solve

_L1_STEPS = 25
FACTOR_EXPONENT = 3
"""With c columns of factors for n rows, an S-scale falls by about 1 − c/n to this power.
`python -m benchmarks.studies.regression_constants` compares it with others."""
_RIDGE_EXPONENT = 0.7
"""A ridge of eps to this power keeps a dropped level's coefficient from following rounding."""
_CLEAN_MEDIANS = 4
"""A row starts as clean within this many median absolute residuals, or 2.7 σ at the Gaussian."""


class Start(NamedTuple):
    """A form in the coordinates (x − origin)/units."""

    origin: Array
    units: Array
    form: Array


class Regression(NamedTuple):
    coefficients: Array
    """The intercept, then the slopes."""
    scale: Array
    is_inside: Array
    """Whether each row has any weight."""
    status: Array


def search_start(
    key: Array | None, table: Array, shares: Array, breakdown: float, is_factor: Array
) -> Start:
    """Search for the last column of `table` on the others. Columns of zeros are ignored.

    `is_factor` (c,) says which of the first c columns code factors. Most random subsets are
    singular on those. As in Maronna and Yohai's M-S estimator, they are fitted by least absolute
    deviations, and only the others are searched.
    """
    if not (covariate_count := len(is_factor)):
        return Start(*search(key, table, shares, breakdown, slab))
    table, shares = lax.stop_gradient((table, shares))
    factors = jnp.where(is_factor, table[:, :covariate_count], 0)
    is_searched = jnp.pad(~is_factor, (0, table.shape[1] - covariate_count), constant_values=True)
    partialled = jax.vmap(_compute_l1_residuals, (None, 1, None), 1)(factors, table, shares)
    partialled = jnp.where(is_searched, partialled, 0)

    origin, units, form = search(key, partialled, shares, breakdown, slab)
    slopes = jnp.where(is_searched, form[-1, 1:, 0] / form[-1, -1, 0] * units[-1] / units, 0)
    sizes = jnp.abs(_compute_l1_residuals(factors, table @ slopes, shares))
    is_clean = sizes <= _CLEAN_MEDIANS * weighted_quantiles(sizes, shares, 0.5)[0]
    # Such a fit passes through a row of each level, so the clean rows determine every coefficient.
    clean_shares = shares * is_clean / (shares @ is_clean)
    clean = jnp.where(is_clean[:, None], table, 0)
    origin = clean_shares @ clean
    spread = clean_shares @ jnp.abs(clean - origin)
    like = Start(origin, jnp.where(spread > 0, spread, 1), form)
    return least_squares_start(table, shares, is_clean, like, breakdown)


def find_factors(covariates: Array, shares: Array) -> Array:
    """Find the columns that may code a factor: c columns of contrasts have at most c + 1 values."""
    ordered = sort_rows(jnp.where(shares > 0, lax.stop_gradient(covariates).T, jnp.nan))
    return jnp.sum(jnp.diff(ordered) > 0, axis=1) <= covariates.shape[1]


def _compute_l1_residuals(factors: Array, values: Array, shares: Array) -> Array:
    """Regress `values` on a constant and `factors` by least absolute deviations, approximately."""
    factors *= safe_divide(1.0, jnp.max(jnp.abs(factors), 0, where=shares[:, None] > 0, initial=0))
    design, eps = jnp.column_stack([jnp.ones_like(values), factors]), epsilon(values)
    values -= weighted_quantiles(values, shares, 0.5)[0]
    floor = weighted_quantiles(jnp.abs(values), shares, 0.5)[0] * eps**0.25
    floor = jnp.where(floor > 0, floor, 1)
    # Unequal, so that a level with two distant rows settles on one of them.
    jitter = 1 + jnp.sin(jnp.arange(len(values), dtype=values.dtype)) / 4

    def reweight(_: int, coefficients: Array) -> Array:
        residuals = values - design @ coefficients
        weighted = design.T * (shares * jitter * floor / jnp.maximum(jnp.abs(residuals), floor))
        gram = weighted @ design
        gram += jnp.diag(jnp.where(jnp.diag(gram) > 0, 16 * eps * jnp.diag(gram), 1))
        step: Array = jnp.linalg.solve(gram, weighted @ residuals)
        return coefficients + step

    coefficients: Array = lax.fori_loop(0, _L1_STEPS, reweight, jnp.zeros_like(design[0]))
    return values - design @ coefficients


def least_squares_start(
    table: Array, shares: Array, is_clean: Array, like: Start, breakdown: float
) -> Start:
    """The start that fits the clean rows by least squares."""
    table, shares = lax.stop_gradient((table, shares))
    origin = jnp.where(jnp.any(table != 0, axis=0), like.origin, 0)
    rows = arrange(standardise(table, origin, like.units)[0], 1)
    moments = rows.moments(jnp.zeros_like(like.form), (shares * is_clean)[:, None])
    form = Problem(rows, shares[:, None], breakdown, slab).rescale(
        slab(moments / moments[0, 0]).forms
    )
    return Start(origin, like.units, form)


def _compute_singular_slab(moments: Array) -> Shape:
    """Compute `slab`, but let the regressors be collinear, as they are without a factor's level."""
    is_regressor = np.diag(np.arange(len(moments)) < len(moments) - 1)[..., None]
    ridge = epsilon(moments) ** _RIDGE_EXPONENT
    shape = slab(jnp.where(is_regressor, (1 + ridge) * moments, moments))
    max_condition = 0.1 / singular_below(moments.dtype)
    return shape._replace(condition=jnp.minimum(shape.condition, max_condition))


def mm_regression(
    table: Array,
    shares: Array,
    start: Start,
    breakdown: float,
    efficiency: float,
    factor_share: Array | None = None,
) -> Regression:
    """Fit the last column of `table`. With covariates, `factor_share` is the c/n of factors.

    The S-fit may drop a small level of a factor whole. So with a factor it gives only the scale,
    the efficient fit begins at `start`, and only that one tells an exact fit.
    """
    origin, units, form = start
    z, _ = standardise(table, origin, units)
    shape = slab if factor_share is None else _compute_singular_slab
    narrow = solve(z, shares[None], form, breakdown, shape=shape)
    cutoff = biweight(1, breakdown).c
    half_width = lax.rsqrt(narrow.forms[-1, -1])
    wide_width = half_width * max(regression_cutoff(efficiency) / cutoff, 1)
    if factor_share is None:
        form = narrow.forms
    else:
        form = jnp.where(factor_share > 0, form, narrow.forms)
        # An uncorrected scale would reject clean rows. The caller corrects σ̂ by one power itself.
        remaining = 1 - jnp.minimum(factor_share, 0.5).astype(z.dtype)
        wide_width /= remaining**FACTOR_EXPONENT
        half_width /= remaining ** (FACTOR_EXPONENT - 1)
    form = form / (form[-1, -1] * wide_width**2)
    wide = solve(z, shares[None], form, breakdown, shape=slab, log_size=2 * jnp.log(wide_width))

    standardised = -wide.forms[-1, :-1, 0] / wide.forms[-1, -1, 0] * units[-1]
    slopes = standardised[1:] / units[:-1]
    return Regression(
        coefficients=jnp.concatenate(
            [standardised[:1] + origin[-1] - slopes @ origin[:-1], slopes]
        ),
        scale=half_width[0] * units[-1] / cutoff,
        is_inside=arrange(z, 1).lengths(wide.forms)[:, 0] < 1,
        status=either(narrow.status[0], wide.status[0]),
    )
