import os
import subprocess
import sys

import pytest

from jaxfda._runtime import limits

VERSION_1 = {
    "membership": "4:memory:/job/step\n2:cpu,cpuacct:/job/step",
    "memory/job/memory.limit_in_bytes": "1000",
    "memory/job/step/memory.limit_in_bytes": str(2**63),
    "cpu/cpu.cfs_quota_us": "250000",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/job/cpu.cfs_quota_us": "-1",
    "cpu/job/cpu.cfs_period_us": "100000",
}
VERSION_2 = {
    "membership": "0::/job/step",
    "job/memory.max": "1000",
    "job/step/memory.max": "max",
    "job/cpu.max": "max 100000",
    "job/step/cpu.max": "250000 100000",
}


@pytest.mark.skipif(os.name != "posix", reason="cgroups")
@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_the_lowest_limit_of_any_enclosing_cgroup_holds(files, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(limits, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64, raising=False)
    assert limits.count_cores.__wrapped__() == 3
    assert limits.get_host_memory.__wrapped__() == 1000


@pytest.mark.skipif(not hasattr(os, "process_cpu_count"), reason="a GPU image's older Python")
def test_python_cpu_count_sets_the_cores():
    program = "from jaxfda._runtime.limits import count_cores; print(count_cores())"
    environment = os.environ | {"PYTHON_CPU_COUNT": "1"}
    assert int(subprocess.check_output([sys.executable, "-c", program], env=environment)) == 1
