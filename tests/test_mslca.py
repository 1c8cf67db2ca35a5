import jax
import numpy as np
import pytest
from scipy import linalg, optimize, stats

from jaxfda import FitError, flr, mslca, robust, simulate
from tests import oracles, samples
from tests.oracles import assert_close, central_difference
from tests.samples import BLOCKS, KEY, N

SIZES = (2, 1, 3)
V = samples.scatter(6)
X = samples.rows(n_outliers=6)


def test_the_operator_and_its_eigenpairs():
    fit, phi = mslca.from_scatter(V, SIZES), oracles.block_diagonal(V, SIZES)
    assert_close(fit.operator, oracles.operator(V, SIZES))
    assert_close(fit.eigenvalues, np.linalg.eigvalsh(oracles.operator(V, SIZES))[::-1])
    assert_close(
        fit.operator @ fit.eigenvectors, np.asarray(fit.eigenvectors) * np.asarray(fit.eigenvalues)
    )
    assert_close(linalg.sqrtm(phi) @ fit.directions, fit.eigenvectors)
    standardised = np.sqrt(np.diag(V))[:, None] * np.asarray(fit.directions)
    assert (standardised[np.abs(standardised).argmax(axis=0), range(6)] > 0).all()


def test_the_directions_solve_the_maximisation_problem():
    """Equation (1) of the paper, by a general optimiser."""
    fit, phi = mslca.from_scatter(V, SIZES), oracles.block_diagonal(V, SIZES)
    earlier = np.zeros((0, 6))
    for direction, eigenvalue in zip(
        np.asarray(fit.directions).T[:4], fit.eigenvalues, strict=False
    ):
        constraint = {
            "type": "eq",
            "fun": lambda a, e=earlier: np.append(e @ phi @ a, a @ phi @ a - 1),
        }
        best = optimize.minimize(
            lambda a: -a @ V @ a, np.arange(6.0), constraints=constraint, tol=1e-13
        )
        assert_close(-best.fun, 1 + eigenvalue, 1e-7)
        assert_close(abs(best.x @ phi @ direction), 1, 1e-7)
        earlier = np.vstack([earlier, best.x])


def test_the_operator_is_accurate_in_wild_units():
    """In the limit of scales far apart, the symmetric root becomes a pivoted Cholesky factor."""
    units = np.array([1e-9, 1, 1e5, 1, 1e10, 1e-10])
    fit, order = mslca.from_scatter(V * np.outer(units, units), SIZES), [1, 0, 2, 4, 3, 5]
    ordered = V[np.ix_(order, order)]
    whitener = np.linalg.inv(np.linalg.cholesky(oracles.block_diagonal(ordered, SIZES)))
    assert_close(
        fit.operator[np.ix_(order, order)], whitener @ ordered @ whitener.T - np.eye(6), 1e-8
    )
    assert_close(units[:, None] * fit.directions, mslca.from_scatter(V, SIZES).directions)


def test_the_operator_has_a_derivative_at_identity_blocks():
    v, direction = np.eye(6) + oracles.operator(V, SIZES), samples.scatter(6, 1)
    slope = jax.jvp(lambda v: mslca.from_scatter(v, SIZES).operator, (v,), (direction,))[1]
    assert_close(
        slope, central_difference(lambda v: oracles.operator(v, SIZES), v, direction), 1e-7
    )


def test_a_scatter_must_be_one():
    with pytest.raises(FitError, match="positive definite"):
        mslca.from_scatter([[1, 2], [2, 1]], (1, 1))
    with pytest.raises(ValueError, match="symmetric"):
        mslca.from_scatter([[1, 0.5], [0, 1]], (1, 1))
    assert (
        jax.jit(lambda v: mslca.from_scatter(v, (1, 1)))(np.array([[1.0, 2], [2, 1]])).status != 0
    )


