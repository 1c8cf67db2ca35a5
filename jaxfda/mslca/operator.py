"""The operator T = Φ^(−1/2) g(V) Φ^(−1/2) of a scatter V, and its eigenpairs.

The symmetric root of Φ = f(V) loses the eigenvalues when units differ. So the blocks of the
standardised scatter are whitened by Cholesky, which gives T up to a rotation within each block.
That rotation, which alone depends on the units, is a polar factor.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon, safe_divide, safe_sqrt
from jaxfda.linalg.cholesky import cholesky_pair
from jaxfda.linalg.eigen import eigensystem
from jaxfda.linalg.polar import polar_factor
from jaxfda.linalg.signs import leading_signs

type Sizes = tuple[int, ...]


def membership(sizes: Sizes) -> np.ndarray:
    """Whether each of the q columns (rows) lies in each of the K blocks (columns)."""
    return np.repeat(np.eye(len(sizes), dtype=bool), sizes, axis=0)


def same_block(sizes: Sizes) -> np.ndarray:
    return np.repeat(membership(sizes), sizes, axis=1)


class Whitened(NamedTuple):
    """Φ = S L Lᵀ S for S = diag(scales) and L = root, with `cross` = L⁻¹ S⁻¹ g(V) S⁻¹ L⁻ᵀ."""

    scales: Array
    root: Array
    inverse_root: Array
    cross: Array


def whiten_blocks(scatter: Array, sizes: Sizes) -> Whitened:
    # Any scales would do, and a derivative in them would overflow in extreme units.
    scales = lax.stop_gradient(jnp.sqrt(jnp.diag(scatter)))
    correlation = (scatter + scatter.T) / 2 * jnp.outer(1 / scales, 1 / scales)
    root, inverse_root = cholesky_pair(jnp.where(same_block(sizes), correlation, 0))
    cross = inverse_root @ jnp.where(same_block(sizes), 0, correlation) @ inverse_root.T
    return Whitened(scales, root, inverse_root, cross)


class Axes(NamedTuple):
    """The results that don't depend on the root: each axis is a column."""

    eigenvalues: Array
    directions: Array
    loadings: Array


def find_axes(whitened: Whitened, sizes: Sizes) -> tuple[Axes, Array]:
    """The axes, and the eigenvectors of `whitened.cross` with the same signs."""
    eigenvalues, vectors, _ = eigensystem(whitened.cross)
    standardised = whitened.inverse_root.T @ vectors
    signs = leading_signs(standardised)
    vectors *= signs
    # A block that takes no part in an axis has no variate to correlate with.
    variances = same_block(sizes).astype(vectors.dtype) @ vectors**2
    spreads = safe_sqrt(jnp.where(variances > epsilon(vectors), variances, 0))
    loadings = safe_divide(
        whitened.root @ vectors, spreads * jnp.linalg.norm(whitened.root, axis=1)[:, None]
    )
    return Axes(eigenvalues, standardised * signs / whitened.scales[:, None], loadings), vectors


def symmetric_rotation(whitened: Whitened, sizes: Sizes) -> Array:
    """Q with S L = Φ^(1/2) Q, so that T = Q cross Qᵀ and β = Q times its eigenvectors."""
    scales, mask = whitened.scales, same_block(sizes)
    relative = scales / jnp.max(jnp.where(mask, scales[None], 0), axis=1)
    # An SVD keeps small rows accurate when they come last.
    order = jnp.argsort(-relative)
    rotation = polar_factor((relative[:, None] * whitened.root)[order].T).T
    return jnp.where(mask, rotation[jnp.argsort(order)], 0)


def tied_axes(eigenvalues: Array) -> Array:
    """Whether each eigenvalue equals another, so that its direction isn't determined."""
    is_near = -jnp.diff(eigenvalues) <= epsilon(eigenvalues) ** 0.6
    return jnp.pad(is_near, (1, 0)) | jnp.pad(is_near, (0, 1))
