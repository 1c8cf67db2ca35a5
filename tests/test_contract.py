"""One suite holds every public estimator to the same contract."""

import dataclasses
import functools
import pickle
import subprocess
import sys
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxfda import FitError, Status, flr, mslca, robust
from tests import samples
from tests.oracles import assert_close, central_difference
from tests.samples import BLOCKS, KEY, N


class Case(NamedTuple):
    """`call(table, weights)` on curves with the response in a last column, or on rows."""

    call: Any
    field: str
    has_curves: bool = False
    is_resampled: bool = False

    def data(self, seed=0):
        return (
            np.column_stack(samples.curves(seed))
            if self.has_curves
            else samples.rows(seed, n_outliers=6)
        )

    def figure(self, table, weights):
        return getattr(self.call(table, weights), self.field)


def on_curves(function, field="coef", is_resampled=False, **options):
    return Case(
        lambda t, w: function(t[:, :-1], t[:, -1], weights=w, **options), field, True, is_resampled
    )


def on_rows(function, field, *arguments, is_resampled=False, **options):
    return Case(
        lambda t, w: function(t, *arguments, weights=w, **options), field, False, is_resampled
    )


def interval(x, y, weights):
    return flr.interval(flr.fit(x, y, weights=weights), np.ones((2, x.shape[1]), x.dtype))


def components(x, y, weights):
    return flr.components(x, 3, weights=weights)


ESTIMATORS = {
    "flr.fit": on_curves(flr.fit, n_components=2),
    "flr.fit-ridge": on_curves(flr.fit, filter=flr.Ridge()),
    "flr.interval": on_curves(interval, "upper"),
    "flr.components": on_curves(components, "eigenfunctions"),
    "flr.robust_fit": on_curves(flr.robust_fit, n_components=3),
    "flr.test": on_curves(flr.test, "statistic", is_resampled=True, n_resamples=19),
    "flr.bootstrap": on_curves(
        functools.partial(flr.bootstrap, KEY), is_resampled=True, n_resamples=3
    ),
    "robust.s_estimate": on_rows(robust.s_estimate, "scatter"),
    "robust.mm_estimate": on_rows(robust.mm_estimate, "scatter"),
    "robust.classical_estimate": on_rows(robust.classical_estimate, "scatter"),
    "mslca.fit": on_rows(mslca.fit, "directions", BLOCKS),
    "mslca.test": on_rows(mslca.test, "pvalue", BLOCKS),
    "mslca.bootstrap": on_rows(
        functools.partial(mslca.bootstrap, KEY),
        "eigenvalues",
        BLOCKS,
        is_resampled=True,
        n_resamples=3,
    ),
}
WEIGHTS = samples.counts()
DROPPED = np.flatnonzero(WEIGHTS == 0)
KEPT = int(np.flatnonzero(WEIGHTS)[10])


@pytest.fixture(params=ESTIMATORS, scope="module")
def case(request):
    return ESTIMATORS[request.param]


def spoilt(table):
    table = table.copy()
    table[KEPT, 1] = np.nan
    return table


def test_a_compiled_batch_equals_a_loop_and_fails_alone(case):
    tables = np.stack([case.data(0), spoilt(case.data(0)), case.data(1)])
    chex.clear_trace_counter()
    batched = jax.jit(jax.vmap(chex.assert_max_traces(case.call, n=1), (0, None)))
    results = batched(tables, WEIGHTS)
    batched(tables[::-1], WEIGHTS[::-1])
    figures = getattr(results, case.field)
    for lane in (0, 2):
        assert_close(figures[lane], case.figure(tables[lane], WEIGHTS), 1e-8)
        assert np.all(results.status[lane] == Status.OK)
    assert np.all(results.status[1] == Status.NON_FINITE)
    assert np.isnan(figures[1]).all()
    assert "NON_FINITE" in str(results)


def test_new_values_compile_nothing(case, compilations):
    case.call(case.data(0), WEIGHTS)
    compilations.clear()
    case.call(case.data(1), WEIGHTS[::-1])
    assert not compilations


