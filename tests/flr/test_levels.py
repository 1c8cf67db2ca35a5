"""Small seeded versions of the regression's studies in `benchmarks.studies`.

Each bound is the stated range, widened by three Monte Carlo errors.
"""

import jax
import numpy as np

from benchmarks.studies import regression_covariates, regression_intervals, regression_outliers
from benchmarks.studies.regression_designs import compute_coverage, compute_width, list_cells
from benchmarks.studies.regression_intervals import DESIGNS, LATE_DESIGNS
from benchmarks.studies.tables import QUANTILE_EDGES
from jaxfda import flr, simulate
from tests.samples import KEY


def run_study(fn, count, design, edges=()):
    return simulate.run_study(fn, KEY, count, design=design, edges=edges, progress=False).summaries


def assert_rate(summary, output, low, high):
    margin = 3 * summary.mean_error[output]
    assert not summary.n_failed[output]
    assert low - margin < summary.mean[output] < high + margin


def test_default_intervals_cover_where_the_papers_do_not():
    cells = list_cells([*DESIGNS[:3:2], *LATE_DESIGNS[:2]])
    summaries = run_study(regression_intervals.score_intervals, 300, cells, QUANTILE_EDGES)
    assert all(summary.mean["paper's (7)"] < 0.88 for summary in summaries)
    for summary in summaries[:2]:
        for output in ("default", "tuned ridge", "new response"):
            assert_rate(summary, output, 0.925, 0.975)
        assert compute_width(summary, "default") < 1.3
    for summary in summaries[2:]:
        assert_rate(summary, "default", 0.9, 0.975)


def test_bootstrap_intervals_and_bands_cover():
    design = {"design": [DESIGNS[2]], "scheme": ["wild"]}
    (summary,) = run_study(regression_intervals.score_bootstrap, 400, design)
    for output in summary.mean:
        assert_rate(summary, output, 0.925, 0.985)


def test_the_test_of_no_effect_keeps_its_level():
    (summary,) = run_study(regression_covariates.score_effect, 600, list_cells(DESIGNS[1:2]))
    assert_rate(summary, "size", 0.035, 0.065)
    assert summary.mean["power"] > 0.4


def test_the_test_and_the_wild_bootstrap_keep_their_levels_beside_dummies_for_pairs():
    def score_pairs(key):
        data_key, flip_key = jax.random.split(key)
        (x, y, mean), new = regression_covariates.DESIGN.draw(data_key)
        dummies, at = regression_covariates.draw_covariates(None, "dummies for 50 pairs")
        options = {"covariates": dummies, "n_resamples": 99}
        resampled = flr.bootstrap(flip_key, x, y - mean, n_components=3, **options)
        return {
            "size": flr.test(x, y - mean, key=flip_key, **options).pvalue <= 0.05,
            "wild": compute_coverage(flr.bootstrap_interval(resampled, new.x, covariates=at), 0),
        }

    summary = simulate.summarize(score_pairs, KEY, 500, progress=False)
    assert_rate(summary, "size", 0.035, 0.065)
    assert_rate(summary, "wild", 0.92, 1)


def test_the_robust_regression_resists_both_kinds_of_outlier():
    design = {"outliers": [*regression_outliers.OUTLIERS]}
    summaries = run_study(regression_outliers.score_resistance, 24, design)
    plain, resistant = (
        np.sqrt([summary.mean[name] / summaries[0].mean["`fit`"] for summary in summaries])
        for name in regression_outliers.METHODS
    )
    assert resistant[0] < 1.05 and resistant.max() < 1.2 < plain[1]
