import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxfda import flr, mslca, plot, robust
from tests import oracles, samples
from tests.oracles import assert_close
from tests.samples import BLOCKS, KEY, P

X, Y = samples.curves()
ROWS = pd.DataFrame(samples.rows(n_outliers=5), columns=list("abcd"))


@pytest.fixture
def ax():
    figure, axes = plt.subplots()
    yield axes
    figure.canvas.draw()
    plt.close(figure)


def test_the_slope_is_drawn_in_the_order_of_its_grid(ax):
    resampled = flr.bootstrap(KEY, X, Y, grid=-np.arange(P), n_resamples=99)
    assert plot.slope(resampled, ax=ax) is ax
    assert_close(ax.lines[0].get_ydata(), resampled.fit.coef[::-1])
    assert_close(
        ax.collections[0].get_paths()[0].vertices[:, 1].max(), flr.slope_band(resampled).upper.max()
    )


def test_tuning_marks_the_choice(ax):
    fit = flr.fit(X, Y)
    assert plot.tuning(fit, ax=ax).lines[1].get_xdata() == fit.n_components
    with pytest.raises(TypeError, match=r"flr\.LinearFit"):
        plot.tuning(X)


def test_predictions_stand_against_the_observed(ax):
    bounds = flr.interval(flr.fit(X, Y), X)
    assert_close(plot.predictions(bounds, Y, ax=ax).lines[-1].get_xydata().T, [Y, bounds.estimate])


def test_distances_set_the_flagged_rows_apart(ax):
    fit = robust.s_estimate(ROWS)
    assert_close(plot.distances(ROWS, ax=ax).lines[1].get_ydata(), fit.distances[fit.outliers])


def test_directions_carry_the_column_names(ax):
    plot.directions(
        mslca.bootstrap(KEY, ROWS, BLOCKS, n_resamples=99, estimator="classical"), ax=ax
    )
    assert [label.get_text() for label in ax.get_yticklabels()] == list("abcd")
    assert len(ax.collections) == 2


def test_an_influence_surface_is_centred_on_zero(ax):
    plot.influence_surface(lambda x: x[:, 0] * x[:, 2] + 1, 3, columns=(0, 2), reach=2, ax=ax)
    assert_close(ax.collections[0].levels[[0, -1]], [-5, 5])


def test_a_qq_plot_counts_the_failures(ax):
    plot.qq([3.0, np.nan, 1, 2], stats.chi2(2), ax=ax)
    assert ax.lines[-1].get_ydata().tolist() == [1, 2, 3]
    assert ax.lines[-1].get_label() == "3 replicates, 1 failed"


def test_a_sobolev_slope_integrates_to_the_prediction(ax):
    grid = np.linspace(0, 2, P)[::-1] ** 2
    resampled = flr.bootstrap(KEY, X, Y, grid=grid, sobolev=1, n_components=4, n_resamples=99)
    points, slope = plot.slope(resampled, ax=ax).lines[0].get_data()
    integrals = np.trapezoid(X[:, ::-1] * slope, points)
    assert_close(resampled.fit.intercept + integrals, flr.predict(resampled.fit, X))

    # A simultaneous band holds the estimate, and spans a few standard deviations of the resamples.
    vertices = ax.collections[0].get_paths()[0].vertices
    lower, upper = np.transpose(
        [np.sort(vertices[vertices[:, 0] == t, 1])[[0, -1]] for t in points]
    )
    assert np.all((lower <= slope) & (slope <= upper))
    slopes = resampled.coef[:, ::-1] @ oracles.sobolev_metric(points, 1) / oracles.trapezoid(points)
    deviations = np.std(slopes, axis=0)
    assert np.all(np.abs((upper - lower) / 2 / deviations - 3) < 1.5)


def get_texts(artists):
    return [artist.get_text() for artist in artists]


def test_labels_are_drawn_as_plain_text(ax):
    names = ["cost_$_per_$", "$x^$", r"$\b$", "d"]
    frame = ROWS.set_axis(names, axis=1).rename(index=lambda row: f"$_{row}_$")
    fit = mslca.fit(frame, {"_$_first_$": names[:2], "$^$": names[2:]})
    plot.directions(fit, ax=ax)
    assert get_texts(ax.get_yticklabels()) == names
    assert get_texts(ax.get_legend().get_texts()) == ["_$_first_$", "$^$"]
    curves = pd.DataFrame(X, frame.index)
    regression = flr.fit({"$_$": curves}, Y)
    others = ax.figure.subplots(2, 2).ravel()
    assert "$^$" in plot.directions(fit, block=1, ax=others[0]).get_ylabel()
    assert plot.slope(regression, ax=others[1]).get_ylabel() == "slope of $_$"
    assert plot.distances(frame, fit, ax=others[2]).texts
    assert plot.predictions(flr.interval(regression, [curves]), Y, ax=others[3]).texts


def test_flagged_rows_are_annotated_with_their_labels(ax):
    frame = ROWS.rename(index=lambda row: f"row {row}")
    fit = robust.s_estimate(frame)
    plot.distances(frame.to_numpy(), fit, ax=ax)
    assert ax.texts[0].get_text() == f"row {fit.distances.argmax()}"
    for text in ax.texts:
        assert text.xy[1] == fit.distances[frame.index.get_loc(text.get_text())] > fit.cutoff


def test_predictions_are_named_by_label(ax):
    curves = pd.DataFrame(X).rename(index=lambda row: f"row {row}")
    fit = flr.fit(X, Y)
    observed = Y + 3 * (np.arange(len(Y)) == 7)
    plot.predictions(flr.interval(fit, curves, kind="response"), observed, ax=ax)
    assert ax.texts[0].get_text() == "row 7"
    ax.clear()
    plot.predictions(flr.interval(fit, curves[:5]), ax=ax)
    ticks = sorted(zip(ax.get_xticks(), get_texts(ax.get_xticklabels()), strict=True))
    assert [text for _, text in ticks] == curves.index[np.argsort((Y - fit.residuals)[:5])].tolist()
