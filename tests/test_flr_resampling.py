"""Refits, bootstraps, the test of no effect, and the robust regression."""

import jax
import numpy as np
import pytest

from jaxfda import FitError, Status, flr, simulate
from tests import oracles, samples
from tests.oracles import assert_close, central_difference
from tests.samples import KEY, N, P
from tests.test_flr import GRID, NEW, X, Y, with_spectrum

WEIGHTS = np.asarray(simulate.bootstrap_weights(KEY, 150, N))


def assert_refits_are_fits(x, y, weights, tolerance=1e-7, **options):
    refits = flr.refit(x, y, weights, **options)
    assert refits.n_failed == 0
    for row in (0, 1, len(weights) - 1):
        fit = flr.fit(x, y, weights=weights[row], **options)
        assert_close(refits.coef[row], fit.coef, tolerance)
        assert_close(refits.intercept[row], fit.intercept, tolerance)
        assert_close(refits.covariate_coef[row], fit.covariate_coef, tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 3, "grid": GRID, "covariates": samples.rows(q=2)},
        {"threshold": 0.01, "intercept": False, "filter": flr.Tikhonov(1e-4), "sobolev": 0},
        {"filter": flr.Tikhonov(1e-4), "covariates": samples.rows(q=2)},
    ],
)
def test_refits_are_exact_fits(options):
    assert_refits_are_fits(X, Y, WEIGHTS, **options)


@pytest.mark.parametrize("alpha", [0, 1e-12, 1e-6, 0.01, 1e9])
def test_ridge_refits_at_any_penalty(alpha):
    x, weights = X + 1e4, WEIGHTS.copy()
    x[0] *= 1e3
    weights[:2, 0] = 0
    assert_refits_are_fits(x, Y, weights[:3], 1e-6, filter=flr.Ridge(float(alpha)))


@pytest.mark.parametrize("leading", [[3, 2, 1], [3, 3, 1], [1, 1e-4, 1e-8], [1.02, 1.01, 1]])
def test_refits_on_spectra_that_defeat_the_lanczos_method(leading):
    x, scores, _ = with_spectrum(
        np.append(leading, leading[-1] * 0.99 ** np.arange(1, P - 2)), N, P
    )
    assert_refits_are_fits(
        x, scores.sum(axis=1) + 1, np.vstack([np.ones(N), WEIGHTS[1:]]), 1e-6, n_components=3
    )


def test_tied_kept_components_of_periodic_curves():
    n, p = 200, 100
    x = np.exp(2 * np.cos(2 * np.pi * (np.arange(p) / p - np.arange(n)[:, None] / n)))
    y = x[:, 7] + np.random.default_rng(0).normal(size=n)
    expected = flr.fit(x, y, n_components=4).coef
    assert_close(jax.jit(lambda x: flr.fit(x, y, n_components=4).coef)(x), expected, 1e-8)
    # The extra row breaks the ties of the full sample, but not of the refit that drops it.
    weights = np.append(np.ones(n), 0)
    extended = np.vstack([x, x[3] + x[40] * np.linspace(0, 2, p)]), np.append(y, 0)
    assert_close(flr.refit(*extended, weights[None], n_components=4).coef[0], expected, 1e-7)


@pytest.mark.parametrize("options", [{"filter": flr.Ridge(0.01)}, {"n_components": 4}])
def test_float32_refits_with_nearly_collinear_covariates(options):
    a, b = np.random.default_rng(1).normal(size=(2, N))
    covariates, y = np.column_stack([a, a + 0.03 * b]), Y + 30 * b + 100 * a
    x, y, covariates = (values.astype("f4") for values in (X, y, covariates))
    refits = flr.refit(x, y, WEIGHTS[:3], covariates=covariates, **options)
    for slope, weights in zip(refits.coef, WEIGHTS[:3], strict=True):
        exact = flr.fit(x.astype("f8"), y, covariates=covariates, weights=weights, **options)
        assert_close(slope, exact.coef, 1e-2)


def test_no_refit_has_more_components_than_the_rank():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(N, 2)) @ rng.normal(size=(2, P))
    assert flr.refit(x, Y, WEIGHTS, n_components=3).n_failed == len(WEIGHTS)
    x[0] = X[0]
    failed = flr.refit(x, Y, WEIGHTS, n_components=3).status != 0
    assert failed.tolist() == (WEIGHTS[:, 0] == 0).tolist()


