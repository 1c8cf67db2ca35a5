"""Data and options that come in several parts, as a list or a dict."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.text import Names, listing
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.frames import Data


def named_parts(parts: Mapping[Any, Data] | Sequence[Data], name: str) -> tuple[Names, list[Data]]:
    """The keys, if any, and the items of a dict or a list."""
    if not len(parts):
        raise ValueError(f"{name} is empty")
    if isinstance(parts, Mapping):
        return tuple(map(str, parts)), list(parts.values())
    return None, list(parts)


def per_part(value: Any, name: str, keys: Names, count: int, ndim: int) -> list[Any]:
    """An option of `ndim` dimensions for each part, given once, as a list, or as a dict by key."""
    if isinstance(value, Mapping):
        by_key = {str(key): item for key, item in value.items()}
        if unknown := sorted(set(by_key) - set(keys or ())):
            raise ValueError(f"{name} has keys that the data lack: {listing(unknown)}")
        return [by_key.get(key) for key in keys or [""] * count]
    if isinstance(value, list | tuple):
        is_listed = any(item is None or np.ndim(item) >= ndim for item in value)
    else:
        is_listed = np.ndim(value) > ndim
    values = list(value) if is_listed else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} must have {count} entries, one for each part, not {len(values)}")
    return values


def join_columns(parts: Sequence[Array], name: str) -> Array:
    """Matrices side by side."""
    if len({part.shape[:-1] for part in parts}) > 1:
        shapes = listing(part.shape for part in parts)
        raise ValueError(f"the parts of {name} must have the same rows, but have shapes {shapes}")
    if len(parts) == 1:
        return parts[0]
    return jnp.concatenate(parts, -1) if is_traced(parts) else cast(Array, np.hstack(parts))
