"""Categorical and text columns as dummies, with the levels kept for new rows."""

import numbers
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxfda._core.text import Names, labels, listing
from jaxfda._runtime import memory
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.arrays import as_array, as_matrix, is_missing
from jaxfda._validation.columns import as_new_rows, column_names, match_columns, normalize_label
from jaxfda._validation.frames import Data, is_frame, read_frame, read_series, series_to_numpy


class Encoding(NamedTuple):
    """How the user's columns map to a matrix of numbers and dummies."""

    names: Names
    levels: tuple[Names, ...]
    """Each column's levels, or `None` for a numeric column. The first is the reference."""
    has_intercept: bool
    """Without an intercept, the first factor also has a dummy for its reference level."""

    @property
    def dummy_levels(self) -> list[Names]:
        """The levels of each column that have a dummy."""
        first = next(index for index, levels in enumerate(self.levels) if levels)
        return [
            levels and levels[int(self.has_intercept or index != first) :]
            for index, levels in enumerate(self.levels)
        ]

    @property
    def titles(self) -> tuple[str, ...]:
        return labels(self.names, len(self.levels), "covariate ")

    @property
    def encoded_names(self) -> tuple[str, ...]:
        """The matrix's column labels, such as `age` and `site[north]`."""
        return tuple(
            title if level is None else f"{title}[{level}]"
            for title, levels in zip(self.titles, self.dummy_levels, strict=True)
            for level in levels or [None]
        )


class _Column(NamedTuple):
    values: np.ndarray
    is_categorical: bool = False
    """Whether its dtype declares it categorical, whatever the type of its values."""
    categories: tuple[Any, ...] = ()
    """The declared order of its levels, if there is one."""

    @property
    def is_factor(self) -> bool:
        if self.is_categorical or self.values.dtype.kind in "UT":
            return True
        if self.values.dtype != object:
            return False
        present = (item for item in self.values if not is_missing(item))
        return isinstance(next(present, None), str) and all(isinstance(i, str) for i in present)


def encode_columns(
    data: Data, name: str, row_count: int, weights: Array | None, has_intercept: bool
) -> tuple[Array, Names, Encoding | None]:
    """Return a matrix with dummies for the factors, its labels, and the encoding if it has any.

    A factor's levels are those in the rows of positive weight.
    """
    columns, names = [] if _is_numeric_array(data) else _split(data, name), column_names(data, name)
    is_factor = [column.is_factor for column in columns]
    matrix = None if any(is_factor) else as_matrix(data, name)
    if (count := len(columns[0].values if matrix is None else matrix)) != row_count:
        raise ValueError(f"{name} must have {row_count} rows, like x, not {count}")
    if matrix is not None:
        return matrix, names, None
    is_used = slice(None) if weights is None or is_traced(weights) else np.asarray(weights) != 0
    titles = labels(names, len(columns), "covariate ")
    levels = tuple(
        _find_levels(column, is_used, f"column {title!r} of {name}") if has_levels else None
        for column, title, has_levels in zip(columns, titles, is_factor, strict=True)
    )
    encoding = Encoding(names, levels, has_intercept)
    return _encode(columns, name, encoding, is_new=False), encoding.encoded_names, encoding


def encode_new_rows(data: Data, name: str, encoding: Encoding, row_count: int) -> Array:
    """Return the matrix for new rows. A numeric array may hold the dummies already."""
    width, encoded_width = len(encoding.levels), len(encoding.encoded_names)
    if _is_numeric_array(data):
        values = as_array(data, name)
        # With levels 1 and 2, a 1 could be either the first level or the second's dummy.
        is_ambiguous = width == encoded_width and any(map(_are_numbers, encoding.levels))
        if values.size == row_count * encoded_width and not is_ambiguous:
            return as_new_rows(values, name, encoded_width, None)
        if is_traced(values):
            raise TypeError(
                f"traced {name} can't be matched to the levels of a factor; close over them, "
                "or fit and predict with your own 0/1 columns"
            )
    columns = _split(match_columns(data, name, width, encoding.names), name, width)
    if len(columns) != width:
        raise ValueError(
            f"{name} must have the fit's {width} columns ({listing(encoding.titles)}), "
            f"not {len(columns)}"
        )
    return _encode(columns, name, encoding, is_new=True)


def _are_numbers(levels: Names) -> bool:
    """Whether the levels are numbers other than their own dummy's values."""
    if levels is None or levels == ("0", "1"):
        return False
    return all(level.lstrip("-").replace(".", "", 1).isdigit() for level in levels)