def test_second_derivatives_of_refits():
    def total(weights):
        return (flr.refit(X[:20, :6], Y[:20], weights, n_components=2).coef ** 2).sum()

    def slope(weights):
        return jax.jvp(total, (weights,), (direction,))[1]

    weights, direction = 1 + samples.counts(shape=(2, 2, 20))
    expected = central_difference(slope, weights, direction)
    assert_close(jax.jvp(slope, (weights,), (direction,))[1], expected, 1e-6)


def test_refits_of_wide_curves_and_their_derivatives():
    (x, y), weights = samples.curves(n=24, p=70), samples.counts(shape=(3, 24))
    assert_refits_are_fits(x, y, weights, n_components=2)
    direction = np.random.default_rng(0).normal(size=x.shape)

    def slopes(x):
        return flr.refit(x, y, weights, n_components=2).coef

    assert_close(
        jax.jvp(slopes, (x,), (direction,))[1], central_difference(slopes, x, direction), 1e-6
    )


def test_refits_tune_once_on_the_full_sample():
    k = int(flr.fit(X, Y).n_components)
    assert_close(
        flr.refit(X, Y, WEIGHTS).coef[5],
        flr.fit(X, Y, weights=WEIGHTS[5], n_components=k).coef,
        1e-7,
    )


def test_padding_rows_do_not_reach_the_tuning():
    x, weights = X.copy(), WEIGHTS.copy()
    x[0], weights[:, 0] = 1e9, 0
    k = int(flr.fit(X, Y, weights=np.arange(N) > 0).n_components)
    assert_close(
        flr.refit(x, Y, weights).coef[5],
        flr.fit(X, Y, weights=weights[5], n_components=k).coef,
        1e-7,
    )


def test_a_bad_refit_fails_alone():
    x, weights = X.copy(), WEIGHTS.copy()
    x[0], x[1], weights[:, :2] = np.nan, 1e200, 0
    weights[1, 0], weights[2, 5], weights[3], weights[4] = 1, -1, 0, np.eye(N)[7] + np.eye(N)[8]
    refits = flr.refit(x, Y, weights, n_components=3)
    invalid = [Status.INVALID_WEIGHTS] * 2
    assert refits.status[:6].tolist() == [0, Status.NON_FINITE, *invalid, Status.RANK_DEFICIENT, 0]
    assert np.isnan(refits.coef[1:5]).all()
    assert "4 of 150 failed" in str(refits)
    assert_close(refits.coef[5], flr.fit(X, Y, weights=weights[5], n_components=3).coef, 1e-7)


@pytest.mark.parametrize("scheme", ["wild", "residual"])
@pytest.mark.parametrize("copies", [1, 3])
def test_fixed_design_resamples_have_the_right_moments(scheme, copies):
    y = Y + 0.2 * X[:, -1] * np.random.default_rng(1).normal(size=N)
    options = {"n_components": 3, "weights": np.full(N, copies), "n_resamples": 20_000}
    resampled = flr.bootstrap(KEY, X, y, scheme=scheme, **options)
    smoother = oracles.regression(X, y, np.reciprocal, 3)[2]
    squares = (y - smoother(X) @ y) ** 2
    variance = (
        smoother(NEW) ** 2 @ (squares if scheme == "wild" else np.full(N, squares.mean())) / copies
    )
    predictions = np.asarray(resampled.intercept)[:, None] + resampled.coef @ NEW.T / P
    np.testing.assert_allclose(predictions.var(axis=0), variance, rtol=0.05)
    assert np.all(
        np.abs(predictions.mean(axis=0) - smoother(NEW) @ y) < 4 * np.sqrt(variance / 20_000)
    )


@pytest.mark.parametrize("n_effects", [3, 20])
def test_a_tuned_wild_bootstrap_is_that_of_the_count_behind_its_bounds(n_effects):
    x, scores, _ = with_spectrum(0.8 ** np.arange(40), 150, 40)
    y = scores[:, :n_effects].sum(axis=1) + 0.1 * np.random.default_rng(1).normal(size=150)
    drawn = flr.bootstrap(KEY, x, y, n_resamples=5)
    count = int(drawn.world.estimator.n_components)
    assert (count > 15) == (n_effects > 15)
    for errors, coef in zip(drawn.world.draw(np.arange(5))[1], drawn.coef, strict=True):
        resampled = flr.predict(drawn.fit, x) + errors
        assert_close(coef, oracles.regression(x, np.asarray(resampled), np.reciprocal, count)[0])


