import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxfda import FitError, flr, influence, mslca, robust
from jaxfda.influence.points import sphere
from jaxfda.influence.result import FIELDS
from tests import oracles, samples
from tests.oracles import assert_close
from tests.test_flr import FILTERS


def points_about_the_cutoff(scatter):
    q, rng = len(scatter), np.random.default_rng(0)
    directions = rng.normal(size=(12, q))
    radii = robust.biweight(q).c * np.array(
        [0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.999, 1, 1.001, 1.3, 2, 50]
    )
    return (
        radii[:, None]
        * directions
        / np.linalg.norm(directions, axis=1)[:, None]
        @ np.linalg.cholesky(scatter).T
    )


@pytest.mark.parametrize(
    ("blocks", "options"),
    [
        ((1, 1), {}),
        ((3, 2, 2), {"breakdown": 0.25}),
        ((6, 7, 7), {}),
        ((2, 2), {"law": influence.student_t(3)}),
        ((2, 2), {"estimator": "mm", "law": influence.radial(stats.gamma(3).pdf)}),
        ((2, 2), {"estimator": "classical", "law": influence.student_t(5)}),
    ],
)
def test_the_two_routes_agree(blocks, options):
    scatter = samples.scatter(sum(blocks))
    arguments = points_about_the_cutoff(scatter), scatter, blocks
    formula, derivative = (
        influence.closed_form(*arguments, **options),
        influence.autodiff(*arguments, **options),
    )
    for field in FIELDS:
        assert_close(getattr(derivative, field), getattr(formula, field), 1e-8)


def test_the_closed_form_matches_a_contaminated_textbook_fit():
    scatter, cutoff = samples.scatter(4), robust.biweight(4).c
    points = points_about_the_cutoff(scatter)
    nodes, weights = map(np.asarray, influence.cubature(scatter, breaks=(cutoff,)))
    x, mass = np.vstack([nodes, points[3]]), 1e-7
    _, moved = oracles.s_iteration(
        x, np.append(weights * (1 - mass), mass), np.zeros(4), scatter, cutoff, steps=30
    )
    formula = influence.closed_form(points, scatter, (2, 2))
    assert_close(formula.scatter[3], (moved - scatter) / mass, 1e-5)
    change = oracles.operator(moved, (2, 2)) - oracles.operator(scatter, (2, 2))
    assert_close(formula.operator[3], change / mass, 1e-5)


def test_only_tied_directions_have_no_influence_function():
    scatter = samples.scatter(4)
    routes = influence.closed_form, influence.autodiff
    formula, derivative = (
        route(points_about_the_cutoff(scatter), scatter, (1, 3)) for route in routes
    )
    for result in (formula, derivative):
        assert np.isnan(result.directions[..., 1:3]).all()
        assert np.abs(result.eigenvalues[:, 1:3]).max() < 1e-12
    assert np.isnan(
        influence.closed_form(points_about_the_cutoff(scatter), np.eye(4), (1, 3)).eigenvalues
    ).all()
    assert_close(derivative.directions[..., ::3], formula.directions[..., ::3], 1e-8)


@pytest.mark.parametrize("q", [1, 3, 9, 20])
def test_the_sphere_rule_has_degree_five(q):
    directions, weights = sphere(q)
    projections = directions @ np.random.default_rng(0).normal(size=q)
    square = q * weights @ projections**2
    assert weights.min() > 0 and (q != 20 or len(weights) == 1064)
    moments = [weights @ projections**power / square ** (power / 2) for power in range(6)]
    assert_close(moments, [1, 0, 1 / q, 0, 3 / (q * (q + 2)), 0], 1e-13)


def test_the_cubature_of_a_heavy_tail():
    points, weights = influence.cubature(np.eye(2), law=influence.student_t(5))
    assert_close([weights @ points[:, 0] ** power for power in (2, 4)], [5 / 3, 25], 1e-8)


