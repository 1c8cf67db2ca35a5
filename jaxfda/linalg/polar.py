"""The polar factor, and the Lyapunov equation of its derivative."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfda._runtime.compiling import full_precision
from jaxfda.linalg import lapack


@jax.custom_jvp
def polar_factor(a: Array) -> Array:
    """The orthogonal Q of A = QH, for an invertible matrix A and a positive definite H."""
    left, _, right = lapack.svd(a)
    return left @ right


@polar_factor.defjvp
@full_precision
def _polar_factor_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Q̇ = QΩ, where HΩ + ΩH = QᵀȦ − ȦᵀQ. Sums of singular values divide, so ties are harmless."""
    orthogonal = polar_factor(*primals)
    change = orthogonal.T @ tangents[0]
    return orthogonal, orthogonal @ solve_lyapunov(orthogonal.T @ primals[0], change - change.T)


def solve_lyapunov(h: Array, b: Array) -> Array:
    """The X with HX + XH = B, for a positive definite H."""
    h = (h + h.T) / 2
    # An SVD keeps small rows accurate when they come last.
    order = jnp.argsort(-jnp.diag(h))
    _, values, sorted_vectors = lapack.svd(h[order][:, order])
    vectors = sorted_vectors[:, jnp.argsort(order)].T

    @full_precision
    def solve(_: object, b: Array) -> Array:
        return vectors @ (vectors.T @ b @ vectors / (values[:, None] + values[None, :])) @ vectors.T

    solution: Array = lax.custom_linear_solve(lambda x: h @ x + x @ h, b, solve, symmetric=True)
    return solution
