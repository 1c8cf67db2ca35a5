"""Inputs with different row labels are never paired by position."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jaxfda import flr, influence, mslca, plot, robust, simulate
from jaxfda.sklearn import FunctionalRegression
from tests import samples
from tests.oracles import assert_close
from tests.samples import BLOCKS, KEY, N
from tests.validation.frames import (
    CLUSTERS,
    CURVES,
    INDEX,
    ORDER,
    RESPONSES,
    ROWS,
    SPECTRA,
    TABLE,
    WEIGHTS,
    X,
    Y,
    shuffle_rows,
    to_xarray,
)

LEFT, RIGHT = TABLE[["a", "b"]], TABLE[["c", "d"]]
REFIT_WEIGHTS = pd.DataFrame(samples.counts(shape=(N, 3)), INDEX)


def compute_mean_product(data, weights):
    return weights @ (data[0] * data[1]) / weights.sum()


# Each passes one of its inputs through `change`.
CALLS = {
    "flr.fit y": lambda change: flr.fit(CURVES, change(RESPONSES)),
    "flr.fit curves": lambda change: flr.fit({"a": CURVES, "b": change(CURVES)}, Y),
    "flr.fit covariates": lambda change: flr.fit(X, RESPONSES, covariates=change(TABLE)),
    "flr.fit weights": lambda change: flr.fit(CURVES, Y, weights=change(WEIGHTS)),
    "flr.fit clusters": lambda change: flr.fit(X, RESPONSES, clusters=change(CLUSTERS)),
    "flr.robust_fit": lambda change: flr.robust_fit(CURVES, change(RESPONSES)),
    "flr.components": lambda change: flr.components(CURVES, weights=change(WEIGHTS)),
    "flr.test": lambda change: flr.test(CURVES, change(RESPONSES)),
    "flr.bootstrap": lambda change: flr.bootstrap(KEY, CURVES, Y, clusters=change(CLUSTERS)),
    "flr.refit": lambda change: flr.refit(X, RESPONSES, change(REFIT_WEIGHTS).T),
    "flr.predict": lambda change: flr.predict(
        flr.fit(X, Y, covariates=ROWS), CURVES, covariates=change(TABLE)
    ),
    "robust.s_estimate": lambda change: robust.s_estimate(TABLE, weights=change(WEIGHTS)),
    "robust.refit": lambda change: robust.refit(TABLE, change(REFIT_WEIGHTS).T),
    "mslca.fit": lambda change: mslca.fit([LEFT, change(RIGHT)]),
    "mslca.fit series": lambda change: mslca.fit([TABLE.a, TABLE.b], weights=change(WEIGHTS)),
    "mslca.test": lambda change: mslca.test({"left": LEFT, "right": change(RIGHT)}),
    "mslca.bootstrap": lambda change: mslca.bootstrap(
        KEY, ROWS, BLOCKS, weights=WEIGHTS, clusters=change(CLUSTERS)
    ),
    "mslca.standard_errors": lambda change: mslca.standard_errors(
        TABLE, BLOCKS, clusters=change(CLUSTERS)
    ),
    "mslca.scores": lambda change: mslca.scores(mslca.fit(TABLE, BLOCKS), [LEFT, change(RIGHT)]),
    "simulate.bootstrap_weights": lambda change: simulate.bootstrap_weights(
        KEY, 3, N, weights=WEIGHTS, clusters=change(CLUSTERS)
    ),
    "influence.empirical": lambda change: influence.empirical(
        compute_mean_product, (TABLE.a, change(TABLE.b))
    ),
    "influence.empirical weights": lambda change: influence.empirical(
        compute_mean_product, (TABLE.a, Y), weights=change(WEIGHTS)
    ),
    "influence.function": lambda change: influence.function(
        compute_mean_product, (Y, Y), (TABLE.a, change(TABLE.b))
    ),
    "influence.regression": lambda change: influence.regression(X, Y, CURVES, change(RESPONSES)),
    "sklearn fit": lambda change: FunctionalRegression().fit(CURVES, change(RESPONSES)),
    "sklearn weights": lambda change: FunctionalRegression().fit(CURVES, Y, change(WEIGHTS)),
    "sklearn score": lambda change: (
        FunctionalRegression().fit(X, Y).score(CURVES, change(RESPONSES))
    ),
    "plot.predictions": lambda change: plot.predictions(
        flr.interval(flr.fit(X, Y), CURVES), change(RESPONSES)
    ),
    "plot.distances": lambda change: plot.distances(change(TABLE), robust.s_estimate(TABLE)),
    "plot.distances blocks": lambda change: plot.distances(
        [change(LEFT), change(RIGHT)], mslca.fit(TABLE, BLOCKS)
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_every_entry_point_refuses_other_row_labels(name):
    with pytest.raises(ValueError, match=r"row labels of .* are in different orders"):
        CALLS[name](shuffle_rows)
    with pytest.raises(ValueError, match=r"has 'Peru'; only .* has 'Laos'"):
        CALLS[name](lambda data: data.rename(index={"Peru": "Laos"}))


@pytest.mark.parametrize(("x_row", "y_row"), [(3, 70), (N - 1, 0)])
def test_inputs_that_each_lost_another_row_are_refused(x_row, y_row):
    with pytest.raises(ValueError, match=f"only x has {y_row}; only y has {x_row}"):
        flr.fit(pd.DataFrame(X).drop(x_row), pd.Series(Y).drop(y_row))


def test_an_index_of_another_depth_is_refused():
    responses = RESPONSES.set_axis(pd.MultiIndex.from_product([INDEX, [2020]]))
    with pytest.raises(ValueError, match=r"only y has \('Chad', 2020\)"):
        flr.fit(CURVES, responses)


def test_equal_labels_of_other_types_and_unlabelled_inputs_are_accepted():
    expected, repeated = flr.fit(X, Y).coef, np.arange(N) // 2
    for x, y in [
        (CURVES, Y),
        (CURVES, RESPONSES.set_axis(INDEX.astype(object))),
        (pd.DataFrame(X), pd.Series(Y, np.arange(N, dtype=float))),
        (pd.DataFrame(X), pd.Series(Y, pd.Index(range(N), "Int64"))),
        (CURVES, RESPONSES.set_axis(INDEX.astype(pd.ArrowDtype(pa.string())))),
        (pd.DataFrame(X, repeated), pd.Series(Y, repeated)),
        ([row for _, row in CURVES.iterrows()], RESPONSES),
        (SPECTRA, RESPONSES),
    ]:
        np.testing.assert_array_equal(flr.fit(x, y).coef, expected)


def test_xarray_rows_are_matched_by_label():
    responses = to_xarray(RESPONSES)[ORDER]
    np.testing.assert_array_equal(flr.fit(SPECTRA, responses).coef, flr.fit(X, Y).coef)
    blocks = [LEFT, RIGHT.to_xarray().to_dataarray().T[ORDER]]
    np.testing.assert_array_equal(mslca.fit(blocks).directions, mslca.fit(ROWS, BLOCKS).directions)
    with pytest.raises(ValueError, match="only x has"):
        flr.fit(SPECTRA, responses[1:])
    with pytest.raises(ValueError, match="transpose"):
        flr.fit(SPECTRA[:30].T.drop_vars(["sample", "wavelength"]), responses[:30])


def test_the_index_of_one_row_is_not_read_as_row_labels():
    fit = flr.fit(CURVES, Y, covariates=TABLE)
    expected = flr.predict(fit, X, covariates=ROWS)[1]
    assert_close(flr.predict(fit, CURVES.iloc[1], covariates=TABLE.iloc[1, ::-1]), expected)
    assert_close(flr.predict(fit, CURVES.iloc[[1]], covariates=TABLE.iloc[1]), [expected])


def test_an_unpickled_fit_still_checks_its_rows():
    fit = pickle.loads(pickle.dumps(robust.s_estimate(TABLE)))
    with pytest.raises(ValueError, match="different orders"):
        plot.distances(shuffle_rows(TABLE), fit)
