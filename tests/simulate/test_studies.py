import math
import pickle
import re

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from jaxfda import plot, simulate
from tests.oracles import assert_close
from tests.samples import KEY


def draw(key, n, df, shift):
    x = simulate.contaminate(simulate.elliptical(key, n, np.eye(2), df=df), 0.5, shift=shift)
    return {"log": jnp.log(x[0, 0] + 1), "mean": x.mean(axis=0)}


DESIGN = {"n": [4, 6], "df": [3, 4.5, np.inf], "shift": np.array([0.0, 1.0])}


@pytest.fixture(scope="module")
def study():
    return simulate.run_study(draw, KEY, 50, design=DESIGN, edges=[0, 0.5], batch_size=16)


def test_each_row_equals_numpy_on_a_loop_over_folded_keys(study):
    frame = pd.DataFrame(study.to_dict())
    assert list(frame) == [
        *DESIGN,
        *("output", "count", "n_failed", "mean", "mean_error"),
        *("rate_0", "rate_0_error", "rate_0.5", "rate_0.5_error"),
    ]
    assert frame["output"].tolist() == ["log", "mean[0]", "mean[1]"] * 12
    assert frame["n_failed"].sum() > 0
    for (n, df, shift), rows in frame.groupby(list(DESIGN)):
        outputs = [draw(jax.random.fold_in(KEY, i), int(n), df, shift) for i in range(50)]
        values = np.array([np.append(output["log"], output["mean"]) for output in outputs])
        count = np.isfinite(values).sum(axis=0)
        rate = (values <= 0.5).sum(axis=0) / count
        assert_close(rows["count"], count)
        assert_close(rows["mean"], np.nanmean(values, axis=0))
        assert_close(rows["mean_error"], stats.sem(values, nan_policy="omit"))
        assert_close(rows["rate_0.5"], rate)
        assert_close(rows["rate_0.5_error"], np.sqrt(rate * (1 - rate) / count))


def test_the_result_prints_and_pickles(study):
    assert re.search(r"6 +inf +1 +mean\[1\] +50 +0 +0\.\d+ \(0\.0\d\d\)", str(study))
    assert pickle.loads(pickle.dumps(study)).to_dict() == study.to_dict()


def shift_in_a_loop(key, shift):
    return jax.lax.fori_loop(0, 2, lambda _, x: x + shift, jax.random.uniform(key)) - shift


def shift_in_nested_control_flow(key, shift):
    half = math.sqrt(shift**2) / 2

    def step(total, row):
        total = jax.lax.cond(row > 0, lambda: total + half, lambda: total)
        state = jax.lax.while_loop(lambda s: s[0] < 1, lambda s: (1, s[1] + half), (0, 0.0))
        return total, row * state[1]

    total, stacked = jax.lax.scan(step, jax.random.uniform(key), np.array([0.0, 1]), reverse=True)
    return total + stacked[1]


@pytest.mark.parametrize(
    "fn",
    [
        lambda key, shift: shift + jax.random.uniform(key),
        lambda key, shift: (np.full(2, math.sqrt(shift**2)) + jax.random.uniform(key)).mean(),
        shift_in_a_loop,
        shift_in_nested_control_flow,
    ],
)
def test_cells_that_differ_in_real_factors_share_a_program(fn, compilations):
    base = simulate.summarize(jax.random.uniform, KEY, 30).mean
    compilations.clear()
    table = simulate.run_study(fn, KEY, 30, design={"shift": [0, 0.5, 1.5, 4.0]}).to_dict()
    assert len(compilations) == 1
    assert_close(table["mean"], base + np.array([0, 0.5, 1.5, 4]))


def test_a_function_may_branch_on_a_real_factor():
    def fn(key, power):
        return jax.random.uniform(key) ** int(power) if power > 1 else -1.0

    table = simulate.run_study(fn, KEY, 4000, design={"power": [0.5, 2.0, 3.0]}).to_dict()
    assert_close(table["mean"], [-1, 1 / 3, 1 / 4], 0.02)


def test_factors_keep_their_python_type_and_identity():
    def fn(key, size):
        if size is np.inf:
            return -1.0
        count = size if isinstance(size, int) else size * 100
        return jax.lax.fori_loop(0, 1, lambda _, x: x + count, 0.0)

    table = simulate.run_study(fn, KEY, 2, design={"size": [10, 0.5, np.inf]}).to_dict()
    assert table["mean"] == [10, 50, -1]


def test_an_array_that_the_function_changes_in_place_has_each_cells_value():
    scratch = np.zeros(2)

    def fn(key, value):
        scratch[:] = value
        return jnp.sum(scratch)

    assert simulate.run_study(fn, KEY, 3, design={"value": [1, 2]}).to_dict()["mean"] == [2, 4]


def test_any_factor_becomes_a_column_that_frames_accept():
    def fn(key, transform, blocks=(1,), scatter=None, label=None):
        return transform(1.0 * sum(blocks))

    design = [
        {"transform": jnp.exp, "blocks": (1, 1), "scatter": np.eye(3), "label": "a"},
        {"transform": lambda x: x, "blocks": (3,), "scatter": 2 * np.eye(3), "label": 1},
        {"transform": lambda x: -x},
    ]
    table = simulate.run_study(fn, KEY, 2, design=design).to_dict()
    assert table["transform"] == ["exp", "<lambda> #1", "<lambda> #2"]
    assert table["scatter"] == ["array[3, 3] #1", "array[3, 3] #2", None]
    assert_close(table["mean"], [np.exp(2), 3, -1])
    assert pl.DataFrame(table).shape == pd.DataFrame(table).shape == (3, 9)


@pytest.mark.parametrize(
    ("design", "error", "message"),
    [
        ({"n": 4}, TypeError, r"design\['n'\] must be a list"),
        ({"n": "abc"}, TypeError, "must be a list"),
        ({"n": []}, ValueError, "no values"),
        ([], ValueError, "no cells"),
        ([4, 6], TypeError, "dict of lists"),
        ({"mean": [1]}, ValueError, "rename"),
        (dict.fromkeys("abcdefg", range(10)), ValueError, "limit"),
        (DESIGN | {"df": [3, -1]}, ValueError, r"(?s)df must be positive.*'df': -1"),
    ],
)
def test_a_bad_design_is_refused_before_compiling(design, error, message, compilations):
    with pytest.raises(error, match=message):
        simulate.run_study(draw, KEY, 10, design=design)
    assert not compilations


def test_one_progress_bar_covers_the_design(capsys):
    simulate.run_study(draw, KEY, 50, design=DESIGN, edges=[0, 1], batch_size=16, progress=True)
    assert set(re.findall(r"\d+/(\d+)", capsys.readouterr().err)) == {"600"}


def test_the_plot_shows_each_line_with_its_errors(study):
    frame = pd.DataFrame(study.to_dict()).query("output == 'log' and n == 6 and shift == 0")
    ax = plot.study(study, "df", output="log", edge=0.5)
    titles = [text.get_text() for text in ax.get_legend().get_texts()]
    assert titles == ["4, 0", "4, 1", "6, 0", "6, 1"]
    line, _, (bars,) = ax.containers[2]
    assert_close(np.array(line.get_ydata(), float), frame["rate_0.5"])
    lengths = [np.ptp(segment[:, 1]) for segment in bars.get_segments()]
    assert_close(lengths, 2 * stats.norm.ppf(0.975) * frame["rate_0.5_error"])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["3", "4.5", "inf"]
    with pytest.raises(ValueError, match="edge must be one of the"):
        plot.study(study, "n", edge=0.1)
    plt.close("all")
