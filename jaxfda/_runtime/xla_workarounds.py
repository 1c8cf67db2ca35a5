"""Equivalent forms of simple operations, which steer XLA away from its slow ones."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfda._runtime.routes import on_cpu


def add_optimization_barrier(a: Array) -> Array:
    """`a`, which the CPU compiler may not rewrite together with its uses."""
    kept: Array = lax.optimization_barrier(a) if on_cpu() else a
    return kept


def transposed(a: Array) -> Array:
    """aᵀ as an array of its own: XLA's CPU products are twice as slow on a transposed left side."""
    # Flattened, it can't be left in its old layout.
    return add_optimization_barrier(a.T.ravel()).reshape(a.shape[::-1])


def inner(a: Array, b: Array) -> Array:
    """Σ ab along the last axis, which is kept. XLA's CPU products beat its sums."""
    return jnp.einsum("...d,...d->...", a, b)[..., None]


def finite_rows(a: Array) -> Array:
    """Whether each row is finite. A product is quicker than XLA's reduction."""
    # Scaling by 0.5 / n_columns keeps the sum of finite values finite.
    return jnp.isfinite(a @ jnp.full(a.shape[1], 0.5 / a.shape[1], a.dtype))


def map_running_sums[T](finish: Callable[[T], Array], term: Callable[[Any], T], rows: Any) -> Array:
    """`finish` of each cumulative sum of `term` over the rows. A CPU's loop beats its `cumsum`."""
    if not on_cpu():
        sums = jax.tree.map(lambda x: x.cumsum(axis=0), jax.vmap(term)(rows))
        return jax.vmap(finish)(sums)

    def add(sums: T, row: Any) -> tuple[T, Array]:
        sums = jax.tree.map(jnp.add, sums, term(row))
        return sums, finish(sums)

    zeros = jax.tree.map(jnp.zeros_like, term(jax.tree.map(lambda x: x[0], rows)))
    return lax.scan(add, zeros, rows)[1]


def unless[T](is_done: Array, result: T, redo: Callable[..., T], *operands: Array) -> T:
    """`result`, or else `redo(*operands)`. Unlike `cond`, it can be skipped under `vmap` too.

    There, if any lane needs `redo`, the finished lanes idle through it on operands of zeros.
    """

    def once(state: tuple[Array, T]) -> tuple[Array, T]:
        # Work that didn't depend on the state would be hoisted out of the loop.
        return jnp.array(True), redo(*(jnp.where(state[0], jnp.zeros_like(x), x) for x in operands))

    return lax.while_loop(lambda state: ~state[0], once, (is_done, result))[1]


def row(a: Array, index: Array) -> Array:
    """`a[index]` with no check for a negative index. One past the end gives the last row."""
    return lax.dynamic_slice_in_dim(a, index, 1, allow_negative_indices=False)[0]


def with_row(a: Array, index: Array, values: Array) -> Array:
    """`a.at[index].set(values)`, in place and with no scatter."""
    return lax.dynamic_update_slice_in_dim(a, values[None], index, 0, allow_negative_indices=False)
