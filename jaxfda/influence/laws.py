"""Elliptical laws, by the density of their radius r = ‖V^(−1/2)x‖."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from jaxfda._validation.options import as_constant
from jaxfda.robust.estimators import Estimator

_NODES = 32
_TAIL_STEP = 1 / 16
_PROBE_SQUARES = np.exp(np.linspace(-30, 30, 601))


class Law(NamedTuple):
    """A law with density proportional to h(xᵀV⁻¹x).

    Attributes:
        name: For messages.
        log_generator: log h(t, q), up to a constant, as a NumPy function of t = r².
        n_moments: Moments of r of this order and above are infinite.
    """

    name: str
    log_generator: Callable[[np.ndarray, int], np.ndarray]
    n_moments: float = np.inf

    def radii(self, q: int, breaks: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Nodes, and weights that sum to one, for functions of r smooth between the `breaks`."""
        scale = self.typical_radius(q)
        # Panels of bounded ratio resolve the bulk, however far beyond it the last break lies.
        doublings = scale * 3.0 ** np.arange(
            np.log(max(breaks, default=0) / scale + 1e-300) / np.log(3)
        )
        edges = np.unique([0, *breaks, *doublings] if breaks else [0, scale])
        points, weights = special.roots_legendre(_NODES)
        widths = np.diff(edges)[:, None] / 2
        inner, inner_weights = edges[:-1, None] + widths * (points + 1), widths * weights
        # The exp-sinh rule suits light and heavy tails alike.
        steps = np.arange(-3.5, 4.25, _TAIL_STEP)
        excess = scale / np.sqrt(q) * np.exp(np.pi / 2 * np.sinh(steps))
        nodes = np.concatenate([inner.ravel(), edges[-1] + excess])
        lengths = np.concatenate(
            [inner_weights.ravel(), excess * np.pi / 2 * np.cosh(steps) * _TAIL_STEP]
        )
        shares = special.softmax(np.log(lengths) + self._log_density(nodes, q))
        matters = shares * (1 + (nodes / scale) ** min(4, self.n_moments - 0.5)) > 1e-17
        return nodes[matters], shares[matters]

    def typical_radius(self, q: int) -> float:
        """The mode of log r."""
        logs = np.linspace(-15, 15, 601)
        return float(np.exp(logs[np.nanargmax(self._log_density(np.exp(logs), q) + logs)]))

    def _log_density(self, radii: np.ndarray, q: int) -> np.ndarray:
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray((q - 1) * np.log(radii) + self.log_generator(radii**2, q))


def gaussian() -> Law:
    """The Gaussian law with covariance V."""
    return _GAUSSIAN


_GAUSSIAN = Law("Gaussian", lambda t, q: -t / 2)


@functools.cache
def student_t(df: float) -> Law:
    """The multivariate t law with scatter V, whose covariance is V df/(df − 2)."""
    df = as_constant(df, "df", lambda df: 0 < df < np.inf, "positive and finite")
    return Law(f"t({df:g})", lambda t, q: -(df + q) / 2 * np.log1p(t / df), df)


def radial(density: Callable[[np.ndarray], np.ndarray]) -> Law:
    """The elliptical law whose radius has this smooth density on (0, ∞), up to a constant.

    `density` is a NumPy function of r, such as `scipy.stats.chi(4).pdf` for the Gaussian at q = 4.
    """
    if not callable(density):
        raise TypeError("density must be a function of the radius")

    def log_generator(t: np.ndarray, q: int) -> np.ndarray:
        with np.errstate(all="ignore"):
            values = np.nan_to_num(np.asarray(density(np.sqrt(t)), float))
        if values.shape != t.shape or (values < 0).any() or not values.any():
            raise ValueError(
                "density must map radii to as many values, none negative, not all zero"
            )
        return np.asarray(np.log(values) - (q - 1) / 2 * np.log(t))

    return Law("elliptical", log_generator)


@dataclasses.dataclass(frozen=True)
class _ProbedGenerator:
    """A generator that compares by its values, so that caches see a change in what it reads."""

    values: bytes
    function: Callable[[np.ndarray, int], np.ndarray] = dataclasses.field(compare=False)

    def __call__(self, t: np.ndarray, q: int) -> np.ndarray:
        return self.function(t, q)


def as_law(law: Any) -> Law:
    law = gaussian() if law is None else law
    if not isinstance(law, Law):
        raise TypeError("law must be influence.gaussian(), student_t(df) or radial(density)")
    with np.errstate(all="ignore"):
        values = np.array([law.log_generator(_PROBE_SQUARES, q) for q in (1, 2, 3)])
    return law._replace(log_generator=_ProbedGenerator(values.tobytes(), law.log_generator))


@functools.lru_cache(maxsize=256)
def functional_scale(law: Law, q: int, estimator: Estimator) -> float:
    """The σ for which the estimator's scatter at this law is σ²V."""
    if not estimator.is_robust:
        nodes, shares = law.radii(q, ())
        if shares[-1] * nodes[-1] ** 2 > 1e-6 * (shares @ nodes**2) or law.n_moments <= 2:
            raise ValueError(f"the {law.name} law has tails too heavy for the covariance")
        return float(np.sqrt(shares @ nodes**2 / q))
    cutoff = estimator.scale_loss(q).c

    def excess_loss(log_scale: float) -> float:
        reach = cutoff * np.exp(log_scale)
        nodes, shares = law.radii(q, (reach,))
        return float(
            1 - shares @ np.maximum(1 - (nodes / reach) ** 2, 0) ** 3 - estimator.breakdown
        )

    guess = np.log(law.typical_radius(q) / cutoff)
    return float(np.exp(optimize.brentq(excess_loss, guess - 6, guess + 12, xtol=1e-15)))


def cutoffs(law: Law, q: int, estimator: Estimator) -> tuple[float, ...]:
    """The radii at which the estimator's losses level off."""
    if not estimator.is_robust:
        return ()
    scale = functional_scale(law, q, estimator)
    return tuple({scale * estimator.scale_loss(q).c, scale * estimator.shape_loss(q).c})
