"""Users' blocks of columns, in any of their forms, as one matrix with its layout."""

import itertools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxfda._core.row_labels import NO_LABELS, RowLabels
from jaxfda._core.text import Names, has_names, labels, listing
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.arrays import as_matrix
from jaxfda._validation.columns import (
    as_new_rows,
    column_names,
    get_entry_names,
    is_one_row,
    select_columns,
)
from jaxfda._validation.frames import Data, get_column_labels, is_table
from jaxfda._validation.options import as_count
from jaxfda._validation.parts import join_columns, named_parts
from jaxfda._validation.rows import align_rows

type Blocks = Sequence[Any] | Mapping[Any, Any] | None
"""Sizes such as `(3, 2)`, or column labels or positions such as `{"pulp": [...], ...}`."""


class Layout(NamedTuple):
    """The sizes and labels of the blocks."""

    sizes: tuple[int, ...]
    blocks: Names = None
    columns: Names = None
    positions: tuple[int, ...] | None = None
    """Where the columns were picked from an array, if by position."""
    width: int | None = None
    """The number of columns that they were picked from, by position or by label."""
    part_columns: tuple[Names, ...] | None = None
    """Each block's own column labels, if the blocks came as a list or a dict."""
    is_vector_list: bool = False
    """Whether the blocks came as a list of unnamed vectors."""

    @property
    def block_labels(self) -> tuple[str, ...]:
        return labels(self.blocks, len(self.sizes), "block ")

    @property
    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in itertools.pairwise(np.cumsum([0, *self.sizes]).tolist())]

    @property
    def part_names(self) -> Sequence[Names]:
        """The labels by which each block's new columns are matched."""
        return self.part_columns or [self.columns and self.columns[part] for part in self.slices]


def as_blocks(x: Data, blocks: Blocks) -> tuple[Array, Layout]:
    """The columns in block order."""
    if blocks is None:
        return _from_parts(x)
    keys, groups = _as_groups(blocks)
    if all(map(_is_size, groups)):
        rows = as_matrix(x, "x")
        return rows, as_layout(blocks, rows.shape[1])._replace(columns=column_names(x, "x"))
    if any(map(_is_size, groups)):
        raise TypeError("blocks must be all sizes, or all lists of columns")
    groups = [[group] if isinstance(group, str) else list(group) for group in groups]
    layout = Layout(_checked_sizes([len(group) for group in groups]), keys)
    wanted = [column for group in groups for column in group]
    if repeated := sorted({str(column) for column in wanted if wanted.count(column) > 1}):
        raise ValueError(f"each column belongs to one block, but these repeat: {listing(repeated)}")
    is_numbered = all(isinstance(column, numbers.Integral) for column in wanted)
    available = get_column_labels(x, "x")
    if available is not None and (not is_numbered or set(wanted) <= set(available)):
        selected = select_columns(x, wanted, "x")
        names = column_names(selected, "x")
        return as_matrix(selected, "x"), layout._replace(columns=names, width=len(available))
    if not is_numbered:
        raise TypeError(
            "blocks names columns, so x must be a data frame; or give sizes or positions"
        )
    rows, names = as_matrix(x, "x"), column_names(x, "x")
    if outside := [column for column in wanted if not 0 <= column < rows.shape[1]]:
        raise ValueError(f"x has {rows.shape[1]} columns, so none at positions {listing(outside)}")
    positions = tuple(map(int, wanted))
    names = names and tuple(names[i] for i in positions)
    return rows[:, positions], layout._replace(
        columns=names, positions=positions, width=rows.shape[1]
    )


def as_layout(blocks: Blocks, q: int) -> Layout:
    """The layout of q columns, for blocks given by their sizes."""
    keys, groups = _as_groups(blocks)
    sizes = _checked_sizes(groups)
    if sum(sizes) != q:
        raise ValueError(f"the block sizes {sizes} sum to {sum(sizes)}, but there are {q} columns")
    return Layout(sizes, keys)


def _as_groups(blocks: Any) -> tuple[Names, list[Any]]:
    if is_traced(blocks):
        raise TypeError(
            "blocks fixes shapes, so it must be static: close over it, or mark it static"
        )
    if isinstance(blocks, np.ndarray | jax.Array):
        blocks = blocks.tolist()
    if isinstance(blocks, str) or not isinstance(blocks, Sequence | Mapping):
        raise TypeError(
            f"blocks must be sizes such as (3, 2), or a dict of columns, not "
            f"{type(blocks).__name__}; to give each block as a table, pass x=[first, second]"
        )
    return named_parts(blocks, "blocks")


def _is_size(group: Any) -> bool:
    return isinstance(group, numbers.Number) or getattr(group, "ndim", 1) == 0


