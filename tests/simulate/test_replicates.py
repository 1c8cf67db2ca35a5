import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxfda import simulate
from jaxfda._runtime import memory
from jaxfda.simulate import signs
from jaxfda.simulate.normals import standard_normal, symmetric_quantile
from tests import samples
from tests.oracles import assert_close, central_difference
from tests.samples import KEY


def draw(key):
    value = jax.random.normal(key, (2,))
    return {"value": value, "sign": value[0] > 0, "root": jnp.sqrt(value[1] + 2)}


def draw_in_a_loop(start, n):
    return np.array([draw(jax.random.fold_in(KEY, start + i))["value"] for i in range(n)])


@pytest.mark.parametrize("batch_size", [None, 1, 7, 100])
def test_replicate_is_a_loop_over_folded_keys(batch_size):
    results = simulate.replicate(draw, KEY, 23, start=5, batch_size=batch_size)
    assert_close(results["value"], draw_in_a_loop(5, 23), 1e-14)
    assert results["sign"].dtype == bool


def test_replicate_under_transforms_and_with_keys():
    def mean(scale):
        return simulate.replicate(
            lambda key: scale * draw(key)["value"], KEY, 23, batch_size=7
        ).mean()

    assert_close(jax.grad(mean)(2.0), draw_in_a_loop(0, 23).mean())
    assert_close(jax.jit(lambda: mean(1.0))(), draw_in_a_loop(0, 23).mean())
    assert simulate.replicate(lambda key: key, jax.random.PRNGKey(0), 3)[2] == jax.random.fold_in(
        KEY, 2
    )


def test_a_second_study_compiles_nothing(compilations):
    simulate.replicate(draw, KEY, 100)
    key = jax.random.key(1)
    compilations.clear()
    simulate.replicate(draw, key, 120, start=9)
    assert not compilations


def test_the_threads_of_a_study_may_call_batched_lapack_together():
    def largest(key):
        a = jax.random.normal(key, (20, 20))
        return jnp.linalg.eigvalsh(a @ a.T)[-1]

    assert 50 < simulate.replicate(largest, KEY, 2000, batch_size=64).mean() < 80


def test_summaries_equal_those_of_the_stacked_results():
    edges, n = (-1.0, 0.0, 1.0), 1000
    stacked = jax.device_get(simulate.replicate(draw, KEY, n))
    summary = simulate.summarize(draw, KEY, n, edges=edges, batch_size=64)
    for name, values in stacked.items():
        assert_close(summary.mean[name], np.nanmean(values, axis=0))
        assert_close(summary.variance[name], np.nanvar(values, axis=0, ddof=1))
        assert_close(summary.n_failed[name], np.isnan(values).sum(axis=0))
    assert summary.n_failed["root"] > 0
    assert_close(summary.mean_error["value"], stats.sem(stacked["value"]))
    assert_close(
        summary.rate["value"][1], [np.mean(stacked["value"][:, 1] <= edge) for edge in edges]
    )
    assert_close(
        summary.histogram["value"][0], np.histogram(stacked["value"][:, 0], [-9, *edges, 9])[0]
    )
    assert "value[1]" in str(summary)


@pytest.mark.parametrize("run", [simulate.replicate, simulate.summarize])
def test_an_interrupted_study_returns_its_finished_replicates(run, interrupt_after):
    with interrupt_after(2), pytest.raises(simulate.Interrupted) as caught:
        run(draw, KEY, 23, start=5, batch_size=7)
    assert pickle.loads(pickle.dumps(caught.value)).next_start == 19
    done, rest = caught.value.results, run(draw, KEY, 9, start=19, batch_size=7)
    if run is simulate.replicate:
        assert_close(np.vstack([done["value"], rest["value"]]), draw_in_a_loop(5, 23))
    else:
        assert_close(done.merge(rest).mean["value"], draw_in_a_loop(5, 23).mean(axis=0))


