"""The slopes of many resamples from their leading eigenpairs alone, by the Lanczos method.

The rows come rotated to the full sample's eigenvectors, where every resample's covariance is nearly
diagonal. Each answer is checked, and the caller redoes exactly those that fail.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxfda._core.numerics import epsilon
from jaxfda._runtime.xla_workarounds import inner
from jaxfda.flr.covariances import TOLERANCE_EXPONENT, Covariances
from jaxfda.flr.regulariser import Regulariser
from jaxfda.linalg.eigen import split_ties
from jaxfda.linalg.lanczos import lanczos


class Leading(NamedTuple):
    """The shortcut for a filter with a cut-off. `eigenvalues` are always the full sample's."""

    n_steps: int
    n_pairs: int
    """The most components that it can keep, and one more to show the gap."""

    @property
    def n_vectors(self) -> int:
        return self.n_steps + self.n_pairs

    def may_solve(self, eigenvalues: Array, regulariser: Regulariser) -> Array:
        """Whether the full sample keeps few enough components, with none of them tied."""
        kept = regulariser.kept(eigenvalues)
        tied, _ = split_ties(eigenvalues, epsilon(eigenvalues) ** 0.4, 0.0)
        return ~jnp.any(jnp.diagonal(tied, 1) & kept[:-1]) & (kept.sum() < self.n_pairs)

    def solve(
        self, covariances: Covariances, eigenvalues: Array, regulariser: Regulariser
    ) -> tuple[Array, Array]:
        """The slopes (L, d), and whether each can be trusted."""
        cross, variances, eps = covariances.cross, covariances.variances, epsilon(eigenvalues)
        usual_last = jnp.min(eigenvalues, where=regulariser.kept(eigenvalues), initial=jnp.inf)
        start = _start(eigenvalues / usual_last)
        values, vectors, errors, _ = lanczos(covariances.apply, start, len(cross), *self)
        kept = regulariser.kept(values)
        vectors = jnp.where(kept[..., None], vectors, 0)
        coordinates = regulariser.gains(values) * jnp.einsum("lkd,ld->lk", vectors, cross)
        slope = jnp.einsum("lkd,lk->ld", vectors, coordinates)

        tolerance = eps**TOLERANCE_EXPONENT
        last = jnp.min(values, axis=1, where=kept, initial=jnp.inf, keepdims=True)
        following = jnp.max(
            values + errors, axis=1, where=_first_dropped(kept), initial=0, keepdims=True
        )
        bar = last if regulariser.threshold is None else jnp.full_like(last, regulariser.threshold)
        has_converged = jnp.all(~kept | (errors <= tolerance * (values - following)), axis=1)
        # The recurrence's own estimate is blind to rounding, so test the answer itself too.
        defect = covariances.apply(slope) - jnp.einsum("lkd,lk->ld", vectors, values * coordinates)
        is_accurate = inner(defect / jnp.maximum(variances, last), defect)[:, 0] <= (
            tolerance**2 * 16 * (values * coordinates * coordinates).sum(axis=1)
        )
        # Eigenvalues majorise the diagonal, unless one copy of a repeated eigenvalue was missed.
        excess = jnp.maximum(variances - bar, 0).sum(axis=1) - jnp.sum(
            values - bar, axis=1, where=kept
        )
        is_complete = (excess <= 64 * eps * covariances.mean_square) & (following < bar)[:, 0]
        # Far below the full sample's, an eigenvalue may be a zero that rounding has raised.
        is_resolved = last[:, 0] > jnp.maximum(covariances.least_variance, eps**0.25 * usual_last)
        wanted = 1 if regulariser.n_components is None else regulariser.n_components
        has_count = (kept.sum(axis=1) >= wanted) & ~kept[:, -1]
        return slope, has_converged & is_accurate & is_complete & is_resolved & has_count


def _start(ratios: Array) -> Array:
    """From each λ over the last kept one: mostly the wanted components, and nothing symmetric.

    Weighing those by √λ grades the Lanczos matrix, which keeps small eigenvalues accurate.
    """
    uneven = 2 + jnp.sin(jnp.arange(len(ratios), dtype=ratios.dtype))
    start: Array = (
        jnp.minimum(ratios**2, jnp.sqrt(jnp.abs(ratios))) * uneven + epsilon(ratios) ** 0.25
    )
    return start


def _first_dropped(kept: Array) -> Array:
    return jnp.arange(kept.shape[1])[None] == kept.sum(axis=1, keepdims=True)