def _is_numeric_array(data: Data) -> bool:
    if isinstance(data, list | tuple):
        return all(
            isinstance(leaf, numbers.Number) or _is_numeric_array(leaf)
            for leaf in jax.tree.leaves(data)
        )
    return isinstance(data, jax.Array | np.ndarray) and data.dtype.kind not in "OUT"


def _split(data: Data, name: str, width: int = 1) -> list[_Column]:
    """Return each column. A vector is one row if `width` exceeds 1, and otherwise one column."""
    if is_frame(data):
        return [_read_column(series) for series in read_frame(data, name).iter_columns()]
    if width == 1 and (series := read_series(data)) is not None:
        return [_read_column(series)]
    # NumPy would turn the numbers in a list of mixed rows into strings.
    values = np.asanyarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if np.ma.is_masked(values):
        values = np.where(np.ma.getmaskarray(values), None, values.astype(object))  # type: ignore[call-overload]
    if values.ndim > 2:
        raise ValueError(f"{name} must have shape (rows, columns), not {values.shape}")
    if values.ndim < 2:
        values = values.reshape((1, -1) if width > 1 else (-1, 1))
    # A bare pandas `Categorical`, or a bare pyarrow dictionary array.
    is_categorical = hasattr(data, "categories") or hasattr(data, "dictionary")
    categories = tuple(getattr(data, "categories", ()))
    return [_Column(column, is_categorical, categories) for column in values.T]


def _read_column(series: Any) -> _Column:
    import narwhals as nw

    dtype = series.dtype
    categories: Any = ()
    if isinstance(dtype, nw.Enum):
        categories = dtype.categories
    elif dtype == nw.Categorical and series.implementation.is_pandas():
        categories = getattr(series.to_native().dtype, "categories", ())
    return _Column(series_to_numpy(series), dtype in (nw.Categorical, nw.Enum), tuple(categories))


def _find_levels(column: _Column, is_used: Any, name: str) -> tuple[str, ...]:
    """Return the levels that occur, in their declared order or else sorted."""
    present = {item for item in set(column.values[is_used].tolist()) if not is_missing(item)}
    ordered = [item for item in column.categories if item in present] or sorted(present)
    if len(ordered) < 2:
        raise ValueError(f"{name} needs two levels or more, but has {len(ordered)}; leave it out")
    if not column.is_categorical and len(ordered) > max(2, len(column.values) / 2):
        raise ValueError(
            f"{name} holds {len(ordered)} different strings in {len(column.values)} rows; leave "
            "out an identifier, convert text to numbers, or give a factor a categorical dtype"
        )
    return tuple(map(_format_level, ordered))


def _format_level(item: Any) -> str:
    """An integer category becomes a float in a column with missing values."""
    return item if isinstance(item, str) else normalize_label(item)


def _encode(columns: list[_Column], name: str, encoding: Encoding, is_new: bool) -> Array:
    row_count, width = len(columns[0].values), len(encoding.encoded_names)
    work = f"{width:,} dummies of {row_count:,} rows"
    memory.check_memory(8 * row_count * width, work, "merge rare levels")
    parts = []
    for column, title, levels, dummy_levels in zip(
        columns, encoding.titles, encoding.levels, encoding.dummy_levels, strict=True
    ):
        title = f"column {title!r} of {name}"
        if levels is None or dummy_levels is None:
            parts.append(as_array(column.values, title))
            continue
        codes = _find_codes(column.values, title, levels, is_new)[:, None]
        dummies = codes == np.arange(len(levels) - len(dummy_levels), len(levels))
        # Exact in float32, so the dummies leave the fit's dtype to the other data.
        parts.append(np.where(codes < 0, np.float32("nan"), dummies))  # type: ignore[arg-type]
    return np.column_stack(parts)  # type: ignore[return-value]


def _find_codes(values: np.ndarray, name: str, levels: tuple[str, ...], is_new: bool) -> np.ndarray:
    """Return each value's index in `levels`, or −1 if it is missing or only in dropped rows."""
    items, indices = values.tolist(), {level: index for index, level in enumerate(levels)}
    distinct = {item: _format_level(item) for item in set(items) if not is_missing(item)}
    if is_new and (unknown := sorted(set(distinct.values()) - set(levels))):
        raise ValueError(
            f"{name} has the levels {listing(map(repr, unknown))}, which the fit's data lack; "
            f"its levels are {listing(map(repr, levels))}"
        )
    codes = {item: indices.get(level, -1) for item, level in distinct.items()}
    return np.array([codes.get(item, -1) for item in items], int)
