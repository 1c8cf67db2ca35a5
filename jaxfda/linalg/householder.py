"""Householder's reduction of many small symmetric matrices to tridiagonal form, lanes last."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon
from jaxfda._runtime.xla_workarounds import row


def tridiagonalise(a: Array) -> tuple[Array, Array, Array]:
    """Of matrices (q, q, L) whose squares can't overflow.

    Returns:
        The diagonal (q, L), the entries beside it (q − 1, L), and the new basis in rows (q, q, L).
    """
    q = len(a)
    zeros = jnp.zeros_like(a[0])
    type State = tuple[Array, Array, Array, Array, Array]

    def step(k: Array, state: State) -> State:
        # A reflection is applied a trip after it is found, or XLA would recompute it in each row.
        a, basis, v, a_term, basis_term = state
        a = a - (v[:, None] * a_term[None] + a_term[:, None] * v[None])
        basis = basis - v[:, None] * basis_term[None]
        v = _reflector(row(a, k), k + 1)

        def add_row(i: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            weight = row(v, i)[None]
            return sums[0] + weight * row(a, i), sums[1] + weight * row(basis, i)

        pushed, basis_term = lax.fori_loop(k + 1, q, add_row, (zeros, zeros))
        return a, basis, v, pushed - v * (pushed * v).sum(axis=0, keepdims=True) / 2, basis_term

    identity = jnp.broadcast_to(jnp.eye(q, dtype=a.dtype)[..., None], a.shape)
    a, basis, *_ = lax.fori_loop(0, q - 1, step, (a, identity, zeros, zeros, zeros))
    entries = a.reshape(q * q, -1)
    return entries[:: q + 1], entries[1 :: q + 1], basis


def negligible(like: Array) -> float:
    """The size below which an entry counts as zero, since its square would lose digits."""
    return float(np.sqrt(np.finfo(like.dtype).tiny / epsilon(like)))


def _reflector(column: Array, first: Array) -> Array:
    """The v for which I − vvᵀ keeps the entries before `first`, and clears those after it."""
    places = jnp.arange(len(column))[:, None]
    x, lead = jnp.where(places >= first, column, 0), row(column, first)[None]
    norm = jnp.sqrt((x * x).sum(axis=0, keepdims=True))
    v = x + jnp.where(places == first, jnp.where(lead < 0, -norm, norm), 0)
    return v / jnp.where(norm > negligible(x), jnp.sqrt(norm * (norm + jnp.abs(lead))), jnp.inf)
