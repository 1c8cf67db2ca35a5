"""The covariates' table, the cluster jackknife and the t law, against NumPy and SciPy."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxfda import FitError, Status, flr
from jaxfda._runtime.chunks import ACCELERATOR_CHUNK_BYTES
from jaxfda._runtime.jaxpr_analysis import get_max_array_bytes
from jaxfda.flr import student
from tests import samples
from tests.oracles import assert_close, central_difference
from tests.samples import KEY, N, P

X, NOISY = samples.curves()
COVARIATES = samples.rows(q=2) + X[:, :2]
Y = NOISY + COVARIATES @ [0.01, -1]


def build_regressors(count):
    """Return the columns of the least-squares fit on the covariates and `count` components."""
    fixed = np.column_stack([np.ones(N), COVARIATES])
    partialled = X - fixed @ np.linalg.lstsq(fixed, X)[0]
    return np.column_stack([fixed, X @ np.linalg.svd(partialled)[2][:count].T])


def compute_jackknife(regressors, groups):
    """Return the coefficients, and their changes without each group."""
    whole = np.linalg.lstsq(regressors, Y)[0]
    parts = [np.linalg.lstsq(regressors[groups != g], Y[groups != g])[0] for g in np.unique(groups)]
    return whole, np.array(parts) - whole


def test_the_t_law_matches_scipy():
    df = np.array([1, 1.3, 2, 5, 30, 1e3, 1e7])
    for t in (0, 0.01, 1, 3, 30):
        pvalue = student.compute_pvalue(jnp.full(7, float(t)), df)
        np.testing.assert_allclose(pvalue, 2 * stats.t.sf(t, df), rtol=1e-5)
    for level in (0.05, 0.5, 0.95, 0.99999):
        critical = student.compute_critical_value(level, jnp.asarray(df))
        np.testing.assert_allclose(critical, stats.t.isf((1 - level) / 2, df), rtol=1e-6)


@pytest.mark.parametrize(("clusters", "n_components"), [(None, None), (np.arange(N) % 16, 4)])
def test_the_table_is_that_of_least_squares_with_jackknife_errors(clusters, n_components):
    fit = flr.fit(X, Y, covariates=COVARIATES, n_components=n_components, clusters=clusters)
    table = flr.test_covariates(fit, level=0.9)
    assert table.n_components == 4 if n_components else table.n_components > fit.n_components
    groups = np.arange(N) if clusters is None else clusters
    estimate, changes = compute_jackknife(build_regressors(int(table.n_components)), groups)
    errors = np.linalg.norm(changes, axis=0)[1:3]
    assert_close(table.estimate, estimate[1:3], 1e-8)
    assert_close(table.standard_error, errors, 1e-8)
    assert np.all((table.df > 5) & (table.df <= len(changes) - 1))
    assert_close(table.pvalue, 2 * stats.t.sf(abs(estimate[1:3]) / errors, table.df), 1e-6)
    assert_close(table.upper - table.estimate, stats.t.ppf(0.95, table.df) * errors, 1e-6)


def test_the_table_prints_pickles_and_converts():
    frame = pd.DataFrame(COVARIATES, columns=["age", "dose"])
    table = pickle.loads(pickle.dumps(flr.test_covariates(flr.fit(X, Y, covariates=frame))))
    rows = pd.DataFrame(table.to_dict()).set_index("covariate")
    assert rows.pvalue["dose"] < 1e-6 and rows.lower["dose"] < -1 < rows.upper["dose"]
    assert "dose" in str(table) and "95%" in str(table)


def test_the_table_under_transforms_and_in_float32():
    def compute_table(y, weights=None):
        x, covariates = X.astype(y.dtype), COVARIATES.astype(y.dtype)
        fit = flr.fit(x, y, covariates=covariates, n_components=4, weights=weights)
        return flr.test_covariates(fit)

    direction = np.random.default_rng(0).normal(size=N)
    gradient = jax.grad(lambda y: compute_table(y).pvalue[0])(Y)
    expected = central_difference(lambda y: compute_table(y).pvalue[0], Y, direction, 1e-6)
    assert_close(gradient @ direction, expected, 1e-6)
    batch = jax.vmap(compute_table)(np.stack([Y, Y * np.nan]).astype("f4"))
    assert batch.status.tolist() == [Status.OK, Status.NON_FINITE]
    assert batch.upper.dtype == np.float32 and np.isnan(batch.pvalue[1]).all()
    assert_close(batch.upper[0], compute_table(Y).upper, 1e-4)


def test_the_table_takes_weights_for_repeated_rows():
    rows = np.random.default_rng(0).integers(N, size=N)
    weighted = flr.fit(X, Y, covariates=COVARIATES, weights=np.bincount(rows, minlength=N))
    repeated = flr.fit(X[rows], Y[rows], covariates=COVARIATES[rows])
    assert_close(*(flr.test_covariates(fit).lower for fit in (weighted, repeated)), 1e-8)


def test_a_level_with_one_row_keeps_that_rows_noise():
    covariates = np.column_stack([COVARIATES[:, 1], np.arange(N) == 0])
    fit = flr.fit(X, Y, covariates=covariates, n_components=4)
    assert flr.test_covariates(fit).standard_error[1] > fit.sigma


def test_the_table_needs_covariates_and_a_valid_level():
    with pytest.raises(ValueError, match="no covariates"):
        flr.test_covariates(flr.fit(X, Y))
    with pytest.raises(ValueError, match="level"):
        flr.test_covariates(flr.fit(X, Y, covariates=COVARIATES), level=95)


def test_intervals_with_clusters_use_the_jackknife():
    clusters = np.arange(N) % 16
    fit = flr.fit(X, Y, covariates=COVARIATES, n_components=4, clusters=clusters)
    regressors = build_regressors(4)
    errors = np.linalg.norm(compute_jackknife(regressors, clusters)[1] @ regressors.T, axis=0)
    bounds = flr.interval(fit, X, covariates=COVARIATES)
    quantiles = (bounds.upper - bounds.estimate) / errors
    assert quantiles.min() >= stats.t.ppf(0.975, 15) and np.median(quantiles) < stats.t.ppf(
        0.975, 6
    )


def test_bootstrap_intervals_refuse_few_clusters_and_print_no_standard_error():
    options = {"covariates": COVARIATES, "n_components": 4, "n_resamples": 99}
    resampled = flr.bootstrap(KEY, X, Y, clusters=np.arange(N) % 5, **options)
    with pytest.raises(FitError, match=r"too few clusters.*count as 5"):
        flr.slope_band(resampled)
    assert "standard error" not in str(resampled) and "test_covariates" in str(resampled)


def test_many_flips_and_many_new_curves_take_bounded_memory():
    with pytest.raises(ValueError, match="n_resamples must be at most"):
        flr.test(X, Y, n_resamples=10**9)
    flips = jax.jit(lambda y: flr.test(X, y, n_resamples=10**8)).trace(Y)
    assert get_max_array_bytes(flips.jaxpr) < 2 * ACCELERATOR_CHUNK_BYTES

    resampled = flr.bootstrap(KEY, X, Y, n_components=3, n_resamples=999)
    many = jax.ShapeDtypeStruct((200_000, P), float)
    for simultaneous in (False, True):
        compute = jax.jit(
            lambda x, s=simultaneous: flr.bootstrap_interval(resampled, x, simultaneous=s)
        )
        assert get_max_array_bytes(compute.trace(many).jaxpr) < 2 * ACCELERATOR_CHUNK_BYTES
        # Enough copies of the curves for several chunks, the last of which overlaps.
        assert_close(compute(np.tile(X, (51, 1))[3:]).upper[-N:], compute(X).upper)


def test_the_table_keeps_its_level_for_a_covariate_that_the_curves_predict():
    def compute_pvalues(seed):
        rng = np.random.default_rng([seed, 1])
        x, (own, other, noise) = samples.curves(seed)[0], rng.normal(size=(3, N))
        covariates = np.column_stack([x[:, 15] - x[:, 12] + 0.1 * own, other])
        y = 3 * (x[:, 15] - x[:, 12]) + noise
        fit = flr.fit(x, y, covariates=covariates)
        fixed = flr.fit(x, y, covariates=covariates, n_components=int(fit.n_components))
        return [flr.test_covariates(one).pvalue[0] for one in (fit, fixed)]

    default, at_tuned_count = np.mean(np.array([compute_pvalues(s) for s in range(300)]) <= 0.05, 0)
    assert default < 0.08 and at_tuned_count > 0.5


@pytest.mark.parametrize("sizes", [[40, 40], [16] * 5, [60] + [2] * 10])
def test_intervals_cover_with_few_clusters(sizes):
    clusters = np.repeat(np.arange(len(sizes)), sizes)

    def compute_coverage(seed):
        effects, noise = np.random.default_rng(seed).normal(size=(2, N))
        fit = flr.fit(
            X, effects[clusters] + noise, covariates=COVARIATES, n_components=4, clusters=clusters
        )
        bounds = flr.interval(fit, X, covariates=COVARIATES)
        return np.mean((np.asarray(bounds.lower) < 0) & (np.asarray(bounds.upper) > 0))

    assert np.mean([compute_coverage(seed) for seed in range(200)]) > 0.92


def test_sign_flips_refuse_few_or_dominated_clusters():
    for sizes in ([40, 40], [27, 27, 26], [60] + [2] * 10):
        with pytest.raises(FitError, match="too few clusters for sign flips"):
            flr.test(X, Y, clusters=np.repeat(np.arange(len(sizes)), sizes))
    assert flr.test(X, NOISY, clusters=np.arange(N) % 16).pvalue < 0.01


def test_a_covariate_of_one_cluster_allows_for_the_clusters_effects():
    clusters = np.arange(N) // 10
    effects = np.random.default_rng(0).normal(size=N // 10)
    covariates = np.column_stack([clusters == 0, COVARIATES[:, 0]])
    fit = flr.fit(
        X, NOISY + effects[clusters], covariates=covariates, n_components=3, clusters=clusters
    )
    expected = effects[1:].std(ddof=1) * np.sqrt(1 + 1 / 7)
    assert_close(flr.test_covariates(fit).standard_error[0], expected, 0.25)
    fit = flr.fit(X, Y, covariates=covariates, n_components=3, clusters=np.minimum(clusters, 1))
    assert np.isnan(flr.test_covariates(fit).pvalue).tolist() == [True, False]


def test_derivatives_of_the_cluster_jackknife_match_differences():
    def compute_upper(table):
        options = {"weights": table[:, -1], "clusters": np.arange(N) // 10, "n_components": 3}
        return flr.interval(flr.fit(table[:, :P], table[:, P], **options), X[0]).upper

    table = np.column_stack([X, Y, 1 + samples.counts()])
    direction = np.random.default_rng(0).normal(size=table.shape)
    expected = central_difference(compute_upper, table, direction, 1e-6)
    assert_close(np.sum(jax.grad(compute_upper)(table) * direction), expected, 1e-6)
