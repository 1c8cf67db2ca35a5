"""Inverses and log-determinants of many small positive definite matrices, lanes last."""

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._runtime.loops import get_elimination_unroll_factor


def invert_lanes(a: Array, least_pivot: Array) -> tuple[Array, Array]:
    """The inverses (d, d, L) and log-determinants (L,) of `a`, by a Gauss–Jordan sweep.

    A pivot that rounding takes below `least_pivot` (L,) is raised to it.
    """

    def sweep(a: Array, _: None) -> tuple[Array, Array]:
        # The swept row and column move to the end, so that every slice is static and vectorises.
        pivot = jnp.maximum(a[0, 0], least_pivot)
        row = jnp.concatenate([a[0, 1:], -jnp.ones_like(pivot)[None]]) / jnp.sqrt(pivot)[None]
        return jnp.pad(a[1:, 1:], ((0, 1), (0, 1), (0, 0))) - row[:, None] * row[None], pivot

    negated, pivots = lax.scan(
        sweep, a, length=len(a), unroll=get_elimination_unroll_factor(len(a))
    )
    return -negated, jnp.log(pivots).sum(axis=0)
