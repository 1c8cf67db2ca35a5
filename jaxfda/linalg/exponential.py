"""The matrix exponential by products alone, which are quick for a batch."""

import jax.numpy as jnp
from jax import Array, lax

_SQUARINGS = 7
_TERMS = 8


def exponential(a: Array) -> Array:
    """exp A for symmetric matrices (..., q, q), to some hundred roundings if ‖A‖ ≤ 10.

    It is a square, so it is positive definite for larger A too.
    """
    identity, small = jnp.eye(a.shape[-1], dtype=a.dtype), a / 2**_SQUARINGS

    def add_term(series: Array, order: Array) -> tuple[Array, None]:
        return identity + small @ series / order, None

    orders = jnp.arange(_TERMS, 0, -1, dtype=a.dtype)
    root, _ = lax.scan(add_term, jnp.broadcast_to(identity, a.shape), orders)
    power: Array = lax.fori_loop(0, _SQUARINGS, lambda _, m: m @ m, root)
    return power
