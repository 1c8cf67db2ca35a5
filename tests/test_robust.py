import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxfda import Status, robust, simulate
from tests import oracles, samples
from tests.oracles import assert_close, central_difference
from tests.samples import KEY, N, Q

X = samples.rows(n_outliers=8)
seeds = st.integers(0, 10**6)


@pytest.mark.parametrize("estimate", [robust.s_estimate, robust.mm_estimate])
@given(seed=seeds)
def test_affine_equivariance(estimate, seed):
    rng = np.random.default_rng(seed)
    x, matrix, shift = (
        samples.rows(seed, n_outliers=16),
        rng.normal(size=(Q, Q)),
        100 * rng.normal(size=Q),
    )
    matrix *= 10.0 ** rng.integers(-6, 6, Q)
    plain, moved = estimate(x), estimate((x + shift) @ matrix)
    back = np.linalg.inv(matrix)
    assert_close(moved.location @ back - shift, plain.location, 1e-6)
    assert_close(back.T @ moved.scatter @ back, plain.scatter, 1e-6)
    assert_close(moved.distances, plain.distances, 1e-6)


@given(seeds)
def test_weights_equal_repeated_rows(seed):
    picks = np.random.default_rng(seed).integers(N, size=N)
    weights = np.bincount(picks, minlength=N)
    weighted, repeated = robust.s_estimate(X, weights=weights), robust.s_estimate(X[picks])
    assert_close(weighted.scatter, repeated.scatter, 1e-8)
    np.testing.assert_array_equal(weighted.outliers[picks], repeated.outliers)
    assert_close(robust.s_estimate(X, weights=weights * 1e-9).scatter, weighted.scatter, 1e-8)


def test_mm_keeps_the_s_determinant_and_solves_its_own_equations():
    s, mm, loss = robust.s_estimate(X), robust.mm_estimate(X), robust.biweight(Q, efficiency=0.95)
    assert_close(1 / loss.kappa, 0.95)
    assert_close(np.linalg.det(mm.scatter), np.linalg.det(s.scatter))
    weights = np.maximum(1 - (oracles.distances(X, mm.location, mm.scatter) / loss.c) ** 2, 0) ** 2
    shape = np.cov(X.T, aweights=weights)
    assert_close(mm.location, np.average(X, 0, weights))
    assert_close(mm.scatter, shape * (np.linalg.det(s.scatter) / np.linalg.det(shape)) ** (1 / Q))
    assert_close(robust.mm_estimate(X, efficiency=0.3).scatter, s.scatter)


def test_a_start_replaces_the_search():
    start = X[8:].mean(axis=0), np.cov(X[8:].T)
    assert_close(robust.s_estimate(X, start=start).scatter, robust.s_estimate(X).scatter)


def test_refits_equal_the_textbook_iteration_and_fail_alone():
    x, weights = X.copy(), np.array(simulate.bootstrap_weights(KEY, 1500, N))
    x[-1], weights[:, -1] = np.nan, 0
    weights[1, -1], weights[2, 0], weights[3, 6:], weights[4, 20] = 1, -1, 0, 500
    refits, full = robust.refit(x, weights), robust.s_estimate(x[:-1])
    failures = [Status.NON_FINITE, Status.INVALID_WEIGHTS, Status.TOO_FEW_ROWS, Status.EXACT_FIT]
    assert refits.status[1:5].tolist() == failures
    assert refits.n_failed == 4 and np.isnan(refits.scatter[1:5]).all()
    for row in (0, int(refits.n_iter[5:].argmax()) + 5, 1499):
        start = full.location, full.scatter, robust.biweight(Q).c
        location, scatter = oracles.s_iteration(x[:-1], weights[row, :-1], *start, steps=1500)
        assert_close(refits.location[row], location, 1e-6)
        assert_close(refits.scatter[row], scatter, 1e-6)


@pytest.mark.parametrize("estimator", ["mm", "classical"])
def test_refits_of_the_other_estimators_and_their_derivatives(estimator):
    weights = samples.counts(shape=(3, N)) + 1
    estimate = getattr(robust, f"{estimator}_estimate")

    def scatters(weights):
        return robust.refit(X, weights, estimator=estimator).scatter

    value, slope = jax.jvp(scatters, (weights,), (weights[::-1] ** 2,))
    assert_close(value[2], estimate(X, weights=weights[2]).scatter, 1e-8)
    expected = central_difference(
        lambda w: estimate(X, weights=w).scatter, weights[2], weights[0] ** 2
    )
    assert_close(slope[2], expected, 1e-6)


def test_second_derivatives_go_through_the_fixed_point():
    direction = np.random.default_rng(0).normal(size=X.shape)
    gradient = jax.jit(jax.grad(lambda x: robust.s_estimate(x).scatter[0, 1]))
    assert_close(
        jax.jvp(gradient, (X,), (direction,))[1],
        central_difference(gradient, X, direction, 1e-6),
        1e-5,
    )


def test_derivatives_of_many_columns_need_no_dense_jacobian():
    x = np.random.default_rng(0).normal(size=(200, 36))
    gradient = jax.grad(lambda x: robust.s_estimate(x).scatter[0, 1])(x)
    expected = central_difference(lambda x: robust.s_estimate(x).scatter[0, 1], x, x[::-1])
    assert_close(np.sum(gradient * x[::-1]), expected, 1e-5)


def test_many_rows_are_searched_on_a_sample_and_fitted_in_full():
    x = samples.rows(n=30_001)
    x[::3] += 100
    fit, cutoff = robust.s_estimate(x), robust.biweight(Q).c
    assert fit.outliers[::3].all()
    _, scatter = oracles.s_iteration(x, np.ones(len(x)), fit.location, fit.scatter, cutoff, steps=2)
    assert_close(fit.scatter, scatter)


def test_work_beyond_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match="GB"):
        robust.s_estimate(np.broadcast_to(0.0, (10**10, 50)))
