"""The plot of simulated values against their law."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from jaxfda._validation.arrays import as_array
from jaxfda._validation.frames import Data
from jaxfda.plot._axes import prepare_axes


def qq(values: Data, law: Any = stats.norm, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """A study's values against the quantiles of a SciPy law, with a pointwise band.

    Failed replicates are counted in the legend.
    """
    everything = np.ravel(as_array(values, "values"))
    ordered = np.sort(everything[np.isfinite(everything)])
    if not (n := len(ordered)):
        raise ValueError("values holds no finite number")
    ranks = np.arange(1, n + 1)
    places = stats.beta(ranks, n + 1 - ranks)
    expected = law.ppf(places.median())
    ax = prepare_axes(ax, "quantile of the law", "simulated quantile")
    ax.fill_between(
        expected, *map(law.ppf, places.interval(level)), color="0.88", label=f"{level:.0%} band"
    )
    ax.axline((expected[0], expected[0]), slope=1, color="0.55", linewidth=0.8)
    failed = f", {len(everything) - n:,} failed" if n < len(everything) else ""
    ax.plot(expected, ordered, ".", markersize=3, label=f"{n:,} replicates{failed}")
    ax.legend(loc="upper left")
    return ax