def test_overlapping_summaries_are_not_merged():
    first = simulate.summarize(draw, KEY, 23, batch_size=7)
    for overlapping in (first, simulate.summarize(draw, KEY, 23, start=22, batch_size=7)):
        with pytest.raises(ValueError, match="overlap"):
            first.merge(overlapping)
    merged = first.merge(simulate.summarize(draw, jax.random.key(1), 23, batch_size=7))
    assert merged.n == 46
    with pytest.raises(ValueError, match="start=23"):
        merged.merge(first)


def test_a_fine_histogram_and_values_far_from_zero():
    def draw_offset(key):
        return 1e9 + jax.random.normal(key, (2,))

    edges = 1e9 + np.linspace(-2, 2, 41)
    values = np.asarray(simulate.replicate(draw_offset, KEY, 300))
    summary = simulate.summarize(draw_offset, KEY, 300, edges=edges, batch_size=64)
    assert_close(summary.below, (values[..., None] <= edges).sum(axis=0), 0)
    assert_close(summary.variance, np.var(values - 1e9, axis=0, ddof=1), 1e-6)


def test_a_summary_has_double_precision_without_x64():
    def draw_large(key):
        return jax.random.randint(key, (), 0, 3) + 2**25, 1e19 * jax.random.normal(key)

    with jax.enable_x64(False):
        values = np.array(jax.device_get(simulate.replicate(draw_large, KEY, 500)), float)
        summary = simulate.summarize(draw_large, KEY, 500, edges=[2**25 + 1])
    assert_close(summary.variance / values.var(axis=1, ddof=1), [1, 1], 1e-6)
    assert summary.below[0] == np.sum(values[0] <= 2**25 + 1)


def test_summaries_of_different_keys_stack():
    summaries = [simulate.summarize(draw, key, 23, batch_size=7) for key in jax.random.split(KEY)]
    assert jax.tree.map(lambda *x: np.stack(x), *summaries).mean["value"].shape == (2, 2)


def test_a_float32_value_on_an_edge_counts():
    assert simulate.summarize(lambda _: jnp.float32(0.05), KEY, 4, edges=[0.05]).rate == 1


def test_progress_and_refusals(capsys):
    simulate.replicate(draw, KEY, 23, progress=True)
    assert "23/23" in capsys.readouterr().err
    with pytest.raises(MemoryError, match=r"GB.*summarize"):
        simulate.replicate(lambda key: jnp.zeros(10**6), KEY, 10**9)
    with pytest.raises(TypeError, match=r"jax\.random\.key"):
        simulate.replicate(draw, 0, 5)
    with pytest.raises(ValueError, match="2\\*\\*32"):
        simulate.replicate(draw, KEY, 5, start=2**32)


@pytest.mark.parametrize(
    ("scores", "kurtosis", "dependence"), [("gaussian", 3, 1), ("t", 4, 1), ("dependent", 9, 3)]
)
def test_curves_have_their_spectrum_and_their_tails(scores, kurtosis, dependence):
    basis, spectrum = simulate.cosine_basis(6, 3), simulate.exponential_spectrum(3)
    x = simulate.curves(KEY, 400_000, spectrum, basis, scores=scores, df=10)
    standardised = np.asarray(x @ basis / 6) / np.exp(-np.arange(3) / 2)
    assert_close(np.cov(standardised.T), np.eye(3), 0.02)
    assert_close(np.mean(standardised[:, 0] ** 4), kurtosis, 0.06)
    assert_close(np.mean(standardised[:, 0] ** 2 * standardised[:, 1] ** 2), dependence, 0.06)


@pytest.mark.parametrize("df", [None, 0.5, 3, 4.5])
def test_elliptical_radii_follow_their_law(df):
    scatter = samples.scatter(3)
    x = np.asarray(simulate.elliptical(KEY, 20_000, scatter, location=[1, 2, 3], df=df)) - [1, 2, 3]
    law = stats.chi2(3) if df is None else stats.f(3, df, scale=3)
    assert stats.kstest((x @ np.linalg.inv(scatter) * x).sum(axis=1), law.cdf).pvalue > 1e-3


