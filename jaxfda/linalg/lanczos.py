"""The Lanczos method with full reorthogonalisation, for a batch of semidefinite operators."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import safe_divide
from jaxfda._runtime.xla_workarounds import inner, transposed
from jaxfda.linalg.tridiagonal import leading_pairs


class Ritz(NamedTuple):
    """The k leading approximate eigenpairs of L operators on d dimensions."""

    values: Array
    """Descending (L, k)."""
    vectors: Array
    """In rows (L, k, d)."""
    errors: Array
    """The norms of their residuals (L, k), as the recurrence has them: blind to rounding.

    They are large too for a vector that isn't orthogonal to those before it.
    """
    sum_of_squares: Array
    """Of all the eigenvalues that the steps found, the others too (L,)."""


def lanczos(
    apply: Callable[[Array], Array], start: Array, n_lanes: int, n_steps: int, n_pairs: int
) -> Ritz:
    """`apply` maps vectors (L, d) to their images. A tie's second copy may be missed."""
    basis, diagonal, beside = _tridiagonalise(apply, start, n_lanes, n_steps)
    values, vectors = leading_pairs(diagonal, beside[:-1], n_pairs)
    # Rounding can bring in both copies of a tie, whose vectors then come out nearly parallel.
    in_rows = transposed(vectors)
    overlaps = jnp.abs(jnp.tril(in_rows @ in_rows.mT, -1)).max(axis=2)
    errors = jnp.abs(beside[-1] * vectors[-1]).T + overlaps * values.T
    sum_of_squares = (diagonal**2).sum(axis=0) + 2 * (beside[:-1] ** 2).sum(axis=0)
    return Ritz(values.T, in_rows @ basis, errors, sum_of_squares)


def _tridiagonalise(
    apply: Callable[[Array], Array], start: Array, n_lanes: int, n_steps: int
) -> tuple[Array, Array, Array]:
    """Orthonormal bases (L, m, d), and the diagonals and off-diagonals (m, L) in them."""
    type State = tuple[Array, Array, Array]

    def step(state: State, index: Array) -> tuple[State, tuple[Array, Array]]:
        basis, current, behind = state
        basis = lax.dynamic_update_index_in_dim(basis, current, index, 1)
        ahead = apply(current) - behind
        diagonal = inner(ahead, current)
        ahead -= diagonal * current
        overlaps = jnp.einsum("lmd,ld->lm", basis, ahead)
        ahead -= jnp.einsum("lmd,lm->ld", basis, overlaps)
        square = inner(ahead, ahead)
        # Where little survives, the space is exhausted and what is left is rounding.
        beside = jnp.sqrt(jnp.where(square > inner(overlaps, overlaps), square, 0))
        state = basis, ahead * safe_divide(1.0, beside), beside * current
        return state, (diagonal[:, 0], beside[:, 0])

    first = jnp.broadcast_to(start / jnp.linalg.norm(start), (n_lanes, len(start)))
    state = jnp.zeros((n_lanes, n_steps, len(start)), start.dtype), first, jnp.zeros_like(first)
    (basis, _, _), (diagonal, beside) = lax.scan(step, state, jnp.arange(n_steps))
    return basis, diagonal, beside
