"""Tukey's biweight loss, and its constants at the Gaussian."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.polynomial import Polynomial
from scipy import optimize, special

from jaxfda._validation.options import as_constant, as_count


class Biweight(NamedTuple):
    """The biweight with cut-off `c`, and its constants for the radius r of a Gaussian.

    Attributes:
        c: The cut-off.
        b0: E ξ(r).
        gamma1: E[ψ′(r)r² + (q + 1)ψ(r)r] / (q + 2).
        gamma2: E[ψ(r)r].
        kappa: q E[ψ(r)²r²] / ((q + 2)γ₁²): the variance of the shape, over the covariance's.
    """

    c: float
    b0: float
    gamma1: float
    gamma2: float
    kappa: float

    def loss(self, distance: ArrayLike) -> Array:
        """ξ(t) = (c²/6)(1 − (1 − u)³), with u = min(t²/c², 1)."""
        return self.c**2 / 6 * (1 - self._slack(distance) ** 3)

    def psi(self, distance: ArrayLike) -> Array:
        """ψ(t) = ξ′(t) = t(1 − u)²."""
        return jnp.clip(distance, -self.c, self.c) * self.weight(distance)

    def psi_slope(self, distance: ArrayLike) -> Array:
        """ψ′(t) = (1 − u)(1 − 5u)."""
        slack = self._slack(distance)
        return slack * (5 * slack - 4)

    def weight(self, distance: ArrayLike) -> Array:
        """ψ(t)/t, the weight of a row at this distance."""
        return self._slack(distance) ** 2

    def _slack(self, distance: ArrayLike) -> Array:
        return 1 - (jnp.clip(distance, -self.c, self.c) / self.c) ** 2


def biweight(q: int, breakdown: float = 0.5, *, efficiency: float | None = None) -> Biweight:
    """The biweight of the S-estimator in `q` dimensions, or with `efficiency` that of MM.

    Args:
        q: The number of columns.
        breakdown: The S-estimator's breakdown point, in (0, 0.5].
        efficiency: The Gaussian efficiency 1/κ wanted of the shape. Where S already has it, the
            result is that of S.

    Examples:
        >>> from jaxfda import robust
        >>> round(robust.biweight(2).c, 4)
        2.6608
    """
    q, breakdown = as_count(q, "q"), as_breakdown(breakdown)
    return _biweight(q, breakdown, None if efficiency is None else as_efficiency(efficiency))


def as_breakdown(breakdown: float) -> float:
    return as_constant(breakdown, "breakdown", lambda value: 0 < value <= 0.5, "in (0, 0.5]")


def as_efficiency(efficiency: float) -> float:
    return as_constant(efficiency, "efficiency", lambda value: 0 < value < 1, "in (0, 1)")


_U = Polynomial([0, 1])
_SLACK = 1 - _U


def _mean_inside(polynomial: Polynomial, q: int, c: float) -> float:
    """E[polynomial(u); u < 1] for u = r²/c², by the partial moments of χ²."""
    powers = np.arange(len(polynomial.coef))
    moments = special.poch(q / 2, powers) * (2 / c**2) ** powers
    return float(polynomial.coef @ (moments * special.gammainc(q / 2 + powers, c**2 / 2)))


def _mean_loss(q: int, c: float) -> float:
    """E ξ(r) over its maximum c²/6."""
    return _mean_inside(1 - _SLACK**3, q, c) + float(special.gammaincc(q / 2, c**2 / 2))


def _with_cutoff(q: int, c: float) -> Biweight:
    gamma2 = c**2 * _mean_inside(_U * _SLACK**2, q, c)
    gamma1 = (c**2 * _mean_inside(_U * _SLACK * (1 - 5 * _U), q, c) + (q + 1) * gamma2) / (q + 2)
    kappa = q * c**4 * _mean_inside(_U**2 * _SLACK**4, q, c) / ((q + 2) * gamma1**2)
    return Biweight(c, c**2 / 6 * _mean_loss(q, c), gamma1, gamma2, kappa)


@functools.cache
def _biweight(q: int, breakdown: float, efficiency: float | None) -> Biweight:
    # The mean loss is at most 3q/c², which brackets the root.
    widest = np.sqrt(4 * q / breakdown)
    c = optimize.brentq(lambda c: _mean_loss(q, c) - breakdown, 0.5, widest, xtol=1e-14)
    if efficiency is not None and 1 / _with_cutoff(q, c).kappa < efficiency:
        c = optimize.brentq(lambda c: 1 / _with_cutoff(q, c).kappa - efficiency, c, 1e6, xtol=1e-14)
    return _with_cutoff(q, float(c))


@functools.cache
def regression_cutoff(efficiency: float) -> float:
    """The cut-off at which a biweight regression has this Gaussian efficiency."""

    def achieved(c: float) -> float:
        slope = _mean_inside(_SLACK * (1 - 5 * _U), 1, c)
        return slope**2 / (c**2 * _mean_inside(_U * _SLACK**4, 1, c))

    return float(optimize.brentq(lambda c: achieved(c) - efficiency, 0.01, 1e6))
