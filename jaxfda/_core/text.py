"""Plain-text tables and lists, for summaries and error messages."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

type Names = tuple[str, ...] | None


def has_names(names: Names) -> bool:
    """Whether there are labels other than pandas's default 0, 1, ..., which only number columns."""
    return any(name != str(index) for index, name in enumerate(names or ()))


def labels(names: Names, count: int, prefix: str = "x") -> tuple[str, ...]:
    """The user's names, or numbered ones."""
    if names and has_names(names):
        return names
    return tuple(f"{prefix}{index}" for index in range(count))


def listing(items: Iterable[Any], most: int = 10, count: int | None = None) -> str:
    """`a, b, c`, cut short after `most` items. They are the first of `count`, if that is given."""
    words = [str(item) for item in items]
    count = len(words) if count is None else count
    rest = f" and {count - most} more" if count > most else ""
    return ", ".join(words[:most]) + rest


def name_columns(indices: Iterable[int], names: Names) -> str:
    """Columns by their labels where they have any, else by position."""
    if names and has_names(names):
        return listing(repr(names[index]) for index in indices)
    return listing(indices)


def entry_names(tree: Any) -> list[str]:
    """A name for each entry of each array of a pytree, in the order of `flatten`."""
    return [
        jax.tree_util.keystr(path, simple=True, separator=".") + (str(list(at)) if at else "")
        or "value"
        for path, leaf in jax.tree.leaves_with_path(tree)
        for at in np.ndindex(np.shape(leaf))
    ]


def flatten(tree: Any, leading: int = 0) -> np.ndarray:
    """All entries of a pytree along one last axis, after the arrays' `leading` axes."""
    leaves = map(np.asarray, jax.tree.leaves(tree))
    return np.concatenate([leaf.reshape(*leaf.shape[:leading], -1) for leaf in leaves], axis=-1)


def table(columns: dict[str, Any], most: int = 40) -> str:
    """Aligned columns under their headings: words to the left, numbers to the right."""
    cells = [_column(heading, np.asarray(values), most) for heading, values in columns.items()]
    return "\n".join("  ".join(row).rstrip() for row in zip(*cells, strict=True))


def _column(heading: str, values: np.ndarray, most: int) -> Sequence[str]:
    if len(values) > most:
        values = np.concatenate([values[: most // 2], values[-(most // 2) :]])
        gap = ["..."]
    else:
        gap = []
    words = [f"{value:.4g}" if values.dtype.kind == "f" else str(value) for value in values]
    words = [heading, *words[: most // 2], *gap, *words[most // 2 :]]
    align = str.ljust if values.dtype.kind == "U" else str.rjust
    width = max(map(len, words))
    return [align(word, width) for word in words]
