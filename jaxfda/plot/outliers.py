"""The plot of the rows that a robust scatter flags."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator

from jaxfda import mslca, robust
from jaxfda._validation.columns import as_new_rows
from jaxfda._validation.frames import Data
from jaxfda._validation.rows import check_row_order
from jaxfda.flr.space import split
from jaxfda.mslca.blocks import as_new_blocks, get_new_row_labels
from jaxfda.plot._axes import GUIDE_STYLE, annotate_rows, check_type, prepare_axes


def distances(
    x: Data, fit: robust.ScatterFit | mslca.Analysis | None = None, *, ax: Axes | None = None
) -> Axes:
    """Robust against classical distances. Rows in the upper left are masked from the covariance.

    `fit` is a robust fit of `x`, and by default its S-estimate.
    """
    fit = robust.s_estimate(x) if fit is None else fit
    analysis, fit = (fit, fit.estimate) if isinstance(fit, mslca.Analysis) else (None, fit)
    check_type(fit, robust.ScatterFit)
    assert fit is not None
    own_labels = (
        check_row_order(x=x) if analysis is None else get_new_row_labels(analysis.source, x)
    )
    row_labels = check_row_order(fit=fit.row_labels, x=own_labels)
    if analysis is not None:
        parts = split(as_new_blocks(analysis.source, x), analysis.source.sizes)
        blocks = zip(analysis.reductions, parts, strict=True)
        x = np.hstack([r.scores if r else part for r, part in blocks])
    x = as_new_rows(x, "x", len(fit.location), fit.names)
    if len(x) != len(fit.distances):
        raise ValueError(f"x must hold the fit's {len(fit.distances)} rows, not {len(x)}")
    resistant, flagged = np.asarray(fit.distances), np.asarray(fit.outliers)
    plain = robust.classical_estimate(x, weights=np.isfinite(resistant))
    classical = np.asarray(plain.distances)
    ax = prepare_axes(ax, "classical distance", "robust distance")
    ax.plot(classical[~flagged], resistant[~flagged], "o", markersize=4, label="kept")
    ax.plot(classical[flagged], resistant[flagged], "^", color="C3", label="flagged")
    ax.axvline(float(plain.cutoff), linestyle="--", label="cut-offs", **GUIDE_STYLE)
    ax.axhline(float(fit.cutoff), linestyle="--", **GUIDE_STYLE)
    if np.nanmax(resistant) > 5 * fit.cutoff:
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")
    ax.margins(x=0.08)
    rows = np.flatnonzero(flagged)
    annotate_rows(ax, classical, resistant, rows[np.argsort(-resistant[rows])], row_labels)
    ax.legend(loc="upper left")
    return ax
