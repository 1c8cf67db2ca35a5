"""New columns are matched to a fit's by label."""

import numpy as np
import pandas as pd
import pytest

from jaxfda import flr, influence, mslca, robust
from jaxfda.sklearn import CanonicalAnalysis, FunctionalRegression, RobustScatter
from tests.oracles import assert_close
from tests.samples import BLOCKS, P
from tests.validation.frames import CURVES, ROWS, SPECTRA, TABLE, WAVELENGTHS, X, Y

NUMBERED = pd.DataFrame(ROWS)


def reverse_columns(frame):
    return frame.iloc[:, ::-1]


def test_default_column_labels_are_matched_in_both_directions():
    expected = flr.predict(flr.fit(X, Y), X)
    fit = flr.fit(CURVES, Y)
    assert_close(flr.predict(fit, reverse_columns(CURVES)), expected)
    assert_close(flr.predict(fit, CURVES.iloc[0, ::-1]), expected[0])
    assert_close(flr.predict(flr.fit(reverse_columns(CURVES), Y), CURVES), expected)


def test_labels_that_cannot_be_matched_give_positions_only_if_they_are_the_defaults():
    expected, named = flr.predict(flr.fit(X, Y), X), CURVES.add_prefix("nm")
    assert_close(flr.predict(flr.fit(named, Y), CURVES), expected)
    assert_close(flr.predict(flr.fit(CURVES, Y), named), expected)
    with pytest.raises(ValueError, match="lacks the columns '0'"):
        flr.predict(flr.fit(CURVES, Y), CURVES.set_axis(range(P, 0, -1), axis=1))
    with pytest.raises(ValueError, match="30 columns"):
        flr.predict(flr.fit(CURVES, Y), pd.DataFrame(np.ones((2, P + 1))))


def test_xarray_columns_are_matched_by_coordinate():
    expected = flr.predict(flr.fit(X, Y, grid=WAVELENGTHS), X)
    descending = SPECTRA[:, ::-1]
    fit = flr.fit(SPECTRA, Y, grid=descending.wavelength)
    assert_close(flr.predict(fit, descending), expected)
    assert_close(flr.predict(fit, descending[0]), expected[0])
    assert_close(
        flr.predict(fit, descending.assign_coords(wavelength=1.0 * descending.wavelength)), expected
    )
    with pytest.raises(ValueError, match="lacks the columns '850'"):
        flr.predict(fit, SPECTRA.assign_coords(wavelength=WAVELENGTHS + 2))


@pytest.mark.parametrize("blocks", [BLOCKS, [[0, 1], [2, 3]], [[3, 0], [1, 2]]])
def test_canonical_scores_match_default_labels(blocks):
    expected = mslca.scores(mslca.fit(ROWS, blocks), ROWS)
    fit = mslca.fit(NUMBERED, blocks)
    for frame in (NUMBERED, reverse_columns(NUMBERED)):
        assert_close(mslca.scores(fit, frame), expected)


def test_blocks_picked_from_a_wider_frame_are_picked_again():
    wide = pd.DataFrame(np.hstack([ROWS, X]))
    scores = mslca.scores(mslca.fit(wide, [[0, 1], [2, 3]]), wide)
    assert_close(scores, mslca.scores(mslca.fit(ROWS, BLOCKS), ROWS))


def test_each_block_is_matched_by_its_own_labels():
    blocks = [pd.DataFrame(ROWS[:, :2]), TABLE[["c", "d"]].reset_index(drop=True)]
    scores = mslca.scores(mslca.fit(blocks), list(map(reverse_columns, blocks)))
    assert_close(scores, mslca.scores(mslca.fit(ROWS, BLOCKS), ROWS))


def test_one_frame_cannot_stand_for_blocks_that_share_labels():
    left = TABLE[["a", "b"]]
    fit = mslca.fit([left, TABLE[["c", "d"]].set_axis(["a", "b"], axis=1)])
    with pytest.raises(ValueError, match="share column labels"):
        mslca.scores(fit, left)


def test_influence_points_are_matched_to_the_data():
    values = influence.function(lambda x, w: w @ x / w.sum(), TABLE, reverse_columns(TABLE))
    assert_close(values, ROWS - ROWS.mean(axis=0))


def test_scikit_learn_estimators_match_labels_that_are_not_strings():
    predictions = FunctionalRegression().fit(CURVES, Y).predict(reverse_columns(CURVES))
    assert_close(predictions, flr.predict(flr.fit(X, Y), X))
    assert_close(FunctionalRegression().fit(SPECTRA, Y).predict(SPECTRA[:, ::-1]), predictions)
    squares = RobustScatter().fit(NUMBERED).mahalanobis(reverse_columns(NUMBERED))
    assert_close(squares, robust.s_estimate(ROWS).distances ** 2)
    variates = CanonicalAnalysis().fit(NUMBERED).transform(reverse_columns(NUMBERED))
    assert_close(variates, CanonicalAnalysis().fit_transform(ROWS))
