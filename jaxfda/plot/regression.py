"""Plots of a functional regression."""

import jax
import numpy as np
from jax import Array
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import stats

from jaxfda import flr
from jaxfda._core.results import replace, spoil
from jaxfda._core.text import labels
from jaxfda._validation.arrays import as_vector
from jaxfda._validation.frames import Data
from jaxfda._validation.rows import align_rows
from jaxfda.flr.space import Space, split
from jaxfda.plot._axes import (
    GUIDE_STYLE,
    PLAIN_TEXT,
    annotate_rows,
    check_type,
    draw_curve,
    find_index,
    prepare_axes,
)

_MAX_ROW_TICKS = 40


class _L2View(Space):
    """A Sobolev space that restores each slope ρ as the curve β with ∫βx = ⟨ρ, x⟩ for all x."""

    def restore(self, z: Array) -> Array:
        curves = jax.ShapeDtypeStruct((*z.shape[:-1], sum(self.sizes)), z.dtype)
        (column_coef,) = jax.linear_transpose(self.embed, curves)(z)
        # Each `restore` in L² divides by the roots of the quadrature weights.
        l2 = Space(self.grids, self.sizes, 0)
        return l2.restore(l2.restore(column_coef))


def _view_in_l2[F: flr.LinearFit](fit: F) -> F:
    space = fit.predictor.space
    if not space.sobolev:
        return fit
    predictor = replace(fit.predictor, space=_L2View(space.grids, space.sizes, space.sobolev))
    return replace(fit, predictor=predictor, coef=spoil(predictor.coef, fit.status))


def slope(
    result: flr.LinearFit | flr.Bootstrap,
    *,
    curve: int | str = 0,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The slope of one curve; from a bootstrap, with the band of `flr.slope_band`.

    This is the curve β whose integral against x gives the prediction, less the intercept. With
    `sobolev`, β and its band are in L², where `fit.coef` is in the Sobolev space.
    """
    check_type(result, flr.LinearFit, flr.Bootstrap)
    fit = _view_in_l2(result.fit if isinstance(result, flr.Bootstrap) else result)
    space, keys = fit.predictor.space, fit.layout and fit.layout.curves
    index = find_index(curve, labels(keys, len(space.sizes), "curve "), "curve")
    bounds = None
    if isinstance(result, flr.Bootstrap):
        band = flr.slope_band(replace(result, fit=fit), level=level)
        bounds = [split(bound, space.sizes)[index] for bound in (band.lower, band.upper)]
    grid = space.grids[index]
    ax = prepare_axes(
        ax, "column" if grid is None else "grid", f"slope of {keys[index]}" if keys else "slope"
    )
    label = f"estimate, {fit.n_components} components"
    draw_curve(ax, grid, fit.coefs[index], bounds, f"{level:.0%} simultaneous band", label=label)
    ax.legend()
    return ax


def tuning(fit: flr.LinearFit, *, ax: Axes | None = None) -> Axes:
    """The cross-validated error along the path, and the choice."""
    check_type(fit, flr.LinearFit)
    if fit.path is None:
        raise ValueError("nothing was tuned in this fit; leave out n_components or alpha")
    candidates, errors = np.asarray(fit.path.candidates), np.sqrt(fit.path.errors)
    is_count, best = candidates.dtype.kind == "i", int(fit.path.best)
    ax = prepare_axes(ax, "components" if is_count else "α", "cross-validated RMSE")
    ax.plot(candidates[np.isfinite(errors)], errors[np.isfinite(errors)], marker=".")
    ax.plot(
        candidates[best], errors[best], "o", color="C3", label=f"chosen: {candidates[best]:.3g}"
    )
    if is_count:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        ax.set_xscale("log")
    ax.set_ylim(bottom=0.9 * errors.min(), top=min(3 * errors.min(), ax.get_ylim()[1]))
    ax.legend()
    return ax


def predictions(
    interval: flr.Interval, observed: Data | None = None, *, ax: Axes | None = None
) -> Axes:
    """Predictions with their intervals, against the observed responses or else in rising order.

    Labelled rows are named: those farthest outside their intervals, or else up to 40 on the axis.
    """
    check_type(interval, flr.Interval)
    estimate, lower, upper = (
        np.ravel(x) for x in (interval.estimate, interval.lower, interval.upper)
    )
    row_labels, (_, observed) = align_rows(interval=interval.row_labels, observed=observed)
    ax = prepare_axes(ax, "rank of the prediction" if observed is None else "observed", "predicted")
    if observed is None:
        places = stats.rankdata(estimate, "ordinal")
    else:
        places = np.asarray(as_vector(observed, "observed", len(estimate)))
        ax.axline((places[0], places[0]), slope=1, **GUIDE_STYLE)
    ax.vlines(places, lower, upper, alpha=0.5, label=f"{float(interval.level):.0%} interval")
    ax.plot(places, estimate, "o", markersize=4, label="prediction")
    if not row_labels.are_positions and observed is not None:
        excess = np.maximum(lower - places, places - upper)
        rows = np.argsort(-excess)[: np.count_nonzero(excess > 0)]
        annotate_rows(ax, places, estimate, rows, row_labels)
    elif not row_labels.are_positions and len(estimate) <= _MAX_ROW_TICKS:
        titles = row_labels.format_labels(range(len(estimate)))
        ax.set_xticks(places, titles, rotation=90, fontsize=8, **PLAIN_TEXT)
        ax.set_xlabel("")
    ax.legend()
    return ax
