"""The CPU cores and the host memory that this process may use."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


@functools.cache
def count_cores() -> int:
    """Count the cores within the CPU affinity, `PYTHON_CPU_COUNT` and the cgroup's quota."""
    # GPU images with Python 3.12 lack `process_cpu_count`.
    count: int = getattr(os, "process_cpu_count", lambda: len(os.sched_getaffinity(0)))() or 1
    quotas = [*_read_limits("", "cpu.max")]
    quotas += _read_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([count, *(math.ceil(quota / period) for quota, period in quotas)])


@functools.cache
def get_host_memory() -> float:
    """Return the bytes of physical memory, or the cgroup's limit if that is lower."""
    if os.name != "posix":
        return math.inf
    limits = [*_read_limits("", "memory.max"), *_read_limits("memory", "memory.limit_in_bytes")]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(limit for (limit,) in limits)])


def _read_limits(controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the numbers in these files for each limited cgroup, from the process's to the root.

    `controller` is a version 1 controller, or "" for the unified hierarchy of version 2.
    """
    lines = _CGROUP_MEMBERSHIP.read_text().splitlines() if _CGROUP_MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controller not in controllers.split(","):
            continue
        cgroup = PurePosixPath(path.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            # A container mounts only its own part of the hierarchy.
            with contextlib.suppress(OSError):
                directory = _CGROUP_ROOT / controller / ancestor
                words = [w for name in file_names for w in (directory / name).read_text().split()]
                if all(map(str.isdigit, words)):  # No limit is "max" or "-1".
                    yield list(map(int, words))
