"""Every public kernel, on the accelerator's route, against plain NumPy and SciPy."""

import traceback

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg as scipy_linalg
from scipy import stats

from benchmarks import workloads
from jaxfda import flr, influence, linalg, mslca, robust, simulate
from jaxfda._runtime.routes import use_route
from tests import oracles
from tests.oracles import assert_close

N, P, K, BLOCKS = 120, 40, 4, (2, 3)
X, Y = workloads.brownian(N, P)
SCATTER = scipy_linalg.toeplitz([2.0, 0.9, 0.7, 0.2, -0.3])
ROWS = np.random.default_rng(0).multivariate_normal(np.zeros(5), SCATTER, N)
WEIGHTS = np.random.default_rng(1).poisson(2, (300, N)).astype(float)
CHECKS = {}
CHECKED_FUNCTIONS = set()


def checks(*functions):
    """Register a check of these public functions."""

    def register(check):
        CHECKS[check.__name__.removeprefix("check_")] = check
        CHECKED_FUNCTIONS.update(functions)
        return check

    return register


def run_check(name):
    try:
        with use_route("accelerator"):
            CHECKS[name](jax.random.key(0))
    except Exception as error:
        line = next(f.line for f in traceback.extract_tb(error.__traceback__)[1:])
        return {"name": f"check-{name}", "passed": False, "message": f"{line}: {error!s:.400}"}
    return {"name": f"check-{name}", "passed": True}


def repeat_rows(weights, *tables):
    return [np.repeat(table, weights.astype(int), axis=0) for table in tables]


def compute_slope(weights=None, function=np.reciprocal, count=K):
    x, y = (X, Y) if weights is None else repeat_rows(weights, X, Y)
    return oracles.regression(x, y, function, count)[0]


def compute_hc3_errors(points):
    smoother = oracles.regression(X, Y, np.reciprocal, K)[2]
    residuals = (Y - smoother(X) @ Y) / (1 - np.diag(smoother(X)))
    return np.sqrt(smoother(points) ** 2 @ residuals**2)


def compute_s_fit(weights, steps=150):
    start = np.median(ROWS, axis=0), 4 * np.cov(ROWS.T)
    return oracles.s_iteration(ROWS, weights, *start, robust.biweight(5).c, steps=steps)


def compute_eigenvalues(scatter):
    return np.linalg.eigvalsh(oracles.operator(scatter, BLOCKS))[::-1]


def compute_covariance(weights):
    return np.cov(ROWS.T, aweights=weights, bias=True)


@checks(flr.fit, flr.predict, flr.interval)
def check_regression(key):
    fit, (slope, _, smoother) = (
        flr.fit(X, Y, n_components=K),
        oracles.regression(X, Y, np.reciprocal, K),
    )
    assert_close(fit.coef, slope)
    assert_close(flr.predict(fit, X[:9]), smoother(X[:9]) @ Y)
    bounds = flr.interval(fit, X[:9])
    assert_close(bounds.upper - bounds.estimate, stats.norm.ppf(0.975) * compute_hc3_errors(X[:9]))


@checks(flr.fit)
def check_tuned_regression(key):
    fits = jax.vmap(flr.fit)(np.stack([X, X[::-1]]), np.stack([Y, Y]))
    for index, x in enumerate((X, X[::-1])):
        count = int(fits.n_components[index])
        assert_close(fits.coef[index], oracles.regression(x, Y, np.reciprocal, count)[0])
    assert fits.n_components[0] > 1


@checks(flr.fit)
def check_wide_ridge(key):
    x, y = workloads.smooth(50, 130, decimals=6)
    fit = flr.fit(x, y, filter=flr.Ridge())
    assert_close(fit.coef, oracles.regression(x, y, lambda v: 1 / (v + float(fit.alpha)))[0], 1e-7)


@checks(flr.fit, robust.s_estimate)
def check_float32(key):
    """TF32 products would err by 1e-3."""
    assert_close(
        flr.fit(X.astype("f4"), Y.astype("f4"), n_components=K).coef, compute_slope(), 1e-4
    )
    assert_close(robust.s_estimate(ROWS.astype("f4")).scatter, compute_s_fit(np.ones(N))[1], 1e-4)


@checks(flr.components)
def check_components(key):
    _, singular, vectors = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    components = flr.components(X, K)
    assert_close(components.eigenvalues, singular[:K] ** 2 / N / P)
    assert_close(np.abs(components.eigenfunctions), np.sqrt(P) * np.abs(vectors[:K].T))


