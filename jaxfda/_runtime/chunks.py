"""Batches cut into chunks inside a kernel, so that working memory stays bounded."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfda._runtime.routes import on_cpu

CPU_CHUNK_BYTES = 2**20
"""About a core's own cache."""
ACCELERATOR_CHUNK_BYTES = 2**28
"""Enough work to hide a kernel launch."""


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def chunk_size(item_bytes: float, count: int, least: int = 1, caches: int = 1) -> int:
    """How many of `count` lanes to take at a time, when each works on `item_bytes`.

    A CPU takes `caches` times its usual chunk. An accelerator's is large enough as it is.
    """
    budget = caches * CPU_CHUNK_BYTES if on_cpu() else ACCELERATOR_CHUNK_BYTES
    most = max(least, int(budget // max(item_bytes, 1)))
    even = ceil_div(count, ceil_div(count, most))
    # Whole SIMD vectors.
    return min(count, even if even < 16 else ceil_div(even, 8) * 8)


def product_chunk_size(item_bytes: float, count: int) -> int:
    """For lanes that make one matrix product: several caches' worth, which XLA shares out."""
    return chunk_size(item_bytes, count, least=64, caches=4)


def batch_length(batch: Any) -> int:
    return len(jax.tree.leaves(batch)[0])


def map_chunks[T](function: Callable[[Any], T], batch: Any, size: int) -> T:
    """Apply a batched function to `size` leading rows at a time.

    The last chunk overlaps its neighbour, so one body is compiled and nothing is padded.
    """
    count = batch_length(batch)
    if size >= count:
        return function(batch)

    def apply(first: Array | int) -> T:
        return function(jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, first, size), batch))

    def fill(index: Array, output: T) -> T:
        first = jnp.minimum(index * size, count - size)
        filled: T = jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, first, 0),
            output,
            apply(first),
        )
        return filled

    apply = jax.jit(apply)  # Traced once, for its shapes and for the loop.
    shapes = jax.eval_shape(apply, jax.ShapeDtypeStruct((), jnp.int32))
    empty = jax.tree.map(lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), shapes)
    output: T = lax.fori_loop(jnp.int32(0), jnp.int32(ceil_div(count, size)), fill, empty)
    return output


def update_pending[T](function: Callable[[Array, T], T], state: T, pending: Array, size: int) -> T:
    """Replace the pending rows of `state` by `function(indices, rows)`, `size` at a time.

    Finished rows cost nothing, so a few slow lanes don't hold up a whole batch.
    """
    count = len(pending)
    (queue,) = jnp.nonzero(pending, size=ceil_div(count, size) * size, fill_value=count)

    def update(index: Array, state: T) -> T:
        targets = lax.dynamic_slice_in_dim(queue, index * size, size)
        sources = jnp.where(targets < count, targets, targets[0])
        rows = function(sources, jax.tree.map(lambda x: x[sources], state))
        updated: T = jax.tree.map(lambda x, new: x.at[targets].set(new, mode="drop"), state, rows)
        return updated

    finished: T = lax.fori_loop(0, -(-pending.sum() // size), update, state)
    return finished
