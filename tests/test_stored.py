"""Results pickled by commit 7a245b8 open, print and compute what they did."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from jaxfda import flr, mslca
from tests.oracles import assert_close

DIRECTORY = Path(__file__).with_name("stored")
EXPECTED = np.load(DIRECTORY / "expected.npz")
X = pd.DataFrame(EXPECTED["x"], columns=[f"w{index}" for index in range(12)])
ROWS = pd.DataFrame(EXPECTED["rows"], columns=list("abcd"))
READERS = {
    "fit": lambda fit: flr.predict(fit, X, covariates=EXPECTED["covariates"]),
    "ridge": lambda fit: flr.predict(fit, X),
    "robust_fit": lambda fit: flr.predict(fit, X),
    "components": lambda components: components.transform(X),
    "flr_bootstrap": lambda bootstrap: bootstrap.coef,
    "mslca_bootstrap": lambda bootstrap: bootstrap.eigenvalues,
    "scatter": lambda fit: fit.scatter,
    "analysis": lambda analysis: mslca.scores(analysis, ROWS),
    "test": lambda result: result.pvalue,
    "summary": lambda summary: summary.mean["u"],
    "estimator": lambda estimator: estimator.predict(X),
}


def load_result(name):
    return pickle.loads((DIRECTORY / f"{name}.pickle").read_bytes())


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", READERS)
def test_a_stored_result_reproduces_its_value(name):
    result = load_result(name)
    assert_close(READERS[name](result), EXPECTED[name])
    assert str(jax.tree.map(lambda leaf: leaf, result)) == str(result)


def test_a_stored_fit_gives_its_released_interval():
    bounds = flr.interval(load_result("fit"), X, covariates=EXPECTED["covariates"])
    assert_close(bounds.upper, EXPECTED["fit_upper"])


@pytest.mark.parametrize(
    ("name", "compute_interval"),
    [("flr_bootstrap", flr.slope_band), ("mslca_bootstrap", mslca.bootstrap_interval)],
)
def test_a_stored_bootstrap_gives_intervals(name, compute_interval):
    bounds = compute_interval(load_result(name), level=0.8)
    assert np.all(bounds.lower <= bounds.upper) and np.any(bounds.lower < bounds.upper)