def test_t_rows_have_the_right_margins_and_are_smooth_in_a_traced_df():
    def draw_rows(df):
        return simulate.elliptical(KEY, 20_000, np.eye(3), df=df)

    rows, gaussian, invalid = jax.vmap(draw_rows)(np.array([2.5, np.inf, -1]))
    for column in (*rows.T, rows.sum(axis=1) / np.sqrt(3)):
        assert stats.kstest(column, stats.t(2.5).cdf).pvalue > 1e-3
    assert_close(gaussian, draw_rows(None), 1e-12)
    assert np.isnan(invalid).all()
    expected = central_difference(draw_rows, 2.5, 1.0)
    assert_close(jax.jvp(draw_rows, (2.5,), (1.0,))[1], expected, 1e-6)


@pytest.mark.parametrize("derive", [lambda key: jax.random.fold_in(key, 1), jax.random.split])
def test_a_sample_from_a_derived_key_is_independent(derive):
    first = simulate.elliptical(KEY, 20_000, np.eye(3), df=1)
    for key in derive(KEY).ravel():
        second = simulate.elliptical(key, 20_000, np.eye(3), df=1)
        for sizes in (np.abs(second[:, 0]), np.abs(second).ravel()[:20_000]):
            assert abs(stats.spearmanr(np.abs(first[:, 0]), sizes).statistic) < 0.03


def test_contamination_takes_the_first_rows():
    assert simulate.contaminate(np.ones(5), 0.4, shift=1, scale=3).tolist() == [4, 4, 1, 1, 1]


def test_bootstrap_weights_by_frequency_and_by_cluster():
    frequencies = np.array([0, 1, 5, 2])
    weights = np.asarray(simulate.bootstrap_weights(KEY, 4000, 4, weights=frequencies))
    assert (weights.sum(axis=1) == 8).all()
    assert_close(weights.mean(axis=0), frequencies, 0.02)
    weights = np.asarray(simulate.bootstrap_weights(KEY, 4000, 4, clusters=["a", "b", "a", "c"]))
    assert (weights[:, 0] == weights[:, 2]).all() and (weights[:, 1:].sum(axis=1) == 3).all()
    assert_close(weights.mean(axis=0), np.ones(4), 0.05)


def test_the_normals_are_those_of_jax():
    ours = standard_normal(KEY, (1000, 7), np.float64)
    assert_close(ours, jax.random.normal(KEY, (1000, 7)), 1e-12)
    u = np.append(np.linspace(-1, 1, 1000)[1:-1], 1 - 0.5 ** np.arange(1, 54))
    assert_close(symmetric_quantile(u) / special.erfinv(u), np.full(len(u), np.sqrt(2)), 1e-13)


def test_samples_beyond_memory_and_summaries_of_no_numbers_are_refused():
    with pytest.raises(MemoryError, match="GB"):
        simulate.elliptical(KEY, 10**13, np.eye(3))
    with pytest.raises(MemoryError, match="GB"):
        simulate.curves(KEY, 10**13, np.ones(3), np.ones((100, 3)))
    for function in (lambda key: None, lambda key: 1j * jax.random.normal(key)):
        with pytest.raises(TypeError, match="real numbers"):
            simulate.summarize(function, KEY, 5)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU shares the host's memory")
def test_results_reach_jax_with_no_copy():
    for count in range(1, 9):
        rows = memory.empty_rows(count, (3,), float)
        assert jax.device_put(rows).unsafe_buffer_pointer() == rows.ctypes.data


def test_a_study_may_return_keys_of_another_kind():
    keys = simulate.replicate(lambda _: jax.random.key(3, impl="rbg"), KEY, 2)
    assert (keys == jax.random.key(3, impl="rbg")).all()


@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize(("count", "n"), [(7, 70), (600, 1), (600, 64), (1100, 9001)])
def test_signed_sums_are_products_with_the_signs(count, n, x64):
    rows = np.random.default_rng(0).integers(-99, 99, (n, 2)).astype("f4")
    with jax.enable_x64(x64):
        keys = jax.random.split(KEY, count)
        drawn = jax.vmap(lambda key: signs.random_signs(key, n, "f4"))(keys)
        found = jax.jit(signs.signed_sums)(keys, rows)
    np.testing.assert_array_equal(found, np.asarray(drawn) @ rows)
