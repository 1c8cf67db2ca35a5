"""The check that inputs which describe the same rows carry the same row labels."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxfda._core.row_labels import NO_LABELS, RowLabels
from jaxfda._validation.frames import Data, get_index, is_pandas, is_xarray


def align_rows(**inputs: Data) -> tuple[RowLabels, list[Data]]:
    """Return the first row labels among the inputs, and the inputs with their rows in that order.

    An input is an array, a pandas or xarray object, `RowLabels`, or a dict or list of tables.
    One without labels is matched by position. xarray objects are reordered, as xarray's own
    operations would do.

    Raises:
        ValueError: If two inputs' labels differ in any other way.
    """
    return _match_rows(inputs, can_reorder=True)


def check_row_order(**inputs: Data) -> RowLabels:
    """Return the labels of `align_rows`, for a caller that can't use reordered inputs."""
    return _match_rows(inputs, can_reorder=False)[0]


def _match_rows(inputs: dict[str, Data], can_reorder: bool) -> tuple[RowLabels, list[Data]]:
    indexes: list[tuple[str, Any]] = []
    dimensions: dict[str, tuple[Any, ...]] = {}

    def match_part(name: str, part: Data) -> Data:
        if is_xarray(part) and part.ndim:
            dimensions[name] = part.dims
            _check_row_dimension(dimensions)
        index = part.index if isinstance(part, RowLabels) else get_index(part)
        if index is None:
            return part
        indexes.append((name, index))
        first_name, first = indexes[0]
        if index is first or (not isinstance(index, np.ndarray) and index.equals(first)):
            return part
        index, first = _as_object_index(index), _as_object_index(first)
        if index.equals(first):
            return part
        if can_reorder and is_xarray(part) and _is_permutation(index, first):
            return part[index.get_indexer(first)]
        raise ValueError(_explain_mismatch(first_name, first, name, index))

    matched = [_map_parts(match_part, name, data) for name, data in inputs.items()]
    return RowLabels(indexes[0][1]) if indexes else NO_LABELS, matched


def _as_object_index(labels: Any) -> Any:
    """Return a flat index of Python objects, since pandas compares some others only in one dtype.

    The labels are an index, or an unpickled array that is compared with one, so pandas is loaded.
    """
    index = sys.modules["pandas"].Index(labels, tupleize_cols=False)
    return index.to_flat_index().astype(object)


def _map_parts(function: Callable[[str, Data], Data], name: str, data: Data) -> Data:
    """Apply `function` to each part. A list of vectors is one table, whose rows they are."""
    # A sparse matrix can be a dict too.
    if data is None or isinstance(data, np.ndarray) or hasattr(data, "toarray"):
        return data
    if isinstance(data, Mapping):
        keys: Any = list(data)
    elif isinstance(data, list | tuple) and _holds_table(data):
        keys = range(len(data))
    else:
        return function(name, data)
    parts = [data[key] for key in keys]
    mapped = [
        _map_parts(function, f"{name}[{key!r}]", part)
        for key, part in zip(keys, parts, strict=True)
    ]
    if all(new is old for new, old in zip(mapped, parts, strict=True)):
        return data
    return dict(zip(keys, mapped, strict=True)) if isinstance(data, Mapping) else mapped


def _holds_table(items: Sequence[Data]) -> bool:
    """Whether a list holds a labelled table. Few types are tested, however long it is."""
    examples = {type(item): item for item in items}.values()
    return any((is_pandas(item) or is_xarray(item)) and item.ndim == 2 for item in examples)


def _check_row_dimension(dimensions: dict[str, tuple[Any, ...]]) -> None:
    """Refuse xarray objects of which one has the other's rows along a later dimension."""
    for name, dims in dimensions.items():
        for other, (row_dimension, *_) in dimensions.items():
            if row_dimension in dims[1:]:
                raise ValueError(
                    f"the rows of {other} are its dimension {row_dimension!r}, but {name} has "
                    f"dimensions {dims}; transpose them so that the rows come first"
                )


def _is_permutation(index: Any, other: Any) -> bool:
    return bool(len(index) == len(other) and index.is_unique and index.isin(other).all())


def _explain_mismatch(first_name: str, first: Any, name: str, index: Any) -> str:
    differences = [
        f"only {owner} has {RowLabels(labels).list_rows(extra, 5)}"
        for owner, labels, other in ((first_name, first, index), (name, index, first))
        if (extra := np.flatnonzero(~labels.isin(other))).size
    ]
    if not differences:
        is_reordered = len(first) == len(index)
        differences = [f"they {'are in different orders' if is_reordered else 'repeat unequally'}"]
    return (
        f"the row labels of {first_name} and {name} differ: {'; '.join(differences)}. "
        "Select the same rows in the same order, as with y.loc[x.index], "
        "or pass arrays to pair rows by position"
    )
