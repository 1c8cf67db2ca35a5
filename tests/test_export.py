"""Every public kernel lowers for CUDA, with no host callback and no TF32 product."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.accelerator import checks
from jaxfda import flr, influence, linalg, mslca, robust, simulate
from jaxfda._runtime.chunks import ACCELERATOR_CHUNK_BYTES
from jaxfda._runtime.jaxpr_analysis import get_max_array_bytes
from jaxfda._runtime.routes import use_route
from tests import samples
from tests.oracles import assert_close
from tests.samples import BLOCKS, KEY, N
from tests.test_contract import ESTIMATORS, WEIGHTS

X, Y = (a.astype(np.float32) for a in samples.curves())
ROWS, V = samples.rows().astype(np.float32), samples.scatter(4).astype(np.float32)
MANY = samples.counts(shape=(3, N))


def pairs(x):
    return flr.bootstrap(KEY, x, Y, scheme="pairs", n_resamples=39, n_components=2)


OTHERS = {
    "eigh": (lambda a: linalg.eigh(jnp.tile(a, (300, 1, 1))), V),
    "matrix_function": (lambda a: linalg.matrix_function(jnp.log, a), V),
    "flr.predict": (
        lambda x: flr.predict(flr.fit(x, Y, sobolev=1, covariates=ROWS), x, covariates=ROWS),
        X,
    ),
    "flr.refit": (lambda x: flr.refit(x, Y, MANY, n_components=2).coef, X),
    "flr.refit-shifted": (lambda x: flr.refit(x, Y, MANY, filter=flr.Tikhonov(0.1)).coef, X),
    "flr.bootstrap": (lambda x: flr.bootstrap(KEY, x, Y, scheme="residual").coef, X),
    "flr.bootstrap_interval": (lambda x: flr.bootstrap_interval(pairs(x), x).upper, X),
    "flr.slope_band": (lambda x: flr.slope_band(pairs(x)).upper, X),
    "robust.refit": (lambda x: robust.refit(x, MANY).scatter, ROWS),
    "mslca.scores": (lambda x: mslca.scores(mslca.fit(x, (15, 15), n_components=2), x), X),
    "mslca.from_scatter": (lambda v: mslca.from_scatter(v, BLOCKS).operator, V),
    "mslca.test-flips": (lambda x: mslca.test(x, BLOCKS, n_resamples=9).pvalue, ROWS),
    "mslca.standard_errors": (lambda x: mslca.standard_errors(x, BLOCKS).directions, ROWS),
    "mslca.bootstrap_interval": (
        lambda x: mslca.bootstrap_interval(mslca.bootstrap(KEY, x, BLOCKS, method="fast")).upper,
        ROWS,
    ),
    "influence.closed_form": (lambda v: influence.closed_form(ROWS, v, BLOCKS).operator, V),
    "influence.autodiff": (lambda v: influence.autodiff(ROWS, v, BLOCKS).operator, V),
    "influence.regression": (lambda x: influence.regression(x, Y, X, Y).coef, X),
    "simulate": (
        lambda v: simulate.replicate(lambda key: simulate.elliptical(key, 9, v, df=3), KEY, 9),
        V,
    ),
}


def export_text(function, argument, platform):
    return jax.export.export(jax.jit(function), platforms=[platform])(argument).mlir_module()


def faults(function, argument):
    with jax.numpy_rank_promotion("raise"), use_route("accelerator"):
        text = export_text(function, argument, "cuda")
    products = re.findall(r"stablehlo\.dot_general.*", text)
    return re.findall("callback|lapack_", text) + [p for p in products if "HIGHEST" not in p]


def test_the_check_sees_a_plain_product():
    assert faults(lambda a: a @ a, V)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators_and_their_gradients(name):
    case = ESTIMATORS[name]
    both = jax.value_and_grad(lambda table: case.figure(table, WEIGHTS).sum())
    assert not faults(both, case.data().astype(np.float32))


@pytest.mark.parametrize("name", OTHERS)
def test_other_kernels(name):
    assert not faults(*OTHERS[name])


@pytest.mark.parametrize("name", OTHERS)
def test_float64_kernels_have_no_plain_float32_product(name):
    function, argument = OTHERS[name]
    assert not [fault for fault in faults(function, argument.astype(float)) if "f64" not in fault]


@pytest.mark.parametrize("differentiate", [lambda function: function, jax.grad])
@pytest.mark.both_routes
def test_an_export_takes_the_route_of_its_platform(differentiate):
    """Only the CPU's route sketches a sample, which takes an LU decomposition."""
    x, y = samples.curves(n=100, p=90)
    function = differentiate(lambda x: flr.fit(x, y).coef.sum())
    assert "getrf" in export_text(function, x, "cpu")
    assert "getrf" not in export_text(function, x, "cuda")


@pytest.mark.both_routes
def test_an_exported_batch_takes_the_eigensolver_of_its_platform():
    """Only the CPU's route has a QR algorithm of its own."""
    a = np.tile(samples.scatter(12), (300, 1, 1))
    assert "syev" not in export_text(jax.vmap(linalg.eigh), a, "cpu")
    assert "syev" in export_text(jax.vmap(linalg.eigh), a, "cuda")


def test_the_accelerator_command_checks_every_public_function():
    functions = {
        getattr(module, name)
        for module in (flr, influence, linalg, mslca, robust, simulate)
        for name in module.__all__
        if not isinstance(getattr(module, name), type)
    }
    unchecked = {function.__name__ for function in functions - checks.CHECKED_FUNCTIONS}
    assert unchecked == {
        *("biweight", "gaussian", "radial", "student_t"),
        *("cosine_basis", "exponential_spectrum", "polynomial_spectrum"),
    }


@pytest.mark.parametrize("name", ["scatter_refits", "truncated_refits", "tuned_regression"])
def test_the_accelerator_route_agrees_with_numpy(name):
    assert checks.run_check(name) == {"name": f"check-{name}", "passed": True}


@pytest.mark.parametrize("q", [2, 5])
def test_the_accelerator_route_gives_the_same_eigenvalues(q):
    a = np.random.default_rng(0).normal(size=(300, q, q))
    with use_route("accelerator"):
        values = linalg.eigh(a + a.mT)[0]
    assert_close(values, np.linalg.eigvalsh(a + a.mT)[:, ::-1], 1e-13)


def test_a_long_bootstrap_of_many_rows_holds_no_array_far_above_the_chunk_budget():
    def resample(x):
        return flr.bootstrap(KEY, x, x[:, 0], scheme="pairs", n_resamples=20_000).coef

    with use_route("accelerator"):
        program = jax.jit(resample).trace(jax.ShapeDtypeStruct((100_000, 4), float)).jaxpr
    assert get_max_array_bytes(program) < 4 * ACCELERATOR_CHUNK_BYTES
