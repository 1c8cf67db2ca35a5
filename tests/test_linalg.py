import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg

from jaxfda import linalg
from jaxfda.linalg import shifted_qr, solvers
from jaxfda.linalg.cholesky import cholesky_pair
from jaxfda.linalg.exponential import exponential
from jaxfda.linalg.perturbation import nearly_diagonal_pairs
from jaxfda.linalg.tridiagonal import leading_pairs
from tests import samples
from tests.oracles import assert_close, central_difference


def symmetric(*shape):
    a = np.random.default_rng(0).normal(size=(*shape, shape[-1]))
    return a + a.mT


@pytest.mark.parametrize(
    "shape",
    [(5,), (2, 3, 1), (300, 2), (300, 3), (1501, 6), (2, 150, 7), (700, 12), (520, 30), (256, 65)],
)
def test_eigh_matches_numpy_with_fixed_order_and_signs(shape):
    a = symmetric(*shape)
    values, vectors = map(np.asarray, linalg.eigh(a))
    assert_close(values, np.linalg.eigvalsh(a)[..., ::-1], 1e-13)
    assert_close(vectors * values[..., None, :] @ vectors.mT, a, 1e-13)
    assert_close(vectors.mT @ vectors, np.broadcast_to(np.eye(shape[-1]), a.shape), 1e-13)
    assert (np.take_along_axis(vectors, np.abs(vectors).argmax(-2, keepdims=True), -2) > 0).all()