def test_gradients_match_differences_and_a_failure_has_nan(case):
    table, rng = case.data(), np.random.default_rng(0)
    probe = rng.normal(size=case.figure(table, WEIGHTS).shape)

    def scalar(table, weights):
        return jnp.sum(probe * case.figure(table, weights))

    gradients = jax.jit(jax.vmap(jax.grad(scalar, (0, 1)), (0, None)))
    (on_table, failed), (on_weights, _) = gradients(np.stack([table, spoilt(table)]), WEIGHTS)
    direction = rng.normal(size=table.shape)
    expected = central_difference(lambda t: scalar(t, WEIGHTS), table, direction, 1e-6)
    assert_close(np.sum(on_table * direction), expected, 1e-5)
    if not case.is_resampled:
        # One-sided, since a weight of zero can't go down.
        row = np.eye(N)[DROPPED[-1]]
        ahead = [scalar(table, WEIGHTS + step * row) for step in (0, 1e-4, 2e-4)]
        assert_close(on_weights[DROPPED[-1]], np.dot(ahead, [-3, 4, -1]) / 2e-4, 1e-4)
    assert np.isnan(failed).any()


def test_results_are_frozen_pytrees_that_pickle_and_print(case):
    result = case.call(case.data(), WEIGHTS)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.status = 1
    copy = pickle.loads(pickle.dumps(result))
    assert jax.tree.structure(copy) == jax.tree.structure(result)
    np.testing.assert_array_equal(getattr(copy, case.field), getattr(result, case.field))
    assert repr(result).startswith(type(result).__name__)
    assert str(result) != repr(result)


def test_bad_values_raise_and_name_the_rows(case):
    with pytest.raises(FitError, match=f"rows {KEPT} ") as caught:
        case.call(spoilt(case.data()), WEIGHTS)
    assert pickle.loads(pickle.dumps(caught.value)).status == Status.NON_FINITE
    for bad in (-1, np.nan, np.inf):
        with pytest.raises(FitError, match="rows 3 "):
            case.call(case.data(), np.where(np.arange(N) == 3, bad, WEIGHTS))
    with pytest.raises(FitError, match="all zero"):
        case.call(case.data(), 0 * WEIGHTS)
    with pytest.raises(ValueError, match="weights must have shape"):
        case.call(case.data(), WEIGHTS[1:])


def test_a_zero_weight_drops_the_row_whatever_it_holds(case):
    table = case.data()
    dirty = table.copy()
    dirty[DROPPED[:4]] = np.array([np.nan, np.inf, 1e300, -1e30])[:, None]
    assert_close(case.figure(dirty, WEIGHTS), case.figure(table, WEIGHTS), 1e-8)


def test_weights_equal_repeated_rows(case):
    if case.field in ("coef", "eigenvalues") and case.is_resampled:
        pytest.skip("resamples agree only in law, which their own tests check")
    table, weights = case.data(), np.tile([2.0, 0, 1, 1], N // 4)
    repeated = np.repeat(table, weights.astype(int), axis=0)
    assert_close(case.figure(table, weights), case.figure(repeated, np.ones(N)), 1e-8)


def test_float32_stays_float32(case):
    table = case.data()
    single = case.call(table.astype(np.float32), WEIGHTS)
    assert getattr(single, case.field).dtype == np.float32
    assert_close(getattr(single, case.field), case.figure(table, WEIGHTS), 2e-3)


@pytest.mark.both_routes
@pytest.mark.parametrize("name", ["flr.interval", "mslca.test"])
def test_nested_transforms_work_with_both_routes_traced(name):
    case = ESTIMATORS[name]
    test_gradients_match_differences_and_a_failure_has_nan(case)


@pytest.mark.both_routes
class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_both_methods_on_host_and_device_arrays(self):
        (x, y), rows = samples.curves(), samples.rows()
        slope = self.variant(lambda x, y: flr.fit(x, y).coef)(x, y)
        eigenvalues = self.variant(lambda rows: mslca.fit(rows, BLOCKS).eigenvalues)(rows)
        assert_close(slope, flr.fit(x, y).coef)
        assert_close(eigenvalues, mslca.fit(rows, BLOCKS).eigenvalues)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the mappings")
def test_old_programs_are_dropped_before_they_exhaust_the_mappings(tmp_path):
    (limit := tmp_path / "limit").write_text("1")
    program = f"""
import numpy, pathlib, jaxfda
jaxfda._runtime.memory._MAX_MAPPINGS = pathlib.Path({str(limit)!r})
for n in (5, 6, 7, 8):
    jaxfda.robust.classical_estimate(numpy.arange(n))
    print(len(open("/proc/self/maps").readlines()))
"""
    first, second, *_, last = map(
        int, subprocess.check_output([sys.executable, "-c", program]).split()
    )
    assert last - second < 100 < first
