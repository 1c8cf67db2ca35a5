"""Several devices, and two processes on loopback, give what one device gives."""

import _thread
import json
import os
import signal
import socket
import subprocess
import sys
import threading

import jax
import numpy as np
import pytest

from jaxfda import robust, simulate
from jaxfda._runtime.limits import count_cores
from jaxfda._runtime.parallel import parallel_map
from jaxfda._runtime.routes import use_route
from tests import samples
from tests.oracles import assert_close
from tests.runtime.distributed_program import compute_results
from tests.samples import KEY


def find_free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.parametrize(("hosts", "devices"), [(1, 3), (2, 1), (2, 2)])
def test_results_do_not_depend_on_devices_or_hosts(hosts, devices, request, tmp_path):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    address, processes = find_free_address(), []
    for host in range(hosts):
        command = [
            sys.executable,
            "-m",
            "tests.runtime.distributed_program",
            str(tmp_path / f"host-{host}.json"),
            *[address, str(host)] * (hosts > 1),
        ]
        process = subprocess.Popen(
            command, env=environment, cwd=request.config.rootpath, stdout=subprocess.PIPE
        )
        request.addfinalizer(process.kill)
        processes.append(process)
    expected = compute_results(None, "s" if hosts == 1 else "classical")
    for process in processes:
        output = json.loads(process.communicate(timeout=200)[0].splitlines()[-1])
        assert output["device_count"] == hosts * devices
        if devices == 1:
            assert output["concurrent_blocks"] == min(2, count_cores())
        for distributed, serial in zip(output["results"], expected, strict=True):
            assert_close(distributed, serial)
    assert [path.name for path in tmp_path.iterdir()] == ["host-0.json"]
    if hosts == 1:
        assert_close(output["under_mesh"], expected[0])
        assert output["default_device"] == 2


@pytest.mark.parametrize(("setting", "dtype"), [(None, "float64"), ("0", "float32")])
def test_importing_turns_on_double_precision_unless_told_not_to(setting, dtype):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_ENABLE_X64"}
    environment |= {"JAX_ENABLE_X64": setting} if setting else {}
    program = "import jaxfda; print(jaxfda.flr.fit([[1, 2], [3, 5], [4, 1]], [1, 2, 4]).coef.dtype)"
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip()
        == dtype
    )


def test_threads_keep_the_precision_of_an_enclosing_context():
    program = """
import jax, numpy as np, jaxfda
a = np.tile(np.diag([1 + 1e-12, 0.5]), (200_000, 1, 1))
with jax.enable_x64():
    print(np.asarray(jaxfda.linalg.eigh(a)[0]).max() - 1)
"""
    environment = os.environ | {"JAX_ENABLE_X64": "0"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert_close(float(output), 1e-12, 1e-3)


def test_ctrl_c_stops_a_long_batch_after_the_running_blocks(request):
    # A shell makes its background jobs ignore SIGINT.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))
    block_sizes, is_first = [], threading.Lock()

    def record_block(rows):
        block_sizes.append(len(rows))
        if is_first.acquire(blocking=False):
            _thread.interrupt_main()
        return rows

    def compute_block(shared, rows):
        return jax.pure_callback(record_block, rows, rows) + shared.sum()

    with pytest.raises(KeyboardInterrupt):
        parallel_map(compute_block, np.ones(10**6, "f4"), np.zeros(10**6 * count_cores(), "f4"))
    assert 0 < sum(block_sizes) < 10**5 * count_cores()


@pytest.mark.parametrize("route", ["cpu", "accelerator"])
def test_many_blocks_of_device_arrays_are_joined_in_order(route):
    rows = jax.numpy.arange(70_001.0)
    with use_route(route):
        output = parallel_map(lambda shared, x: x + shared, 1.0, rows, devices=1, grain=1)
        values = simulate.replicate(jax.random.key_data, KEY, 23, batch_size=4)
    assert_close(output, np.arange(1, 70_002), 0)
    assert_close(values[22], jax.random.key_data(jax.random.fold_in(KEY, 22)), 0)


def test_on_the_accelerator_route_no_result_crosses_to_the_host(monkeypatch):
    x, weights = jax.device_put((samples.rows(), samples.counts(shape=(5, samples.N))))
    monkeypatch.setattr(jax, "device_get", lambda _: pytest.fail("copied to the host"))
    with (
        use_route("accelerator"),
        jax.transfer_guard_device_to_host("disallow"),
    ):  # Effective on a GPU.
        refits = robust.refit(x, weights, estimator="classical", devices=1)
    assert_close(refits.location, weights @ x / weights.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("devices", [0, 99, [], [0], jax.devices() * 2])
def test_bad_devices_are_refused(devices):
    with pytest.raises((TypeError, ValueError), match="devices"):
        simulate.replicate(jax.random.normal, KEY, 5, devices=devices)


def test_work_on_arrays_imports_nothing_that_a_bare_gpu_image_lacks():
    program = """
import sys, jax, numpy as np, jaxfda
jaxfda.robust.classical_estimate(np.arange(5), weights=[1] * 5)
jaxfda.simulate.summarize(jax.random.normal, jax.random.key(0), 5, progress=False)
print(*{"narwhals", "pandas", "tqdm"} & set(sys.modules))
"""
    assert not subprocess.check_output([sys.executable, "-c", program]).split()