@checks(flr.refit)
def check_truncated_refits(key):
    slopes = flr.refit(X, Y, WEIGHTS, n_components=K).coef
    assert_close(slopes, [compute_slope(weights) for weights in WEIGHTS], 1e-8)


@checks(flr.refit)
def check_ridge_refits(key):
    expected = [compute_slope(weights, lambda v: 1 / (v + 0.01), None) for weights in WEIGHTS]
    assert_close(flr.refit(X, Y, WEIGHTS, filter=flr.Ridge(0.01)).coef, expected, 1e-8)


@checks(flr.robust_fit)
def check_robust_regression(key):
    """The fit is close to least squares on the clean rows."""
    y = Y + 20 * (np.arange(N) < 12)
    fit = flr.robust_fit(X, y, n_components=K)
    is_clean = ~np.asarray(fit.outlying_curves) & (np.arange(N) >= 12)
    smoother = oracles.regression(X[is_clean], y[is_clean], np.reciprocal, K)[2]
    assert np.all(fit.outlying_responses[:12])
    assert_close(flr.predict(fit, X), smoother(X) @ y[is_clean], 0.05)


@checks(flr.bootstrap, flr.bootstrap_interval, flr.slope_band)
def check_wild_bootstrap(key):
    """Up to Monte Carlo error, the wild bootstrap has the variance of HC0."""
    resampled = flr.bootstrap(key, X, Y, n_components=K, n_resamples=20_000)
    residuals = Y - oracles.regression(X, Y, np.reciprocal, K)[2](X) @ Y
    operator = np.array([oracles.regression(X, y, np.reciprocal, K)[0] for y in np.eye(N)])
    errors = np.sqrt(residuals**2 @ operator**2)
    assert_close(resampled.coef.std(axis=0), errors, 0.03)
    bounds, band = (
        flr.bootstrap_interval(resampled, X[:9]),
        flr.slope_band(resampled, simultaneous=False),
    )
    assert_close(bounds.upper - bounds.lower, 2 * 1.96 * compute_hc3_errors(X[:9]), 0.1)
    assert_close(band.upper - band.lower, 2 * 1.96 * errors, 0.15)


@checks(flr.bootstrap, simulate.bootstrap_weights)
def check_pairs_bootstrap(key):
    """With every component kept there is no bias to correct, so a resample is least squares."""
    weights = np.asarray(simulate.bootstrap_weights(key, 300, N))
    assert_close(weights.sum(axis=1), np.full(300, N))
    assert_close(np.mean(weights == 0), np.exp(-1), 0.02)
    x = X[:, ::8]
    slopes = flr.bootstrap(key, x, Y, n_components=5, n_resamples=300, scheme="pairs").coef
    expected = [oracles.regression(*repeat_rows(w, x, Y), np.reciprocal)[0] for w in weights]
    assert_close(slopes, expected, 1e-8)


@checks(flr.test)
def check_effect_test(key):
    y = np.random.default_rng(2).normal(size=N)
    scores = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0][:, :K]
    terms = scores * (y - y.mean())[:, None]
    signs = np.vstack([np.ones(N), np.random.default_rng(3).choice([-1, 1], (40_000, N))])
    statistics = (((signs @ terms) ** 2 / (terms**2).sum(axis=0)).sum(axis=1) - K) / np.sqrt(2 * K)
    result = flr.test(X, y, n_components=K, n_resamples=40_000)
    assert_close(result.statistic, statistics[0])
    assert abs(result.pvalue - np.mean(statistics >= statistics[0])) < 0.02


@checks(flr.test_covariates)
def check_covariate_table(key):
    """With every component kept, the table is that of least squares with HC3 errors."""
    x, covariates = X[:, ::8], ROWS[:, :2]
    design = np.column_stack([covariates, np.ones(N), x])
    operator = np.linalg.pinv(design)
    residuals = (Y - design @ operator @ Y) / (1 - np.diag(design @ operator))
    table = flr.test_covariates(flr.fit(x, Y, covariates=covariates, n_components=5))
    assert_close(table.estimate, operator[:2] @ Y, 1e-8)
    assert_close(table.standard_error, np.sqrt(operator[:2] ** 2 @ residuals**2), 1e-8)


