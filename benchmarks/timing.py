"""Timing of warm calls, and of peers that run in processes of their own."""

import os
import pickle
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfda._runtime.limits import count_cores

CORES = count_cores()
PEERS = Path(__file__).parent / "peers"


class Timing(NamedTuple):
    warm: float
    first: float
    result: Any
    function: Any


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def measure(function, seconds=1.0, least=5, fresh=True):
    """The median of warm calls, and the first call with its compilation."""

    def once():
        start = time.perf_counter()
        result = jax.block_until_ready(function())
        return time.perf_counter() - start, result

    if fresh:
        jax.clear_caches()
    first, result = once()
    times = []
    while len(times) < least or sum(times) < seconds:
        times.append(once()[0])
    return Timing(float(np.median(times)), first, result, function)


class Missing(Exception):
    """A peer isn't installed, or it crashed."""


def _run(command):
    """One peer process, with one BLAS thread since each core gets a process."""
    try:
        subprocess.run(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        raise Missing(str(error)) from error


def on_every_core(worker, jobs):
    """Run `worker(job)` for all jobs at once. Each gives (seconds, answers) for its own loop."""
    with ThreadPoolExecutor(len(jobs)) as pool:
        seconds, answers = zip(*pool.map(worker, jobs), strict=True)
    return max(seconds), np.concatenate(answers)


def python_peer(python, script, **job):
    """Run a script of `peers/` on pickled arguments. Its start-up isn't timed."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "job.pickle")
        exchange.write_bytes(pickle.dumps(job))
        _run([python, str(PEERS / script), str(exchange)])
        return pickle.loads(exchange.read_bytes())


def rrcov(samples):
    """R's `CovSest` on samples (B, n, q): its seconds, and rows of (location, scatter)."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder, "samples.bin")
        np.asarray(samples, float).tofile(exchange)
        _run(["Rscript", str(PEERS / "covsest.R"), str(exchange), *map(str, np.shape(samples))])
        output = np.fromfile(exchange)
    return output[0], output[1:].reshape(len(samples), -1)
