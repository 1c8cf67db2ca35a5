"""The intervals for the canonical axes, and the test of their number."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.studies.canonical_laws import (
    describe_blocks,
    draw_correlated,
    get_law_code,
    make_scatter,
)
from benchmarks.studies.tables import format_mean, run_cells
from jaxfda import mslca, simulate


def covers(bounds, truth):
    """Return 1 or 0 for each entry, or NaN if the interval failed."""
    return ((bounds.lower <= truth) & (truth <= bounds.upper)) + 0 * bounds.lower


def run_axes_sample(key, method):
    data_key, resample_key = jax.random.split(key)
    scatter = make_scatter((2, 2), [0.6])
    truth = mslca.from_scatter(scatter, (2, 2))
    x = simulate.elliptical(data_key, 200, scatter, df=5)
    resampled = mslca.bootstrap(resample_key, x, (2, 2), n_resamples=399, method=method)
    outputs = {}
    for name, kind in {"default": None, "percentile": "percentile", "BCa": "bca"}.items():
        bounds = mslca.bootstrap_interval(resampled, method=kind)
        outputs[f"ρ₁, {name}"] = covers(bounds, truth.eigenvalues)[0]
        outputs[f"width, {name}"] = (bounds.upper - bounds.lower)[0]
    error = mslca.standard_errors(x, (2, 2)).eigenvalues[0]
    outputs["ρ₁ ± 1.96 standard errors"] = abs(resampled.fit.eigenvalues[0] - 0.6) <= 1.96 * error
    # Any multiple of the scatter has the same loadings, so they have a true value at a t law.
    loadings = mslca.bootstrap_interval(resampled, "loadings")
    return outputs | {"a loading, BCa": covers(loadings, truth.loadings)[1, 0]}


def tabulate_axes(count):
    for cell, summary in run_cells(run_axes_sample, count, {"method": ["refit", "fast"]}):
        names = "ρ₁, default", "ρ₁, percentile", "ρ₁, BCa", "ρ₁ ± 1.96 standard errors"
        rates = {name: format_mean(summary, name) for name in (*names, "a loading, BCa")}
        widths = (f"{summary.mean[f'width, {name}']:.3f}" for name in ("default", "BCa"))
        yield cell | rates | {"width of ρ₁: default, BCa": ", ".join(widths)}


def run_eigenvalue_sample(key, n, blocks, scatter, **options):
    data_key, resample_key = jax.random.split(key)
    x = simulate.elliptical(data_key, n, scatter)
    resampled = mslca.bootstrap(resample_key, x, blocks, n_resamples=79, **options)
    truth, outputs = jnp.linalg.eigvalsh(scatter)[::-1] - 1, {}
    for method in ("percentile", "inversion"):
        bounds = mslca.bootstrap_interval(resampled, method=method)
        outputs[method] = covers(bounds, truth)
        outputs[f"{method} width"] = (bounds.upper - bounds.lower)[0]
    return outputs


def tabulate_eigenvalues(count):
    cases = [(0,), (0.3,), (0.6,), (0.6, 0.6, 0.6, 0.6)]
    scatters = [make_scatter((4, 4), correlations) for correlations in cases]
    cells = run_cells(
        run_eigenvalue_sample, count, {"n": [100], "blocks": [(4, 4)], "scatter": scatters}
    )
    for correlations, (_, summary) in zip(cases, cells, strict=True):
        row = {"correlations": ", ".join(map(str, correlations))}
        for method in ("percentile", "inversion"):
            row[f"{method}: ρ₁"] = f"{100 * summary.mean[method][0]:.1f}"
            row[f"{method}: worst ρⱼ"] = f"{100 * summary.mean[method].min():.1f}"
            row[f"{method}: width of ρ₁"] = f"{summary.mean[f'{method} width']:.2f}"
        yield row


def run_dimension_sample(key, n, blocks, estimator, scatter, law):
    data_key, test_key = jax.random.split(key)
    x = draw_correlated(data_key, n, scatter, law)
    result = mslca.test_dimensions(x, blocks, estimator=estimator, n_resamples=59, key=test_key)
    excess = result.n_significant - jnp.sum(jnp.linalg.eigvalsh(scatter) > 1 + 1e-9)
    failure = 0 * result.pvalues[0]
    return {"too many": (excess > 0) + failure, "exact": (excess == 0) + failure}


DIMENSIONS = {
    (100, (3, 3), "s"): [("Gaussian", (0.9,)), ("t₃", (0.9, 0.6)), ("exponential", (0.6,))],
    (60, (2, 2, 2), "classical"): [("Gaussian", (0.8,)), ("exponential", (0.5,))],
}


def tabulate_dimensions(count):
    for (n, blocks, estimator), cases in DIMENSIONS.items():
        shared = {"n": n, "blocks": blocks, "estimator": estimator}
        design = [
            shared | {"scatter": make_scatter(blocks, correlations), "law": get_law_code(law)}
            for law, correlations in cases
        ]
        cells = run_cells(run_dimension_sample, count, design)
        for (law, correlations), (_, summary) in zip(cases, cells, strict=True):
            row = shared | {"blocks": describe_blocks(blocks), "law": law}
            row["correlations"] = ", ".join(map(str, np.round(correlations, 2)))
            yield row | {name: format_mean(summary, name) for name in ("too many", "exact")}
