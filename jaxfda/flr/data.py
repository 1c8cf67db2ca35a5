"""Users' curves, grids and covariates, checked and converted."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from jax import Array

from jaxfda._core.row_labels import NO_LABELS, RowLabels
from jaxfda._core.text import Names, has_names, listing
from jaxfda._runtime import memory
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.arrays import as_array, as_dtype, as_matrix, as_vector, explain_surfaces
from jaxfda._validation.categories import Encoding, encode_columns, encode_new_rows
from jaxfda._validation.columns import as_new_rows, column_names, is_one_row, order_by_columns
from jaxfda._validation.frames import Data, is_frame, is_table
from jaxfda._validation.options import as_count
from jaxfda._validation.parts import join_columns, named_parts, per_part
from jaxfda._validation.rows import align_rows
from jaxfda._validation.weights import Sample, as_weights, weigh
from jaxfda.flr.design import Embedded
from jaxfda.flr.space import Space


class Layout(NamedTuple):
    """The shapes and labels of the data that a fit was made on."""

    sizes: tuple[int, ...]
    curves: Names
    """The keys of a dict of curves."""
    columns: tuple[Names, ...]
    n_covariates: int = 0
    covariates: Names = None
    encoding: Encoding | None = None
    """How categorical covariates became the dummies that `n_covariates` counts."""

    @property
    def all_columns(self) -> Names:
        if not all(map(has_names, self.columns)):
            return None
        return tuple(name for names in self.columns for name in names or ())


type Weighed = Sample[tuple[Array, Array, Array]]
"""A sample of curves, responses and covariates."""


class Observations(NamedTuple):
    """Clean arrays of one dtype."""

    space: Space
    x: Array
    y: Array
    covariates: Array
    weights: Array | None
    clusters: Array | None = None
    row_labels: RowLabels = NO_LABELS

    @property
    def rank_bound(self) -> int:
        return min(len(self.x), sum(self.space.widths))

    def weigh(self) -> tuple[Embedded, Weighed]:
        sample = weigh((self.x, self.y, self.covariates), self.weights)
        x, y, covariates = sample.rows
        return Embedded(self.space.embed(x), self.space.magnitudes(x), covariates, y), sample


def as_observations(
    x: Data,
    y: Data | None,
    grid: Data,
    covariates: Data,
    weights: Data,
    sobolev: int,
    intercept: bool = True,
) -> tuple[Observations, Layout]:
    """`y=None` stands for no response at all. `intercept` decides how factors are encoded."""
    row_labels, (x, y, covariates, weights) = align_rows(
        x=x, y=y, covariates=covariates, weights=weights
    )
    keys, parts = _curves_of(x)
    curves = [_as_curves(part) for part in parts]
    if keys is None and len(curves) > 1:
        _check_not_surfaces(curves, y)
    rows = join_columns(curves, "x")
    n = len(rows)
    response = np.zeros(n, rows.dtype) if y is None else as_vector(y, "y", n)
    weights = as_weights(weights, n)
    scalars, names, encoding = cast(Array, np.zeros((n, 0), rows.dtype)), None, None
    if covariates is not None:
        scalars, names, encoding = encode_columns(covariates, "covariates", n, weights, intercept)
    dtype = np.result_type(rows.dtype, response.dtype, scalars.dtype)

    sizes = tuple(curve.shape[1] for curve in curves)
    columns = tuple(column_names(part, "x") for part in parts)
    sobolev = as_count(sobolev, "sobolev", least=0)
    points = map(order_by_columns, per_part(grid, "grid", keys, len(sizes), ndim=1), columns)
    grids = zip(points, sizes, strict=True)
    space = Space(tuple(as_grid(grid, size, sobolev) for grid, size in grids), sizes, sobolev)
    _require_room(n, sum(space.widths), dtype)
    rows, y, scalars = (as_dtype(values, dtype) for values in (rows, response, scalars))
    layout = Layout(sizes, keys, columns, scalars.shape[1], names, encoding)
    return Observations(space, rows, y, scalars, weights, row_labels=row_labels), layout


def _curves_of(x: Data) -> tuple[Names, list[Data]]:
    """A dict, or a list of tables, holds several curves. A list of vectors is one table."""
    is_list = isinstance(x, list | tuple) and len(x) and is_table(x[0])
    return named_parts(x, "x") if is_list or isinstance(x, Mapping) else (None, [x])


def _as_curves(part: Data) -> Array:
    if not is_frame(part) and (values := as_array(part, "x")).ndim == 1 and len(values):
        raise ValueError(f"x must have shape (n, p), with a curve in each row, not {values.shape}")
    return as_matrix(part if is_frame(part) else values, "x")


def _check_not_surfaces(matrices: list[Array], y: Data | None) -> None:
    """Refuse a list that seems to hold a matrix for each observation, not for each curve."""
    count, shape = len(matrices), matrices[0].shape
    if any(matrix.shape != shape for matrix in matrices):
        return
    if count >= shape[0] or (y is not None and np.shape(y)[:1] == (count,)):
        raise ValueError(
            f"x is a list of {count} matrices of shape {shape}, which would be {shape[0]} rows "
            f"with {count} curves each; if that is meant, pass a dict. {explain_surfaces('x')}"
        )


def as_grid(grid: Data | None, size: int, sobolev: int) -> Array | None:
    if size < (least := sobolev + (1 if grid is None else 2)):
        raise ValueError(f"curves need at least {least} points here, and have {size}")
    if grid is None:
        return None
    points = as_array(grid, "grid")
    if points.shape != (size,):
        raise ValueError(
            f"grid must hold a point for each of the {size} columns, not {points.shape}"
        )
    if not is_traced(points):
        _require_valid_grid(np.asarray(points).tobytes(), points.dtype)
    return points


@functools.lru_cache(maxsize=16)
def _require_valid_grid(grid: bytes, dtype: Any) -> None:
    """Cached, since a small fit would notice the time of sorting the same grid again."""
    points, counts = np.unique(np.frombuffer(grid, dtype), return_counts=True)
    if not np.isfinite(points).all():
        raise ValueError("grid must be finite")
    if counts.max() > 1:
        raise ValueError(f"grid has repeated points: {listing(points[counts > 1])}")


def _require_room(n: int, width: int, dtype: Any) -> None:
    needed = (6 * n * width + 10 * min(n, width) ** 2) * np.dtype(dtype).itemsize
    memory.check_memory(needed, f"a fit of {n:,} curves of {width:,} values", "use fewer of either")


def as_new_observations(layout: Layout, x: Data, covariates: Data | None) -> tuple[Array, Array]:
    """New curves and covariates in the fit's column order: (m, ·), or (·,) for one row."""
    if (covariates is None) != (layout.n_covariates == 0):
        raise ValueError(f"the fit has {layout.n_covariates} covariates: pass as many for x_new")
    _, parts, covariates = _align_new_rows(layout, x, covariates)
    columns = zip(parts, layout.sizes, layout.columns, strict=True)
    curves = [as_new_rows(part, "x_new", size, names) for part, size, names in columns]
    rows = join_columns(curves, "x_new")
    shape = (*rows.shape[:-1], layout.n_covariates)
    if covariates is None:
        return rows, np.zeros(shape, rows.dtype)  # type: ignore[return-value]
    if layout.encoding is None:
        scalars = as_new_rows(covariates, "covariates", layout.n_covariates, layout.covariates)
    else:
        scalars = encode_new_rows(covariates, "covariates", layout.encoding, math.prod(shape[:-1]))
    if scalars.size != math.prod(shape):
        raise ValueError(f"covariates must have shape {shape}, to match x_new, not {scalars.shape}")
    return rows, scalars.reshape(shape)


