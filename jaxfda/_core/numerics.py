"""Small numerical helpers."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def epsilon(like: Array) -> float:
    """The machine epsilon of an array's dtype: every tolerance here is a power of it."""
    return float(np.finfo(like.dtype).eps)


def safe_sqrt(x: Array) -> Array:
    """√x, which is 0 with derivative 0 where x ≤ 0, so that one zero can't spoil a gradient."""
    is_zero = x <= 0
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, x)))


def safe_divide(numerator: Array | float, denominator: Array) -> Array:
    """The quotient, which is 0 with derivative 0 where the denominator is 0."""
    is_zero = denominator == 0
    return jnp.where(is_zero, 0, numerator / jnp.where(is_zero, 1, denominator))


@jax.custom_jvp
def plus_vanishing(value: Array, term: Array) -> Array:
    """The sum, for a term that is zero but has a derivative. Only derivatives compute the term."""
    return value


@plus_vanishing.defjvp
def _plus_vanishing_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # Called again, so that a second derivative still sees the term.
    return plus_vanishing(*primals), tangents[0] + tangents[1]


def singular_below(dtype: jnp.dtype) -> float:
    """The share of a variance below which a direction is lost to rounding."""
    return float(np.finfo(dtype).eps ** 0.8)
