"""Checks of scalar options."""

import numbers
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._runtime.tracing import is_traced


def check_choice(value: Any, name: str, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def as_count(value: Any, name: str, least: int = 1) -> int:
    """A whole number that is needed while tracing."""
    if is_traced(value):
        raise TypeError(f"{name} must be static: pass a Python int")
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if (count := operator.index(value)) < least:
        raise ValueError(f"{name} must be at least {least}, not {count}")
    return count


def as_number(value: Any, name: str, is_valid: Callable[[float], bool], wanted: str) -> Any:
    """A scalar in range. A traced one passes, and its kernel checks it."""
    is_number = isinstance(value, numbers.Real | jax.Array | np.ndarray)
    if not is_number or isinstance(value, bool) or np.ndim(value):
        raise TypeError(f"{name} must be one number, not {value!r}; use jax.vmap for several")
    if is_traced(value):
        return value
    if not is_valid(number := float(value)):
        raise ValueError(f"{name} must be {wanted}, not {number:g}")
    return number


def as_constant(value: Any, name: str, is_valid: Callable[[float], bool], wanted: str) -> float:
    """A scalar in range that is needed while tracing."""
    if is_traced(value):
        raise TypeError(f"{name} must be static: pass a Python float")
    return float(as_number(value, name, is_valid, wanted))


def as_level(level: Any) -> Any:
    return as_number(level, "level", lambda value: 0 < value < 1, "in (0, 1), such as 0.95")


def as_key(key: Any) -> Array:
    """One typed key, from either of JAX's two forms."""
    if getattr(key, "dtype", None) == np.uint32 and key.shape == (2,):
        key = jax.random.wrap_key_data(key)
    if not isinstance(key, jax.Array) or not jnp.issubdtype(key.dtype, jax.dtypes.prng_key):
        raise TypeError(
            f"key must come from jax.random.key(seed), not be of type {type(key).__name__}"
        )
    if key.ndim:
        raise ValueError(f"key must be one key, not {key.shape} of them; use jax.vmap for several")
    if "rbg" in str(key.dtype):
        raise ValueError("rbg keys give other numbers under vmap; use jax.random.key(seed)")
    return key


def as_optional_key(key: Any) -> Array | None:
    """`None` stays, and its kernel makes the fixed key: that spares an eager call a dispatch."""
    return None if key is None else as_key(key)
