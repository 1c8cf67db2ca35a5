"""The kernels of the S, MM and classical estimators of location and scatter."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon, safe_sqrt, singular_below
from jaxfda._core.results import either, first_failure
from jaxfda._runtime.chunks import chunk_size, map_chunks
from jaxfda._validation.options import check_choice
from jaxfda._validation.weights import Sample, centre
from jaxfda.linalg.cholesky import cholesky_pair
from jaxfda.robust.frames import (
    Frame,
    ellipsoids_of,
    frame_of_form,
    frame_of_scatter,
    standardise,
    unit_ball,
)
from jaxfda.robust.loss import Biweight, as_breakdown, as_efficiency, biweight
from jaxfda.robust.majority import find_majority
from jaxfda.robust.search import race_starts
from jaxfda.robust.solve import solve
from jaxfda.status import Status

_EXCLUDED_COORDINATE = 1e3
"""In cut-offs. No refit grows that far, and its square is exact in float32."""


class Estimator(NamedTuple):
    """A checked choice. The classical estimator has breakdown 0, and only MM has an efficiency."""

    name: str
    breakdown: float
    efficiency: float | None
    minimum: str = "global"
    """The default is for stored results that lack this field."""

    @classmethod
    def of(
        cls, name: str, breakdown: float = 0.5, efficiency: float = 0.95, minimum: str = "majority"
    ) -> Self:
        check_choice(minimum, "minimum", "majority", "global")
        check_choice(name, "estimator", "s", "mm", "classical")
        breakdown, efficiency = as_breakdown(breakdown), as_efficiency(efficiency)
        if name == "classical":
            return cls(name, 0.0, None)
        return cls(name, breakdown, efficiency if name == "mm" else None, minimum)

    @property
    def is_robust(self) -> bool:
        return self.name != "classical"

    def scale_loss(self, q: int) -> Biweight:
        """The loss that sets the size of the scatter."""
        return biweight(q, self.breakdown)

    def shape_loss(self, q: int) -> Biweight:
        """The loss that sets the location and the shape."""
        return biweight(q, self.breakdown, efficiency=self.efficiency)

    def widening(self, q: int) -> float:
        """The squared cut-off of `shape_loss` over that of `scale_loss`."""
        return (self.shape_loss(q).c / self.scale_loss(q).c) ** 2

    def radius(self, q: int) -> float:
        """The distance that is 1 in a fit's frame."""
        return self.scale_loss(q).c if self.is_robust else 1.0

    def __str__(self) -> str:
        if not self.is_robust:
            return "classical covariance"
        efficiency = f", efficiency {self.efficiency:g}" if self.efficiency else ""
        return f"{self.name.upper()}-estimator (breakdown {self.breakdown:g}{efficiency})"


class Estimates(NamedTuple):
    """Locations (B, q) and scatters (B, q, q), in a frame's coordinates."""

    location: Array
    scatter: Array
    n_iter: Array
    status: Array


class RoughFit(NamedTuple):
    frame: Frame
    """The frame in which the fit's cut-off is about the unit sphere."""
    excluded: Array
    """Whether each row lies in a cluster that the fit must reject."""
    has_tied_column: Array
    """Whether one value of a column holds so much weight that the fit is exact."""

    @classmethod
    def from_frame(cls, frame: Frame, n: int) -> Self:
        return cls(frame, jnp.zeros(n, bool), jnp.array(False))


def find_rough_fit(
    sample: Sample[Array], is_weighted: bool, key: Array | None, estimator: Estimator
) -> RoughFit:
    x, (n, q), breakdown = lax.stop_gradient(sample.rows), sample.rows.shape, estimator.breakdown
    if not estimator.is_robust:
        mean, centred = centre(x, sample.shares)
        return RoughFit.from_frame(
            frame_of_scatter(mean, (centred.T * sample.shares[None]) @ centred), n
        )
    race = race_starts(key, x, sample.shares if is_weighted else None, breakdown)
    form, excluded = race.form, jnp.zeros(n, bool)
    if estimator.minimum == "majority":
        form, slab = find_majority(race, breakdown, estimator.widening(q))
        excluded = jnp.abs(standardise(x, race.origin, race.units)[0] @ slab[1:] + slab[0]) > 1
    # A value with most of the weight is the middle of the densest interval, which is the origin.
    balance = jnp.where(x == race.origin[None], breakdown, breakdown - 1).astype(x.dtype)
    has_tied_column = (sample.shares @ balance).max() > epsilon(x) ** 0.75
    return RoughFit(frame_of_form(race.origin, race.units, form), excluded, has_tied_column)


