"""The levels of the tests and intervals, by simulation."""

import numpy as np
import pytest

from benchmarks.studies import canonical_axes, canonical_tests
from benchmarks.studies.canonical_laws import ELLIPTICAL_LAWS, get_law_code, make_scatter
from jaxfda import mslca, simulate
from tests.mslca.rates import assert_between, assert_size, run_cells


def run_laws(count, n, blocks, estimator, laws):
    shared = {"n": [n], "blocks": [blocks], "estimator": [estimator]}
    design = shared | {"scatter": [np.eye(sum(blocks))], "law": list(map(get_law_code, laws))}
    return run_cells(canonical_tests.run_test_sample, count, **design)


@pytest.mark.parametrize(("blocks", "count"), [((1, 1), 1200), ((2,) * 5, 400)])
def test_the_size_holds_at_elliptical_laws(blocks, count):
    for summary in run_laws(count, max(50, 10 * sum(blocks)), blocks, "s", ELLIPTICAL_LAWS):
        assert_size(summary, "default")


@pytest.mark.parametrize("estimator", ["s", "classical"])
def test_the_size_holds_for_independent_blocks_that_are_not_elliptical(estimator):
    uniform, exponential = run_laws(800, 100, (3, 3), estimator, ["uniform", "exponential"])
    assert_size(uniform, "default")
    assert_size(exponential, "default")
    assert uniform.rate["paper"][0] > 2 * exponential.rate["paper"][0]


def test_the_size_holds_in_small_samples():
    for summary in run_laws(300, 25, (4, 4), "s", ["Gaussian", "t₃"]):
        assert_size(summary, "default", 0.02, 0.08)
        assert summary.rate["paper"][0] > 0.12


def test_four_shared_outliers_fool_only_the_classical_test():
    def compute_pvalues(key, estimator):
        x = simulate.contaminate(simulate.elliptical(key, 200, np.eye(4)), 0.02, shift=10)
        return {"default": mslca.test(x, (2, 2), estimator=estimator).pvalue}

    resistant, classical = run_cells(compute_pvalues, 500, estimator=["s", "classical"])
    assert_size(resistant, "default")
    assert classical.rate["default"][0] > 0.5


def test_eigenvalue_intervals_cover_zero_and_weak_eigenvalues():
    scatters = [make_scatter((4, 4), [correlation]) for correlation in (0, 0.3, 0.6)]
    design = {"n": [100], "blocks": [(4, 4)], "estimator": ["classical"], "scatter": scatters}
    summaries = run_cells(canonical_axes.run_eigenvalue_sample, 100, **design)
    for summary in summaries:
        assert_between(summary.mean["inversion"], summary.count["inversion"], 0.92, 1)
        assert summary.mean["inversion width"] < 0.6
    assert summaries[0].mean["percentile"][0] == 0


def test_the_number_of_axes_is_rarely_overstated():
    blocks = (2, 2, 2)
    scatters = [make_scatter(blocks, correlations) for correlations in ([0], [0.7], [0.7, 0.5])]
    design = {"n": [100], "blocks": [blocks], "estimator": ["classical"], "law": [0.0]}
    for summary in run_cells(canonical_axes.run_dimension_sample, 200, scatter=scatters, **design):
        assert_between(summary.mean["too many"], summary.count["too many"], 0, 0.07)
        assert summary.mean["exact"] > 0.85
