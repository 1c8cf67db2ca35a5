"""The Cholesky factor of a small matrix with its inverse, in plain array operations.

Unlike LAPACK's, these vectorise over a batch.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import singular_below
from jaxfda._runtime.compiling import full_precision
from jaxfda._runtime.loops import get_elimination_unroll_factor
from jaxfda._runtime.routes import routed_custom_jvp


@routed_custom_jvp
def cholesky_pair(a: Array) -> tuple[Array, Array]:
    """The lower triangular L with LLᵀ = a, and L⁻¹. Both hold NaN unless a is positive definite."""
    q = len(a)

    def eliminate(rest: Array, k: Array) -> tuple[Array, Array]:
        # Row operations turn [A | I] into [Lᵀ | L⁻¹].
        row = rest[k] / jnp.sqrt(rest[k, k])
        return rest - jnp.outer(row[:q], row), row

    start = jnp.hstack([a / 2 + a.T / 2, jnp.eye(q, dtype=a.dtype)])
    _, rows = lax.scan(eliminate, start, jnp.arange(q), unroll=get_elimination_unroll_factor(q))
    return jnp.triu(rows[:, :q]).T, rows[:, q:]


@cholesky_pair.defjvp
@full_precision
def _cholesky_pair_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    """L⁻¹L̇ is the lower half of L⁻¹ȦL⁻ᵀ."""
    root, inverse_root = cholesky_pair(*primals)
    change = inverse_root @ tangents[0] @ inverse_root.T
    half = (change + change.T) * (
        jnp.tri(len(root), dtype=root.dtype) / 2 - jnp.eye(len(root), dtype=root.dtype) / 4
    )
    return (root, inverse_root), (root @ half, -half @ inverse_root)


def is_singular(root: Array, inverse_root: Array) -> Array:
    """Whether some variable of root @ root.T is a combination of the others, to rounding."""
    inflation = (root**2).sum(axis=1) * (inverse_root**2).sum(axis=0)
    return ~(inflation.max() * singular_below(root.dtype) < 1)
