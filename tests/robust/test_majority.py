"""Fits stay with the majority where the least determinant absorbs a cluster."""

import jax
import numpy as np
import pytest

from jaxfda import FitError, Status, influence, mslca, robust
from jaxfda.robust import majority, search
from tests import oracles, samples
from tests.oracles import assert_close, central_difference
from tests.samples import BLOCKS, KEY, N, Q

ROW_COUNT, COLUMN_COUNT = 200, 20


def draw_clustered(seed, share, distance, spread=1.0, shape=(ROW_COUNT, COLUMN_COUNT), signs=(1,)):
    """Draw rows whose first `share` is shifted, in coordinates that mix all columns."""
    rng = np.random.default_rng(seed)
    x, count = rng.normal(size=shape), round(share * shape[0])
    x[:count] *= spread
    x[:count, 0] += distance * np.resize(signs, count)
    rotation, _ = np.linalg.qr(rng.normal(size=(shape[1], shape[1])))
    return x @ rotation, np.arange(shape[0]) < count


SMALL, IN_CLUSTER = draw_clustered(0, 0.4, 12, shape=(N, Q))


@pytest.mark.parametrize(
    ("share", "distance", "spread", "signs"),
    [
        (0.1, 9, 1, (1,)),
        (0.1, 13, 1, (1,)),
        (0.2, 20, 1 / 3, (1,)),
        (0.4, 100, 1, (1,)),
        (0.4, 100, 1 / 3, (1,)),
        (0.2, 20, 1, (1, -1)),
    ],
)
def test_a_cluster_is_flagged(share, distance, spread, signs):
    flagged_shares = []
    for seed in range(20):
        x, in_cluster = draw_clustered(seed, share, distance, spread, signs=signs)
        flagged_shares.append(np.asarray(robust.s_estimate(x).outliers)[in_cluster].mean())
    assert np.mean(np.array(flagged_shares) > 0.9) >= 0.95


def test_clean_samples_exclude_no_rows():
    rng = np.random.default_rng(0)
    for _ in range(20):
        x = rng.normal(size=(ROW_COUNT, COLUMN_COUNT))
        heavy_tailed = x / np.sqrt(rng.chisquare(3, (ROW_COUNT, 1)))
        assert not any(robust.s_estimate(rows).excluded.any() for rows in (x, heavy_tailed))


def test_a_far_cluster_gives_the_textbook_iterations_minimum_near_the_majority():
    x, in_cluster = draw_clustered(0, 0.2, 20)
    start = x[~in_cluster].mean(axis=0), np.cov(x[~in_cluster].T), robust.biweight(20).c
    location, scatter = oracles.s_iteration(x, np.ones(len(x)), *start, steps=60)
    fit = robust.s_estimate(x)
    assert_close(fit.location, location, 1e-7)
    assert_close(fit.scatter, scatter, 1e-7)


def test_a_near_cluster_counts_as_infinitely_far():
    x, in_cluster = draw_clustered(0, 0.1, 9)
    fit = robust.s_estimate(x)
    np.testing.assert_array_equal(fit.excluded, in_cluster)
    moved = robust.s_estimate(np.where(in_cluster[:, None], 1e6 * x, x))
    assert_close(fit.scatter, moved.scatter, 1e-7)
    assert_close(fit.distances, oracles.distances(x, fit.location, fit.scatter))


def test_the_global_minimum_is_lower_and_the_summary_says_when_it_differs():
    default, lowest = robust.s_estimate(SMALL), robust.s_estimate(SMALL, minimum="global")
    assert np.linalg.det(lowest.scatter) < np.linalg.det(default.scatter)
    assert default.outliers[IN_CLUSTER].all() and lowest.outliers[IN_CLUSTER].mean() < 0.2
    for result in (default, mslca.fit(SMALL, BLOCKS), mslca.test(SMALL, BLOCKS)):
        assert 'differs from minimum="global"' in str(result)
    clean = robust.s_estimate(samples.rows())
    assert_close(clean.scatter, robust.s_estimate(samples.rows(), minimum="global").scatter)
    assert "global" not in str(clean) + str(lowest)
    with pytest.raises(ValueError, match="minimum must be one of"):
        robust.s_estimate(SMALL, minimum="local")


def test_the_majority_keeps_the_contract():
    weights, fit = np.tile([2.0, 0, 1, 1], N // 4), robust.s_estimate(SMALL)
    weighted = robust.s_estimate(SMALL, weights=weights)
    assert weighted.excluded.any()
    assert_close(weighted.scatter, robust.s_estimate(SMALL.repeat(weights.astype(int), 0)).scatter)
    assert_close(robust.s_estimate(SMALL, weights=weights * 1e-9).scatter, weighted.scatter)
    assert_close(robust.s_estimate(SMALL.astype("f4")).scatter, fit.scatter, 1e-3)
    assert_close(robust.refit(SMALL, weights[None]).scatter[0], weighted.scatter, 1e-7)
    assert robust.mm_estimate(SMALL).outliers[IN_CLUSTER].all()

    def compute_scatter(x):
        return robust.s_estimate(x).scatter

    slope = jax.jvp(compute_scatter, (SMALL,), (SMALL[::-1],))[1]
    assert_close(slope, central_difference(compute_scatter, SMALL, SMALL[::-1], 1e-6), 1e-5)


def test_the_corners_of_a_cubature_are_no_cluster():
    points, weights = influence.cubature(np.eye(12))

    @jax.jit
    def find_slab(points, weights):
        return majority.find_majority(search.race_starts(None, points, weights, 0.5), 0.5, 1).slab

    assert not find_slab(points, weights).any()


def test_ties_in_one_column_are_an_exact_fit():
    x = np.random.default_rng(0).normal(size=(ROW_COUNT, COLUMN_COUNT))
    x[:90, 3] = 0
    assert robust.s_estimate(x).status == Status.OK
    x[:110, 3] = 0
    with pytest.raises(FitError, match="columns 3 hold one value in 55%"):
        robust.s_estimate(x)


def test_the_search_draws_from_no_key_that_a_user_would(monkeypatch):
    used_keys = []

    def record_key(key, *arguments):
        used_keys.append(tuple(jax.random.key_data(key).tolist()))
        if len(used_keys) == 2:
            raise InterruptedError
        return np.arange(N)

    monkeypatch.setattr(search, "representatives", record_key)
    monkeypatch.setattr(search, "_start_moments", record_key)
    with pytest.raises(InterruptedError):
        search.search(KEY, jax.numpy.asarray(SMALL), None, 0.5)
    user_keys = [KEY, *jax.random.split(KEY, 8), *(jax.random.fold_in(KEY, i) for i in range(8))]
    assert len(set(used_keys)) == 2
    assert not set(used_keys) & {tuple(jax.random.key_data(key).tolist()) for key in user_keys}
