"""The symmetric eigendecomposition, with fixed order and signs, and a derivative at ties."""

import functools
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxfda._core.numerics import epsilon
from jaxfda._runtime.compiling import full_precision, kernel
from jaxfda._runtime.parallel import parallel_map
from jaxfda._runtime.routes import get_devices, get_route, routed_custom_jvp
from jaxfda._runtime.tracing import is_compiling, is_traced
from jaxfda._validation.frames import Data
from jaxfda._validation.matrices import as_square
from jaxfda.linalg.solvers import solve_batch, solve_on_one_core


class Eigensystem(NamedTuple):
    values: Array
    vectors: Array
    coupling: Array
    """The off-diagonal part of VᵀAV: zero, but with a derivative where eigenvalues are tied.

    Tied eigenvectors can't follow a perturbation, so it shows here instead.
    """

    @classmethod
    def uncoupled(cls, values: Array, vectors: Array) -> Self:
        # Zeros that `vmap` batches: JAX can't differentiate twice through a rule whose output is
        # batched in its tangent alone.
        zeros = 0 * jnp.isnan(values).astype(values.dtype)
        return cls(values, vectors, zeros[..., None] * zeros[..., None, :])


def eigh(a: Data) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors of symmetric matrices.

    Large batches of small matrices, also under `vmap`, are solved together by vector operations.
    Derivatives are finite at ties, where the tied eigenvectors don't turn among themselves.

    Args:
        a: Matrices (..., q, q). Their symmetric part is taken.

    Returns:
        Descending eigenvalues (..., q), and eigenvectors in the columns of (..., q, q), each with
        its entry of largest size positive. A matrix that isn't finite gives NaN.

    Examples:
        >>> from jaxfda import linalg
        >>> values, vectors = linalg.eigh([[2.0, 1.0], [1.0, 2.0]])
        >>> values.round(6).tolist()
        [3.0, 1.0]
    """
    a = as_square(a)
    if a.ndim == 2 or not a.size or is_traced(a) or is_compiling():
        return _eigh(a)
    if get_route(get_devices(a)[0]) != "cpu":
        return _eigh(a)
    # A thread should get a few milliseconds of work.
    grain = max(1, 2**19 // (a.size // len(a) * a.shape[-1]))
    return parallel_map(_eigh_of_block, None, a, grain=grain)


@kernel()
def _eigh(a: Array) -> tuple[Array, Array]:
    values, vectors, _coupling = eigensystem(a)
    return values, vectors


@kernel()
def _eigh_of_block(_: None, a: Array) -> tuple[Array, Array]:
    return solve_on_one_core(a)


def split_ties(values: Array, rtol: float, atol: Array | float) -> tuple[Array, Array]:
    """Which pairs (i, j) of eigenvalues are tied, and 1/(λⱼ − λᵢ) for the others."""
    gaps = values[..., None, :] - values[..., :, None]
    sizes = jnp.abs(values)
    tied = jnp.abs(gaps) <= rtol * jnp.maximum(sizes[..., None, :], sizes[..., :, None]) + atol
    return tied, jnp.where(tied, 0, 1 / jnp.where(tied, 1, gaps))


def tie_floor(values: Array) -> Array:
    """The gap that rounding alone can open between equal eigenvalues."""
    largest = jnp.abs(values).max(-1)[..., None, None]
    return largest * (16 * values.shape[-1] * epsilon(values))


@functools.partial(routed_custom_jvp, nondiff_argnums=(1,))
def eigensystem(a: Array, tie_exponent: float = 2 / 3) -> Eigensystem:
    """Decompose (..., q, q). Eigenvalues within a relative eps^`tie_exponent` count as tied."""
    values, vectors = solve_batch(a)
    return Eigensystem.uncoupled(values, vectors)


@eigensystem.defjvp
@full_precision
def _eigensystem_jvp(
    tie_exponent: float, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Eigensystem, Eigensystem]:
    values, vectors, coupling = system = eigensystem(*primals, tie_exponent)
    rtol = epsilon(values) ** tie_exponent
    tied, inverse_gaps = split_ties(values, rtol, tie_floor(values))
    change = vectors.mT @ tangents[0] @ vectors
    change = (change + change.mT) / 2
    rotation = inverse_gaps * change
    # The coupling is zero, but this term makes second derivatives right at ties.
    rotation -= inverse_gaps * (rotation @ coupling - coupling @ rotation)
    coupled = tied & ~jnp.eye(values.shape[-1], dtype=bool)
    values_dot = jnp.diagonal(change, axis1=-2, axis2=-1)
    return system, Eigensystem(values_dot, vectors @ rotation, jnp.where(coupled, change, 0))
