"""Inputs that break other packages."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxfda import FitError, Status, flr, mslca, robust, simulate
from tests import oracles, samples
from tests.oracles import assert_close
from tests.samples import BLOCKS, KEY, N, P
from tests.test_flr import GRID, NEW, X, Y, with_spectrum

ROWS = samples.rows(n_outliers=8)
NAMES = list("abcd")


def predictions(x=X, y=Y, new=NEW, grid=GRID):
    return flr.predict(flr.fit(x, y, grid=grid), new)


def test_an_uneven_grid_in_any_order():
    grid = np.delete(np.arange(P + 19.0), np.arange(10, 29))
    fit = flr.fit(X, Y, grid=grid)
    metric = np.diag(oracles.trapezoid(grid))
    assert_close(
        fit.coef, oracles.regression(X, Y, np.reciprocal, int(fit.n_components), metric)[0]
    )
    for order in (np.arange(P)[::-1], np.random.default_rng(0).permutation(P)):
        assert_close(predictions(X[:, order], Y, NEW[:, order], grid[order]), flr.predict(fit, NEW))


@pytest.mark.parametrize(
    ("grid", "words"),
    [(GRID[1:], "each of the 30"), (GRID.round(), "repeated"), (GRID * np.nan, "finite")],
)
def test_a_bad_grid(grid, words):
    with pytest.raises(ValueError, match=words):
        flr.fit(X, Y, grid=grid)


def test_the_units_of_curves_do_not_matter():
    expected = predictions()
    assert_close(predictions(grid=GRID * 1e-9), expected)
    for scale in (1e-8, 1e8):
        assert_close(predictions(X * scale, Y, NEW * scale), expected)
    assert_close(predictions(X + 1e6, Y + 1e6, NEW + 1e6) - 1e6, expected, 1e-8)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_more_components_than_the_rank(offset):
    with pytest.raises(FitError, match="rank 2,"):
        flr.fit(with_spectrum(np.array([2.0, 1]), N, P)[0] + offset, Y, n_components=5)
    with pytest.raises(FitError, match="rank 29,"):
        flr.fit(X.T + offset, Y[:P], n_components=P)


@pytest.mark.parametrize("shape", [(60, 401), (100, 50_000)])
def test_wide_curves_build_no_square_matrix(shape):
    x, y = samples.curves(0, *shape)
    assert f"{shape[1]},{shape[1]}" not in str(jax.make_jaxpr(flr.fit)(x, y))
    assert_close(flr.predict(flr.fit(x, y, n_components=shape[0] - 1), x), y, 1e-8)


def test_cross_validation_keeps_a_small_component_that_carries_the_response():
    x, scores, _ = with_spectrum(np.logspace(0, -8, 25), N, P)
    fit = flr.fit(x, scores[:, -1] + 0.1 * np.random.default_rng(0).normal(size=N))
    assert fit.n_components == 25


def test_non_finite_responses_and_new_curves_are_named():
    with pytest.raises(FitError, match="in y at rows 4"):
        flr.fit(X, np.where(np.arange(N) == 4, np.inf, Y))
    with pytest.raises(FitError, match="x_new at rows 1"):
        flr.predict(flr.fit(X, Y), np.stack([X[0], X[1] * np.nan]))


def test_shapes_of_new_curves_and_responses():
    fit = flr.fit(X, Y[:, None], grid=GRID)
    assert flr.predict(fit, NEW[0]).shape == flr.interval(fit, NEW[0]).lower.shape == ()
    assert_close(flr.predict(fit, NEW), predictions())
    with pytest.raises(ValueError, match="30 columns"):
        flr.predict(fit, NEW[:, 1:])
    with pytest.raises(ValueError, match="level"):
        flr.interval(fit, NEW, level=95)


def test_two_curves_and_two_covariates():
    (first, y), (second, more), covariates = (
        samples.curves(0, N, 55),
        samples.curves(1, N, 93),
        ROWS[:, :2],
    )
    curves, y = {"short": first, "long": second}, y + more + covariates @ [1, -1]
    options = {"covariates": covariates, "grid": {"long": np.arange(93)}}
    resampled = flr.bootstrap(KEY, curves, y, n_resamples=99, scheme="pairs", **options)
    fit = resampled.fit
    assert resampled.coef.shape == (99, 148) and resampled.covariate_coef.shape == (99, 2)
    assert_close(fit.covariate_coef, [1, -1], 0.03)
    integrals = first @ fit.coefs[0] / 55 + np.trapezoid(second * np.asarray(fit.coefs[1]))
    expected = fit.intercept + integrals + covariates @ fit.covariate_coef
    assert_close(flr.predict(fit, dict(reversed(curves.items())), covariates=covariates), expected)
    bounds = flr.bootstrap_interval(resampled, [first[0], second[0]], covariates=covariates[0])
    assert bounds.lower < expected[0] < bounds.upper
    rescaled = flr.fit({"short": first * 1e6, "long": second}, y, **options)
    assert_close(rescaled.residuals, fit.residuals, 1e-8)
    with pytest.raises(ValueError, match="2 covariates"):
        flr.predict(fit, curves)


def test_a_constant_response():
    fit = flr.fit(X, np.full(N, 3.7))
    bounds = flr.interval(fit, NEW)
    assert not fit.coef.any() and fit.sigma == 0
    assert np.all(bounds.lower == 3.7) and np.all(bounds.upper == 3.7)


def test_the_same_call_gives_the_same_bits():
    np.testing.assert_array_equal(predictions(), predictions())
    np.testing.assert_array_equal(robust.s_estimate(ROWS).scatter, robust.s_estimate(ROWS).scatter)


@pytest.mark.parametrize(
    ("scale", "shift", "tolerance"), [(1e6, 0, 1e-9), (1e-6, 0, 1e-9), (1, 1e8, 1e-6)]
)
def test_the_units_of_columns_do_not_matter(scale, shift, tolerance):
    plain, moved = mslca.fit(ROWS, BLOCKS), mslca.fit(ROWS * [1, scale, 1, 1] + shift, BLOCKS)
    assert_close(moved.eigenvalues, plain.eigenvalues, tolerance)
    assert_close(moved.estimate.distances, plain.estimate.distances, tolerance)
    np.testing.assert_array_equal(moved.estimate.outliers, plain.estimate.outliers)


@pytest.mark.parametrize(
    ("count", "scale", "shift"), [(1, 0, 1e100), (1, 0, -1e300), (36, 10, 100), (36, 10, 1e12)]
)
def test_the_fit_stays_with_the_bulk(count, scale, shift):
    x = samples.rows()
    x[:count] = scale * x[:count] + shift
    fit = robust.s_estimate(x)
    assert fit.outliers[:count].all() and fit.outliers[count:].mean() < 0.1
    assert np.abs(fit.location).max() < 0.6


def degenerate(kind):
    x, row = pd.DataFrame(samples.rows(), columns=NAMES), np.arange(N)
    changes = {
        "constant": {"c": 0.1},
        "mostly zero": {"c": row % 5 == 0},
        "hyperplane": {"d": np.where(row < 0.7 * N, x.a - 3 * x.b + 1, x.d)},
        "dummies": {name: row % 3 == level for level, name in enumerate("bcd")},
        "duplicate": {"c": x.a},
    }
    return x.assign(**changes[kind])


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("constant", "columns 'c' are constant"),
        ("mostly zero", "columns 'c' hold one value in 80%"),
        ("hyperplane", "hyperplane.*columns 'a', 'b', 'd';"),
        ("dummies", "columns 'b', 'c', 'd' are collinear"),
        ("duplicate", "columns 'a', 'c' are collinear"),
    ],
)
def test_exact_fits_name_their_columns(kind, words):
    with pytest.raises(FitError, match=f"exact fit.*{words}") as caught:
        mslca.fit(degenerate(kind), BLOCKS)
    assert caught.value.status == Status.EXACT_FIT
    if "hyperplane" not in words and "one value" not in words:
        with pytest.raises(FitError, match=words):
            robust.classical_estimate(degenerate(kind))


@pytest.mark.parametrize("seed", range(5))
def test_ratings_on_a_ten_point_scale(seed):
    fit = robust.s_estimate((samples.rows(seed) * 1.5 + 6).round().clip(1, 10))
    assert_close(oracles.mean_loss(fit.distances, robust.biweight(4).c), 0.5)


@pytest.mark.parametrize("shape", [(90, 30), (400, 149), (50, 1)])
def test_many_columns_and_one(shape):
    x = np.random.default_rng(0).normal(size=shape) * 1e3
    fit = robust.s_estimate(x.squeeze())
    distances = oracles.distances(x, fit.location, fit.scatter)
    assert_close(oracles.mean_loss(distances, robust.biweight(shape[1]).c), 0.5)


def test_too_few_rows_name_the_ways_out():
    for arguments in ({"x": ROWS[:8]}, {"x": ROWS, "weights": np.arange(N) < 8}, {"x": ROWS[:3]}):
        with pytest.raises(FitError, match=r"breakdown.*reduced blocks"):
            mslca.fit(blocks=BLOCKS, **arguments)


def test_a_small_bootstrap_counts_its_exact_fits_and_the_fast_one_has_none():
    x = samples.rows(n=16)
    resampled = mslca.bootstrap(KEY, x, BLOCKS, n_resamples=199)
    assert resampled.n_failed == np.isnan(resampled.eigenvalues[:, 0]).sum() > 100
    assert "fast bootstrap" in str(resampled)
    with pytest.raises(FitError, match="fast bootstrap"):
        mslca.bootstrap_interval(resampled, method="percentile")
    fast = mslca.bootstrap(KEY, x, BLOCKS, n_resamples=199, method="fast")
    assert fast.n_failed == 0 and fast.eigenvalues.min() >= -1


@pytest.mark.parametrize("blocks", [(1, 1), (1, 5), (4, 4)])
def test_gradients_are_finite_despite_tied_zeros(blocks):
    def leading(scatter):
        fit = mslca.from_scatter(scatter, blocks)
        return fit.eigenvalues[0] + fit.directions[:, 0].sum()

    scatter, direction = (samples.scatter(sum(blocks), seed) for seed in (0, 1))
    expected = oracles.central_difference(leading, scatter, direction)
    assert_close(np.sum(jax.grad(leading)(scatter) * direction), expected, 1e-6)


@pytest.mark.parametrize(
    ("blocks", "words"), [((4,), "two blocks"), ((4, 0), "at least 1"), ((2, 3), "sum to 5")]
)
def test_bad_blocks(blocks, words):
    with pytest.raises(ValueError, match=words):
        mslca.fit(ROWS, blocks)


def test_resampled_axes_that_flip_or_swap_are_aligned():
    scatter = np.eye(4) + 0.6 * np.eye(4, k=2) + 0.6 * np.eye(4, k=-2)
    resampled = mslca.bootstrap(KEY, simulate.elliptical(KEY, N, scatter), BLOCKS, n_resamples=199)
    reference = oracles.block_diagonal(resampled.fit.scatter, BLOCKS) @ resampled.fit.directions
    cosines = reference.T @ np.asarray(resampled.directions)
    assert np.any(resampled.eigenvalues[:, 0] < resampled.eigenvalues[:, 1])
    assert np.all(np.diagonal(cosines, axis1=1, axis2=2) > 0)
    assert np.mean(cosines[:, 0, 0] > np.abs(cosines[:, 0, 1])) > 0.9


def read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


FORMS = {
    "lists": np.ndarray.tolist,
    "integers": lambda x: x.astype(np.int16),
    "objects": lambda x: x.astype(object),
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "big-endian": lambda x: x.astype(">f8"),
    "unmasked": np.ma.asarray,
    "pandas": pd.DataFrame,
    "nullable": lambda x: pd.DataFrame(x).astype("Int64"),
    "polars": pl.DataFrame,
}


@pytest.mark.parametrize("form", FORMS)
def test_other_forms_of_the_same_data(form):
    convert, (rows, x, y) = FORMS[form], ((100 * a).round() for a in (ROWS, X, Y))
    np.testing.assert_array_equal(
        robust.s_estimate(convert(rows)).scatter, robust.s_estimate(rows).scatter
    )
    np.testing.assert_array_equal(flr.fit(convert(x), convert(y)).coef, flr.fit(x, y).coef)


def test_missing_entries_count_as_nan():
    is_missing = np.arange(ROWS.size).reshape(ROWS.shape) == 9
    frame = pd.DataFrame(ROWS, columns=NAMES).astype("Float64").mask(is_missing)
    for x in (np.ma.array(ROWS, mask=is_missing), frame, pl.DataFrame(frame.to_dict("list"))):
        with pytest.raises(FitError, match="rows 2 "):
            robust.s_estimate(x)


@pytest.mark.parametrize(
    ("x", "options", "error", "words"),
    [
        (ROWS * 1j, {}, ValueError, "complex"),
        (ROWS[:0], {}, ValueError, "no rows"),
        ([[1, 2], [3]], {}, ValueError, "rectangular"),
        (pd.DataFrame({"a": [1.0], "sex": ["f"]}), {}, TypeError, "column 'sex'"),
        (ROWS, {"breakdown": 0}, ValueError, "breakdown"),
        (ROWS, {"breakdown": 0.6}, ValueError, "breakdown"),
    ],
)
def test_what_is_not_data(x, options, error, words):
    with pytest.raises(error, match=words):
        robust.s_estimate(x, **options)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_keep_their_names_and_are_matched_by_them(library):
    frame = library.DataFrame({"id": ["row"] * N} | dict(zip(NAMES, ROWS.T, strict=True)))
    fit, plain = (
        mslca.fit(frame, {"pulp": ["c", "a"], "paper": ["d", "b"]}),
        mslca.fit(ROWS[:, [2, 0, 3, 1]], BLOCKS),
    )
    assert_close(fit.directions, plain.directions)
    assert "paper  d" in str(fit)
    assert_close(mslca.scores(fit, frame[NAMES[::-1]]), mslca.scores(plain, ROWS[:, [2, 0, 3, 1]]))
    assert_close(jax.jit(lambda fit: 2 * fit.eigenvalues)(fit), 2 * plain.eigenvalues)

    spectra = library.DataFrame({f"nm{i}": column for i, column in enumerate(X.T)})
    regression = flr.fit(spectra, Y)
    assert_close(
        flr.predict(regression, spectra[list(spectra.columns)[::-1]]), flr.predict(regression, X)
    )
    assert_close(jax.vmap(flr.predict, (None, 0))(regression, X), flr.predict(regression, X))
    with pytest.raises(ValueError, match="lacks the columns 'nm0'"):
        flr.predict(regression, spectra[list(spectra.columns)[1:]])


def test_pandas_rows_in_different_orders_are_refused():
    with pytest.raises(ValueError, match="different orders"):
        flr.fit(pd.DataFrame(X), pd.Series(Y).sort_values())


DAYS = np.array(["2020-01-01", "2020-01-02", "NaT"] * 2, "M8[us]")
WORDS = ["a", "b", np.nan] * 2


@pytest.mark.parametrize(
    "labels",
    [
        DAYS,
        pd.Series(DAYS),
        pd.Series(DAYS).dt.tz_localize("UTC"),
        pd.Series(DAYS - DAYS[0]),
        pl.Series(DAYS),
        WORDS,
        pd.Series(WORDS),
        pd.Series(WORDS, dtype="string"),
        pd.Series(WORDS, dtype="category"),
        np.array(WORDS, np.dtypes.StringDType(na_object=np.nan)),
        [1, 2, None] * 2,
        np.array([1, 2, np.nan] * 2),
        np.ma.masked_equal([1, 2, 3] * 2, 3),
    ],
)
def test_missing_cluster_labels_of_every_kind_are_refused(labels):
    with pytest.raises(ValueError, match="missing labels"):
        simulate.bootstrap_weights(KEY, 2, 6, clusters=labels)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.DataFrame])
def test_labels_that_only_read_like_missing_ones_are_labels(form):
    named, numbered = (
        simulate.bootstrap_weights(KEY, 5, 6, clusters=labels)
        for labels in (form(["High", "None", "nan"] * 2), np.arange(6) % 3)
    )
    np.testing.assert_array_equal(named, numbered)


@pytest.mark.parametrize("unit", ["m8[us]", "m8[ns]", "M8[ns]"])
@pytest.mark.parametrize("form", [np.array, pd.Series, pl.Series])
def test_dates_and_durations_are_not_numbers(form, unit):
    x, y = samples.curves()
    with pytest.raises(TypeError, match=r"covariates must .* dates or durations"):
        flr.fit(x, y, covariates=form(np.arange(len(y)).astype(unit)))
