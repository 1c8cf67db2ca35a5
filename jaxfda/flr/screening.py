"""Outlying curves, found from spherical principal components and an S-fit of their scores."""

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import epsilon, safe_divide
from jaxfda._core.ranks import weighted_quantiles
from jaxfda.flr.space import split
from jaxfda.flr.spectrum import decompose
from jaxfda.robust.estimators import exclude_rows
from jaxfda.robust.frames import standardise
from jaxfda.robust.iteration import padded_ellipsoid
from jaxfda.robust.majority import find_majority
from jaxfda.robust.rows import arrange
from jaxfda.robust.search import race_starts
from jaxfda.robust.solve import solve

_N_SCORES = 4
"""More scores would let a near cluster of outliers hide from the S-estimator."""
_CUTOFF = 3.5
"""In standard deviations of a distance's normalising power. Few clean curves should be lost."""
_MEDIAN_STEPS = 30


def outlying_curves(
    key: Array | None, z: Array, shares: Array, widths: tuple[int, ...], breakdown: float
) -> Array:
    """Whether each embedded curve is far out among the leading scores, or far off their span."""
    z, shares = lax.stop_gradient((z, shares))
    z = jnp.column_stack([_centred_and_scaled(curve, shares) for curve in split(z, widths)])
    directions = z * safe_divide(1.0, jnp.linalg.norm(z, axis=1, keepdims=True))
    eps = epsilon(z)
    basis = decompose(directions, shares, jnp.asarray(1 / eps, z.dtype), None).vectors
    basis = basis[:, : min(_N_SCORES, max(1, len(z) // 6))]
    scores = z @ basis

    race = race_starts(key, scores, shares, breakdown, padded_ellipsoid)
    start, slab = find_majority(race, breakdown, widening=1.0)
    standardised, _ = standardise(scores, race.origin, race.units)
    standardised = exclude_rows(standardised, jnp.abs(standardised @ slab[1:] + slab[0]) > 1)
    # No status is needed: an exact fit leaves the rows off its hyperplane far out, as it should.
    form = solve(standardised, shares[None], start, breakdown, shape=padded_ellipsoid).forms
    within = arrange(standardised, 1).lengths(form)[:, 0]
    across = ((z - scores @ basis.T) ** 2).sum(axis=1)
    return jnp.logical_or(
        _is_large(within, shares), _is_large(across, shares) & (across > eps**0.5)
    )


def _centred_and_scaled(z: Array, shares: Array) -> Array:
    """About the spatial median, by Weiszfeld's steps, and with a median norm of one."""

    def norms(rows: Array) -> Array:
        return jnp.sqrt((rows**2).sum(axis=1))

    def median(values: Array) -> Array:
        return weighted_quantiles(values, shares, 0.5)[0]

    # The row of median norm is no larger than the bulk, however large the outliers.
    z -= z[jnp.argmin(jnp.abs(norms(z) - median(norms(z))))][None]

    def step(_: int, middle: Array) -> Array:
        pulls = safe_divide(shares, norms(z - middle[None]))
        return safe_divide(pulls @ z, pulls.sum())

    z -= lax.fori_loop(0, _MEDIAN_STEPS, step, jnp.zeros_like(z[0]))[None]
    return z * safe_divide(1.0, median(norms(z)))


def _is_large(squared_distances: Array, shares: Array) -> Array:
    """The cube root of a χ² is nearly Gaussian, and outliers hardly move its lower half."""
    values = jnp.cbrt(jnp.maximum(squared_distances, 0))
    lower, middle = weighted_quantiles(values, shares, 0.1587, 0.5)
    return jnp.logical_not(values <= middle + _CUTOFF * (middle - lower))
