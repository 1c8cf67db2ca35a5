"""The scatter estimators' efficiency and outlier cut-off, by simulation."""

from benchmarks.studies.canonical import run_scatter_sample
from tests.mslca.rates import run_cells


def test_mm_has_its_stated_efficiency():
    (summary,) = run_cells(run_scatter_sample, 1000, n=[200], q=[2])
    classical, s, mm = (summary.mean[name] for name in ("classical", "S", "MM"))
    assert abs(classical / mm - 0.95) < 0.05 and abs(classical / s - 0.38) < 0.07


def test_clean_rows_are_flagged_at_the_stated_rate_in_small_samples():
    (summary,) = run_cells(run_scatter_sample, 600, n=[24], q=[3])
    for output in ("classical: flagged", "S: flagged", "MM: flagged"):
        assert abs(summary.mean[output] - 0.025) < 0.005 + 3 * summary.mean_error[output]
