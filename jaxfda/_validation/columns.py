"""The labels of columns, and the matching of new data's columns to those of a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array

from jaxfda._core.text import Names, has_names, listing
from jaxfda._validation.arrays import as_array, explain_surfaces
from jaxfda._validation.frames import (
    Data,
    check_unique_labels,
    get_column_labels,
    get_index,
    is_pandas,
    is_xarray,
    take_columns,
)


def column_names(data: Data, name: str = "the data") -> Names:
    """Return a table's column labels, or a series' name, as text."""
    if (labels := get_column_labels(data, name)) is not None:
        return _as_names(labels, name)
    label = getattr(data, "name", None)
    return (label,) if isinstance(label, str) and label and np.ndim(data) == 1 else None


def _as_names(labels: Sequence[Any], name: str) -> tuple[str, ...]:
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        check_unique_labels(names, name)
    return names


def normalize_label(label: Any) -> str:
    """Return the text by which a label is matched, so that 850 and 850.0 are one label."""
    text = str(label)
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


def _is_indexed_vector(data: Data) -> bool:
    return (is_pandas(data) or is_xarray(data)) and data.ndim == 1


def is_one_row(data: Data, width: int, names: Names) -> bool:
    """Whether `data` is a pandas or xarray vector whose index labels a fit's columns, not rows."""
    if not _is_indexed_vector(data):
        return False
    if width > 1 or not names or (index := get_index(data)) is None:
        return width > 1
    # In a longer vector, a number such as 3 is a row's label even if it is the column's too.
    return names[0] in (map(str, index) if len(index) == 1 else index)


def get_entry_names(data: Data, name: str) -> Names:
    """Return the labels of a table's columns, or of the entries of one row."""
    labels = get_index(data) if _is_indexed_vector(data) else get_column_labels(data, name)
    return None if labels is None else _as_names(labels, name)


def match_columns(data: Data, name: str, width: int, names: Names) -> Data:
    """Return a table, or one row, with a fit's columns in the fit's order.

    Columns are matched by position where either side has no labels, or where one side has only
    the default labels 0, 1, ... and those can't be the other's.
    """
    if not names or (_is_indexed_vector(data) and not is_one_row(data, width, names)):
        return data
    own = get_entry_names(data, name)
    if own is None or own == names or not (has_names(own) or has_names(names)):
        return data
    expected, available = (set(map(normalize_label, labels)) for labels in (names, own))
    if not has_names(own) and not expected <= available:
        return data
    if not has_names(names) and expected.isdisjoint(available):
        return data
    if len(set(names)) < len(names):
        raise ValueError(f"the fit's parts share column labels, so pass {name} in the same parts")
    return select_columns(data, names, name)


def select_columns(data: Data, labels: Sequence[Any], name: str) -> Data:
    """Return the columns with the given labels, in that order."""
    own = get_entry_names(data, name) or ()
    positions = {normalize_label(label): index for index, label in enumerate(own)}
    # An exact label takes precedence, where there are both "1" and "1.0".
    positions |= {label: index for index, label in enumerate(own)}
    selected = [
        positions.get(str(label), positions.get(normalize_label(label))) for label in labels
    ]
    pairs = zip(labels, selected, strict=True)
    if missing := [repr(label) for label, index in pairs if index is None]:
        raise ValueError(f"{name} lacks the columns {listing(missing)}")
    return take_columns(data, [index for index in selected if index is not None], name)


def order_by_columns(vector: Data, names: Names) -> Data:
    """Return a value for each column in the columns' order, if it is indexed by their names."""
    if not (names and _is_indexed_vector(vector) and has_names(names)):
        return vector
    index = get_index(vector)
    own = () if index is None else tuple(map(normalize_label, index))
    is_permuted = has_names(own) and sorted(own) == sorted(map(normalize_label, names))
    return select_columns(vector, names, "the vector") if is_permuted else vector


def as_new_rows(data: Data, name: str, width: int, names: Names) -> Array:
    """Return rows (m, width), or one row (width,), of a fit's columns."""
    values = as_array(match_columns(data, name, width, names), name)
    if width == 1 and values.ndim < 2 and values.shape != (1,):
        values = values[..., None]
    if values.ndim not in (1, 2) or values.shape[-1] != width:
        advice = f". {explain_surfaces(name)}" if values.ndim > 2 else ""
        raise ValueError(
            f"{name} must have the fit's {width} columns, as shape (m, {width}) or ({width},), "
            f"not {values.shape}{advice}"
        )
    return values
