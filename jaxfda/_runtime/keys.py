"""Keys derived from a user's key."""

import jax
from jax import Array

_FIRST_STREAM = 0xD1B5_4A32
"""Far above the indices that users reach with `split` or `fold_in`."""


def derive_key(key: Array, stream: int) -> Array:
    """Return the key of one of a function's random streams, which are numbered from 0.

    A function with several streams derives each of them, and never draws from `key` itself.
    """
    return jax.random.fold_in(key, _FIRST_STREAM + stream)
