"""The checks of labels for data that are a tuple or dict of tables and vectors."""

from typing import Any

import jax
import numpy as np

from jaxfda._core.row_labels import RowLabels
from jaxfda._validation.columns import column_names, is_one_row, match_columns
from jaxfda._validation.frames import Data, is_table
from jaxfda._validation.rows import align_rows


def _flatten(tree: Data, name: str) -> tuple[dict[str, Data], Any]:
    leaves, structure = jax.tree.flatten_with_path(tree, is_leaf=lambda x: isinstance(x, list))
    return {name + jax.tree_util.keystr(path): leaf for path, leaf in leaves}, structure


def align_tree_rows(data: Data, weights: Data | None) -> tuple[RowLabels, Data, Data | None]:
    """Apply `align_rows` to the leaves of `data` and to the weights."""
    leaves, structure = _flatten(data, "data")
    row_labels, (*aligned, weights) = align_rows(**leaves, weights=weights)
    return row_labels, structure.unflatten(aligned), weights


def match_points(points: Data, data: Data) -> Data:
    """Return new rows in the form of `data`, with their rows aligned and their columns matched."""
    leaves, structure = _flatten(points, "points")
    tables, data_structure = _flatten(data, "points")
    has_one_row = False
    for name, table in tables.items() if structure == data_structure else ():
        if is_table(table):
            width, names = np.shape(table)[1], column_names(table, "data")
            has_one_row |= is_one_row(leaves[name], width, names)
            leaves[name] = match_columns(leaves[name], name, width, names)
    return structure.unflatten(leaves.values() if has_one_row else align_rows(**leaves)[1])