def hard_matrices(q, size):
    """Ties, low rank, splits, grading and extreme units, among ordinary matrices."""
    rng, a, places = np.random.default_rng(1), symmetric(300, q), np.arange(q)
    rotation, grades = np.linalg.qr(a[0])[0], 10.0 ** rng.uniform(-15, 0, (20, q))
    beside = np.eye(q, k=1) + np.eye(q, k=-1)
    a[:4] = 0 * a[0], np.eye(q), np.ones((q, q)), beside
    a[4:8] = a[4] * size, a[5] / size, beside + np.diag(np.abs(places - q // 2)), np.eye(q)[::-1]
    a[20:40] = rotation * rng.integers(-1, 2, (20, 1, q)) @ rotation.T
    a[40:60] = rotation * (1 + grades[:, None]) @ rotation.T
    a[60:80] *= grades[:, None] * grades[..., None]
    a[80:100] *= np.abs(a[80:100]) > 2
    return a


@pytest.mark.parametrize("q", [3, 11])
@pytest.mark.parametrize(("dtype", "size", "tolerance"), [("f8", 1e250, 1e-13), ("f4", 1e30, 1e-5)])
def test_large_batches_of_hard_matrices(q, dtype, size, tolerance):
    a = hard_matrices(q, size)
    a[-4], a[-3] = np.eye(q), np.eye(q)
    a[-4, 0, 0], a[-3, -1, -2], a[-2, 0, 1], a[-1, 1, 1] = np.inf, np.nan, np.nan, -np.inf
    values, vectors = (np.asarray(x, float) for x in jax.vmap(linalg.eigh)(a.astype(dtype)))
    assert np.isnan(values[-4:]).all() and np.isnan(vectors[-4:]).all()
    assert (np.diff(values[:-4]) <= 0).all()
    for matrix, its_values, its_vectors in zip(a[:-4], values, vectors, strict=False):
        assert_close(its_vectors * its_values @ its_vectors.T, matrix, tolerance)
        assert_close(its_vectors.T @ its_vectors, np.eye(q), tolerance)


@pytest.mark.parametrize(("dtype", "size", "tolerance"), [("f8", 1e250, 1e-13), ("f4", 1e30, 1e-5)])
def test_hard_matrices_of_the_largest_size_that_is_solved_in_lanes(dtype, size, tolerance):
    a = hard_matrices(64, size)
    solved = jax.jit(solvers.solve_on_one_core)(a.astype(dtype))
    for matrix, values, vectors in zip(a, *(np.asarray(x, float) for x in solved), strict=True):
        error = np.abs(vectors * values @ vectors.T - matrix).max()
        assert error <= tolerance * np.linalg.norm(matrix, 2)
        assert_close(vectors.T @ vectors, np.eye(64), tolerance)


@pytest.mark.parametrize("q", [3, 11])
def test_large_batches_keep_diagonal_and_graded_matrices_accurate(q):
    rows = np.random.default_rng(0).normal(size=(300, 3 * q, q)) * np.logspace(0, -9, q)
    a, entries = rows.mT @ rows, np.logspace(-30, 1, q)
    a[0] = np.diag(entries)
    values, vectors = jax.vmap(linalg.eigh)(a)
    np.testing.assert_array_equal(values[0], entries[::-1])
    np.testing.assert_array_equal(vectors[0], np.eye(q)[::-1])
    np.testing.assert_allclose(values[1:], np.linalg.svd(rows[1:])[1] ** 2, rtol=1e-8)


@pytest.mark.parametrize("sizes", [[1e-18, 1, 1e-9], [1, 1e-18, 1e-9]])
def test_large_batches_keep_blocks_in_other_units_apart(sizes):
    rows = np.random.default_rng(0).normal(size=(300, 3, 12, 4))
    blocks = rows.mT @ rows * np.array(sizes)[:, None, None]
    values, _ = jax.vmap(linalg.eigh)(np.stack([scipy.linalg.block_diag(*b) for b in blocks]))
    expected = np.sort(np.linalg.eigvalsh(blocks).reshape(300, 12))[:, ::-1]
    np.testing.assert_allclose(values, expected, rtol=1e-11)


def test_float32_batches_graded_over_twenty_decades():
    rows, grades = np.random.default_rng(0).normal(size=(300, 33, 11)), np.logspace(0, -10, 11)
    a = rows.mT @ rows
    least = 1 / np.linalg.eigvalsh(np.linalg.inv(a) / np.outer(grades, grades))[:, -1]
    values, _ = jax.vmap(linalg.eigh)((a * np.outer(grades, grades)).astype("f4"))
    assert np.median(np.abs(values[:, -1] / least - 1)) < 1e-4


def test_eigenvalues_whose_sum_overflows():
    assert_close(linalg.eigh(1e308 * np.eye(3))[0], np.full(3, 1e308))


def test_the_qr_algorithm_and_its_limit_on_sweeps(monkeypatch):
    a = symmetric(4, 32) / 8
    assert_close(np.sort(shifted_qr.qr_eigh(a.T)[0].T), np.linalg.eigvalsh(a), 1e-13)
    monkeypatch.setattr(shifted_qr, "_MAX_SWEEPS", 1)
    assert np.isnan(shifted_qr.qr_eigh(a.T)[0]).all()


def test_nearly_diagonal_pairs_keep_small_eigenvalues_and_a_null_space():
    singular = np.append(np.logspace(0, -7, 8), [0, 0])
    grades = np.logspace(0, -9, 10)
    angles = 1e-3 * np.triu(symmetric(10), 1) * grades / grades[:, None]
    rotation = scipy.linalg.expm(angles - angles.T)
    a = rotation.T * singular**2 @ rotation
    values, vectors, has_converged = nearly_diagonal_pairs(a, singular == 0)
    assert has_converged
    np.testing.assert_allclose(values, singular**2, rtol=1e-12, atol=1e-32)
    assert_close(vectors[:8], rotation[:8], 1e-11)
    assert not nearly_diagonal_pairs(np.eye(3) + 1e-9, np.zeros(3, bool))[2]


def test_the_first_entry_wins_a_tie_in_size():
    assert_close(linalg.eigh([[2, 1], [1, 2]])[1], np.array([[1, 1], [1, -1]]) / np.sqrt(2))


def test_tied_eigenvectors_leave_the_derivatives_of_the_others():
    a, direction = np.diag([3.0, 1, 1, 1]), symmetric(4)
    gradient = jax.grad(lambda a: linalg.eigh(a)[1][1, 0] + linalg.eigh(a)[0][0])(a)
    assert_close(np.sum(gradient * direction), direction[0, 1] / 2 + direction[0, 0])


@pytest.mark.parametrize(
    "values", [[1, 1, 1, 1], [2, 2, 1, 0.5], [2, 2 + 1e-9, 1, 1 + 1e-5], [4, 3, 2, 1]]
)
def test_matrix_function_has_two_right_derivatives(values):
    rotation = np.linalg.qr(symmetric(4))[0]
    a, direction = rotation * values @ rotation.T, symmetric(4)

    def exp(a):
        return linalg.matrix_function(jnp.exp, a)

    def slope(a):
        return jax.jvp(exp, (a,), (direction,))[1]

    def true_slope(a):
        return scipy.linalg.expm_frechet(a, direction, compute_expm=False)

    assert_close(exp(a), rotation * np.exp(values) @ rotation.T, 1e-13)
    assert_close(slope(a), true_slope(a))
    assert_close(
        jax.jvp(slope, (a,), (direction,))[1], central_difference(true_slope, a, direction), 1e-4
    )


def test_second_derivatives_from_outside_vmap():
    a = symmetric(2, 3)

    def curvature(eigh):
        return jax.hessian(lambda t: (eigh(a + t * a**2)[1] ** 4).sum())(0.0)

    assert_close(curvature(jax.vmap(linalg.eigh)), curvature(jnp.linalg.eigh))


def test_matrix_function_differentiates_what_f_closes_over():
    a = samples.scatter(4)
    slope = jax.grad(lambda alpha: linalg.matrix_function(lambda x: 1 / (x + alpha), a).trace())(
        0.5
    )
    assert_close(slope, -np.sum((np.linalg.eigvalsh(a) + 0.5) ** -2))


@pytest.mark.parametrize("decay", [1, 1e-2])
def test_leading_pairs_of_tridiagonal_matrices_keep_their_small_eigenvalues(decay):
    rng, grades = np.random.default_rng(0), decay ** np.arange(9)
    root = np.eye(9) * rng.uniform(1, 2, (20, 9, 1)) + np.eye(9, k=1) * rng.normal(size=(20, 9, 1))
    root *= np.sqrt(grades)
    a = root.mT @ root
    values, vectors = leading_pairs(*(np.diagonal(a, k, 1, 2).T for k in (0, 1)), 6)
    _, singular, right = np.linalg.svd(root)
    assert_close(values.T / singular[:, :6] ** 2, np.ones((20, 6)), 1e-12)
    assert_close(np.abs((vectors.T * right[:, :6]).sum(axis=2)), np.ones((20, 6)), 1e-10)


def test_the_exponential_matches_scipy():
    a = symmetric(4, 5) * np.array([0, 1e-9, 0.1, 1.3])[:, None, None]
    for ours, theirs in zip(exponential(a), scipy.linalg.expm(a), strict=True):
        assert_close(ours, theirs, 1e-12)


def test_the_exponential_of_a_large_negative_matrix_is_positive():
    assert_close(np.diag(exponential(-20 * np.eye(2, dtype="f4"))), np.exp([-20, -20]), 1e-4)


def test_cholesky_has_two_right_derivatives():
    a, direction = samples.scatter(4), symmetric(4)

    def pair(a):
        return jnp.stack(cholesky_pair(a))

    def slope(a):
        return jax.jvp(pair, (a,), (direction,))[1]

    assert_close(pair(a)[0], np.linalg.cholesky(a))
    assert_close(slope(a), central_difference(pair, a, direction), 1e-6)
    assert_close(
        jax.jvp(slope, (a,), (direction,))[1], central_difference(slope, a, direction), 1e-6
    )


def test_bad_arguments():
    with pytest.raises(ValueError, match="shape"):
        linalg.eigh(np.ones((2, 3)))
    with pytest.raises(ValueError, match="complex"):
        linalg.eigh(np.eye(2) * 1j)
    with pytest.raises(ValueError, match="elementwise"):
        linalg.matrix_function(jnp.sum, np.eye(2))


def test_a_large_constant_batch_inside_a_compiled_program():
    a = symmetric(1000, 12)
    assert_close(jax.jit(lambda: linalg.eigh(a)[0])(), np.linalg.eigvalsh(a)[:, ::-1])