@pytest.mark.parametrize(
    ("name", "shape"), [*itertools.product(FILTERS, [(15, 25)]), ("ridge", (40, 8))]
)
def test_regression_influence_by_both_routes_and_by_differences(name, shape):
    (x, y), (points, responses) = samples.curves(0, *shape), samples.curves(1, 3, shape[1])
    options = {"filter": FILTERS[name][0]} | (
        {"n_components": 3} if name in ("truncation", "own") else {}
    )
    arguments = x, y, points, responses
    formula = influence.regression(*arguments, at=x[:2], **options)
    derivative = influence.regression(*arguments, at=x[:2], method="autodiff", **options)
    for field in ("coef", "intercept", "prediction"):
        assert_close(getattr(derivative, field), getattr(formula, field), 1e-8)
    if name == "ridge":
        joined = np.vstack([x, points[0]]), np.append(y, responses[0])
        fits = [
            flr.fit(*joined, weights=np.append(np.ones(len(x)), w), **options) for w in (0, 1e-6)
        ]
        assert_close(formula.coef[0], (fits[1].coef - fits[0].coef) * len(x) / 1e-6, 1e-4)


def variance(x, weights):
    return jnp.average((x - jnp.average(x, 0, weights)[None]) ** 2, 0, weights)


def test_a_users_statistic_at_a_sample():
    x = samples.rows()
    profile, expected = influence.empirical(variance, x), (x - x.mean(axis=0)) ** 2 - x.var(axis=0)
    assert_close(profile.influence, expected)
    assert_close(profile.standard_error, expected.std(axis=0) / np.sqrt(len(x)))
    assert_close(profile.covariance, np.cov(expected.T, bias=True))
    assert_close(profile.sensitivity, np.linalg.norm(expected, axis=1).max())


def test_a_dropped_row_may_be_missing_and_a_statistic_is_never_stale():
    factor = [1]

    def mean(x, weights):
        return factor[0] * jnp.average(x, weights=weights)

    for factor[0] in (1, 10):
        profile = influence.empirical(mean, [1, 2, np.nan], weights=[1, 1, 0])
        assert_close([profile.value, profile.variance], [1.5 * factor[0], 0.25 * factor[0] ** 2])
    assert np.isnan(profile.influence[2])


def test_a_wrong_formula_is_located():
    model, points = influence.cubature(np.eye(2)), np.array([[0.5, 1], [1, 3], [2, 0]])
    assert influence.compare(variance, lambda x: x**2 - 1, model, points).error < 1e-10
    wrong = influence.compare(variance, lambda x: jnp.minimum(x**2, 8) - 1, model, points)
    assert (wrong.point, wrong.entry) == (1, "[1]")
    assert_close([wrong.error, wrong.formula, wrong.autodiff], [1 / 8, 7, 8])
    assert influence.compare(variance, lambda x: x * jnp.nan, model, points).error == np.inf


def test_the_efficiency_of_the_librarys_own_estimator():
    model = influence.cubature(np.eye(2), breaks=(robust.biweight(2).c,))

    def correlation(estimator):
        return lambda x, w: mslca.fit(x, (1, 1), weights=w, estimator=estimator).operator[0, 1]

    profiles = [influence.empirical(correlation(name), model) for name in ("s", "classical")]
    assert_close(profiles[0].efficiency(profiles[1]), 1 / 2.656121315, 1e-8)


def test_a_cubature_that_is_too_coarse_for_a_statistic_is_refused():
    def spatial_sign_covariance(x, weights):
        return jnp.average(x[:, 0] * x[:, 1] / (x**2).sum(axis=1), weights=weights)

    def fourth_moment(x, weights):
        return jnp.average(x[:, 0] ** 4, weights=weights)

    scatter, points = np.array([[1, 0.9], [0.9, 1]]), np.array([[0.5, 1], [1, 3]])
    model = influence.cubature(scatter)
    with pytest.raises(FitError, match="too coarse"):
        influence.compare(spatial_sign_covariance, lambda x: x[0], model, points)
    assert np.isnan(jax.jit(lambda m: influence.empirical(spatial_sign_covariance, m))(model).value)
    # The influence of a fourth moment has degree 4, but its square has degree 8.
    assert_close(influence.function(fourth_moment, model, points), points[:, 0] ** 4 - 3, 1e-8)
    with pytest.raises(FitError, match="too coarse"):
        influence.empirical(fourth_moment, model)


def test_many_rows_need_no_square_matrix():
    x = np.random.default_rng(0).normal(size=(300_000, 1))
    assert_close(influence.empirical(variance, x).variance, [2], 0.02)
