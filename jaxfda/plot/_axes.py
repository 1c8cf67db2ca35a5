"""The axes, styles and argument checks that all plots share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from jaxfda._core.row_labels import RowLabels

GUIDE_STYLE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "zorder": 0}
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""The style of any text that can hold a user's label, in which `$` and `_` are only characters."""
_ANNOTATION_STYLE: dict[str, Any] = {"fontsize": 8, **PLAIN_TEXT}
_MAX_ANNOTATIONS = 12


def prepare_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.set_xlabel(xlabel, **PLAIN_TEXT)
    ax.set_ylabel(ylabel, **PLAIN_TEXT)
    return ax


def check_type(value: Any, *kinds: type) -> None:
    if not isinstance(value, kinds):
        wanted = " or ".join(f"{kind.__module__.split('.')[1]}.{kind.__name__}" for kind in kinds)
        raise TypeError(f"this plot needs a {wanted}, not a {type(value).__name__}")


def find_index(choice: int | str, names: tuple[str, ...], name: str) -> int:
    if choice in names:
        return names.index(choice)
    if choice not in range(len(names)):
        raise ValueError(f"{name} must be a position below {len(names)}, or one of {names}")
    return int(choice)


def draw_curve(
    ax: Axes, grid: Any, values: Any, bounds: Any, band_label: str, **style: Any
) -> None:
    points = np.arange(len(values)) if grid is None else np.asarray(grid)
    order = np.argsort(points)
    (line,) = ax.plot(points[order], np.asarray(values)[order], **style)
    if bounds is not None:
        lower, upper = (np.asarray(bound)[order] for bound in bounds)
        ax.fill_between(
            points[order],
            lower,
            upper,
            color=line.get_color(),
            alpha=0.2,
            linewidth=0,
            label=band_label,
        )
    ax.axhline(0, **GUIDE_STYLE)


def draw_plain_legend(
    ax: Axes, handles: Sequence[Any], titles: Sequence[str], heading: str | None = None
) -> None:
    """Draw a legend of users' labels. Matplotlib would skip those that start with `_`."""
    legend = ax.legend(handles, titles, title=heading)
    for text in (legend.get_title(), *legend.get_texts()):
        text.set(**PLAIN_TEXT)


def annotate_rows(
    ax: Axes, x: np.ndarray, y: np.ndarray, rows: np.ndarray, row_labels: RowLabels
) -> None:
    """Label the points of the first few `rows`, skipping a label that would overlap another.

    Call this once the scales and limits are set.
    """
    rows = rows[np.isfinite(x[rows]) & np.isfinite(y[rows])][:_MAX_ANNOTATIONS]
    # Reading the limits applies any pending autoscaling to the transform.
    ax.get_xlim()
    boxes: list[Any] = []
    for row, label in zip(rows, row_labels.format_labels(rows), strict=True):
        point = x[row], y[row]
        text = ax.annotate(label, point, (5, -2), textcoords="offset points", **_ANNOTATION_STYLE)
        if text.get_window_extent().x1 > ax.bbox.x1:
            text.set(position=(-5, -2), horizontalalignment="right")
        if (box := text.get_window_extent()).count_overlaps(boxes):
            text.remove()
        else:
            boxes.append(box)
