"""A batched kernel run in parallel, in blocks short enough for Ctrl-C to stop it."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfda._runtime.chunks import batch_length, ceil_div
from jaxfda._runtime.compiling import full_precision, kernel
from jaxfda._runtime.memory import size_of
from jaxfda._runtime.stacking import RowStack
from jaxfda._runtime.tracing import is_compiling, is_traced
from jaxfda._runtime.workers import Devices, Workers, jit_for_devices

_GRAIN = 64
_BLOCK_BYTES = 2**27
"""Each row of a block reads all the shared data. A core takes about a second for this much."""
_MAX_BLOCK_BYTES = 2**32
"""Large data get longer blocks, since their matrix products need a few hundred rows."""
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 2**8, 2**14
_ACCELERATOR_SPEEDUP = 64


def parallel_map[T](
    function: Callable[..., T],
    shared: Any,
    batch: Any,
    *,
    devices: Devices = None,
    grain: int = _GRAIN,
    **static: Hashable,
) -> T:
    """Compute `function(shared, batch, **static)`, in parallel where the call is eager.

    `grain` rows are about a millisecond of work, which is the least that a worker gets. The output
    stays on the device. Under a transform, the caller chooses the devices.
    """
    workers, count = Workers(devices, shared, batch), batch_length(batch)
    output: T
    if is_traced(shared, batch) or is_compiling():
        output = _compile(function, None, **static)(shared, batch)
        return output
    with workers.activate():
        size = _choose_block_size(workers, count, grain, size_of(_get_arrays(shared)))
        if devices is None and size >= count and (len(workers.devices) == 1 or count < 2 * grain):
            output = _compile(function, None, **static)(shared, batch)
            return output
        stack = RowStack(workers, count)
        get_block = functools.partial(
            _take_block, jax.device_get(batch) if stack.is_on_host else batch, size
        )
        compiled = _compile(function, workers.devices, **static)
        blocks = workers.map(
            compiled, shared, get_block, ceil_div(count, size), to_host=stack.is_on_host
        )
        with contextlib.closing(blocks):
            for block in blocks:
                stack.append(block)
        output = stack.join()
    return output


def _get_arrays(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype")]


def _choose_block_size(workers: Workers, count: int, grain: int, shared_bytes: int) -> int:
    """Split `count` rows evenly into blocks that keep all workers busy to the end."""
    shared_bytes, device_count = max(shared_bytes, 1), len(workers.devices)
    min_rows = min(_MIN_BLOCK_ROWS, _MAX_BLOCK_BYTES // shared_bytes + 1)
    max_rows = max(min(_BLOCK_BYTES // shared_bytes, _MAX_BLOCK_ROWS), min_rows)
    max_rows = ceil_div(max_rows * grain, _GRAIN) * device_count
    max_rows *= 1 if workers.route == "cpu" else _ACCELERATOR_SPEEDUP
    concurrency = max(1, min(workers.concurrent_block_count, count // grain))
    block_count = ceil_div(count, max_rows * concurrency) * concurrency
    return ceil_div(count, block_count * device_count) * device_count


@functools.lru_cache(maxsize=128)
def _compile(
    function: Callable[..., Any], devices: tuple[Any, ...] | None, **static: Hashable
) -> Any:
    bound = functools.partial(function, **static)
    return kernel()(bound) if devices is None else jit_for_devices(full_precision(bound), devices)


def _take_block(batch: Any, size: int, index: int) -> Any:
    """Return a block of `size` rows. The last row of the batch is repeated to fill the last one."""
    start = index * size

    def take_rows(values: Any) -> Any:
        rows = np.arange(start, start + size)
        if isinstance(values, jax.Array):
            return jnp.take(values, rows, axis=0, mode="clip")
        is_full = start + size <= len(values)
        return values[start : start + size] if is_full else values.take(rows, axis=0, mode="clip")

    return jax.tree.map(take_rows, batch)