def get_new_row_labels(layout: Layout | None, x: Data, covariates: Data | None) -> RowLabels:
    """Return the labels of the rows that `as_new_observations` gives."""
    if _is_plain(x, covariates):
        return NO_LABELS
    assert layout is not None
    return _align_new_rows(layout, x, covariates)[0]


def _is_plain(x: Data, covariates: Data | None) -> bool:
    """Whether there can be no labels. A small prediction would notice the time to look for any."""
    return covariates is None and isinstance(x, np.ndarray | Array)


def _align_new_rows(
    layout: Layout, x: Data, covariates: Data | None
) -> tuple[RowLabels, list[Data], Data]:
    parts = _new_parts(layout, x)
    if _is_plain(x, covariates) or any(map(is_one_row, parts, layout.sizes, layout.columns)):
        return NO_LABELS, parts, covariates
    names = layout.covariates if layout.encoding is None else layout.encoding.names
    width = layout.n_covariates if layout.encoding is None else len(layout.encoding.levels)
    is_row = is_one_row(covariates, width, names)
    titles = ["x_new"] if len(parts) == 1 else [f"x_new[{i}]" for i in range(len(parts))]
    row_labels, (*parts, aligned) = align_rows(
        **dict(zip(titles, parts, strict=True)), covariates=None if is_row else covariates
    )
    return row_labels, parts, covariates if is_row else aligned


def _new_parts(layout: Layout, x: Data) -> list[Data]:
    count = len(layout.sizes)
    if isinstance(x, Mapping) and layout.curves:
        parts = {str(key): part for key, part in x.items()}
        if missing := [key for key in layout.curves if key not in parts]:
            raise ValueError(f"x_new lacks the curves {listing(missing)}")
        return [parts[key] for key in layout.curves]
    if count == 1:
        if len(tables := _curves_of(x)[1]) > 1:
            raise ValueError(
                f"x_new holds {len(tables)} matrices, but the fit has one curve in each row. "
                + explain_surfaces("x_new")
            )
        return tables
    if is_frame(x) and layout.all_columns and len(set(layout.all_columns)) == sum(layout.sizes):
        return [x] * count
    if not isinstance(x, list | tuple) or len(x) != count:
        raise ValueError(f"x_new must be a list or dict of {count} curves, as the fit's x was")
    return list(x)
