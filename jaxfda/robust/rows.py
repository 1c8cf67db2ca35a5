"""The two products with the data that a step needs, for many lanes at once.

A row is y = (1, z). A lane is a quadratic form P (d, d), and lanes lie on the last axis.
"""

from collections.abc import Callable
from typing import Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.results import Record
from jaxfda._runtime.chunks import chunk_size
from jaxfda._runtime.xla_workarounds import add_optimization_barrier, transposed

_MAX_LIFTED_ENTRIES = 2**22


class Rows(Protocol):
    def moments(self, forms: Array, weights: Array) -> Array:
        """Σ wᵢ (1 − yᵢᵀPyᵢ)₊² yᵢyᵢᵀ (d, d, L), for forms (d, d, L) and weights (n, L or 1)."""

    def lengths(self, forms: Array) -> Array:
        """yᵢᵀPyᵢ (n, L)."""


def with_constant(z: Array) -> Array:
    return jnp.column_stack([jnp.ones_like(z[:, 0]), z])


def arrange(z: Array, n_lanes: int) -> Rows:
    """The layout of the rows z (n, q) that is fastest for this many lanes."""
    n, d = len(z), z.shape[1] + 1
    if n * d * d // 2 > _MAX_LIFTED_ENTRIES or (4 * n_lanes < d and n * d * d > 2**15):
        return PlainRows(with_constant(z).T)
    return lift(z)


def lift(z: Array) -> Rows:
    """The layout for many lanes, which takes (q + 2)/2 times the memory of z, twice."""
    y = with_constant(z)
    first, second = np.triu_indices(y.shape[1])
    products = y.T[first] * y.T[second]
    multiplicity = np.where(first == second, 1, 2).astype(y.dtype)
    return LiftedRows(products, transposed(products * multiplicity[:, None]))


def pack(symmetric: Array) -> Array:
    """The upper triangles of matrices (d, d, ...)."""
    d = len(symmetric)
    flat = np.ravel_multi_index(np.triu_indices(d), (d, d))
    return symmetric.reshape(d * d, *symmetric.shape[2:])[flat]


def unpack(triangle: Array) -> Array:
    d = int(np.sqrt(2 * len(triangle)))
    place = np.zeros((d, d), np.int32)
    place[np.triu_indices(d)] = np.arange(len(triangle))
    return triangle[np.maximum(place, place.T)]


def _biweights(lengths: Array, weights: Array) -> Array:
    return weights * jnp.maximum(1 - lengths, 0) ** 2


class LiftedRows(Record):
    """Each row lifted to the triangle of yyᵀ, which makes both products plain matrix products."""

    products: Array
    doubled: Array
    """The transpose, with each off-diagonal product counted twice."""

    def lengths(self, forms: Array) -> Array:
        return self.doubled @ pack(forms)

    def moments(self, forms: Array, weights: Array) -> Array:
        return unpack(self.products @ _biweights(self.lengths(forms), weights))


class PlainRows(Record):
    """The rows as they are, read in blocks that fit the cache: for few lanes, or much data."""

    columns: Array

    def lengths(self, forms: Array) -> Array:
        return _lengths(self.columns, forms).T

    def moments(self, forms: Array, weights: Array) -> Array:
        def of_block(columns: Array, weights: Array) -> Array:
            weighted = _biweights(_lengths(columns, forms), weights.T)[:, None] * columns[None]
            # Or XLA would transpose the large factor to suit the result.
            return jnp.moveaxis(add_optimization_barrier(weighted @ columns.T), 0, -1)

        d, n = self.columns.shape
        size = chunk_size(2 * d * forms.shape[-1] * forms.itemsize, n, least=512)
        return _sum_blocks(of_block, self.columns, weights, size)


def _lengths(columns: Array, forms: Array) -> Array:
    # XLA's sum over a middle axis is several times slower than a product with ones.
    ones = add_optimization_barrier(jnp.ones_like(columns[:, 0]))
    lengths: Array = ones @ (jnp.moveaxis(forms, -1, 0) @ columns * columns[None])
    return lengths


def _sum_blocks(
    function: Callable[[Array, Array], Array], columns: Array, weights: Array, size: int
) -> Array:
    n = len(weights)
    if size >= n:
        return function(columns, weights)

    def of_block(first: Array) -> Array:
        # The last block overlaps its neighbour, and the rows they share count once.
        start = jnp.minimum(first, n - size)
        is_new = (start + jnp.arange(size) >= first)[:, None]
        block_weights = jnp.where(is_new, lax.dynamic_slice_in_dim(weights, start, size), 0)
        return function(lax.dynamic_slice_in_dim(columns, start, size, axis=1), block_weights)

    parts: Array = lax.map(of_block, jnp.arange(0, n, size))
    return parts.sum(axis=0)
