"""Sorting, quantiles and p-values from ranks."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon


@jax.custom_jvp
def sort_rows(x: Array) -> Array:
    """Sort along the last axis, with NaN last. XLA sorts integers five times faster than floats."""
    integer = jnp.dtype(f"int{8 * x.dtype.itemsize}")

    def flip_negatives(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ np.iinfo(integer).max, bits)

    keys = flip_negatives(lax.bitcast_convert_type(x, integer))
    keys = lax.sort(jnp.where(jnp.isnan(x), np.iinfo(integer).max, keys), is_stable=False)
    return lax.bitcast_convert_type(flip_negatives(keys), x.dtype)


@sort_rows.defjvp
def _sort_rows_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    outcome: tuple[Array, Array] = jax.jvp(jnp.sort, primals, tangents)
    return outcome


def weighted_quantiles(values: Array, shares: Array, *probabilities: float) -> Array:
    """The least values with these shares of the weight at or below them."""
    ordered, shares = lax.sort((values, shares), num_keys=1)
    slack = epsilon(shares) ** 0.5
    return ordered[
        jnp.searchsorted(jnp.cumsum(shares), jnp.array(probabilities, shares.dtype) - slack)
    ]


def order_statistics(values: Array, probabilities: Array) -> Array:
    """Bootstrap quantiles over the first axis, at rank p(B + 1), passing over NaN.

    `probabilities` has the shape of one of the values, or any shape that broadcasts to it.
    """
    ordered = jnp.moveaxis(sort_rows(jnp.moveaxis(values, 0, -1)), -1, 0)
    count = jnp.sum(~jnp.isnan(values), axis=0)
    place = jnp.clip(jnp.broadcast_to(probabilities, count.shape) * (count + 1) - 1, 0, count - 1)
    below = jnp.floor(place).astype(int)
    lower, upper = (
        jnp.take_along_axis(ordered, jnp.minimum(index, count - 1)[None], axis=0)[0]
        for index in (below, below + 1)
    )
    return lower + (place - below).astype(values.dtype) * (upper - lower)


def resampled_pvalue(observed: Array, null: Array) -> Array:
    """(1 + #{null ≥ observed})/(1 + B) over the first axis, passing over NaN. Near ties count."""
    slack = jnp.abs(observed) * epsilon(observed) ** 0.5
    n_extreme = jnp.sum(null >= (observed - slack)[None], axis=0)
    pvalue = (1 + n_extreme) / (1 + jnp.sum(~jnp.isnan(null), axis=0))
    # The product keeps a failed fit's derivative NaN.
    return pvalue.astype(observed.dtype) + 0 * observed