def test_scores_and_loadings():
    fit = mslca.fit(X, BLOCKS, estimator="classical")
    variates = np.asarray(mslca.scores(fit, X))
    assert_close(variates.var(axis=0).sum(axis=0), np.ones(4))
    assert_close(np.corrcoef(variates[:, :, 0].T)[0, 1], fit.eigenvalues[0])
    for column, block in enumerate([0, 0, 1, 1]):
        assert_close(np.corrcoef(X[:, column], variates[:, block].T)[0, 1:], fit.loadings[column])


def test_the_statistic_follows_its_definition():
    x, sizes = np.random.default_rng(1).normal(size=(N, 6)), SIZES
    result, fit = mslca.test(x, sizes), robust.s_estimate(x)
    d, c = oracles.distances(x, fit.location, fit.scatter), robust.biweight(6).c
    slack = np.maximum(1 - (d / c) ** 2, 0)
    location, scatter = np.asarray(fit.location), np.asarray(fit.scatter)
    first, second, third = lengths = [
        oracles.distances(x[:, b], location[b], scatter[b, b]) ** 2
        for b in (slice(2), slice(2, 3), slice(3, 6))
    ]
    products = (first * second + first * third + second * third) / 11
    decorrelated = sum(length * (d**2 - length) for length in lengths) / 22
    gamma = np.mean(slack**2 * d**2) / 6 - 4 / c**2 * np.mean(slack * decorrelated)
    kappa = np.mean(slack**4 * products) / gamma**2
    operator = oracles.operator(fit.scatter, sizes)
    assert_close(result.kappa, kappa)
    assert_close(result.statistic, N * (operator**2).sum() / 2 / kappa)
    assert result.df == 11 and result.pairs.df.tolist() == [2, 6, 3]
    ordered = np.sort(result.pairs.pvalue)
    assert_close(
        np.sort(result.pairs.adjusted), np.maximum.accumulate(ordered * [3, 2, 1]).clip(max=1)
    )


def test_the_correction_vanishes_in_large_samples_and_weights_must_leave_df():
    x = np.random.default_rng(0).normal(size=X.shape)
    x -= x.mean(axis=0)
    x[:, 2:] -= 0.9999 * x[:, :2] @ np.linalg.lstsq(x[:, :2], x[:, 2:])[0]
    result = mslca.test(x, BLOCKS, estimator="classical", weights=np.full(N, 1e8))
    assert 1e-6 < result.pvalue < 0.99
    assert_close(result.pvalue, stats.chi2.sf(result.statistic, 4), 1e-6)
    with pytest.raises(FitError, match="degrees of freedom"):
        mslca.test(x, BLOCKS, estimator="classical", weights=np.full(N, 1 / N))


def test_sign_flips_agree_with_the_chi_square_and_respect_clusters():
    x = np.random.default_rng(3).normal(size=X.shape)
    plain, flipped = mslca.test(x, BLOCKS), mslca.test(x, BLOCKS, n_resamples=999)
    assert abs(plain.pvalue - flipped.pvalue) < 0.08
    picks = np.arange(N).repeat(3)
    assert mslca.test(x[picks], BLOCKS).pvalue < plain.pvalue / 2
    assert abs(mslca.test(x[picks], BLOCKS, clusters=picks).pvalue - flipped.pvalue) < 0.08


@pytest.fixture(scope="module")
def large():
    x = samples.rows(n=1000, n_outliers=50)
    return x, {
        m: mslca.bootstrap(KEY, x, BLOCKS, method=m, n_resamples=999) for m in ("refit", "fast")
    }


