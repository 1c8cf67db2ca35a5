"""Pictures of simulation studies."""

import collections
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from jaxfda import simulate
from jaxfda._validation.options import as_level
from jaxfda.plot._axes import GUIDE_STYLE, PLAIN_TEXT, check_type, draw_plain_legend, prepare_axes
from jaxfda.simulate.study_result import format_level
from jaxfda.simulate.summaries import name_rate_columns

_MARKERS = "os^Dv"
_COLOR_COUNT = 10


def study(
    result: simulate.StudyResult,
    factor: str,
    *,
    output: str | None = None,
    edge: float | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Draw a study's means or rates against one factor, with Monte Carlo error bars.

    Each combination of the other factors and the output is one line.

    Args:
        result: From `simulate.run_study`.
        factor: The factor on the horizontal axis.
        output: The one output to draw, as `to_dict` names it. By default, all.
        edge: Draw the rate at this one of the study's `edges`, and not the mean.
        level: The coverage of the error bars.
        ax: Where to draw.
    """
    check_type(result, simulate.StudyResult)
    data = result.to_dict()
    _check_choice(factor, "factor", result.factors)
    _check_choice(output, "output", (None, *dict.fromkeys(data["output"])))
    columns = ("mean", "mean_error") if edge is None else name_rate_columns(edge)
    if columns[0] not in data:
        raise ValueError(f"edge must be one of the study's edges {result.edges}, not {edge!r}")
    values, errors = (np.array(data[name]) for name in columns)
    errors *= special.ndtri((1 + as_level(level)) / 2)

    rows = [row for row, name in enumerate(data["output"]) if output in (None, name)]
    others = [name for name in (*result.factors, "output") if name != factor]
    varying = [name for name in others if len({data[name][row] for row in rows}) > 1]
    lines = collections.defaultdict(list)
    for row in rows:
        lines[tuple(data[name][row] for name in varying)].append(row)

    quantity = "mean" if edge is None else f"rate of values ≤ {edge:g}"
    subject = "" if "output" in varying else f"{data['output'][rows[0]]}: "
    ax = prepare_axes(ax, factor, f"{subject}{quantity}\n({level:.0%} Monte Carlo intervals)")
    positions, is_numeric = _position_levels(ax, data[factor])
    handles = []
    for index, line in enumerate(lines.values()):
        line.sort(key=positions.__getitem__)
        # Categories have room between them to keep the bars apart.
        offset = 0 if is_numeric else 0.3 * (index - (len(lines) - 1) / 2) / len(lines)
        marker = _MARKERS[index // _COLOR_COUNT % len(_MARKERS)]
        style: dict[str, Any] = {"marker": marker, "markersize": 4, "capsize": 3}
        handles.append(ax.errorbar(positions[line] + offset, values[line], errors[line], **style))
    if edge is not None and 0 < edge < 1:
        ax.axhline(edge, **GUIDE_STYLE)
    if varying:
        titles = [", ".join(map(format_level, levels)) for levels in lines]
        draw_plain_legend(ax, handles, titles, heading=", ".join(varying))
    return ax


def _check_choice(value: Any, name: str, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")


def _position_levels(ax: Axes, levels: list[Any]) -> tuple[np.ndarray, bool]:
    """Return each level's position, and whether they are numbers. Others get labelled ticks."""
    distinct = list(dict.fromkeys(levels))
    if all(type(level) in (int, float) and np.isfinite(level) for level in distinct):
        return np.array(levels, float), True
    if all(type(level) in (int, float) for level in distinct):
        distinct.sort()
    ax.set_xticks(range(len(distinct)), list(map(format_level, distinct)), **PLAIN_TEXT)
    return np.array([distinct.index(level) for level in levels], float), False