@pytest.mark.parametrize("unit", [{}, {"weights": WEIGHTS[0]}, {"clusters": np.arange(N) // 3}])
def test_many_wild_resamples_start_with_the_few(unit):
    few, many = (
        flr.bootstrap(KEY, X, Y, n_components=2, n_resamples=count, **unit) for count in (5, 800)
    )
    assert_close(many.coef[:5], few.coef, 1e-12)
    errors, fitted = few.world.draw(np.arange(5))[1], flr.predict(few.fit, X)
    refit = flr.fit(X, fitted + errors[4], n_components=2, **unit)
    assert_close(few.coef[4], refit.coef)


def test_pairs_resamples_carry_the_bias_correction():
    resampled = flr.bootstrap(KEY, X, Y, scheme="pairs", n_components=3, n_resamples=150)
    bias = (X - X.mean(axis=0)).T @ resampled.fit.residuals / N
    for row in (0, 149):
        moments = np.cov(X.T, Y, aweights=WEIGHTS[row], bias=True)
        values, vectors = (part[..., -3:] for part in np.linalg.eigh(moments[:P, :P]))
        assert_close(
            resampled.coef[row], P * vectors / values @ vectors.T @ (moments[:P, P] - bias), 1e-7
        )


@pytest.mark.parametrize("scheme", ["wild", "pairs"])
def test_clusters_of_copies_add_no_information(scheme):
    options = {"scheme": scheme, "n_components": 2, "n_resamples": 999}
    picks = np.arange(N).repeat(3)
    alone = flr.bootstrap(KEY, X, Y, **options)
    grouped = flr.bootstrap(KEY, X[picks], Y[picks], clusters=[f"s{i}" for i in picks], **options)
    widths = [
        b.upper - b.lower for b in (flr.bootstrap_interval(r, NEW[:5]) for r in (alone, grouped))
    ]
    np.testing.assert_allclose(widths[1], widths[0], rtol=0.15)


def test_simultaneous_bounds_are_wider_and_too_few_resamples_are_refused():
    resampled = flr.bootstrap(KEY, X, Y, n_components=3, n_resamples=999)
    each, together = (flr.bootstrap_interval(resampled, NEW, simultaneous=s) for s in (False, True))
    assert np.all(together.upper - together.lower > each.upper - each.lower)
    assert_close(each.upper, flr.interval(resampled.fit, NEW).upper, 0.02)
    band = flr.slope_band(resampled)
    assert np.all((band.lower < resampled.fit.coef) & (resampled.fit.coef < band.upper))
    with pytest.raises(FitError, match="raise n_resamples"):
        flr.slope_band(resampled, level=0.9999)
    with pytest.raises(ValueError, match="clusters"):
        flr.bootstrap(KEY, X, Y, scheme="residual", clusters=np.arange(N))


def test_the_test_finds_an_effect_but_not_a_covariate():
    assert flr.test(X, Y).pvalue == 1 / 2000
    noise = np.random.default_rng(5).normal(size=N)
    assert flr.test(X, 5 * X[:, -1] + noise, covariates=X[:, -1]).pvalue > 0.01


def test_the_robust_fit_flags_both_kinds_of_outlier():
    x, y = X.copy(), Y.copy()
    x[:7] += 3 * np.sin(np.arange(P))
    x[7] = 1e100
    y[8:16] += 2
    fit = flr.robust_fit(x, y)
    assert fit.outlying_curves[:8].all() and fit.outlying_curves[8:].sum() <= 2
    assert fit.outlying_responses[8:16].all() and fit.outlying_responses[16:].sum() <= 4
    assert_close(flr.predict(fit, NEW), flr.predict(flr.fit(X, Y), NEW), 0.15)
    rescaled = flr.robust_fit(x * 1e-6 + 1, y * 1e4)
    assert_close(flr.predict(rescaled, NEW * 1e-6 + 1), flr.predict(fit, NEW) * 1e4, 1e-6)
    with pytest.raises(TypeError, match="no intervals"):
        flr.interval(fit, NEW)


def test_the_robust_fit_on_curves_of_low_rank():
    x, scores, _ = with_spectrum(np.array([2.0, 1]), N, P)
    y = scores.sum(axis=1) + 0.1 * np.random.default_rng(1).normal(size=N)
    fit = flr.robust_fit(x, y + 30 * (np.arange(N) < 12))
    assert fit.n_components == 2 and fit.outlying_curves.sum() <= 2
    assert_close(flr.predict(fit, x), scores.sum(axis=1), 0.03)