def _checked_sizes(sizes: Sequence[Any]) -> tuple[int, ...]:
    if len(sizes) < 2:
        raise ValueError(f"canonical analysis needs at least two blocks, not {len(sizes)}")
    return tuple(as_count(size, "the size of each block") for size in sizes)


def _is_parts(x: Data) -> bool:
    """Whether x is a dict, or a list that holds a table or only named series."""
    if isinstance(x, list | tuple) and len(x):
        return any(map(is_table, x)) or all(map(column_names, x))
    return isinstance(x, Mapping)


def _get_vector_lengths(x: Data) -> list[int]:
    """Return the lengths of the vectors in a list, or nothing unless x is a list of vectors."""
    is_vectors = isinstance(x, list | tuple) and all(np.ndim(item) == 1 for item in x)
    return [len(item) for item in x] if is_vectors else []


def align_blocks(x: Data, blocks: Blocks, **others: Data) -> tuple[RowLabels, list[Data]]:
    """Apply `align_rows` to x and the others. Without `blocks`, a list of vectors is blocks too."""
    if blocks is not None or not isinstance(x, list | tuple):
        return align_rows(x=x, **others)
    row_labels, aligned = align_rows(x=dict(enumerate(x)), **others)
    return row_labels, [list(aligned[0].values()), *aligned[1:]]


def _from_parts(x: Data) -> tuple[Array, Layout]:
    is_vector_list = not _is_parts(x)
    # More vectors than entries are the rows of a table whose blocks were left out.
    if is_vector_list and not 0 < len(lengths := _get_vector_lengths(x)) < min(lengths, default=0):
        raise TypeError(
            "pass blocks, such as (3, 2), or pass x as a list or dict of matrices or vectors"
        )
    keys, parts = named_parts(x, "x")
    titles = labels(keys, len(parts), "block ")
    _, parts = align_rows(**dict(zip(titles, parts, strict=True)))
    matrices = [as_matrix(part, title) for part, title in zip(parts, titles, strict=True)]
    sizes = _checked_sizes([matrix.shape[1] for matrix in matrices])
    names = tuple(map(column_names, parts, titles))
    columns = None
    if any(map(has_names, names)):
        filled = (
            labels(n, size, f"{title} ")
            for n, size, title in zip(names, sizes, titles, strict=True)
        )
        columns = tuple(itertools.chain(*filled))
    layout = Layout(sizes, keys, columns, part_columns=names, is_vector_list=is_vector_list)
    return join_columns(matrices, "x"), layout


def as_new_blocks(layout: Layout, x: Data) -> Array:
    """New rows (m, q), or one row (q,), in any form that `as_blocks` takes."""
    if _is_new_parts(layout, x):
        columns = zip(_align_new_parts(layout, x)[1], layout.sizes, layout.part_names, strict=True)
        matrices = [as_new_rows(part, "x_new", size, names) for part, size, names in columns]
        return join_columns(matrices, "x_new")
    own = get_entry_names(x, "x_new") if layout.columns else None
    if layout.positions is not None and not has_names(own):
        return as_new_rows(x, "x_new", layout.width or 0, None)[..., layout.positions]
    if own and layout.columns and len(own) == layout.width and set(layout.columns) <= set(own):
        x = select_columns(x, layout.columns, "x_new")
    return as_new_rows(x, "x_new", sum(layout.sizes), layout.columns)


def get_new_row_labels(layout: Layout, x: Data) -> RowLabels:
    """Return the labels of the rows that `as_new_blocks` gives."""
    if _is_new_parts(layout, x):
        return _align_new_parts(layout, x)[0]
    return NO_LABELS if is_one_row(x, sum(layout.sizes), layout.columns) else align_rows(x_new=x)[0]


def _is_new_parts(layout: Layout, x: Data) -> bool:
    """Whether x holds blocks. K vectors of q entries are rows, unless the fit's x was vectors."""
    if _is_parts(x):
        return True
    if not isinstance(x, list | tuple) or len(x) != len(layout.sizes):
        return False
    lengths = set(_get_vector_lengths(x))
    is_rows = lengths in ({layout.width}, {sum(layout.sizes)}) and not layout.is_vector_list
    return bool(lengths) and not is_rows


def _align_new_parts(layout: Layout, x: Data) -> tuple[RowLabels, list[Data]]:
    keys, parts = named_parts(x, "x_new")
    if len(parts) != len(layout.sizes) or (
        keys and layout.blocks and set(keys) != set(layout.blocks)
    ):
        raise ValueError(f"x_new must hold the fit's blocks: {listing(layout.block_labels)}")
    if keys and layout.blocks:
        parts = [parts[keys.index(key)] for key in layout.blocks]
    if any(map(is_one_row, parts, layout.sizes, layout.part_names)):
        return NO_LABELS, parts
    return align_rows(**dict(zip(layout.block_labels, parts, strict=True)))
