"""Derivatives in every row's weight, in memory that is linear in the rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._runtime.chunks import chunk_size, map_chunks
from jaxfda._runtime.jaxpr_analysis import get_max_array_bytes


def weight_jacobian(function: Callable[[Array], Any], weights: Array) -> tuple[Any, Any]:
    """`function(weights)`, and its derivative in each weight on a new leading axis.

    The function is linearised once. Its transpose then runs once for each output, or the map itself
    once for each row, whichever are fewer.
    """
    value, linear = jax.linearize(function, weights)
    leaves, structure = jax.tree.flatten(value)
    if not leaves or not all(jnp.issubdtype(jnp.result_type(x), jnp.floating) for x in leaves):
        raise TypeError("the statistic must return floating-point arrays; pick the fields you need")
    ends = np.cumsum([jnp.size(leaf) for leaf in leaves])

    def flat(tangent: Array) -> Array:
        return jnp.concatenate([jnp.ravel(leaf) for leaf in jax.tree.leaves(linear(tangent))])

    output = jax.eval_shape(flat, weights)
    if len(weights) <= output.size:
        jacobian = _images_of_unit_vectors(flat, weights)
    else:
        transposed = jax.linear_transpose(flat, weights)
        jacobian = _images_of_unit_vectors(lambda cotangent: transposed(cotangent)[0], output).T
    parts = zip(jnp.split(jacobian, ends[:-1], axis=1), leaves, strict=True)
    return value, jax.tree.unflatten(
        structure, [part.reshape(-1, *jnp.shape(leaf)) for part, leaf in parts]
    )


def _images_of_unit_vectors(linear: Callable[[Array], Array], like: Any) -> Array:
    compiled = jax.jit(linear)
    item_bytes = get_max_array_bytes(
        compiled.trace(jax.ShapeDtypeStruct(like.shape, like.dtype)).jaxpr
    )

    def of_chunk(indices: Array) -> Array:
        return jnp.asarray(jax.vmap(compiled)(jax.nn.one_hot(indices, like.size, dtype=like.dtype)))

    size = chunk_size(item_bytes, like.size, caches=8)
    return map_chunks(of_chunk, jnp.arange(like.size), size)
