"""The reference laws, the inverted intervals, the test of dimensions, and the limits on work."""

import jax
import numpy as np
import pytest

from jaxfda import FitError, Status, mslca, robust
from jaxfda._validation.weights import weigh
from jaxfda.mslca import inversion
from jaxfda.mslca.statistic import compute_statistics
from tests import samples
from tests.oracles import assert_close
from tests.samples import BLOCKS, KEY, N, Q

NOISE = np.random.default_rng(0).normal(size=(N, Q))
ONE_AXIS = NOISE + np.outer(NOISE[:, 0], [0, 0, 0, 1.5])


def test_few_rows_get_sign_flips_whether_repeated_weighted_or_traced():
    def run_test(weights, x=NOISE):
        return mslca.test(x, BLOCKS, weights=weights, estimator="classical")

    weights = np.tile([2.0, 0, 1, 0, 0, 1, 0, 0], N // 8)
    repeated = run_test(None, NOISE.repeat(weights.astype(int), axis=0))
    assert repeated.n_flips == 999 and "999 sign flips" in str(repeated)
    assert_close(run_test(weights).pvalue, repeated.pvalue)
    batch = jax.vmap(run_test)(np.stack([weights, 5 * weights]))
    assert batch.n_flips.tolist() == [999, 0]
    assert_close(batch.pvalue, [repeated.pvalue, run_test(5 * weights).pvalue])


def test_a_row_that_dominates_the_covariance_gets_sign_flips():
    x = NOISE.copy()
    assert mslca.test(x, BLOCKS, estimator="classical").n_flips == 0
    x[0] *= 100
    result = mslca.test(x, BLOCKS, estimator="classical")
    assert result.n_flips == 999 and result.pvalue > 0.01


def test_kappa_is_the_elliptical_one_under_a_strong_correlation():
    x = np.random.default_rng(0).normal(size=(100_000, Q)) @ (np.eye(Q) + 3 * np.eye(Q, k=2))
    assert_close(compute_large_statistics(x).kappa[-1], robust.biweight(Q).kappa, 0.02)


@jax.jit
def compute_large_statistics(x):
    fit = robust.s_estimate(x, start=(x.mean(axis=0), jax.numpy.cov(x.T)))
    return compute_statistics(weigh(x, None), fit, BLOCKS)


def test_skewed_independent_blocks_shift_the_statistic_but_not_the_pvalue():
    rng = np.random.default_rng(0)
    results = [compute_large_statistics(rng.exponential(size=(100_000, Q))) for _ in range(6)]
    # The mean of six χ² values on 4 df is below 8.5 with probability 0.999.
    assert np.mean([r.centred[-1] for r in results]) < 8.5
    assert np.mean([r.statistic[-1] for r in results]) > 20


def test_the_power_iteration_finds_each_submatrixs_largest_eigenvalue():
    rng, q = np.random.default_rng(0), 6
    noise = rng.normal(size=(q, q))
    noise += noise.T
    axes, signs = np.tile(np.arange(q), 2), np.repeat([1, -1], q)
    offsets = (np.arange(q)[:, None] - axes) * signs
    gaps = np.maximum(np.abs(offsets) - 1.0, 0) ** 3
    expected = [
        np.linalg.eigvalsh((sign * noise - np.diag(gap))[np.ix_(kept, kept)])[-1]
        for sign, gap, kept in zip(signs, gaps.T, offsets.T >= 0, strict=True)
    ]
    largest = inversion._find_largest_eigenvalues(jax.numpy.asarray(noise), gaps, offsets, signs)
    assert_close(largest, expected, 0.02)


def test_the_default_interval_of_noise_reaches_zero_and_names_its_method():
    resampled = mslca.bootstrap(KEY, NOISE, BLOCKS, method="fast", n_resamples=999)
    bounds = mslca.bootstrap_interval(resampled)
    assert np.all((bounds.lower <= 0) & (bounds.upper >= 0))
    assert "test inversion" in str(bounds) and "e-1" not in str(bounds)
    assert "percentile" in str(mslca.bootstrap_interval(resampled, method="percentile"))
    with pytest.raises(ValueError, match="is for eigenvalues"):
        mslca.bootstrap_interval(resampled, "loadings", method="inversion")


def test_the_test_of_dimensions():
    result = mslca.test_dimensions(ONE_AXIS, BLOCKS)
    assert result.n_significant == 1 and "1 of 2 significant" in str(result)
    assert_close(result.pvalues[0], mslca.test(ONE_AXIS, BLOCKS).pvalue)
    columns = result.to_dict()
    assert columns["axis"].tolist() == [1, 2] and columns["pvalue"][1] > 0.05
    assert_close(columns["eigenvalue"], mslca.fit(ONE_AXIS, BLOCKS).eigenvalues[:2])
    assert mslca.test_dimensions(NOISE, BLOCKS).n_significant == 0
    assert mslca.test_dimensions.__test__ is False


def test_the_test_of_dimensions_under_transforms():
    def run_dimensions(x):
        result = mslca.test_dimensions(x, BLOCKS, estimator="classical", n_resamples=99)
        return result.pvalues[0], result

    x = np.stack([samples.rows(), np.where(np.eye(N, Q), np.nan, NOISE)]).astype("f4")
    gradients, results = jax.jit(jax.vmap(jax.grad(run_dimensions, has_aux=True)))(x)
    assert results.status.tolist() == [Status.OK, Status.NON_FINITE]
    assert results.pvalues.dtype == np.float32 and results.n_significant[0] >= 1
    assert np.isfinite(gradients[0]).all() and np.isnan(results.pvalues[1]).all()


def test_hopeless_work_is_refused_before_anything_is_compiled(compilations):
    wide, tall = np.zeros((100, 20_000)), np.zeros((2000, 600))
    with pytest.raises(ValueError, match="n_resamples must be at most"):
        mslca.test(NOISE, BLOCKS, n_resamples=10**9)
    with pytest.raises(FitError, match="too few rows"):
        mslca.fit(wide, (10_000, 10_000), estimator="classical")
    with pytest.raises(MemoryError, match="the influence of 2,000 rows"):
        mslca.standard_errors(tall, (300, 300))
    assert not compilations


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a limit of the CPU's route")
def test_standard_errors_that_would_take_minutes_are_refused_before_compiling(compilations):
    with pytest.raises(ValueError, match=r"5,000 rows and 60 columns.*mslca\.bootstrap"):
        mslca.standard_errors(np.zeros((5000, 60)), (30, 30))
    assert not compilations
