"""Random signs, and sums of rows under many draws of them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._runtime.chunks import ceil_div, chunk_size, map_chunks, product_chunk_size
from jaxfda._runtime.routes import on_cpu

_BYTE_SIGNS = 1 - 2 * ((np.arange(256)[:, None] >> np.arange(8)) & 1)
_MOST_TABULATED_COLUMNS = 32
_MOST_LOOKUP_BYTES = 2**26


def random_signs(key: Array, n: int, dtype: Any) -> Array:
    """n signs, at one random bit each."""
    return 1 - 2 * _random_digits(key, n, 1).astype(dtype)


def signed_sums(keys: Array, rows: Array) -> Array:
    """`random_signs(key) @ rows` (B, m), for keys (B,) and rows (n, m)."""
    (n, m), count = rows.shape, len(keys)
    # A key's bytes are held twice: as drawn, and transposed.
    key_bytes, least_count = 2 * n / 8, len(_BYTE_SIGNS) * m
    pays = on_cpu() and m <= _MOST_TABULATED_COLUMNS and count >= least_count
    if pays and least_count * key_bytes <= _MOST_LOOKUP_BYTES:
        size = chunk_size(key_bytes, count, least=least_count)
        return map_chunks(lambda chunk: _by_lookup(chunk, rows), keys, size)
    signs = jax.vmap(functools.partial(random_signs, n=n, dtype=rows.dtype))
    size = product_chunk_size(n * rows.itemsize, count)
    return map_chunks(lambda chunk: signs(chunk) @ rows, keys, size)


def _by_lookup(keys: Array, rows: Array) -> Array:
    """Eight rows have 256 signed sums, so a random byte stands for eight products."""
    groups = jnp.pad(rows, ((0, -len(rows) % 8), (0, 0))).reshape(-1, 8, rows.shape[1])
    picks = jax.vmap(lambda key: _random_digits(key, len(groups), 8), out_axes=1)(keys)

    def add(sums: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        group, pick = step
        table = _BYTE_SIGNS.astype(rows.dtype) @ group
        return sums + table.at[pick].get(mode="promise_in_bounds"), None

    start = jnp.zeros((len(keys), rows.shape[1]), rows.dtype)
    return lax.scan(add, start, (groups, picks.astype(np.uint8)), unroll=4)[0]


def _random_digits(key: Array, count: int, n_bits: int) -> Array:
    """Numbers of `n_bits` bits each, which cut up the same stream whatever their size."""
    word = jax.dtypes.canonicalize_dtype(np.uint64)
    shifts = jnp.arange(0, 8 * word.itemsize, n_bits, dtype=word)
    words = jax.random.bits(key, (ceil_div(count, len(shifts)),), word)
    return jnp.ravel(words[:, None] >> shifts[None])[:count] & ((1 << n_bits) - 1)
