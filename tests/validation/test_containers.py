"""Frames of each library, lists of vectors, and surfaces."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxfda import FitError, flr, mslca, robust, simulate
from tests.oracles import assert_close
from tests.samples import BLOCKS, KEY, N
from tests.validation.frames import CURVES, ROWS, TABLE, X, Y

SURFACES = X[:12].reshape(12, 5, 6)


def test_a_pyarrow_table_equals_its_array():
    table = pa.table(TABLE.to_dict("list") | {"id": ["row"] * N})
    fit, expected = mslca.fit(table, [["a", "b"], ["c", "d"]]), mslca.fit(ROWS, BLOCKS)
    np.testing.assert_array_equal(fit.directions, expected.directions)
    assert_close(mslca.scores(fit, table.select([3, 2, 1, 0])), mslca.scores(expected, ROWS))
    curves = pa.table(CURVES.add_prefix("nm").to_dict("list"))
    np.testing.assert_array_equal(flr.fit(curves, pa.chunked_array([Y])).coef, flr.fit(X, Y).coef)


def test_pyarrow_nulls_are_missing():
    codes = pa.chunked_array([pa.array([1, 2, None, 4] * (N // 4)).dictionary_encode()])
    with pytest.raises(FitError, match=r"rows 2, 6, .*columns 'd'"):
        robust.s_estimate(pa.table(TABLE.to_dict("list") | {"d": codes}))
    for clusters in (codes, pa.table({"cluster": codes})):
        with pytest.raises(ValueError, match="missing labels"):
            simulate.bootstrap_weights(KEY, 2, N, clusters=clusters)


@pytest.mark.parametrize(
    "frame",
    [
        TABLE.set_axis(list("abca"), axis=1),
        TABLE.astype({"d": "Float64"}).set_axis(list("abca"), axis=1),
        TABLE.assign(d=Y > 0).set_axis(list("abca"), axis=1),
        pa.table(list(ROWS.T), names=list("abca")),
    ],
)
def test_repeated_column_labels_are_refused(frame):
    for call in (robust.s_estimate, lambda x: flr.fit(x, Y), lambda z: flr.fit(X, Y, covariates=z)):
        with pytest.raises(ValueError, match="repeats the column labels 'a'"):
            call(frame)


def test_a_lazy_frame_is_refused():
    for call in (robust.s_estimate, lambda x: flr.fit(x, Y), lambda x: mslca.fit(x, BLOCKS)):
        with pytest.raises(TypeError, match=r"x\.collect\(\)"):
            call(pl.LazyFrame(ROWS))


@pytest.mark.parametrize(
    "call",
    [
        lambda: flr.components(list(SURFACES)),
        lambda: flr.components(SURFACES),
        lambda: flr.fit(list(np.ones((12, 20, 20))), Y[:12]),
        lambda: flr.predict(flr.fit(X, Y), SURFACES),
        lambda: flr.predict(flr.fit(X, Y), list(SURFACES)),
        lambda: robust.s_estimate(SURFACES),
    ],
)
def test_errors_say_how_to_pass_surfaces(call):
    with pytest.raises(ValueError, match=r"For surfaces or images, .* np\.reshape\(x"):
        call()


@pytest.mark.parametrize("convert", [np.asarray, list, pd.Series])
def test_two_vectors_are_two_blocks(convert):
    vectors = ROWS.T[:2]
    fit = mslca.fit(list(map(convert, vectors)), estimator="classical")
    assert_close(fit.eigenvalues[0], np.corrcoef(vectors)[0, 1])
    expected = mslca.scores(fit, vectors.T)
    for count in (N, 2):
        assert_close(mslca.scores(fit, [convert(v[:count]) for v in vectors]), expected[:count])


def test_a_list_of_rows_still_needs_blocks():
    with pytest.raises(TypeError, match="pass blocks"):
        mslca.fit(ROWS.tolist())


def test_importing_the_package_imports_no_frame_library():
    program = (
        "import sys, jaxfda; print(*{'pandas', 'polars', 'pyarrow', 'xarray'} & {*sys.modules})"
    )
    assert not subprocess.check_output([sys.executable, "-c", program]).strip()
