"""A filter with its cut-off, and the estimate that it gives on a design."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import plus_vanishing, safe_divide
from jaxfda._core.results import Record, first_failure
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.options import as_count, as_number
from jaxfda.flr.design import Design, Regressors, Transform
from jaxfda.flr.filters import Damped, Filter, FilterLike, Truncation, as_filter
from jaxfda.linalg.functions import derivative
from jaxfda.status import Status


class Regulariser(Record):
    """What turns eigenvalues into gains.

    Attributes:
        filter: f.
        n_components: Keep this many components.
        threshold: Keep the eigenvalues that are at least this.
        root: The root of a damped filter's α, which replaces the filter's own.
    """

    filter: Filter
    n_components: Any = None
    threshold: Any = None
    root: Any = None

    @classmethod
    def of(cls, filter: FilterLike, n_components: Any, threshold: Any) -> Self:
        filter = as_filter(filter)
        if n_components is not None and threshold is not None:
            raise ValueError("pass n_components or threshold, not both")
        if is_traced(n_components):
            if n_components.ndim or not jnp.issubdtype(n_components.dtype, jnp.integer):
                raise TypeError("n_components must be one whole number")
        elif n_components is not None:
            n_components = as_count(n_components, "n_components")
        if threshold is not None:
            threshold = as_number(threshold, "threshold", lambda c: 0 <= c < np.inf, "at least 0")
        has_alpha = isinstance(filter, Damped) and filter.alpha is not None
        root = filter.alpha ** (1 / filter.degree) if has_alpha else None  # type: ignore[attr-defined]
        return cls(filter, n_components, threshold, root)

    @property
    def has_cutoff(self) -> bool:
        return self.n_components is not None or self.threshold is not None

    @property
    def needs_tuning(self) -> bool:
        if isinstance(self.filter, Damped):
            return self.root is None
        return isinstance(self.filter, Truncation) and not self.has_cutoff

    @property
    def alpha(self) -> Array | None:
        return self.root**self.filter.degree if isinstance(self.filter, Damped) else None

    def function(self, eigenvalues: Array) -> Array:
        if isinstance(self.filter, Damped):
            return self.filter.at_root(eigenvalues, jnp.asarray(self.root, eigenvalues.dtype))
        return self.filter(eigenvalues)

    def kept(self, eigenvalues: Array) -> Array:
        """For descending eigenvalues on the last axis."""
        kept = eigenvalues > 0
        if self.n_components is not None:
            kept &= jnp.broadcast_to(jnp.arange(kept.shape[-1]), kept.shape) < self.n_components
        if self.threshold is not None:
            kept &= eigenvalues >= self.threshold
        return kept

    def gains(self, eigenvalues: Array) -> Array:
        """f(λ) on the kept components, and 0 on the others."""
        return self._on_kept(self.function, eigenvalues)

    def elasticities(self, eigenvalues: Array) -> Array:
        """λf′(λ) on the kept components. Unlike f′, it overflows no sooner than a gain."""
        return self._on_kept(lambda x: self._derivative(x, x), eigenvalues)

    def scaled_derivatives(self, eigenvalues: Array, order: int) -> Array:
        """λf′(λ) or λ²f″(λ), where the powers of λ are only units, which autodiff holds fixed."""
        return self._on_kept(
            lambda x: self._derivative(x, lax.stop_gradient(x), order), eigenvalues
        )

    def null_gain(self, like: Array) -> Array:
        """f(0), which the null space takes where nothing is cut off."""
        if self.has_cutoff or (isinstance(self.filter, Damped) and self.filter.shift != 1):
            return jnp.zeros((), like.dtype)
        gain = self.function(jnp.zeros(1, like.dtype))[0]
        return jnp.where(jnp.isfinite(gain), gain, 0)

    def null_slope(self, eigenvalues: Array) -> Array:
        """λ₁f′(0), where nothing is cut off."""
        zero = jnp.zeros_like(eigenvalues[:1])
        return zero if self.has_cutoff else self._derivative(zero, eigenvalues[:1])

    def status(self, eigenvalues: Array) -> Array:
        numbers = [self.root, self.threshold, self.n_components]
        valid = jnp.array(
            [(x >= 0) & jnp.isfinite(x) for x in numbers if x is not None], bool
        ).all()
        wanted = 1 if self.n_components is None else self.n_components
        return first_failure(
            (~valid | (wanted < 1), Status.INVALID_OPTION),
            (self.kept(eigenvalues).sum() < wanted, Status.RANK_DEFICIENT),
            (~jnp.isfinite(eigenvalues).all(), Status.IMPRECISE),
            (~jnp.isfinite(self.gains(eigenvalues)).all(), Status.INVALID_OPTION),
        )

    def _derivative(self, at: Array, unit: Array, order: int = 1) -> Array:
        slope = derivative(lambda t: self.function(at + t * unit))
        return (slope if order == 1 else derivative(slope))(jnp.zeros_like(at))

    def _on_kept(self, function: FilterLike, eigenvalues: Array) -> Array:
        kept = self.kept(eigenvalues)
        return jnp.where(kept, function(jnp.where(kept, eigenvalues, eigenvalues[..., :1])), 0)


class Line(Record):
    """ŷ = level + slope · (z − z̄) + covariate_slopes · (c − c̄), on embedded curves z."""

    level: Array
    slope: Array
    covariate_slopes: Array

    def intercept(self, curve_mean: Array, covariate_mean: Array) -> Array:
        return self.level - self.slope @ curve_mean - self.covariate_slopes @ covariate_mean


def line_of(transform: Transform, fixed: Array, slope: Array) -> Line:
    """From the fixed features' coefficients and the embedded slope, or batches of them."""
    covariate_slopes = (fixed[..., 1:] - slope @ transform.loadings.T) @ transform.whitener.T
    return Line(fixed[..., 0], slope, covariate_slopes)


