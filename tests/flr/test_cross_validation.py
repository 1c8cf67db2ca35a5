"""Cross-validation against refits in plain NumPy, with copies and with clusters."""

import numpy as np
import pytest

from jaxfda import flr
from tests import samples
from tests.oracles import assert_close
from tests.samples import N

X, Y = samples.curves()
WIDE_X, WIDE_Y = samples.curves(n=24, p=70)
WIDE_X = WIDE_X + 0.3 * np.random.default_rng(1).normal(size=WIDE_X.shape)


def refit_errors(x, y, groups, gain_functions, covariates=None, weights=None):
    """Compute the held-out mean squared error of each function from eigenvalues to gains."""
    n, p = x.shape
    fixed = np.column_stack([np.ones(n)] + [covariates] * (covariates is not None))
    shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    table, errors = np.column_stack([x / np.sqrt(p), y]), 0
    for group in np.unique(groups):
        roots = np.sqrt(shares * (groups != group))[:, None]
        centred = table - fixed @ np.linalg.lstsq(roots * fixed, roots * table)[0]
        left, singular, right = np.linalg.svd(roots * centred[:, :-1], full_matrices=False)
        cross = singular * (left.T @ (roots[:, 0] * centred[:, -1]))
        slopes = np.array([(gains(singular**2) * cross) @ right for gains in gain_functions])
        errors += (centred[:, -1] - slopes @ centred[:, :-1].T) ** 2 @ (shares * (groups == group))
    return errors


def list_truncations(fit):
    counts = np.asarray(fit.path.candidates)[np.isfinite(fit.path.errors)]
    assert len(counts) >= 8
    return [lambda v, k=k: np.pad(1 / v[:k], (0, len(v) - k)) for k in counts]


def assert_path(fit, expected, tolerance=1e-5):
    errors = np.asarray(fit.path.errors)
    np.testing.assert_allclose(errors[np.isfinite(errors)], expected, rtol=tolerance)


def test_a_wide_path_is_the_error_of_refits_without_each_row():
    covariate, weights = np.cos(np.arange(24)) + WIDE_X[:, 0], samples.counts(shape=24)
    fit = flr.fit(WIDE_X, WIDE_Y, covariates=covariate, weights=weights)
    expected = refit_errors(
        WIDE_X, WIDE_Y, np.arange(24), list_truncations(fit), covariate, weights
    )
    assert_path(fit, expected)


def test_a_wide_path_of_penalties_is_the_error_of_refits():
    fit = flr.fit(WIDE_X, WIDE_Y, filter=flr.Tikhonov())
    alphas = np.asarray(fit.path.candidates)[np.isfinite(fit.path.errors)]
    filters = [lambda v, alpha=alpha: v / (v**2 + alpha) for alpha in alphas]
    assert_path(fit, refit_errors(WIDE_X, WIDE_Y, np.arange(24), filters))


def test_a_path_with_clusters_is_the_error_of_refits_without_each():
    clusters = np.minimum(np.arange(N) // 7, 6)
    fit = flr.fit(X, Y, clusters=clusters)
    assert_path(fit, refit_errors(X, Y, clusters, list_truncations(fit)), 1e-8)


def test_shared_folds_do_not_depend_on_labels_or_order():
    clusters, order = np.arange(N) // 2, np.random.default_rng(0).permutation(N)
    plain, shuffled = (
        flr.fit(X, Y, clusters=clusters),
        flr.fit(X[order], Y[order], clusters=-clusters[order]),
    )
    assert_close(shuffled.path.errors[:20], plain.path.errors[:20])


@pytest.mark.parametrize("scan_noise", [0, 1e-8, 1e-4])
@pytest.mark.parametrize("response_noise", [0, 1e-4])
def test_repeated_scans_are_left_out_together(scan_noise, response_noise):
    rng, rows = np.random.default_rng(0), np.tile(np.arange(N // 4), 4)
    x = X[rows] + scan_noise * rng.normal(size=X.shape)
    fit = flr.fit(x, Y[rows] + response_noise * rng.normal(size=N))
    assert round(float(fit.path.n_distinct)) == N // 4
    assert_path(fit, refit_errors(X[rows], Y[rows], rows, list_truncations(fit)), 0.02)
    assert "Only 20 rows are distinct" in str(fit)


@pytest.mark.parametrize("weight", [2, 1000])
def test_equal_weights_change_no_choice(weight):
    single, heavy = (flr.fit(X, Y, weights=np.full(N, float(w))) for w in (1, weight))
    assert_close(heavy.path.errors, single.path.errors)
    assert heavy.n_components == single.n_components
    assert "distinct" not in str(single)


def test_replicates_of_few_curves_with_their_own_noise_are_not_copies():
    x = X[np.arange(N) % 5]
    fit = flr.fit(x, 10 * (np.arange(N) % 5 == 3) + np.random.default_rng(0).normal(size=N))
    assert round(float(fit.path.n_distinct)) == N and fit.n_components == 4


@pytest.mark.parametrize("outlier_count", [0, 4, 8])
def test_neither_tied_ratings_nor_outlying_curves_make_copies(outlier_count):
    x = X.copy()
    x[:outlier_count] *= 100
    assert round(float(flr.fit(x, np.sign(Y)).path.n_distinct)) == N


def draw_noisy_curves(seed, n):
    """Draw curves of the wide shape with white noise, and responses with a strong signal."""
    x, y = samples.curves(seed, n, WIDE_X.shape[1])
    return x + 0.5 * np.random.default_rng([seed, 1]).normal(size=x.shape), y


@pytest.mark.parametrize("weight", [1, 2])
def test_intervals_for_new_responses_cover_on_noisy_wide_curves(weight):
    def compute_coverage(seed):
        x, y = draw_noisy_curves(seed, 48)
        fit = flr.fit(x[:24], y[:24], weights=np.full(24, float(weight)))
        bounds = flr.interval(fit, x[24:], kind="response")
        return np.mean((np.asarray(bounds.lower) < y[24:]) & (y[24:] < np.asarray(bounds.upper)))

    assert (
        {1: 0.92, 2: 0.9}[weight] < np.mean([compute_coverage(seed) for seed in range(200)]) < 0.98
    )