@checks(robust.s_estimate, robust.classical_estimate)
def check_scatter(key):
    fit, (location, scatter) = robust.s_estimate(ROWS), compute_s_fit(np.ones(N))
    assert_close(fit.scatter, scatter, 1e-8)
    assert_close(fit.distances, oracles.distances(ROWS, location, scatter), 1e-8)
    classical = robust.classical_estimate(ROWS, weights=WEIGHTS[0])
    assert_close(classical.scatter, compute_covariance(WEIGHTS[0]))


@checks(robust.mm_estimate)
def check_mm_scatter(key):
    """The MM fit is its own reweighted mean and covariance, at the determinant of the S fit."""
    fit, cutoff = robust.mm_estimate(ROWS), robust.biweight(5, efficiency=0.95).c
    slack = np.maximum(1 - (oracles.distances(ROWS, fit.location, fit.scatter) / cutoff) ** 2, 0)
    shape = compute_covariance(slack**2)
    size = (np.linalg.det(compute_s_fit(np.ones(N))[1]) / np.linalg.det(shape)) ** (1 / 5)
    assert_close(fit.scatter, size * shape, 1e-8)


@checks(robust.refit)
def check_scatter_refits(key):
    scatters = robust.refit(ROWS, WEIGHTS).scatter
    assert_close(scatters[::30], [compute_s_fit(weights)[1] for weights in WEIGHTS[::30]], 1e-7)


@checks(mslca.fit, mslca.from_scatter, mslca.scores)
def check_analysis(key):
    analysis, (location, scatter) = mslca.fit(ROWS, BLOCKS), compute_s_fit(np.ones(N))
    assert_close(analysis.eigenvalues, compute_eigenvalues(scatter), 1e-8)
    variates = (ROWS - location) @ np.asarray(analysis.directions)
    assert_close(mslca.scores(analysis, ROWS).sum(axis=1), variates, 1e-8)
    assert_close(mslca.from_scatter(SCATTER, BLOCKS).operator, oracles.operator(SCATTER, BLOCKS))


@checks(mslca.test)
def check_correlation_test(key):
    result = mslca.test(ROWS, BLOCKS, n_resamples=99)
    operator = oracles.operator(compute_s_fit(np.ones(N))[1], BLOCKS)
    assert_close(result.statistic * result.kappa, N * (operator**2).sum() / 2, 1e-8)
    assert_close(result.pvalue, 0.01)


@checks(mslca.test_dimensions)
def check_dimension_test(key):
    rows = np.random.default_rng(4).normal(size=(N, 5))
    rows[:, 0] += 2 * rows[:, 4]
    result = mslca.test_dimensions(rows, BLOCKS, estimator="classical")
    eigenvalues = compute_eigenvalues(np.cov(rows.T))[:2]
    assert_close(result.eigenvalues, eigenvalues)
    assert result.n_significant == 1


@checks(mslca.standard_errors)
def check_standard_errors(key):
    def compute_leading(weights):
        return compute_eigenvalues(compute_covariance(weights))[0]

    changes = [oracles.central_difference(compute_leading, np.ones(N), row) for row in np.eye(N)]
    errors = mslca.standard_errors(ROWS, BLOCKS, estimator="classical")
    assert_close(errors.eigenvalues[0], np.linalg.norm(changes), 1e-6)


@checks(mslca.bootstrap, mslca.bootstrap_interval)
def check_canonical_bootstrap(key):
    resampled = mslca.bootstrap(key, ROWS, BLOCKS, n_resamples=399)
    weights = np.asarray(simulate.bootstrap_weights(key, 399, N))
    ordered = -np.sort(-np.asarray(resampled.eigenvalues))
    assert_close(ordered[:4], [compute_eigenvalues(compute_s_fit(w)[1]) for w in weights[:4]], 1e-7)
    bounds = mslca.bootstrap_interval(resampled, method="percentile")
    assert_close(bounds.upper[0], np.sort(ordered[:, 0])[389])


@checks(influence.closed_form, influence.autodiff, influence.gross_error_sensitivity)
def check_scatter_influence(key):
    c, b0, gamma1, gamma2, _ = robust.biweight(5)
    distances = oracles.distances(ROWS, 0, SCATTER)[:, None, None]
    slack = np.maximum(1 - (distances / c) ** 2, 0)
    expected = 2 / gamma2 * (c**2 / 6 * (1 - slack**3) - b0) * SCATTER
    expected += slack**2 / gamma1 * (5 * ROWS[:, None] * ROWS[..., None] - distances**2 * SCATTER)
    for function in (influence.closed_form, influence.autodiff):
        assert_close(function(ROWS, SCATTER, BLOCKS).scatter, expected, 1e-7)
    assert_close(influence.gross_error_sensitivity(ROWS[:, 0]), np.abs(ROWS[:, 0]).max())


