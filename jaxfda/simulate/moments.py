"""Running statistics of a study's outputs: reduced on the device, and merged on the host."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_MAX_COMPARED_EDGES = 8
"""Beyond this many, a search and a histogram are quicker than comparing with each edge."""


class Moments(NamedTuple):
    """The statistics of m entries over `n` replicates, without the values that aren't finite."""

    n: int
    finite_count: np.ndarray
    mean: np.ndarray
    """NaN where no value is finite."""
    squares: np.ndarray
    """The sum of squared deviations from the mean."""
    below: np.ndarray
    """The number of values that are at most each edge (m, edges)."""

    @classmethod
    def create_empty(cls, entry_count: int, edge_count: int) -> Self:
        zeros = np.zeros(entry_count)
        below = np.zeros((entry_count, edge_count), np.int64)
        return cls(0, zeros.astype(np.int64), zeros + np.nan, zeros, below)

    def merge(self, other: Self) -> Self:
        """Combine the statistics of two disjoint sets of replicates."""
        has_values, count = self.finite_count > 0, self.finite_count + other.finite_count
        gap = np.where(has_values & (other.finite_count > 0), other.mean - self.mean, 0)
        step = gap * (other.finite_count / np.maximum(count, 1))
        return type(self)(
            n=self.n + other.n,
            finite_count=count,
            mean=np.where(has_values, self.mean + step, other.mean),
            squares=self.squares + other.squares + gap * step * self.finite_count,
            below=self.below + other.below,
        )


def encode_edges(edges: tuple[float, ...]) -> np.ndarray:
    """Return each edge as two 32-bit words, which JAX passes to a program without rounding."""
    return np.array(edges, np.float64).reshape(-1, 1).view(np.uint32)


def reduce_outputs(outputs: Any, is_included: Array, edge_words: Array) -> Array:
    """Reduce a chunk's outputs to one array (1, m, 3 + edges), which `unpack_moments` reads.

    This is in float64 even without `jax_enable_x64`, so `edge_words` is from `encode_edges`.
    """
    leaves = (leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(outputs) if leaf.size)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"), jax.enable_x64():
        edges = jax.lax.bitcast_convert_type(edge_words, np.float64)
        return jnp.concatenate([_reduce_leaf(leaf.T, is_included, edges) for leaf in leaves])[None]


def _reduce_leaf(values: Array, is_included: Array, edges: Array) -> Array:
    if jnp.issubdtype(values.dtype, jnp.floating):
        # A float32 p-value of 0.05 must count as at most the edge 0.05.
        limits = jnp.finfo(values.dtype)  # type: ignore[no-untyped-call]
        edges = jax.lax.reduce_precision(edges, limits.nexp, limits.nmant)
    values = values.astype(edges.dtype)
    is_finite = jnp.isfinite(values) & is_included
    count = is_finite.sum(axis=1, dtype=values.dtype)
    # Relative to one of the values, a constant output has an exact mean and no variance.
    origin = jnp.max(values, axis=1, where=is_finite, initial=-jnp.inf)
    shifted = values - origin[:, None]
    offset = jnp.sum(shifted, axis=1, where=is_finite) / count
    squares = jnp.sum((shifted - offset[:, None]) ** 2, axis=1, where=is_finite)
    values = jnp.where(is_finite, values, jnp.inf)
    if len(edges) <= _MAX_COMPARED_EDGES:
        below = jnp.sum(values[:, None] <= edges[:, None], axis=2, dtype=jnp.int32)
    else:
        bins = jnp.searchsorted(edges, values)
        below = jax.vmap(lambda row: jnp.bincount(row, length=len(edges)).cumsum())(bins)
    return jnp.column_stack([count, origin + offset, squares, below.astype(values.dtype)])


def unpack_moments(n: int, packed: np.ndarray) -> Moments:
    count, mean, squares = packed[:, :3].T
    return Moments(int(n), count.astype(np.int64), mean, squares, packed[:, 3:].astype(np.int64))
