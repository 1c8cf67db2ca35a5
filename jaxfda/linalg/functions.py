"""Functions of matrices, with derivatives that are right at repeated eigenvalues."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.frames import Data
from jaxfda._validation.matrices import as_square
from jaxfda.linalg.eigen import eigensystem, eigh

type Elementwise = Callable[[Array], Array]


def matrix_function(f: Elementwise, a: Data) -> Array:
    """V f(Λ) Vᵀ for symmetric matrices V Λ Vᵀ.

    First and second derivatives are right at repeated eigenvalues, and all orders elsewhere.

    Args:
        f: An elementwise JAX function. It may close over traced values. A zero eigenvalue can
            come out slightly negative, so clip it for a root: `lambda x: jnp.sqrt(x.clip(0))`.
        a: Matrices (..., q, q). Their symmetric part is taken.

    Examples:
        >>> import jax.numpy as jnp
        >>> from jaxfda import linalg
        >>> linalg.matrix_function(jnp.sqrt, [[5.0, 4.0], [4.0, 5.0]]).round(6).tolist()
        [[2.0, 1.0], [1.0, 2.0]]
    """
    if not callable(f):
        raise TypeError(f"f must be a function of the eigenvalues, not {type(f).__name__}")
    a = as_square(a)
    # f runs outside the kernels, so that a new lambda or a new closed-over value compiles nothing.
    values, vectors, coupling = _eigensystem(a) if is_traced(a) else (*eigh(a), None)
    mapped = jnp.asarray(f(values), a.dtype)
    if mapped.shape != values.shape:
        raise ValueError(f"f must act elementwise, but maps {values.shape} to {mapped.shape}")
    if coupling is None:
        return _recompose(vectors, mapped)
    slope = derivative(lambda x: jnp.asarray(f(x), a.dtype))
    return _recompose_coupled(vectors, mapped, coupling, slope(values), derivative(slope)(values))


def derivative(f: Elementwise) -> Elementwise:
    """f′, with 0 where it isn't finite: it only ever multiplies a coupling that is 0."""

    def slope(x: Array) -> Array:
        value: Array = jax.jvp(f, (x,), (jnp.ones_like(x),))[1]
        return jnp.where(jnp.isfinite(value), value, 0)

    return slope


@kernel()
def _eigensystem(a: Array) -> tuple[Array, Array, Array]:
    # At a gap of eps^⅓, a divided difference and the mean of the slopes are equally accurate.
    return eigensystem(a, 1 / 3)


@kernel()
def _recompose(vectors: Array, mapped: Array) -> Array:
    return (vectors * mapped[..., None, :]) @ vectors.mT


@kernel()
def _recompose_coupled(
    vectors: Array, mapped: Array, coupling: Array, slope: Array, curvature: Array
) -> Array:
    """Add the Taylor terms of f in the coupling, which vanish but carry the derivatives."""
    first = (slope[..., :, None] + slope[..., None, :]) / 2 * coupling
    second = curvature[..., :, None] / 2 * (coupling @ coupling)
    return _recompose(vectors, mapped) + vectors @ (first + second) @ vectors.mT