def exclude_rows(z: Array, excluded: Array | None) -> Array:
    """Move the excluded rows of a frame beyond any cut-off, where they count as gross outliers."""
    return z if excluded is None else jnp.where(excluded[:, None], _EXCLUDED_COORDINATE, z)


def estimate(z: Array, weights: Array, estimator: Estimator, **options: Any) -> Estimates:
    """One fit for each row of `weights` (B, n), from the unit ball. `options` are for `solve`."""
    q, breakdown = z.shape[1], estimator.breakdown
    degeneracy = _degeneracy(weights, q, breakdown)
    if not estimator.is_robust:
        return _moments(z, weights, degeneracy)
    shape_cutoff, widening = estimator.shape_loss(q).c, estimator.widening(q)
    forms, _, n_iter, status = solve(z, weights, unit_ball(q, z.dtype), breakdown, **options)
    if widening > 1:
        log_size = ellipsoids_of(forms)[2] + q * float(np.log(widening))
        wide = solve(z, weights, forms / widening, breakdown, log_size=log_size, **options)
        forms, n_iter, status = wide.forms, n_iter + wide.n_iter, either(status, wide.status)
    location, spread, _ = ellipsoids_of(forms)
    return Estimates(location, spread / shape_cutoff**2, n_iter, either(degeneracy, status))


def mahalanobis(z: Array, location: Array, scatter: Array) -> Array:
    """The distances of rows in a frame."""
    _, whitener = cholesky_pair(scatter)
    return safe_sqrt((((z - location[None]) @ whitener.T) ** 2).sum(axis=1))


def _degeneracy(weights: Array, q: int, breakdown: float) -> Array:
    """Any q rows lie on a hyperplane, so no q rows may hold the bulk of the weight."""
    weights = lax.stop_gradient(weights)
    bulk = weights.sum(axis=1) * (1 - breakdown)
    too_few = jnp.count_nonzero(weights, axis=1) * (1 - breakdown) <= q

    def is_concentrated() -> Array:
        heaviest = lax.top_k(
            (weights / bulk[:, None]).astype(jnp.float32), min(q, weights.shape[1])
        )
        return heaviest[0].sum(axis=1) > 1 + 1e-5

    may_be = jnp.any(q * weights.max(axis=1) > bulk)
    concentrated = lax.cond(may_be, is_concentrated, lambda: jnp.zeros_like(too_few))
    return first_failure((too_few, Status.TOO_FEW_ROWS), (concentrated, Status.EXACT_FIT))


def _moments(z: Array, weights: Array, degeneracy: Array) -> Estimates:
    def of_row(weights: Array) -> tuple[Array, Array, Array]:
        shares = (weights / weights.sum()).astype(z.dtype)
        mean, centred = centre(z, shares)
        scatter = (centred.T * shares[None]) @ centred
        return mean, scatter, _has_collapsed(scatter)

    size = chunk_size(2 * z.size * z.itemsize, len(weights))
    location, scatter, singular = map_chunks(jax.vmap(of_row), weights, size)
    status = either(degeneracy, first_failure((singular, Status.EXACT_FIT)))
    return Estimates(location, scatter, jnp.zeros_like(status), status)


def _has_collapsed(scatter: Array) -> Array:
    """For a scatter in a frame, where the variances are alike."""
    pivots = jnp.diag(cholesky_pair(scatter)[0]) ** 2
    return ~(pivots.min() > singular_below(scatter.dtype) * jnp.diag(scatter).max())
