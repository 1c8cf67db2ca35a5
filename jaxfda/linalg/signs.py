"""The sign that makes an eigenvector unique."""

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import epsilon


def leading_signs(vectors: Array, axis: int = -2) -> Array:
    """The sign of each vector's entry of largest size. The first entry wins a tie within √eps."""
    vectors = lax.stop_gradient(vectors)
    size = jnp.abs(vectors)
    is_largest = size >= size.max(axis, keepdims=True) * (1 - epsilon(size) ** 0.5)
    # The position, doubled, with the sign in its last bit: one reduction finds both.
    position = lax.broadcasted_iota(jnp.int32, size.shape, axis % size.ndim)
    code = jnp.where(is_largest, 2 * position + (vectors < 0), 2 * size.shape[axis])
    return (1 - 2 * (code.min(axis, keepdims=True) & 1)).astype(size.dtype)