@checks(influence.regression)
def check_regression_influence(key):
    def compute_contaminated_slope(mass):
        weights = np.full(N, (1 - mass) / N) + mass * (np.arange(N) == 0)
        centred = X - weights @ X
        values, vectors = np.linalg.eigh((centred.T * weights) @ centred)
        return P * vectors[:, -K:] @ ((weights * Y) @ centred @ vectors[:, -K:] / values[-K:])

    expected = oracles.central_difference(compute_contaminated_slope, 0.0, 1.0, 1e-6)
    assert_close(influence.regression(X, Y, X[:1], Y[:1], n_components=K).coef[0], expected, 1e-6)


@checks(influence.empirical, influence.function, influence.compare, influence.cubature)
def check_user_statistic(key):
    def compute_second_moment(x, weights):
        return jnp.average(x[:, 0] * x[:, 1], weights=weights)

    products, model = ROWS[:, 0] * ROWS[:, 1], influence.cubature(SCATTER)
    profile = influence.empirical(compute_second_moment, ROWS)
    assert_close(profile.influence, products - products.mean())
    assert_close(influence.function(compute_second_moment, model, ROWS), products - SCATTER[0, 1])
    wrong = influence.compare(compute_second_moment, lambda x: x[0] * x[1], model, ROWS)
    assert_close(wrong.formula - wrong.autodiff, SCATTER[0, 1])


@checks(linalg.eigh, linalg.matrix_function)
def check_eigh(key):
    for q in (3, 6, 12, 40):
        factors = np.random.default_rng(q).normal(size=(300, q, 2 * q))
        a = factors @ factors.mT
        values, vectors = map(np.asarray, linalg.eigh(a))
        assert_close(values, np.linalg.eigvalsh(a)[:, ::-1], 1e-12)
        assert_close(a @ vectors, vectors * values[:, None], 1e-12)
    assert_close(linalg.matrix_function(jnp.log, SCATTER), scipy_linalg.logm(SCATTER))


@checks(simulate.elliptical, simulate.contaminate, simulate.curves, simulate.regression)
def check_samplers(key):
    rows = np.asarray(simulate.elliptical(key, 50_000, SCATTER, df=4.5))
    squares = oracles.distances(rows, 0, SCATTER) ** 2
    assert stats.kstest(squares, stats.f(5, 4.5, scale=5).cdf).pvalue > 1e-4
    shifts = 3 * (np.arange(N) < 12)[:, None]
    assert_close(simulate.contaminate(ROWS, 0.1, shift=3), ROWS + shifts)
    spectrum, basis = np.array([4.0, 1, 0.25]), np.asarray(simulate.cosine_basis(8, 3))
    x, _, mean = simulate.regression(key, 50_000, spectrum, basis, spectrum)
    assert_close(mean, np.asarray(x) @ basis @ spectrum / 8)
    scores = np.asarray(simulate.curves(key, 50_000, spectrum, basis, scores="t")) @ basis / 8
    assert stats.kstest(scores[:, 1], stats.t(5, scale=0.6**0.5).cdf).pvalue > 1e-4


@checks(simulate.replicate, simulate.summarize, simulate.run_study)
def check_studies(key):
    def draw(key, scale=1.0):
        return jnp.log(scale * jax.random.normal(key, (2,)) + 2)

    values = np.asarray(simulate.replicate(draw, key, 5000, batch_size=512, progress=False))
    assert_close(values[-1], draw(jax.random.fold_in(key, 4999)))
    options = {"edges": [0.5], "batch_size": 512, "progress": False}
    study = simulate.run_study(draw, key, 5000, design={"scale": [2.0, 1.0]}, **options)
    for summary in (simulate.summarize(draw, key, 5000, **options), study.summaries[1]):
        assert_close(summary.mean, np.nanmean(values, axis=0))
        assert_close(summary.variance, np.nanvar(values, axis=0, ddof=1))
        assert_close(summary.n_failed, np.isnan(values).sum(axis=0))
        assert_close(summary.below[:, 0], (values <= 0.5).sum(axis=0))
