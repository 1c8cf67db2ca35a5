"""The regression's estimates and intervals, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxfda import FitError, Status, flr
from tests import oracles, samples
from tests.oracles import assert_close, central_difference
from tests.samples import N, P

X, Y = samples.curves()
NEW = samples.curves(1)[0]
GRID = np.sort(np.random.default_rng(0).uniform(3, 8, P))
FILTERS = {
    "truncation": (flr.Truncation(), lambda v: 1 / v),
    "ridge": (flr.Ridge(0.01), lambda v: 1 / (v + 0.01)),
    "tikhonov": (flr.Tikhonov(1e-4), lambda v: v / (v**2 + 1e-4)),
    "power ridge": (flr.PowerRidge(0.01, 2), lambda v: v**2 / (v + 0.01) ** 3),
    "power tikhonov": (flr.PowerTikhonov(1e-6, 2), lambda v: v**2 / (v**3 + 1e-6)),
    "own": (lambda v: -jnp.expm1(-50 * v) / v, lambda v: -np.expm1(-50 * v) / v),
}


@pytest.mark.parametrize("name", FILTERS)
def test_filters_and_the_three_variances(name):
    ours, f = FILTERS[name]
    fit = flr.fit(X, Y, filter=ours, n_components=6)
    slope, values, smoother = oracles.regression(X, Y, f, 6)
    assert_close(fit.coef, slope)
    assert_close(fit.eigenvalues, values)
    assert_close(flr.predict(fit, NEW), smoother(NEW) @ Y)
    assert_close(fit.intercept + NEW @ fit.column_coef, smoother(NEW) @ Y)

    hat, shrinkage = smoother(X), values[:6] * f(values[:6])
    residuals = Y - hat @ Y
    noise = residuals @ residuals / (N - np.trace(2 * hat - hat @ hat))
    assert_close(fit.sigma**2, noise)
    variances = {
        "average": np.full(N, noise * (1 + shrinkage @ shrinkage) / N),
        "leverage": noise * (smoother(NEW) ** 2).sum(axis=1),
        "sandwich": smoother(NEW) ** 2 @ (residuals / (1 - np.diag(hat))) ** 2,
    }
    for method, variance in variances.items():
        bounds = flr.interval(fit, NEW, method=method, level=0.9)
        assert_close(bounds.estimate, flr.predict(fit, NEW), 1e-14)
        assert_close(bounds.upper - bounds.estimate, stats.norm.ppf(0.95) * np.sqrt(variance))
    wider = flr.interval(fit, NEW, kind="response")
    assert_close(wider.estimate - wider.lower, stats.norm.ppf(0.975) * np.sqrt(variance + noise))


@pytest.mark.parametrize("order", [0, 1, 2])
def test_sobolev_spaces_on_a_shuffled_grid(order):
    metric, shuffle = oracles.sobolev_metric(GRID, order), np.random.default_rng(0).permutation(P)
    fit = flr.fit(X[:, shuffle], Y, grid=GRID[shuffle], sobolev=order, n_components=5)
    slope, values, smoother = oracles.regression(X, Y, np.reciprocal, 5, metric)
    assert_close(fit.coef, slope[shuffle], 1e-7)
    assert_close(fit.eigenvalues, values)
    assert_close(flr.predict(fit, NEW[:, shuffle]), smoother(NEW) @ Y)
    functions = np.asarray(fit.eigenfunctions)[np.argsort(shuffle), :5]
    assert_close(functions.T @ metric @ functions, np.eye(5), 1e-7)
    assert (functions[np.abs(functions).argmax(axis=0), range(5)] > 0).all()


def test_a_threshold_keeps_the_eigenvalues_above_it(compilations):
    counted = flr.fit(X, Y, n_components=4)
    threshold = float(counted.eigenvalues[3:5].mean())
    assert_close(flr.fit(X, Y, threshold=threshold).coef, counted.coef)
    flr.fit(X, Y, filter=flr.Ridge(0.1))
    compilations.clear()
    (
        flr.fit(X, Y, threshold=threshold / 2),
        flr.fit(X, Y, filter=flr.Ridge(2)),
        flr.fit(X, Y, n_components=7),
    )
    assert not compilations
    with pytest.raises(FitError, match="keeps no component"):
        flr.fit(X, Y, threshold=1e6)


def test_filters_with_like_fields_share_no_compiled_program():
    assert jax.tree.structure(flr.Ridge(1.0)) != jax.tree.structure(flr.Tikhonov(1.0))
    assert jax.jit(lambda f: f(2.0))(flr.PowerRidge(1.0, 2)) != flr.PowerTikhonov(1.0, 2)(2.0)


def leave_one_out(f, k=None):
    hat = oracles.regression(X, Y, f, k)[2](X)
    return np.mean(((Y - hat @ Y) / (1 - np.diag(hat))) ** 2)


def test_cross_validation_is_leave_one_out():
    fit = flr.fit(X, Y)
    errors = [leave_one_out(np.reciprocal, k) for k in range(1, P + 1)]
    assert_close(fit.path.errors, errors)
    assert fit.n_components == np.argmin(errors) + 1
    ridge = flr.fit(X, Y, filter=flr.Ridge())
    errors = [leave_one_out(lambda v, a=a: 1 / (v + a)) for a in np.asarray(ridge.path.candidates)]
    assert_close(ridge.path.errors, errors)
    assert ridge.alpha == ridge.path.candidates[np.argmin(errors)]
    assert_close(ridge.coef, flr.fit(X, Y, filter=flr.Ridge(ridge.alpha)).coef)


def test_a_spurious_minimum_near_interpolation_is_passed_over():
    x, y = samples.tecator()
    fit = flr.fit(x[:172], y[:172])
    assert np.argmin(fit.path.errors) > 70
    assert np.sqrt(np.mean((flr.predict(fit, x[172:]) - y[172:]) ** 2)) < 2.5


def test_without_an_intercept_nothing_is_centred():
    fit = flr.fit(X + 1, Y, n_components=P, intercept=False)
    assert_close(fit.coef / P, np.linalg.lstsq(X + 1, Y)[0])
    assert fit.intercept == 0


def test_covariates_are_partialled_out_and_never_shrunk():
    covariates = samples.rows(q=2) + X[:, :2]
    y, fixed = Y + covariates @ [2, -1], np.column_stack([np.ones(N), covariates])
    residualise = np.eye(N) - fixed @ np.linalg.pinv(fixed)
    fit = flr.fit(X, y, covariates=covariates, n_components=4)
    slope = oracles.regression(residualise @ X, residualise @ y, np.reciprocal, 4)[0]
    assert_close(fit.coef, slope)
    assert_close([fit.intercept, *fit.covariate_coef], np.linalg.lstsq(fixed, y - X @ slope / P)[0])

    design = np.column_stack([fixed, residualise @ X @ fit.eigenfunctions[:, :4]])
    hat = design @ np.linalg.pinv(design)
    variance = hat**2 @ ((y - hat @ y) / (1 - np.diag(hat))) ** 2
    bounds = flr.interval(fit, X, covariates=covariates)
    assert_close(bounds.upper, hat @ y + stats.norm.ppf(0.975) * np.sqrt(variance))
    with pytest.raises(FitError, match="covariates 0, 1 are constant or collinear"):
        flr.fit(X, y, covariates=covariates[:, [0, 0]] * [1, 3], n_components=4)


def with_spectrum(singular, n, p):
    rng = np.random.default_rng(0)
    left = np.linalg.qr(np.column_stack([np.ones(n), rng.normal(size=(n, len(singular)))]))[0][
        :, 1:
    ]
    right = np.linalg.qr(rng.normal(size=(p, len(singular))))[0]
    return left * singular @ right.T * np.sqrt(n * p), left * np.sqrt(n), right * np.sqrt(p)


@pytest.mark.parametrize("singular", [[1, 0.6, 0.3], [1, 1, 1], [1, 1e-3, 1e-6]])
def test_the_shortcut_inside_a_compiled_program_equals_the_full_fit(singular):
    x, scores, _ = with_spectrum(np.append(singular, singular[-1] * 0.7 ** np.arange(1, 20)), N, N)
    y = scores.sum(axis=1)
    assert_close(_upper_bounds(x, y), _upper_bounds.__wrapped__(x, y), 1e-8)


@jax.jit
def _upper_bounds(x, y):
    return flr.interval(flr.fit(x, y, n_components=3), x[:2]).upper


@pytest.mark.parametrize("options", [{"n_components": 4}, {"filter": flr.Tikhonov(0.1)}])
def test_derivatives_at_tied_eigenvalues(options):
    x, scores, _ = with_spectrum(np.array([2, 1, 1, 1, 0.5, 0.2]), N, 6)
    direction = np.random.default_rng(1).normal(size=x.shape)

    def slope(x):
        return flr.fit(x, scores.sum(axis=1), **options).coef

    assert_close(
        jax.jvp(slope, (x,), (direction,))[1], central_difference(slope, x, direction), 1e-7
    )


def test_second_derivatives_and_derivatives_in_alpha():
    def loss(alpha, y):
        return jnp.sum(flr.fit(X * y[:, None], Y, filter=flr.Ridge(alpha)).coef ** 2)

    gradient, scale = jax.jit(jax.grad(loss, 1)), np.ones(N)
    assert_close(
        jax.grad(loss)(0.01, scale),
        central_difference(lambda a: loss(a, scale), 0.01, 1, 1e-7),
        1e-6,
    )
    curvature = jax.jvp(lambda s: gradient(0.01, s), (scale,), (Y,))[1]
    assert_close(curvature, central_difference(lambda s: gradient(0.01, s), scale, Y), 1e-6)


def test_traced_options_out_of_range_give_a_status():
    by_count = jax.vmap(lambda k: flr.fit(X, Y, n_components=k))(np.array([0, 3, 99]))
    assert by_count.status.tolist() == [Status.INVALID_OPTION, Status.OK, Status.RANK_DEFICIENT]
    by_alpha = jax.vmap(lambda a: flr.fit(X, Y, filter=flr.Ridge(a)))(np.array([-1.0, 1]))
    assert by_alpha.status.tolist() == [Status.INVALID_OPTION, Status.OK]


@given(st.integers(0, 10**6))
def test_weights_equal_repeated_rows(seed):
    picks = np.random.default_rng(seed).integers(N, size=N)
    weighted, repeated = (
        flr.fit(X, Y, weights=np.bincount(picks, minlength=N)),
        flr.fit(X[picks], Y[picks]),
    )
    assert_close(weighted.sigma, repeated.sigma)
    assert_close(flr.interval(weighted, NEW).lower, flr.interval(repeated, NEW).lower)


def test_clusters_of_copies_count_as_single_rows():
    picks = np.arange(N // 4).repeat(4)
    alone, grouped = flr.fit(X[: N // 4], Y[: N // 4]), flr.fit(X[picks], Y[picks], clusters=picks)
    assert_close(grouped.path.errors[:14], alone.path.errors[:14], 1e-6)
    assert_close(grouped.coef, alone.coef)


def test_normalised_weights_give_estimates_but_no_inference():
    shares = np.full(N, 1 / N)
    fit = flr.fit(X, Y, weights=shares, n_components=4)
    assert_close(fit.coef, flr.fit(X, Y, n_components=4).coef)
    with pytest.raises(FitError, match="degrees of freedom"):
        flr.interval(fit, NEW)
    with pytest.raises(FitError, match="degrees of freedom"):
        flr.fit(X, Y, weights=shares)


def test_components_and_their_scores():
    found = flr.components(X, 3, grid=GRID)
    scores = (X - X.mean(axis=0)) * oracles.trapezoid(GRID) @ found.eigenfunctions
    assert_close(found.scores, scores)
    assert_close(found.transform(X), scores)
    assert_close(np.cov(scores.T, bias=True), np.diag(found.eigenvalues))
    assert_close(found.mean, X.mean(axis=0))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"n_components": 0}, ValueError, "at least 1"),
        ({"n_components": 2.5}, TypeError, "whole number"),
        ({"n_components": 2, "threshold": 0.1}, ValueError, "not both"),
        ({"threshold": -1}, ValueError, "at least 0"),
        ({"filter": flr.Ridge(-1)}, ValueError, "alpha"),
        ({"filter": flr.Ridge}, TypeError, "filter must be"),
        ({"filter": "ridge"}, TypeError, "filter must be"),
        ({"sobolev": -1}, ValueError, "at least 0"),
        ({"covariates": np.ones(3)}, ValueError, "covariates must have 80 rows"),
    ],
)
def test_bad_options(options, error, words):
    with pytest.raises(error, match=words):
        flr.fit(X, Y, **options)


@pytest.mark.parametrize(
    "options",
    [{"n_components": 3}, {"filter": flr.Tikhonov()}, {"filter": flr.Ridge()}],
)
def test_float32_predictions_and_derivatives_in_extreme_units(options):
    def prediction(weights, x):
        return flr.predict(flr.fit(x, Y.astype("f4"), weights=weights, **options), x[0])

    both = jax.jit(jax.value_and_grad(prediction))
    plain, *scaled = (both(np.ones(N, "f4"), (X * s).astype("f4")) for s in (1, 1e-14, 1e-10, 1e14))
    for value, gradient in scaled:
        assert_close(value, plain[0], 1e-3)
        assert_close(gradient, plain[1], 1e-2)


def test_a_response_whose_squares_underflow_is_refused():
    with pytest.raises(FitError, match="precision"):
        flr.fit(X.astype("f4"), (Y * 1e-20).astype("f4"))
