"""Summaries and errors name rows by label, and the labels stay out of compiled programs."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest

from jaxfda import FitError, flr, influence, mslca, robust
from tests.oracles import assert_close
from tests.samples import BLOCKS, KEY, N
from tests.validation.frames import CURVES, INDEX, RESPONSES, ROWS, SPECTRA, TABLE, WEIGHTS, X, Y


def with_missing_value(data):
    data = data.copy()
    data.loc["Peru"] = np.nan
    return data


def test_summaries_list_flagged_rows_by_label():
    fit = robust.s_estimate(TABLE)
    assert fit.row_labels[fit.outliers].tolist() == INDEX[np.asarray(fit.outliers)].tolist()
    for result in (fit, mslca.fit(TABLE, BLOCKS), mslca.test(TABLE, BLOCKS).estimate):
        assert ": 'Chad', 'Peru', 'Fiji'" in str(result)
    assert ": 0, 1, 2" in str(robust.s_estimate(ROWS))


def test_outlying_curves_and_responses_are_listed_by_label():
    curves = CURVES.add(50.0 * (INDEX == "Chad"), axis=0)
    assert "curves: 'Chad'" in str(flr.components(curves, 3, robust=True))
    summary = str(flr.robust_fit(curves, RESPONSES + 9 * (INDEX == "Fiji"), n_components=3))
    assert ": 'Chad'" in summary and "'Fiji'" in summary


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (100 + np.arange(N), "100, 101, 102"),
        (pd.date_range("2020-01-01", periods=N), "2020-01-01, 2020-01-02"),
        (pd.MultiIndex.from_product([["a", "b"], range(N // 2)]), "('a', 0), ('a', 1)"),
    ],
)
def test_labels_of_any_type_print_and_pickle_without_pandas(index, expected):
    fit = robust.s_estimate(TABLE.set_axis(index))
    pickled = pickle.dumps(fit)
    assert expected in str(fit) and str(pickle.loads(pickled)) == str(fit)
    assert b"pandas" not in pickled


@pytest.mark.parametrize(
    "call",
    [
        lambda: flr.fit(with_missing_value(CURVES), Y),
        lambda: flr.fit(X, with_missing_value(RESPONSES)),
        lambda: flr.fit(X, Y, weights=with_missing_value(WEIGHTS)),
        lambda: flr.predict(flr.fit(X, Y), with_missing_value(CURVES)),
        lambda: robust.s_estimate(with_missing_value(TABLE)),
        lambda: mslca.fit(with_missing_value(TABLE), BLOCKS),
        lambda: mslca.scores(mslca.fit(ROWS, BLOCKS), with_missing_value(TABLE)),
        lambda: influence.closed_form(with_missing_value(TABLE), np.eye(4), BLOCKS),
        lambda: influence.regression(X, Y, CURVES, with_missing_value(RESPONSES)),
    ],
)
def test_errors_name_rows_by_label(call):
    with pytest.raises(FitError, match="rows 'Peru'") as caught:
        call()
    assert "counted from 0" not in str(caught.value)


def test_intervals_print_the_new_rows_labels():
    resampled = flr.bootstrap(KEY, X, Y, n_resamples=99)
    for new in (CURVES[::-1], SPECTRA[::-1]):
        for bounds in (flr.interval(resampled.fit, new), flr.bootstrap_interval(resampled, new)):
            label, estimate, *_ = str(bounds).splitlines()[-1].split()
            assert label == "Chad"
            assert_close(float(estimate), Y[0] - resampled.fit.residuals[0], 1e-3)


def test_predictions_stay_arrays_under_transforms():
    def predict(y):
        return flr.predict(fit, CURVES) * y

    fit = flr.fit(CURVES, RESPONSES)
    assert isinstance(flr.predict(fit, CURVES), jax.Array)
    assert_close(jax.jit(jax.jacfwd(predict))(2.0), Y - fit.residuals)


def test_new_labels_compile_nothing(compilations):
    identity = jax.jit(lambda result: result)

    def run(index, prefix):
        curves = CURVES.set_axis(index).add_prefix(prefix)
        bounds = identity(flr.interval(flr.fit(curves, Y), curves))
        mslca.fit(TABLE.set_axis(index).add_prefix(prefix), BLOCKS)
        return bounds, identity(robust.s_estimate(TABLE.set_axis(index)))

    run(INDEX, "first")
    compilations.clear()
    results = run(INDEX[::-1], "second")
    assert not compilations
    # A cached program must not hand back the labels that it was traced with.
    assert not any("Chad" in str(result) for result in results)
