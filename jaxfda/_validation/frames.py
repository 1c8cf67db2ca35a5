"""Access to users' containers: frames through narwhals, and the indexes of pandas and xarray.

narwhals is imported on first use, so work on arrays also runs on a GPU image that lacks it.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfda._core.text import listing

if TYPE_CHECKING:
    import narwhals as nw

type Data = Any
"""An array, nested lists, an xarray `DataArray`, or a frame or series that narwhals reads."""


# These three look at the class, since xarray makes an attribute of each coordinate.
def is_frame(data: Data) -> bool:
    return hasattr(type(data), "columns")


def is_pandas(data: Data) -> bool:
    return hasattr(type(data), "iloc")


def is_xarray(data: Data) -> bool:
    return hasattr(type(data), "isel")


def is_table(data: Data) -> bool:
    """Whether `data` is a frame or any other matrix."""
    return is_frame(data) or np.ndim(data) == 2


def read_frame(data: Data, name: str) -> "nw.DataFrame[Any]":
    """Wrap a frame for narwhals, which refuses repeated column labels."""
    import narwhals as nw

    if hasattr(data, "collect") and not hasattr(data, "__array__"):
        raise TypeError(f"{name} is a lazy frame; pass {name}.collect()")
    try:
        frame: nw.DataFrame[Any] = nw.from_native(data, eager_only=True)
    except nw.exceptions.DuplicateError:
        check_unique_labels(getattr(data, "column_names", data.columns), name)
        raise
    return frame


def check_unique_labels(labels: Iterable[Any], name: str) -> None:
    counts = Counter(map(str, labels))
    if repeated := [repr(label) for label, count in counts.items() if count > 1]:
        raise ValueError(
            f"{name} repeats the column labels {listing(repeated)}; rename or drop those columns"
        )


def read_series(data: Data) -> "nw.Series[Any] | None":
    """Wrap a series for narwhals, or return `None` for anything else."""
    if not hasattr(data, "to_numpy"):
        return None
    import narwhals as nw

    if not nw.dependencies.is_into_series(data):
        return None
    series: nw.Series[Any] = nw.from_native(data, series_only=True)
    return series


def series_to_numpy(series: "nw.Series[Any]") -> np.ndarray:
    """Return the values, with each null as NaN, NaT, NA or `None`."""
    import narwhals as nw

    values = series.to_numpy()
    if series.dtype == nw.Categorical and series.null_count():
        # pyarrow decodes a null in a dictionary array as one of the categories.
        return np.where(series.is_null().to_numpy(), None, values)  # type: ignore[call-overload,no-any-return]
    return values


def get_index(data: Data, axis: int = 0) -> Any:
    """Return the pandas index of one axis of a pandas or xarray object, or else `None`."""
    if is_pandas(data):
        return data.axes[axis]
    return data.indexes.get(data.dims[axis]) if is_xarray(data) and data.ndim else None


def get_column_labels(data: Data, name: str) -> list[Any] | None:
    """Return the labels of a frame's or a two-dimensional `DataArray`'s columns, if it has any."""
    if is_pandas(data) or is_xarray(data):
        index = get_index(data, 1) if data.ndim == 2 else None
        return None if index is None else list(index.tolist())
    return read_frame(data, name).columns if is_frame(data) else None


def take_columns(data: Data, positions: Sequence[int], name: str) -> Data:
    """Return a table's columns, or one labelled row's entries, at these positions."""
    if is_frame(data):
        return read_frame(data, name)[:, list(positions)].to_native()
    return data.iloc[list(positions)] if is_pandas(data) else data[..., list(positions)]
