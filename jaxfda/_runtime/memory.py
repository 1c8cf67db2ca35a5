"""The limits of memory: refusing work that can't fit, and dropping old programs."""

import functools
import gc
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxfda._runtime.limits import get_host_memory
from jaxfda._runtime.routes import get_devices

_ALIGNMENT = 64
_MAPPINGS, _MAX_MAPPINGS = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")


@functools.cache
def get_capacity(device: Any) -> float:
    """Return the bytes of memory that a device may use."""
    statistics = None if device.platform == "cpu" else device.memory_stats()
    return float(statistics["bytes_limit"]) if statistics else get_host_memory()


def size_of(tree: Any) -> int:
    """The bytes in a pytree of arrays or of shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def empty_rows(count: int, row_shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An empty host array, aligned so that JAX's CPU device takes it over with no copy."""
    size = count * math.prod(row_shape) * np.dtype(dtype).itemsize
    space = np.empty(size + _ALIGNMENT, np.uint8)
    start = -space.ctypes.data % _ALIGNMENT
    return np.ndarray((count, *row_shape), dtype, space, offset=start)


def check_memory(n_bytes: float, work: str, remedy: str, device: Any = None) -> None:
    """Raise `MemoryError` before starting work that would exhaust `device`, or the default one."""
    _check_capacity(n_bytes, get_capacity(device or get_devices()[0]), work, remedy)


def check_host_memory(n_bytes: float, work: str, remedy: str) -> None:
    """Raise `MemoryError` before making NumPy arrays that would exhaust the host."""
    _check_capacity(n_bytes, get_host_memory(), work, remedy)


def _check_capacity(n_bytes: float, capacity: float, work: str, remedy: str) -> None:
    if n_bytes > capacity:
        raise MemoryError(
            f"{work} would need about {n_bytes / 1e9:,.1f} GB of memory, "
            f"and there are {capacity / 1e9:,.1f} GB: {remedy}"
        )


@functools.cache
def keep_scratch_memory() -> None:
    """Have the allocator reuse XLA's scratch space, where it would map it afresh for every call.

    glibc keeps freed blocks up to the size of the largest that it has unmapped, at most 32 MiB.
    """
    np.empty(31 * 2**20, np.uint8)


def evict_programs_near_limit() -> None:
    """Drop JAX's compiled programs before they use up the memory mappings that Linux allows.

    XLA maps each CPU program in hundreds of pieces and JAX keeps them all, so a process that fits
    about 130 different shapes would otherwise crash in the compiler.
    """
    if _MAX_MAPPINGS.exists() and _MAPPINGS.read_bytes().count(b"\n") > 0.75 * int(
        _MAX_MAPPINGS.read_text()
    ):
        jax.clear_caches()
        gc.collect()