def test_resamples_are_refits_and_the_fast_ones_their_linearisation(large):
    x, resampled = large
    weights = simulate.bootstrap_weights(KEY, 3, len(x))
    assert_close(
        resampled["refit"].eigenvalues[2],
        mslca.fit(x, BLOCKS, weights=weights[2]).eigenvalues,
        1e-7,
    )
    assert (
        np.corrcoef(resampled["refit"].eigenvalues[:, 0], resampled["fast"].eigenvalues[:, 0])[0, 1]
        > 0.99
    )
    errors = mslca.standard_errors(x, BLOCKS)
    np.testing.assert_allclose(
        errors.eigenvalues[0], resampled["fast"].eigenvalues[:, 0].std(), rtol=0.1
    )
    np.testing.assert_allclose(
        errors.directions[:, 0], resampled["fast"].directions[..., 0].std(0), rtol=0.1
    )


def test_percentile_and_bca_intervals(large):
    x, resampled = large[0], large[1]["fast"]
    values, estimate = np.asarray(resampled.eigenvalues[:, 0]), resampled.fit.eigenvalues[0]
    percentile = mslca.bootstrap_interval(resampled, method="percentile")
    assert_close([percentile.lower[0], percentile.upper[0]], np.sort(values)[[24, 974]])
    influence = jax.grad(lambda w: mslca.fit(x, BLOCKS, weights=w).eigenvalues[0])(np.ones(len(x)))
    skew = np.sum(influence**3) / (6 * np.sum(influence**2) ** 1.5)
    bias = stats.norm.ppf((np.sum(values < estimate) + 0.5) / 1000)
    z = bias + stats.norm.ppf([0.025, 0.975])
    expected = np.quantile(values, stats.norm.cdf(bias + z / (1 - skew * z)), method="weibull")
    bca = mslca.bootstrap_interval(resampled, method="bca")
    assert_close([bca.lower[0], bca.upper[0]], expected, 1e-8)


def test_wide_blocks_are_reduced_and_come_back_as_curves():
    (first, _), (second, _), grid = samples.curves(), samples.curves(1), np.linspace(0, 3, 30)
    second += first
    options = {"n_components": 2, "grid": {"a": grid}, "estimator": "classical"}
    fit = mslca.fit({"a": first, "b": second}, **options)
    scores = [flr.components(first, 2, grid=grid).scores, flr.components(second, 2).scores]
    assert_close(fit.eigenvalues, mslca.fit(scores, estimator="classical").eigenvalues)
    variates = (first - first.mean(axis=0)) * oracles.trapezoid(grid) @ fit.curves[0]
    assert_close(mslca.scores(fit, {"b": second, "a": first})[:, 0], variates)

    dirty = second.copy()
    dirty[:8] += 20 * np.sin(np.arange(30))
    resistant, spoilt = (
        mslca.fit([first, dirty], n_components=2, estimator=e) for e in ("mm", "classical")
    )
    assert resistant.reductions[1].outliers[:8].all()
    assert (
        abs(resistant.eigenvalues[1] - fit.eigenvalues[1])
        < 0.15
        < fit.eigenvalues[1] - spoilt.eigenvalues[1]
    )


def test_float32_derivatives_in_extreme_units():
    def figure(weights, x):
        fit = mslca.fit(x, BLOCKS, weights=weights, estimator="classical")
        return fit.eigenvalues[0] + fit.loadings[0, 0] + fit.operator[0, -1]

    x, weights = samples.rows(), np.ones(samples.N)
    direction = np.random.default_rng(0).normal(size=samples.N)
    expected = central_difference(lambda weights: figure(weights, x), weights, direction)
    for derivative in (jax.jit(jax.grad(figure)), jax.jit(jax.jacfwd(figure))):
        for unit in (1e-16, 1e-12, 1e12, 1e16):
            gradient = derivative(weights.astype("f4"), (x * unit).astype("f4"))
            assert_close(gradient @ direction, expected, 1e-3)


def test_the_matching_of_resampled_axes_ignores_the_units():
    x = np.random.default_rng(0).normal(size=(60, 5))
    options = {"n_resamples": 99, "estimator": "classical"}
    first, second = (mslca.bootstrap(samples.KEY, z, (2, 3), **options) for z in (x, 10 * x))
    assert_close(first.eigenvalues, second.eigenvalues)
