"""Categorical and text covariates give the fit of their dummies."""

import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

from jaxfda import FitError, flr
from tests.oracles import assert_close
from tests.samples import N
from tests.validation.frames import ROWS, X, Y

CODES = np.arange(N) % 5
SITES = np.array(list("abcde"))[CODES]
DUMMIES = np.eye(5)[CODES, 1:]
RESPONSE = Y + np.array([0, 3, -2, 5, 1])[CODES]
MIXED = pd.DataFrame({"age": ROWS[:, 0], "site": np.array(list("abcd"))[np.arange(N) % 4]})

FORMS = {
    "list": SITES.tolist(),
    "array": SITES,
    "objects": SITES.astype(object)[:, None],
    "pandas strings": pd.Series(SITES),
    "pandas categorical": pd.Categorical(SITES),
    "pandas integer categories": pd.DataFrame({"site": pd.Categorical(10 * CODES - 10)}),
    "pandas intervals": pd.cut(pd.Series(CODES), 5),
    "polars strings": pl.DataFrame({"site": SITES}),
    "polars categorical": pl.Series(SITES, dtype=pl.Categorical),
    "polars enum": pl.Series(SITES, dtype=pl.Enum(list("abcdez"))),
    "pyarrow": pa.table({"site": pa.array(SITES).dictionary_encode()}),
    "pyarrow integer categories": pa.array(CODES).dictionary_encode(),
    "pandas on pyarrow": pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array(CODES).dictionary_encode())
    ),
    "xarray": xr.DataArray(SITES),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_factor_equals_its_dummies(form):
    fit, expected = (flr.fit(X, RESPONSE, covariates=z) for z in (FORMS[form], DUMMIES))
    np.testing.assert_array_equal(fit.covariate_coef, expected.covariate_coef)
    assert_close(fit.covariate_coef, [3, -2, 5, 1], 0.02)
    assert_close(flr.predict(fit, X, covariates=FORMS[form]), RESPONSE - expected.residuals)


def test_levels_are_kept_for_new_rows():
    fit = pickle.loads(pickle.dumps(flr.fit(X, Y, covariates=MIXED)))
    dummies = pd.get_dummies(MIXED, drop_first=True).to_numpy(float)
    expected = Y - flr.fit(X, Y, covariates=dummies).residuals
    assert "site[d]" in str(fit) and "site[a]" not in str(fit)
    for row in (MIXED.iloc[3], MIXED.iloc[3, ::-1], MIXED.iloc[3].tolist(), dummies[3]):
        assert_close(flr.predict(fit, X[3], covariates=row), expected[3])
    one_level = pl.DataFrame({"site": ["d"], "age": [MIXED.age[3]]})
    assert_close(flr.predict(fit, X[[3]], covariates=one_level), expected[3:4])
    assert_close(jax.jit(flr.predict)(fit, X, covariates=dummies), expected)
    with pytest.raises(ValueError, match="'site' of covariates has the levels 'z'"):
        flr.predict(fit, X, covariates=MIXED.replace("d", "z"))


def test_the_declared_first_level_is_the_reference():
    fit = flr.fit(X, RESPONSE, covariates=pd.Series(pd.Categorical(SITES, list("zdabce"))))
    assert_close(fit.covariate_coef, [-5, -2, -7, -4], 0.02)


def test_numeric_levels_are_not_taken_for_dummies():
    arm = 1 + np.arange(N) % 2
    covariates = pd.DataFrame(ROWS[:, :3]).assign(arm=pd.Categorical(arm))
    fit = flr.fit(X, Y, covariates=covariates)
    values = covariates.to_numpy(float)
    assert_close(flr.predict(fit, X, covariates=values), Y - fit.residuals)
    with pytest.raises(TypeError, match="traced covariates"):
        jax.jit(flr.predict)(fit, X, covariates=values)


def test_without_an_intercept_every_level_has_a_dummy():
    codes = np.arange(N) % 4
    fit = flr.fit(X, Y + 1 + codes, covariates=MIXED.site, intercept=False, n_components=6)
    assert_close(fit.covariate_coef, [1, 2, 3, 4], 0.02)


def test_a_level_found_only_in_dropped_rows_has_no_dummy():
    weights = 1.0 * (np.arange(N) > 1)
    fit = flr.fit(X, RESPONSE, covariates=["other", None, *SITES[2:]], weights=weights)
    assert_close(fit.coef, flr.fit(X, RESPONSE, covariates=DUMMIES, weights=weights).coef)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        pd.Series,
        pd.Categorical,
        pl.Series,
        lambda sites: pa.table({"site": pa.array(sites).dictionary_encode()}),
        lambda sites: pa.array(sites).dictionary_encode(),
    ],
)
def test_a_missing_level_is_an_error_that_names_its_row(convert):
    with pytest.raises(FitError, match="in covariates at rows 7 "):
        flr.fit(X, Y, covariates=convert([*SITES[:7].tolist(), None, *SITES[8:].tolist()]))


@pytest.mark.parametrize(
    ("covariates", "error", "message"),
    [
        (["a"] * N, ValueError, "two levels"),
        (Y.astype(str), ValueError, "80 different strings"),
        (pd.Series([*Y[1:], "n/a"]), TypeError, "real numbers, but holds 'n/a'"),
        (SITES[1:], ValueError, "80 rows"),
    ],
)
def test_text_that_is_no_factor_is_refused(covariates, error, message):
    with pytest.raises(error, match=message):
        flr.fit(X, Y, covariates=covariates)
