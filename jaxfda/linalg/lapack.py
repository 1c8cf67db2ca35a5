"""The decompositions of LAPACK, or of cuSOLVER on a GPU. Callers supply their own derivatives."""

import jax.numpy as jnp
from jax import Array, lax


def descending_eigh(a: Array) -> tuple[Array, Array]:
    """Eigenpairs from the lower triangle. Negating gives the descending order for free."""
    negated, vectors = jnp.linalg.eigh(-lax.stop_gradient(a), symmetrize_input=False)
    return 0 - negated, vectors


def svd(a: Array) -> tuple[Array, Array, Array]:
    left, values, right = jnp.linalg.svd(jnp.nan_to_num(lax.stop_gradient(a)), full_matrices=False)
    return left, values, right


def orthonormal_basis(a: Array) -> Array:
    return jnp.linalg.qr(lax.stop_gradient(a))[0]


def pivots(a: Array) -> Array:
    """Those of Gaussian elimination with row exchanges."""
    return jnp.diag(lax.linalg.lu(lax.stop_gradient(a))[0])
