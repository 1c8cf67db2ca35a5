"""The scatter estimators' constants, and the list of the canonical analysis's studies."""

import numpy as np

from benchmarks.studies import canonical_axes, canonical_tests
from benchmarks.studies.tables import format_mean, run_cells
from jaxfda import robust, simulate


def run_scatter_sample(key, n, q):
    x = simulate.elliptical(key, n, np.eye(q))
    fits = {
        "classical": robust.classical_estimate(x),
        "S": robust.s_estimate(x),
        "MM": robust.mm_estimate(x),
    }
    squares = {name: (fit.scatter[np.triu_indices(q, 1)] ** 2).mean() for name, fit in fits.items()}
    products = {f"{name} product": squares[name] * squares["classical"] for name in ("S", "MM")}
    return squares | products | {f"{name}: flagged": f.outliers.mean() for name, f in fits.items()}


def format_efficiency(summary, name):
    """Format a ratio of mean squares, with its error by the delta method."""
    mean, variance = summary.mean, summary.variance
    ratio = mean["classical"] / mean[name]
    covariance = mean[f"{name} product"] - mean["classical"] * mean[name]
    spread = variance["classical"] - 2 * ratio * covariance + ratio**2 * variance[name]
    return f"{100 * ratio:.1f} ({100 * np.sqrt(spread / summary.count[name]) / mean[name]:.1f})"


def tabulate_efficiency(count):
    design = [{"n": n, "q": q} for n, q in [(16, 2), (40, 5), (80, 10), (500, 2), (500, 5)]]
    for cell, summary in run_cells(run_scatter_sample, count, design):
        row = dict(cell)
        for name, efficiency in {"S": None, "MM": 0.95}.items():
            row[f"{name}: efficiency"] = format_efficiency(summary, name)
            limit = 1 / robust.biweight(cell["q"], efficiency=efficiency).kappa
            row[f"{name}: limit"] = f"{100 * limit:.1f}"
        outputs = (f"{name}: flagged" for name in canonical_tests.ESTIMATORS)
        yield row | {output: format_mean(summary, output) for output in outputs}


STUDIES = {
    "size": ("Size of the test of non-correlation at 5%", canonical_tests.tabulate_size),
    "laws": ("Rejections at 5%, for blocks 2 × 3 and n = 250", canonical_tests.tabulate_laws),
    "small": (
        "Rejections at 5%, for blocks 2 × 4 and n = 25",
        canonical_tests.tabulate_small_samples,
    ),
    "power": ("Rejections at 5%, for blocks 2 × 2 and n = 100", canonical_tests.tabulate_power),
    "clusters": ("A shifted cluster: flagged, and size at 5%", canonical_tests.tabulate_clusters),
    "flips": (
        "Size at 5% of the other tests, for blocks 1 + 1 + 2 and n = 50",
        canonical_tests.tabulate_flips,
    ),
    "axes": (
        "Coverage of 95% intervals for the axes, at t₅ with n = 200",
        canonical_axes.tabulate_axes,
    ),
    "eigenvalues": (
        "Coverage of 95% intervals for weak and tied eigenvalues, blocks 2 × 4 and n = 100",
        canonical_axes.tabulate_eigenvalues,
    ),
    "dimensions": ("The number of significant axes", canonical_axes.tabulate_dimensions),
    "efficiency": (
        "Efficiency of the shape, and rows flagged, at the Gaussian",
        tabulate_efficiency,
    ),
}
