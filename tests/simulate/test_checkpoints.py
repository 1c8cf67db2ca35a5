import json
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest

from jaxfda import simulate
from jaxfda.simulate.checkpoints import Checkpoint
from tests.oracles import assert_close
from tests.samples import KEY
from tests.simulate import study_program

EVALUATED = []


def record_evaluations(values):
    EVALUATED.extend(np.ravel(values))
    return values


def draw(key, shift):
    value = shift + jax.random.normal(key)
    return {"x": jax.pure_callback(record_evaluations, value, value, vmap_method="expand_dims")}


def run_study(checkpoint, n=40, shifts=(0.0, 1.0), fn=draw, key=KEY, edges=(0.5,)):
    """Return the table, and the number of replicates that were computed."""
    EVALUATED.clear()
    options = {"edges": edges, "checkpoint": checkpoint, "batch_size": 10}
    return simulate.run_study(fn, key, n, design={"shift": shifts}, **options), len(EVALUATED)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new directory" / "study.json"


def test_a_higher_n_and_new_cells_reuse_what_is_stored(path):
    assert run_study(path)[1] == 80
    assert run_study(path)[1] == 0
    study, computed_count = run_study(path, n=60, shifts=(2.0, 1.0, 0.0))
    assert computed_count == 60 + 2 * 20
    assert study.to_dict() == run_study(None, n=60, shifts=(2.0, 1.0, 0.0))[0].to_dict()
    assert [file.name for file in path.parent.iterdir()] == [path.name]


def test_a_lower_n_and_other_cells_lose_nothing(path):
    run_study(path)
    assert run_study(path, n=20)[0].to_dict() == run_study(None, n=20)[0].to_dict()
    assert run_study(path, shifts=(7.0,))[1] == 40
    assert run_study(path, shifts=(0.0, 1.0, 7.0))[1] == 0


def test_a_new_cell_beside_cells_that_are_not_literals(path):
    def apply(key, shift):
        return shift(jax.random.normal(key)) if callable(shift) else 1 / shift

    for shifts in ([jax.numpy.sin], [jax.numpy.cos], [np.inf], [5.0]):
        run_study(path, fn=apply, shifts=shifts)
    assert count_stored_replicates(path) == 4 * 40


def test_two_runs_that_share_a_file_keep_each_others_cells(path, monkeypatch):
    update_cell = Checkpoint.update_cell

    def run_other_study_first(*arguments):
        monkeypatch.undo()
        run_study(path, shifts=(5.0,))
        update_cell(*arguments)

    monkeypatch.setattr(Checkpoint, "update_cell", run_other_study_first)
    run_study(path)
    assert run_study(path, shifts=(0.0, 1.0, 5.0))[1] == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"key": jax.random.key(1)}, "another key"),
        ({"edges": (0.25,)}, "edges"),
        ({"fn": lambda key, shift: draw(key, 2 * shift)}, "another function"),
        ({"fn": lambda key, shift: {"y": draw(key, shift)["x"]}}, "another function"),
        ({"fn": lambda key, shift: draw(key, shift + 1), "shifts": (9.0,)}, "another function"),
    ],
)
def test_another_study_is_refused(path, changes, message):
    run_study(path)
    content = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        run_study(path, **changes)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-20], "damaged"),
        (lambda content: b"", "damaged"),
        (lambda content: b"\x80\x04[]", "damaged"),
        (lambda content: b"[1, 2]", "damaged"),
        (lambda content: content.replace(b'"n": 40', b'"n": 30'), "checksum"),
        (lambda content: content.replace(b'"version": 1', b'"version": 2'), "version 2"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(path, damage, message):
    run_study(path)
    path.write_bytes(content := damage(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        run_study(path)
    assert path.read_bytes() == content


def test_ctrl_c_saves_and_returns_the_finished_replicates(path, interrupt_after):
    with interrupt_after(6), pytest.raises(simulate.Interrupted) as caught:
        run_study(path)
    assert caught.value.results.to_dict()["count"] == [40, 20]
    assert count_stored_replicates(path) == 60
    study, _ = run_study(path)
    assert study.to_dict() == run_study(None)[0].to_dict()


def count_stored_replicates(path):
    cells = json.loads(path.read_text())["cells"] if path.exists() else []
    return sum(cell["n"] for cell in cells)


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_a_killed_study_resumes_to_the_uninterrupted_table(path, request):
    stored_count = 0
    for signal_number in (signal.SIGKILL, signal.SIGTERM):
        command = [sys.executable, "-m", "tests.simulate.study_program", str(path), "0"]
        with subprocess.Popen(command, cwd=request.config.rootpath) as process:
            wait_until(lambda previous=stored_count: count_stored_replicates(path) > previous)
            process.send_signal(signal_number)
            assert process.wait(60) == -signal_number
        stored_count = count_stored_replicates(path)
    assert stored_count < 2 * study_program.REPLICATE_COUNT
    resumed, expected = (study_program.run_study(file).to_dict() for file in (path, None))
    assert resumed["n_failed"] == expected["n_failed"] != [0, 0]
    for column in ("count", "mean", "mean_error", "rate_-2.5"):
        assert_close(resumed[column], expected[column], 1e-13)


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
def test_sigterm_saves_what_finished_since_the_last_save(path):
    program = f"""
import os, signal, jax
from jaxfda import simulate
update_cell = simulate.checkpoints.Checkpoint.update_cell
def update_and_terminate(store, cell, moments):
    update_cell(store, cell, moments)
    if moments.n == 30:
        os.kill(os.getpid(), signal.SIGTERM)
simulate.checkpoints._SAVE_INTERVAL_SECONDS = 1e6
simulate.checkpoints.Checkpoint.update_cell = update_and_terminate
simulate.run_study(
    jax.random.normal, jax.random.key(0), 100, design={{}}, batch_size=10, checkpoint={str(path)!r}
)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGTERM
    assert count_stored_replicates(path) == 30
