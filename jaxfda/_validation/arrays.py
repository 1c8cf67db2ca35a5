"""Conversion of users' data to arrays of floats, done once at each public function.

Host data stay NumPy arrays, so an eager call dispatches nothing but its kernel.
"""

import datetime
import numbers
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.frames import (
    Data,
    is_frame,
    is_pandas,
    read_frame,
    read_series,
    series_to_numpy,
)


def as_array(data: Data, name: str) -> Array:
    """Real numbers as float32 or float64, with NaN for whatever is missing or masked."""
    if isinstance(data, list | tuple) and is_traced(data):
        data = jnp.asarray(data)
    values = data if isinstance(data, jax.Array) else _read_numbers(data, name)
    if values.dtype == np.float32 or values.dtype == np.float64:
        return as_dtype(values, jax.dtypes.canonicalize_dtype(values.dtype))
    if jnp.issubdtype(values.dtype, jnp.complexfloating):
        raise ValueError(f"{name} holds complex numbers; pass real and imaginary parts as columns")
    if not (jnp.issubdtype(values.dtype, jnp.number) or values.dtype == bool):
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
    is_single = jnp.issubdtype(values.dtype, jnp.floating) and values.dtype.itemsize <= 4
    return as_dtype(values, jax.dtypes.canonicalize_dtype(np.float32 if is_single else np.float64))


def as_dtype(values: Array | np.ndarray, dtype: Any) -> Array:
    return cast(Array, values if values.dtype == dtype else values.astype(dtype))


def _read_numbers(data: Data, name: str) -> np.ndarray:
    if is_frame(data):
        return _read_frame_numbers(data, name)
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if not is_pandas(data) and (series := read_series(data)) is not None:
        data = series_to_numpy(series)
    has_masked_rows = isinstance(data, list | tuple) and any(map(np.ma.isMaskedArray, data))
    try:
        values = np.ma.asarray(data) if has_masked_rows else np.asanyarray(data)
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, with rows of one length") from error
    if np.ma.is_masked(values):
        values = np.where(np.ma.getmaskarray(values), np.nan, np.ma.getdata(values))
    if values.dtype.kind in "OUSMm":
        return np.array([_as_float(item, name) for item in values.flat]).reshape(values.shape)
    return np.asarray(values)


def _read_frame_numbers(data: Data, name: str) -> np.ndarray:
    frame = read_frame(data, name)
    if 0 in frame.shape:
        return np.empty(frame.shape)
    # pandas gives objects unless all columns are numbers, and its schema is slow to build.
    # polars would silently convert dates to numbers.
    if frame.implementation.is_pandas():
        if (values := np.asarray(data)).dtype.kind not in "OMm":
            return values
    elif all(dtype.is_float() or dtype.is_integer() for dtype in frame.schema.values()):
        return frame.to_numpy()
    return np.column_stack([
        _read_numbers(series_to_numpy(column), f"column {column.name!r} of {name}")
        for column in frame.iter_columns()
    ])  # fmt: skip


def has_missing(data: Data) -> bool:
    """Whether any entry, of whatever type, is masked, None, NA, NaN or NaT."""
    if is_frame(data):
        return any(map(has_missing, read_frame(data, "the frame").iter_columns()))
    if (series := read_series(data)) is not None:
        data = series_to_numpy(series)
    # NumPy would turn the NaN in a list of strings into a string.
    values = np.asanyarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if np.ma.is_masked(values):
        return True
    if values.dtype.kind in "OT":
        return any(map(is_missing, values.flat))
    return bool(np.any(values != values))


def is_missing(item: Any) -> bool:
    """Whether one entry is None, NA, NaN or NaT."""
    return _is_null(item) or bool(item != item)


def _is_null(item: Any) -> bool:
    return item is None or type(item).__name__ == "NAType"


def _as_float(item: Any, name: str) -> float:
    if _is_null(item):
        return np.nan
    # First, since NumPy counts a duration as a whole number.
    if isinstance(item, np.timedelta64 | np.datetime64 | datetime.timedelta | datetime.date):
        raise TypeError(
            f"{name} must hold real numbers, but holds dates or durations; "
            "leave them out, or convert them to a unit such as days"
        )
    if isinstance(item, numbers.Number | np.bool_) and not np.iscomplexobj(cast(Any, item)):
        return float(cast(Any, item))
    advice = "; leave it out, or code it as 0/1 columns" if name.startswith("column") else ""
    raise TypeError(f"{name} must hold real numbers, but holds {str(item)[:30]!r}{advice}")


def as_matrix(data: Data, name: str) -> Array:
    """Rows of observations. A vector is one column."""
    values = as_array(data, name)
    if values.ndim == 1:
        values = values[:, None]
    if values.ndim != 2:
        advice = f". {explain_surfaces(name)}. Use jax.vmap for a batch" if values.ndim else ""
        raise ValueError(f"{name} must have shape (rows, columns), not {values.shape}{advice}")
    if 0 in values.shape:
        raise ValueError(f"{name} has no {'columns' if len(values) else 'rows'}")
    return values


def explain_surfaces(name: str) -> str:
    """Return the advice for data that hold a matrix for each observation."""
    return f"For surfaces or images, flatten each to a row: np.reshape({name}, (len({name}), -1))"


def as_vector(data: Data, name: str, length: int) -> Array:
    """One value for each of `length` rows. A single column counts as a vector."""
    values = as_array(data, name)
    if values.shape not in ((length,), (length, 1)):
        raise ValueError(
            f"{name} must have shape ({length},), one for each row, not {values.shape}"
        )
    return values if values.ndim == 1 else values[:, 0]
