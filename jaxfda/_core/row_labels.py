"""The labels of a sample's rows, which results carry but JAX never sees."""

from typing import Any

import jax
import numpy as np

from jaxfda._core.text import listing


class RowLabels:
    """The labels of a pandas index or an xarray coordinate. Without any, rows have positions.

    As a pytree this is empty, and it unflattens without its labels. In a pytree's structure they
    would be hashed on each call, and each new index would compile a new program.

    Attributes:
        index: The user's own index, not a copy, or `None`.
    """

    def __init__(self, index: Any = None) -> None:
        self.index = index

    def __getitem__(self, rows: Any) -> np.ndarray:
        """Return the labels of the rows that a vector of positions or a boolean mask selects."""
        rows = np.asarray(rows)
        positions = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(int)
        return positions if self.index is None else np.asarray(self.index[positions])

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        # An array, so that the pickle opens with any version of pandas, or with none.
        return RowLabels, (None if self.index is None else np.asarray(self.index),)

    def __repr__(self) -> str:
        return "RowLabels()" if self.index is None else f"RowLabels({len(self.index)} labels)"

    @property
    def are_positions(self) -> bool:
        """Whether there are no labels, or only pandas's default 0, 1, ..., n − 1."""
        return self.index is None or (
            self.index.dtype.kind in "iu" and np.array_equal(self.index, np.arange(len(self.index)))
        )

    def format_labels(self, rows: Any) -> list[str]:
        """Return the selected rows' labels as text."""
        return [_format_label(label) for label in self[rows]]

    def list_rows(self, positions: Any, max_count: int = 10) -> str:
        """Return `'Chad', 'Peru' and 3 more`, formatting only the labels that it shows."""
        shown = (
            repr(str(label)) if isinstance(label, str) else _format_label(label)
            for label in self[positions[:max_count]]
        )
        return listing(shown, max_count, len(positions))


def _format_label(label: Any) -> str:
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, unit="auto"))
    return str(label)


NO_LABELS = RowLabels()

jax.tree_util.register_pytree_node(RowLabels, lambda _: ((), None), lambda *_: NO_LABELS)
