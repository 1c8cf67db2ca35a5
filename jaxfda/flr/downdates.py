"""The eigenpairs of a covariance without one row, for every row, from the secular equation.

In the basis of the scores, dropping a row turns Λ into Λ − uuᵀ. Its j-th eigenvalue μ is the root
of Σ uₗ²/(λₗ − μ) = 1 between λⱼ₊₁ and λⱼ, and its eigenvector is parallel to (Λ − μ)⁻¹u.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon

_ITERATION_COUNT = 6
"""Convergence is quadratic: this gives the mean squared errors to about six digits."""


class Downdates(NamedTuple):
    """The rows to drop, one at a time.

    Attributes:
        eigenvalues: λ (r,), descending.
        cross: Δ (r,).
        scores: u (r, n).
        responses: The v (n,) for which dropping a row turns Δ into Δ − uv.
    """

    eigenvalues: Array
    cross: Array
    scores: Array
    responses: Array


def solve_downdates(downdates: Downdates, index: Array) -> tuple[Array, Array]:
    """Compute each row's eigenvalue μ (n,) of this `index`, and ⟨u, e⟩⟨Δ − uv, e⟩ for its e."""
    eigenvalues, cross, scores, responses = downdates
    eps = epsilon(eigenvalues)
    upper, lower = eigenvalues[index], jnp.append(eigenvalues, 0)[index + 1]
    gap = jnp.where(upper > 0, jnp.maximum(upper - lower, eps * upper), 1)
    # In units of the gap, and measured from its nearer end, no difference cancels or overflows.
    is_above = jnp.arange(len(eigenvalues)) <= index
    offsets = jnp.where(is_above, eigenvalues - upper, lower - eigenvalues) / gap
    sides = jnp.stack([is_above, ~is_above]).astype(gap.dtype)
    reducer = jnp.vstack([sides, (sides[:1] - sides[1:]) * offsets])
    unitless = scores * lax.rsqrt(gap)
    signs = np.array([[1], [-1]], gap.dtype)

    def divide_by_distances(distances: Array) -> Array:
        return unitless / (
            offsets[:, None] + jnp.where(is_above[:, None], distances[0], distances[1])
        )

    def refine_root(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Replace each side's sum by one pole with its value and slope (Li's "middle way")."""
        sums = reducer @ divide_by_distances(state[0]) ** 2
        poles = sums[:2] * state[0] ** 2
        return _solve_two_poles((1 - sums[2]) * signs, poles, poles[::-1]), poles

    # A root is held as its distances (2, n) to the upper and the lower end.
    half = jnp.full((2, len(responses)), 0.5, gap.dtype)
    distances, poles = lax.fori_loop(0, _ITERATION_COUNT, refine_root, (half, half))
    norms = (poles / distances**2).sum(axis=0)
    signed_cross = jnp.where(is_above, cross, -cross) * lax.rsqrt(gap)
    numerators = signed_cross @ divide_by_distances(distances) - responses
    is_defined = (upper > 0) & (norms > 0)
    return lower + gap * distances[1], jnp.where(is_defined, numerators * (gap / norms), 0)


def _solve_two_poles(constant: Array, near: Array, far: Array) -> Array:
    """Solve constant = near/x − far/(1 − x) for x in (0, 1], without cancellation."""
    total = constant + near + far
    root = jnp.hypot(constant - near + far, 2 * jnp.sqrt(near) * jnp.sqrt(far))
    x = jnp.where(total > 0, 2 * near / (total + root), (total - root) / (2 * constant))
    floor = epsilon(x) ** 2
    return jnp.where(x > floor, jnp.minimum(x, 1), floor)
