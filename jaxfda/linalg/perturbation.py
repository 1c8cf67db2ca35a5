"""The eigenpairs of a nearly diagonal matrix, by iterated perturbation theory.

Each eigenvector has a 1 in its own place, and its other entries solve their rows of Ax = λx. A step
is one product, and a graded matrix keeps the relative accuracy of its small eigenvalues. The method
is from arXiv:2012.14702.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import epsilon
from jaxfda._runtime.xla_workarounds import inner

_LARGEST_START = 0.5
"""A larger first-order correction isn't worth a step."""
_LEAST_ASSUMED_START = 0.25
"""Even a tiny first correction is followed by steps: the diagonal is too rough for eigenvalues near
zero, and between those the second order can be as large as the first."""
_SLOWEST_RATE = 0.25
"""Each step must cut the change to this share, which also bounds their number."""


def nearly_diagonal_pairs(a: Array, is_null: Array) -> tuple[Array, Array, Array]:
    """Of a symmetric matrix. The rows marked `is_null` share an eigenvalue, so they aren't mixed.

    Returns:
        Eigenvalues in the diagonal's order, unit eigenvectors in rows, and whether they converged.
    """
    diagonal, identity = jnp.diag(a), jnp.eye(len(a), dtype=a.dtype)
    off_diagonal = (a + a.T) / 2 * (1 - identity)
    is_fixed = (identity == 1) | jnp.outer(is_null, is_null)
    tolerance = epsilon(a) ** 0.6
    type State = tuple[Array, Array, Array, Array]

    def solve(pushed: Array) -> Array:
        # Subtracted first, close diagonal entries have an exact gap.
        gaps = (diagonal[:, None] - diagonal[None]) + jnp.diag(pushed)[:, None]
        return jnp.where(is_fixed, identity, pushed / gaps)

    def step(state: State) -> State:
        _, vectors, change, _ = state
        pushed = vectors @ off_diagonal
        values = inner(pushed + vectors * diagonal[None], vectors) / inner(vectors, vectors)
        better = solve(pushed)
        return values[:, 0], better, _distance(better, vectors), change

    def is_converging(state: State) -> Array:
        _, _, change, previous = state
        return jnp.logical_and(change > tolerance, change < _SLOWEST_RATE * previous)

    first = solve(off_diagonal)
    change = jnp.maximum(_distance(first, identity), _LEAST_ASSUMED_START)
    start = diagonal, first, change, jnp.full_like(change, _LARGEST_START / _SLOWEST_RATE)
    values, vectors, change, _ = lax.while_loop(is_converging, step, start)
    return values, vectors * lax.rsqrt(inner(vectors, vectors)), change <= tolerance


def _distance(a: Array, b: Array) -> Array:
    return jnp.sqrt(inner((a - b).ravel(), (a - b).ravel())[0])