class Estimate(NamedTuple):
    """A regulariser applied to a design."""

    gains: Array
    coordinates: Array
    """⟨ρ̂, eⱼ⟩."""
    residuals: Array
    line: Line


def estimate(design: Design, regulariser: Regulariser, offset: Array | None = None) -> Estimate:
    """ρ̂ = Γ†(Δ − offset)."""
    eigenvalues, cross = design.eigenvalues, design.cross
    outside = jnp.zeros_like(design.balance)
    if offset is not None:
        projected = offset @ design.basis
        cross, outside = cross - projected, design.basis @ projected - offset
    gains, null_gain = regulariser.gains(eigenvalues), regulariser.null_gain(cross)
    coordinates = plus_vanishing(gains * cross, _coupled(design, regulariser, cross))
    in_null_space = (
        null_gain * design.null_cross
        + lax.stop_gradient(regulariser.null_slope(eigenvalues)) * design.null_moment
    )
    # The basis and the scores are stored by component, so XLA would copy them for `basis @ ...`.
    slope = coordinates @ design.basis.T + null_gain * outside
    slope = plus_vanishing(slope, in_null_space) * design.balance
    line = line_of(design.transform, design.fixed, slope)
    return Estimate(gains, coordinates, design.remainder - coordinates @ design.scores.T, line)


def _coupled(design: Design, regulariser: Regulariser, cross: Array) -> Array:
    """(f(Λ + C) − f(Λ)) cross, to second order in the coupling C of tied eigenvalues."""
    eigenvalues = design.eigenvalues
    kept = regulariser.kept(eigenvalues)
    scale = lax.stop_gradient(jnp.where(kept, safe_divide(1.0, eigenvalues), 0))
    relative = jnp.where(kept, design.coupling, 0) * scale[:, None]
    slopes, pushed = regulariser.scaled_derivatives(eigenvalues, 1), relative @ cross
    curvatures = lax.stop_gradient(regulariser.scaled_derivatives(eigenvalues, 2))
    return (slopes * pushed + relative @ (slopes * cross) + curvatures * (relative @ pushed)) / 2


def residual_df(design: Regressors, gains: Array, size: Array) -> Array:
    """n − tr(2H − H²)."""
    shrinkage = design.eigenvalues * gains
    return size - design.fixed_df - (shrinkage * (2 - shrinkage)).sum()
