"""Steep spectra, and each repair of the Gram matrix's small eigenvalues."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxfda import flr
from jaxfda._runtime.routes import on_cpu
from jaxfda.flr import gram
from jaxfda.status import FitError, Status
from tests.oracles import assert_close
from tests.samples import N, P
from tests.test_flr import with_spectrum


@pytest.mark.parametrize("shape", [(N, P), (P, N)])
def test_eigenvalues_are_accurate_over_twenty_decades(shape):
    singular = np.logspace(0, -10, 21)
    x, scores, functions = with_spectrum(singular, *shape)
    fit = flr.fit(x, scores.sum(axis=1), n_components=21)
    np.testing.assert_allclose(fit.eigenvalues[:21], singular**2, rtol=1e-5)
    assert not fit.eigenvalues[21:].any()
    assert_close(fit.coef, functions @ (1 / singular), 1e-5)
    assert_close(flr.predict(fit, x), scores.sum(axis=1), 1e-5)


@pytest.mark.parametrize("shape", [(N, P), (P, N)])
@pytest.mark.parametrize("rank", [P - 1, 12])
@pytest.mark.parametrize("decades", [8, 13, 16])
def test_eigenpairs_of_steep_spectra_are_as_accurate_as_an_svd(decades, rank, shape):
    singular = np.logspace(0, -decades / 2, rank)
    x, scores, functions = with_spectrum(singular, *shape)
    fit = flr.fit(x, scores.sum(axis=1), n_components=rank)
    tolerance = 100 * np.finfo(float).eps / singular[-1]
    np.testing.assert_allclose(fit.eigenvalues[:rank], singular**2, rtol=tolerance)
    assert not fit.eigenvalues[rank:].any()
    assert_close(
        np.abs(fit.eigenfunctions[:, :rank].T @ functions) / shape[1], np.eye(rank), tolerance
    )


@pytest.mark.parametrize("shape", [(170, 130), (130, 170)])
def test_a_short_rough_tail_is_as_accurate_as_an_svd(shape):
    # The first tie straddles the start of the tail.
    singular = np.concatenate([np.logspace(0, -2, 118), [1e-3] * 6, [1e-4, 1e-4, 1e-6, 1e-9]])
    x, scores, functions = with_spectrum(singular, *shape)
    fit = flr.fit(x, scores.sum(axis=1), n_components=128)
    np.testing.assert_allclose(fit.eigenvalues[:128], singular**2, rtol=1e-6)
    assert not fit.eigenvalues[128:].any()
    assert_close(fit.coef, functions @ (1 / singular), 1e-6)
    found = fit.eigenfunctions[:, :128]
    assert_close(found.T @ found / shape[1], np.eye(128), 1e-9)


@pytest.mark.parametrize("shape", [(170, 130), (130, 170), (N, 3), (N, 10)])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_accuracy_holds_on_both_sides_of_the_need_for_repair(dtype, shape):
    rank, eps = min(shape[0] - 2, shape[1]), float(np.finfo(dtype).eps)
    for least in eps**0.2 * np.logspace(0.6, -0.8, 15):
        for singular in (
            np.geomspace(1, least, rank),
            np.append(np.linspace(1, 0.5, rank - 1), least),
            np.append(1, np.linspace(1.5, 1, rank - 1) * least),
        ):
            x, scores, functions = with_spectrum(singular, *shape)
            fit = flr.fit(x.astype(dtype), scores.sum(axis=1).astype(dtype), n_components=rank)
            np.testing.assert_allclose(fit.eigenvalues[:rank], singular**2, rtol=5 * eps**0.6)
            assert_close(fit.coef, functions @ (1 / singular), 5 * eps**0.6)


@pytest.mark.parametrize("shape", [(60, 100), (100, 60)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-12), ("f4", 1e-4)])
def test_smooth_curves_have_orthonormal_components_down_to_rounding(shape, dtype, tolerance):
    t = np.linspace(0, 1, shape[1])
    x = np.random.default_rng(0).normal(size=shape) @ np.exp(-((t[:, None] - t) ** 2) / 0.02)
    found = flr.components(x.astype(dtype))
    rank = np.count_nonzero(found.eigenvalues)
    functions = np.asarray(found.eigenfunctions[:, :rank], float)
    assert_close(functions.T @ functions / shape[1], np.eye(rank), tolerance)
    # The last ones are within a few roundings of zero, where only the SVD without vectors holds.
    expected = np.linalg.svd(x - x.mean(axis=0), compute_uv=False) ** 2 / x.size
    np.testing.assert_allclose(found.eigenvalues[:rank], expected[:rank], rtol=0.05)
    np.testing.assert_allclose((x @ functions / shape[1]).var(axis=0), expected[:rank], rtol=0.05)
    assert expected[rank] < (20 * np.finfo(dtype).eps) ** 2 * expected.sum()


def short_rows(singular):
    return with_spectrum(singular, N, len(singular))[0].T / np.sqrt(N * len(singular))


@pytest.mark.skipif(not on_cpu(), reason="only a CPU takes this route")
def test_a_short_rough_tail_needs_no_polish(record_calls):
    calls = record_calls((gram, "_orthogonalise"), (gram, "nearly_diagonal_pairs"))
    singular = np.append(np.logspace(0, -2, 127), [1e-4, 1e-6, 1e-9])
    short = with_spectrum(singular, 170, 130)[0].T / np.sqrt(170 * 130)
    values, _ = jax.jit(lambda short: gram.all_pairs(short, 1e-30, True))(short)
    np.testing.assert_allclose(values, singular**2, rtol=1e-6)
    jax.effects_barrier()
    assert not calls


def test_only_the_steepest_spectra_take_further_passes(record_calls):
    passes = record_calls((gram, "_orthogonalise"))
    decompose = jax.jit(jax.vmap(lambda short: gram.all_pairs(short, 1e-30, True)))
    for decades, is_needed in ([2, 13], False), ([2, 26], True):
        decompose(np.stack([short_rows(np.logspace(0, -d / 2, P)) for d in decades]))
        jax.effects_barrier()
        assert bool(passes) == is_needed


def test_a_real_component_spread_over_null_rows_is_kept():
    short = np.zeros((10, 3))
    short[0, 0], short[1:, 1] = 1, 1e-15
    values, _ = gram._polish(short, np.eye(10), 2e-16, 2e-30, True)
    np.testing.assert_allclose(values[:2], [1, 9e-30], rtol=1e-9)


def test_the_polish_puts_small_rows_in_order():
    values, _ = gram._polish(np.diag([1, 1e-7, 2e-7]), np.eye(3), 2e-16, 1e-30, True)
    np.testing.assert_allclose(values, [1, 4e-14, 1e-14], rtol=1e-12)


@pytest.mark.parametrize(
    ("dtype", "squares", "tolerance"),
    [
        ("f4", np.arange(1, 131.0) ** -2.05, 1e-3),
        ("f8", np.append(1, np.linspace(5.05e-11, 5e-11, 129)), 1e-8),
    ],
)
def test_close_small_eigenvalues_are_repaired_too(dtype, squares, tolerance):
    x, scores, _ = with_spectrum(np.sqrt(squares), 170, 130)
    found = flr.fit(x.astype(dtype), scores[:, 0].astype(dtype), n_components=130)
    np.testing.assert_allclose(found.eigenvalues, squares, rtol=tolerance)


@pytest.mark.parametrize("factor", [100, 600, 1500, 10_000])
def test_a_strong_signal_doesnt_spoil_the_slope_of_wide_curves(factor):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(130, 170))
    x[:, 0] *= factor
    y = x[:, :50].sum(axis=1) + rng.normal(size=130)
    left, singular, right = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    expected = (singular / (singular**2 + 1e-3 * x.size) * ((y - y.mean()) @ left)) @ right
    assert_close(flr.fit(x, y, filter=flr.Ridge(1e-3)).column_coef, expected, 1e-8)


def nearly_noiseless(shape):
    rng, t, j = np.random.default_rng(0), np.linspace(0, 1, shape[1]), np.arange(1, 21)
    few_terms = rng.normal(size=(shape[0], 20)) / j @ np.sin(np.pi * (j[:, None] - 0.5) * t)
    yield from (few_terms.round(decimals) for decimals in range(9, 15))
    yield few_terms + 1e4 - 1e4
    yield with_spectrum(np.array([4, 3, 2, 1, 1, 1, 1.0]), *shape)[0].round(11)
    yield rng.normal(size=shape) @ np.exp(-(((t[:, None] - t) / 0.05) ** 2))
    brownian = rng.normal(size=shape).cumsum(axis=1)
    brownian[1] = brownian[0] + 1e-11 * rng.normal(size=shape[1])
    yield brownian


@pytest.mark.parametrize("shape", [(60, 100), (100, 300), (260, 300), (140, 100)])
def test_components_near_rounding_spoil_neither_the_fit_nor_their_own_scores(shape):
    for x in nearly_noiseless(shape):
        y = x.mean(axis=1) + 0.1 * np.random.default_rng(1).normal(size=len(x))
        z = x - x.mean(axis=0)
        leading = np.linalg.svd(z, full_matrices=False)[0][:, :3]
        fit = flr.fit(x, y, n_components=3)
        assert_close(fit.residuals, y - y.mean() - leading @ (y @ leading))

        values = np.asarray(fit.eigenvalues[fit.eigenvalues > 0])
        scores = z @ fit.eigenfunctions[:, : len(values)] / (shape[1] * np.sqrt(values))
        errors = np.abs(scores.T @ scores / len(x) - np.eye(len(values)))
        allowed = 1e-8 + 10 * np.finfo(float).eps * np.sqrt(values.sum() / values)
        np.testing.assert_array_less(errors, np.maximum.outer(allowed, allowed))


@pytest.mark.parametrize("shape", [(300, 260), (260, 300)])
def test_large_ridge_fits_and_their_derivatives_solve_the_normal_equations(shape):
    rng = np.random.default_rng(0)
    (noise, change), y = rng.normal(size=(2, *shape)), rng.normal(size=shape[0])

    def by_jaxfda(x):
        return flr.fit(x, y, filter=flr.Ridge(0.01)).column_coef

    def by_solving(x):
        z = x - x.mean(axis=0)
        return jnp.linalg.solve(z.T @ z + 0.01 * x.size * jnp.eye(shape[1]), z.T @ y)

    for x in noise.cumsum(axis=1), with_spectrum(1 / np.arange(1, 11), *shape)[0]:
        found, expected = (jax.jvp(f, (x,), (change,)) for f in (by_jaxfda, by_solving))
        assert_close(found[0], expected[0])
        assert_close(found[1], expected[1], 1e-7)


@pytest.mark.parametrize(("filter", "degree"), [(flr.Ridge, 1), (flr.Tikhonov, 2)])
def test_second_derivatives_hold_at_ties_and_at_weights_of_zero(filter, degree):
    rng, (n, p) = np.random.default_rng(0), (8, 11)
    (y, dy, dw), dx, v = rng.uniform(size=(3, n)), rng.normal(size=(n, p)), rng.normal(size=p)
    spectra = [3, 3, 2, 1, 1, 1, 0.5], [3, 2, 2], [3, 2, 1.5, 1, 0.7, 0.5, 0.3]
    curves = np.stack([with_spectrum(np.array(s) / 4, n, p)[0] for s in spectra])
    weights = np.ones((3, n))
    weights[2, :2] = 0

    def by_jaxfda(t, x, w):
        options = {"weights": w + t[1] * dw, "filter": filter(0.05 + 0.01 * t[3])}
        return v @ flr.fit(x + t[0] * dx, y + t[2] * dy, **options).coef

    def by_solving(t, x, w):
        x, w, response = (x + t[0] * dx) / p**0.5, w + t[1] * dw, y + t[2] * dy
        z = x - w @ x / w.sum()
        covariance, cross = z.T * w @ z / w.sum(), w * response @ z / w.sum()
        power = covariance if degree == 2 else jnp.eye(p)
        damped = power @ covariance + (0.05 + 0.01 * t[3]) * jnp.eye(p)
        return v @ jnp.linalg.solve(damped, power @ cross) * p**0.5

    def hessians(f):
        hessian = jax.jit(jax.hessian(f))
        return [hessian(np.zeros(4), *case) for case in zip(curves, weights, strict=True)]

    for found, expected in zip(hessians(by_jaxfda), hessians(by_solving), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("part", ["x", "y", "covariates"])
@pytest.mark.parametrize("filter", [flr.Truncation(), flr.Ridge()])
def test_overflow_is_named_as_the_cause(part, filter):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(N, P)), "y": rng.normal(size=N), "covariates": rng.normal(size=N)}
    data[part] *= 1e200
    with pytest.raises(FitError, match="overflows"):
        flr.fit(**data, filter=filter)


def test_refits_tell_overflowing_covariates_from_collinear_ones():
    rng = np.random.default_rng(0)
    x, (y, covariate) = rng.normal(size=(N, P)), rng.normal(size=(2, N))
    for factors, status in ([1, 2], Status.RANK_DEFICIENT), ([1e200, 0], Status.IMPRECISE):
        covariates = np.outer(covariate, factors)
        refits = flr.refit(x, y, np.ones((2, N)), covariates=covariates, n_components=2)
        np.testing.assert_array_equal(refits.status, [status] * 2)
