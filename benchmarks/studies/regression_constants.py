"""Compare the regression's fitted constants with their neighbours, on designs kept for that.

    python -m benchmarks.studies.regression_constants [--samples N] [CONSTANT ...]

Each constant is replaced in turn, and its study is compiled and run again.
"""

import argparse
from unittest import mock

import jax
import jax.numpy as jnp

from benchmarks.studies import regression_covariates, regression_outliers, tables
from benchmarks.studies.regression_designs import Design, format_width, list_cells, score_interval
from benchmarks.studies.regression_intervals import draw_noisy
from benchmarks.studies.tables import QUANTILE_EDGES, format_mean, format_rate, run_cells
from jaxfda import flr
from jaxfda.flr import inference, sign_flips, tuning, undersmoothing
from jaxfda.robust import regression

SEED = 0
DESIGNS = [
    Design(100, "j^−2", 2.5, signal=1),
    Design(100, "j^−2", 1.2),
    Design(100, "j^−2", 0.6, "dependent", True),
    Design(100, "j^−2", (20,), signal=0.5),
    Design(100, "j^−2", (30,), signal=0.5),
]


def score_coverage(key, design):
    (x, y, _), new = design.draw(key)
    return score_interval("mean", flr.interval(flr.fit(x, y), new.x), new.mean)


def format_coverage(summary):
    return f"{format_mean(summary, 'mean')}, width {format_width(summary, 'mean')}"


def measure_coverage(count):
    return {
        f"ρⱼ {cell['design'].columns['ρⱼ']}": format_coverage(summary)
        for cell, summary in run_cells(score_coverage, count, list_cells(DESIGNS), QUANTILE_EDGES)
    }


def score_prediction(key, design):
    x, y, x_new, new = draw_noisy(key, design, 1.0)
    return {"error": jnp.mean((flr.predict(flr.fit(x, y), x_new) - new.y) ** 2)}


def measure_prediction(count):
    designs = [Design(28, "j^−2", slope, signal=5) for slope in (0, 1, 2)]
    return {
        f"RMSE at ρⱼ = {cell['design'].columns['ρⱼ']}": f"{summary.mean['error'] ** 0.5:.3f}"
        for cell, summary in run_cells(score_prediction, count, list_cells(designs))
    }


def score_wide_coverage(key, design, point_noise):
    x, y, x_new, new = draw_noisy(key, design, point_noise)
    return score_interval("mean", flr.interval(flr.fit(x, y), x_new), new.mean)


def measure_wide_coverage(count):
    cells = [
        {"design": Design(28, "j^−2", 2, signal=5), "point_noise": 2.0},
        {"design": Design(28, "j^−2", 1, "dependent", signal=5), "point_noise": 0.3},
    ]
    return {
        f"{cell['design'].scores} scores": format_coverage(summary)
        for cell, summary in run_cells(score_wide_coverage, count, cells, QUANTILE_EDGES)
    }


def score_size(key, varying_noise):
    data_key, flip_key = jax.random.split(key)
    (x, y, _), _ = Design(100, "j^−2", 1, varying_noise=varying_noise, signal=0).draw(data_key)
    dummies, _ = regression_covariates.draw_covariates(None, "dummies for 50 pairs")
    return {"size": flr.test(x, y, covariates=dummies, n_resamples=99, key=flip_key).pvalue}


def measure_size(count):
    return {
        f"size, varying noise {cell['varying_noise']}": format_rate(summary, "size")
        for cell, summary in run_cells(score_size, count, {"varying_noise": [False, True]})
    }


def measure_confounding(count):
    design = {"r_squared": [0.3, 0.8, None]}
    cells = run_cells(regression_covariates.score_confounding, count, design)
    return {
        f"R² = {cell['r_squared'] or 'that of Tecator'}": (
            f"size {format_rate(summary, 'default')}, power {format_mean(summary, 'power')}"
        )
        for cell, summary in cells
    }


def measure_factors(count):
    design = {"level_count": [20], "shift": [0.0, 10.0]}
    cells = run_cells(regression_outliers.score_factor, count // 4, design)
    return {
        f"10% shifted by {cell['shift']:g}σ": (
            regression_outliers.format_ratios(summary, cells[0][1])["`robust_fit`"]
        )
        for cell, summary in cells
    }


CONSTANTS = {
    "EIGENVALUE_RATIO": (undersmoothing, [2, 5], measure_coverage),
    "MIN_EXTRA_DF": (undersmoothing, [2, 4], measure_coverage),
    "RUN_PENALTY": (undersmoothing, [1, 2], measure_coverage),
    "RUN_THRESHOLDS": (undersmoothing, [(3.0, 10.0), (8.0, 8.0), (14.0, 14.0)], measure_coverage),
    "RUN_MARGIN": (undersmoothing, [1, 1.4], measure_coverage),
    "COVARIATE_MARGIN": (undersmoothing, [1, 1.5], measure_confounding),
    "MODEST_COVARIATE_COUNT": (undersmoothing, [25, 1000], measure_confounding),
    "CLEAR_GAIN": (undersmoothing, [1, 3], measure_confounding),
    "MODEST_REFITTED_DF": (tuning, [0, 20], measure_prediction),
    "MAX_DELETION_RATIO": (inference, [1, 1000], measure_wide_coverage),
    "FACTOR_EXPONENT": (regression, [1, 2, 4], measure_factors),
    "REESTIMATED_SHARE": (sign_flips, [0, 1], measure_size),
}


def compare_values(name, count):
    module, alternatives, measure = CONSTANTS[name]
    for value in [getattr(module, name), *alternatives]:
        jax.clear_caches()
        with mock.patch.object(module, name, value), mock.patch.object(tables, "SEED", SEED):
            row = {"value": value} | measure(count)
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=CONSTANTS, help="by default all")
    parser.add_argument("--samples", type=int, default=2000, help="for each cell")
    options = parser.parse_args()
    for name in options.names or CONSTANTS:
        tables.show(name, compare_values(name, options.samples))
