"""The plot of canonical directions."""

import numpy as np
from matplotlib.axes import Axes

from jaxfda import mslca
from jaxfda._core.text import labels
from jaxfda._validation.options import as_count
from jaxfda.plot._axes import (
    GUIDE_STYLE,
    PLAIN_TEXT,
    check_type,
    draw_curve,
    draw_plain_legend,
    find_index,
    prepare_axes,
)


def directions(
    result: mslca.Analysis | mslca.Bootstrap,
    *,
    axis: int = 0,
    block: int | str | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """One axis's weights of the standardised columns; from a bootstrap, with BCa intervals.

    With `block`, that block's direction is drawn as a curve on its own grid.
    """
    check_type(result, mslca.Analysis, mslca.Bootstrap)
    fit = result.fit if isinstance(result, mslca.Bootstrap) else result
    if as_count(axis, "axis", least=0) >= (q := len(fit.eigenvalues)):
        raise ValueError(f"axis must be below {q}, not {axis}")
    bounds = None
    if isinstance(result, mslca.Bootstrap):
        found = mslca.bootstrap_interval(
            result, "directions" if block is None else "curves", level=level
        )
        bounds = np.array([found.lower[:, axis], found.upper[:, axis]])
    titles = fit.layout.block_labels
    if block is not None:
        index = find_index(block, titles, "block")
        grid = (reduction := fit.reductions[index]) and reduction.space.grids[0]
        ax = prepare_axes(
            ax,
            "column" if grid is None else "grid",
            f"direction of {titles[index]}, axis {axis + 1}",
        )
        bounds = None if bounds is None else bounds[:, fit.source.slices[index]]
        draw_curve(
            ax,
            grid,
            fit.curves[index][:, axis],
            bounds,
            f"{level:.0%} pointwise band",
            label="estimate",
        )
        ax.legend()
    else:
        ax = prepare_axes(
            ax, f"standardised weight on axis {axis + 1} (ρ = {fit.eigenvalues[axis]:.2f})", ""
        )
        scales, rows = np.sqrt(np.diag(fit.scatter)), np.arange(q)
        handles = []
        for title, part in zip(titles, fit.layout.slices, strict=True):
            (dots,) = ax.plot(
                (scales * fit.directions[:, axis])[part], rows[part], "o", label=title
            )
            handles.append(dots)
            if bounds is not None:
                ax.hlines(rows[part], *(scales * bounds)[:, part], color=dots.get_color())
        ax.set_yticks(rows, labels(fit.layout.columns, q), **PLAIN_TEXT)
        ax.yaxis.set_inverted(True)
        ax.axvline(0, **GUIDE_STYLE)
        draw_plain_legend(ax, handles, titles)
    return ax
