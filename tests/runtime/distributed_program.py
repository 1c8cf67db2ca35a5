"""Prints the results that must not depend on the devices or the hosts. Run by `test_workers`."""

import json
import sys
import threading

import jax
import numpy as np

from jaxfda import flr, robust, simulate
from jaxfda._runtime.parallel import parallel_map


def draw(key, shift):
    return shift + jax.random.normal(key)


def compute_results(devices, estimator, checkpoint=None):
    from tests import samples  # It makes a key, which must wait for the hosts to connect.

    (x, y), weights = samples.curves(), samples.counts(shape=(7, samples.N))
    scheme = "pairs" if estimator == "s" else "wild"
    options = {"n_resamples": 7, "filter": flr.Ridge(0.1), "scheme": scheme}
    study_options = {"design": {"shift": [0.0, 1.0]}, "batch_size": 4, "checkpoint": checkpoint}
    studies = [
        simulate.run_study(draw, samples.KEY, n, devices=devices, **study_options)
        for n in (30, 101)
    ]
    results = [
        simulate.replicate(jax.random.normal, samples.KEY, 101, batch_size=4, devices=devices),
        robust.refit(samples.rows(), weights, estimator=estimator, devices=devices).scatter,
        flr.bootstrap(samples.KEY, x, y, devices=devices, **options).coef,
        [study.to_dict()[name] for study in studies for name in ("count", "mean", "mean_error")],
    ]
    return [np.ravel(values).tolist() for values in results]


def count_concurrent_blocks():
    """Return 2 if this host's first block waits for a second one, and 1 if it times out."""
    blocks, second_started = set(), threading.Event()
    lock, overlaps = threading.Lock(), []

    def wait_for_second_block(indices):
        with lock:
            blocks.add(int(indices[0]))
            is_first = len(blocks) == 1
        overlaps.append(second_started.wait(5)) if is_first else second_started.set()
        return indices

    def compute_block(_, indices):
        return jax.pure_callback(wait_for_second_block, indices, indices)

    parallel_map(compute_block, None, np.arange(1024), devices=jax.devices())
    return 1 + overlaps[0]


def replicate_under_a_mesh():
    mesh = jax.make_mesh((jax.device_count(),), ("x",))
    with jax.set_mesh(mesh):
        shifts = jax.numpy.zeros(2)
        values = simulate.replicate(lambda key: draw(key, shifts.sum()), jax.random.key(0), 101)
    return np.asarray(values).tolist()


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    checkpoint, *cluster = sys.argv[1:]
    if cluster:
        address, process = cluster
        jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
    output = {
        "device_count": jax.device_count(),
        "results": compute_results(jax.devices(), "classical" if cluster else "s", checkpoint),
    }
    if jax.local_device_count() == 1:
        output["concurrent_blocks"] = count_concurrent_blocks()
    if not cluster:
        output["under_mesh"] = replicate_under_a_mesh()
        with jax.default_device(jax.devices()[2]):
            values = simulate.replicate(jax.random.normal, jax.random.key(0), 5)
        output["default_device"] = values.device.id
    print(json.dumps(output))
