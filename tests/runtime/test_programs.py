"""A user's function is read anew at each call, and compiled only when its operations change."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxfda import flr, influence, simulate
from tests import oracles, samples
from tests.oracles import assert_close
from tests.samples import KEY

X, Y = samples.curves()
SETTINGS = {"alpha": 1.0}


@dataclasses.dataclass(eq=False)
class Model:
    shift: float = 0.0
    shifts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))

    def read_attribute(self, key):
        return self.shift + jax.random.uniform(key)

    def read_array(self, key):
        return (jax.random.uniform(key) + self.shifts).mean()

    def __post_init__(self):
        self.loop_body = lambda _, x: x + self.shift
        self.scan_body = lambda x, _: (x + self.shift, None)
        self.piece = lambda x: x + self.shift
        self.compiled = jax.jit(lambda key: self.read_attribute(key))

    def read_in_a_scan(self, key):
        return jax.lax.scan(self.scan_body, jax.random.uniform(key), length=1)[0]

    def read_in_piecewise(self, key):
        return jnp.piecewise(jax.random.uniform(key), [True], [self.piece])

    def read_under_jit(self, key):
        return self.compiled(key)

    def read_in_a_loop(self, key):
        return jax.lax.fori_loop(0, 1, self.loop_body, jax.random.uniform(key))

    def read_in_a_branch(self, key):
        return jax.random.uniform(key) + 5 if self.shift else jax.random.uniform(key)


RUNNERS = {
    "replicate": lambda fn: np.mean(simulate.replicate(fn, KEY, 8)),
    "summarize": lambda fn: simulate.summarize(fn, KEY, 8).mean,
    "run_study": lambda fn: simulate.run_study(fn, KEY, 8, design={}).summaries[0].mean,
    "under jit": lambda fn: jax.jit(lambda: simulate.replicate(fn, KEY, 8).mean())(),
}


@pytest.mark.both_routes
@pytest.mark.parametrize("x64", [True, False])
@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("method", [name for name in vars(Model) if name.startswith("read")])
def test_a_study_reads_the_current_value(method, runner, x64):
    model, means = Model(), []
    fn = getattr(model, method)
    for shift in (0.0, 5.0):
        model.shift = model.shifts[:] = shift
        with jax.enable_x64(x64):
            means.append(float(RUNNERS[runner](fn)))
    assert_close(means[1] - means[0], 5, 1e-6)


def test_a_new_function_or_value_compiles_nothing(compilations):
    def summarize(shift):
        return simulate.summarize(lambda key: jax.nn.relu(jax.random.normal(key)) + shift, KEY, 8)

    first = summarize(1.0)
    compilations.clear()
    assert_close(summarize(3.0).mean - first.mean, 2)
    assert not compilations


def test_callbacks_of_one_name_are_distinguished():
    def summarize(value):
        shape = jax.ShapeDtypeStruct((), float)
        return simulate.summarize(lambda key: jax.pure_callback(lambda: value, shape), KEY, 2).mean

    assert [summarize(np.float64(1)), summarize(np.float64(2))] == [1, 2]


def apply_ridge(eigenvalues):
    return 1 / (eigenvalues + SETTINGS["alpha"])


def test_a_filter_reads_the_current_value_without_compiling(monkeypatch, compilations):
    for alpha in (1.0, 0.01):
        monkeypatch.setitem(SETTINGS, "alpha", alpha)
        compilations.clear()
        slope = flr.fit(X, Y, filter=apply_ridge).coef
        assert_close(slope, oracles.regression(X, Y, apply_ridge)[0])
    assert not compilations


def apply_other_ridge(eigenvalues):
    return 1 / (eigenvalues + 0.3)


def test_a_bootstrap_and_its_pickle_keep_their_filter(monkeypatch):
    def bootstrap(filter):
        return flr.bootstrap(KEY, X, Y, filter=filter, n_resamples=39)

    results = [bootstrap(apply_ridge), bootstrap(apply_other_ridge)]
    expected = [flr.slope_band(resampled).upper for resampled in results]
    monkeypatch.setitem(SETTINGS, "alpha", 0.01)
    for copies in (results, pickle.loads(pickle.dumps(results))):
        assert_close([flr.slope_band(resampled).upper for resampled in copies], expected)


def test_a_filter_may_hold_a_traced_parameter():
    def sum_slope(make_filter, alpha):
        return flr.fit(X, Y, filter=make_filter(alpha)).coef.sum()

    expected = oracles.central_difference(lambda a: sum_slope(flr.Ridge, a), 0.1, 1.0)
    for make_filter in (
        lambda alpha: lambda values: 1 / (values + alpha),
        lambda alpha: jax.tree_util.Partial(lambda a, values: 1 / (values + a), alpha),
    ):
        assert_close(jax.grad(sum_slope, 1)(make_filter, 0.1), expected, 1e-6)


@pytest.mark.parametrize(
    "function", [jnp.sum, lambda x: 1 / (x + x.max()), lambda x: (jnp.arange(len(x)) < 3) / x]
)
def test_a_filter_that_is_not_elementwise_is_refused(function):
    with pytest.raises(ValueError, match="elementwise"):
        flr.fit(X, Y, filter=function)


def test_a_statistic_reads_the_current_value_without_compiling(monkeypatch, compilations):
    def compute_scaled_mean(x, weights):
        return SETTINGS["alpha"] * jnp.average(x, weights=weights)

    for alpha in (1.0, 3.0):
        monkeypatch.setitem(SETTINGS, "alpha", alpha)
        compilations.clear()
        assert_close(influence.empirical(compute_scaled_mean, Y).influence, alpha * (Y - Y.mean()))
    assert not compilations


def test_a_law_reads_the_current_value(monkeypatch):
    law = influence.radial(lambda r: r * np.exp(-((r / SETTINGS["alpha"]) ** 2) / 2))
    for alpha in (1.0, 2.0):
        monkeypatch.setitem(SETTINGS, "alpha", alpha)
        result = influence.closed_form([0, 0], np.eye(2), (1, 1), estimator="classical", law=law)
        assert_close(np.reshape(result.scatter, (2, 2)), -(alpha**2) * np.eye(2))
