"""The engine of every study: a traced function run on folded keys, in chunks of bounded memory."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._runtime import memory
from jaxfda._runtime.chunks import ceil_div, chunk_size
from jaxfda._runtime.fingerprints import digest_array
from jaxfda._runtime.jaxpr_analysis import get_max_array_bytes
from jaxfda._runtime.programs import Closure, Program, trace_function
from jaxfda._runtime.routes import on_cpu
from jaxfda._runtime.tracing import is_key
from jaxfda._runtime.workers import Devices, Workers, jit_for_devices
from jaxfda._validation.options import as_count, as_key
from jaxfda.simulate.moments import Moments, encode_edges, reduce_outputs, unpack_moments
from jaxfda.simulate.resampling import resample_keys

_MAX_CPU_BATCH_SIZE, _MAX_ACCELERATOR_BATCH_SIZE = 2**16, 2**22
_MIN_ACCELERATOR_BATCH_SIZE, _ACCELERATOR_MEMORY_FRACTION = 2**11, 1 / 48
_PROGRESS_DELAY_SECONDS = 5
"""Longer than a usual compilation."""


class Interrupted(KeyboardInterrupt):
    """A study stopped by Ctrl-C, with what it had finished.

    Attributes:
        results: What the call would have returned for the finished replicates.
        next_start: The `start=` with which to go on. `None` from `run_study`, which goes on from
            its checkpoint.
    """

    def __init__(self, results: Any, next_start: int | None = None) -> None:
        advice = "" if next_start is None else f"; go on with start={next_start}"
        super().__init__(f"finished replicates are in .results{advice}")
        self.results = results
        self.next_start = next_start

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.results, self.next_start)


class Runner:
    """The checked arguments that `replicate`, `summarize` and `run_study` share.

    Attributes:
        key: The study's key.
        indices: The numbers of the replicates.
        workers: The devices and threads.
    """

    def __init__(
        self, fn: Any, key: Array, n: int, start: int, batch_size: int | None, devices: Devices
    ) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function of a key, not {type(fn).__name__}")
        self.key, n, start = as_key(key), as_count(n, "n"), as_count(start, "start", least=0)
        if start + n > 2**32:
            raise ValueError("one key has 2**32 replicates, and start + n is more; use a new key")
        self.indices = range(start, start + n)
        self.workers = Workers(devices)
        self._batch_size = None if batch_size is None else as_count(batch_size, "batch_size")

    @functools.cached_property
    def key_digest(self) -> str:
        return digest_array(self.key)

    def trace(self, fn: Callable[[Array], Any]) -> Closure:
        """Capture what `fn` computes now."""
        return trace_function(fn, jax.ShapeDtypeStruct((), self.key.dtype))

    def choose_batch_size(self, program: Program, worker_count: int = 1) -> int:
        """Return the replicates that a device takes at a time, unless they exceed its memory."""
        n, replicate_bytes = len(self.indices), get_max_array_bytes(program.jaxpr)
        # Powers of two, so that studies of other lengths reuse the compiled chunk.
        worker_share = 1 << (ceil_div(n, worker_count) - 1).bit_length()
        limit = _MAX_CPU_BATCH_SIZE if on_cpu() else _MAX_ACCELERATOR_BATCH_SIZE
        count, device = min(limit, worker_share), self.workers.devices[0]
        size = chunk_size(replicate_bytes, count)
        if device.platform != "cpu":
            # The largest array may belong to a fallback that never runs, and leave the card idle.
            max_size = memory.get_capacity(device) * _ACCELERATOR_MEMORY_FRACTION / replicate_bytes
            size = max(size, min(count, _MIN_ACCELERATOR_BATCH_SIZE, int(max_size)))
        size = min(self._batch_size or size, 2 * n)
        work, remedy = f"a batch of {size:,} replicates", "lower batch_size, or shrink fn"
        memory.check_memory(2 * size * replicate_bytes, work, remedy, device)
        return size

    def compute_outputs(self, closure: Closure, to_host: bool) -> Generator[Any]:
        """Yield consecutive blocks of outputs, with keys as their data. The last one is padded."""
        return self._map_blocks(closure, self.indices, None, to_host)

    def compute_moments(
        self, closure: Closure, edges: tuple[float, ...], skip_count: int = 0
    ) -> Generator[Moments]:
        """Yield the moments of consecutive chunks, after the first `skip_count` replicates."""
        if skip_count == len(self.indices):
            return
        blocks = self._map_blocks(closure, self.indices[skip_count:], encode_edges(edges), True)
        with contextlib.closing(blocks):
            for counts, packed in blocks:
                yield from map(unpack_moments, counts, packed)

    def _map_blocks(
        self, closure: Closure, indices: range, edges: np.ndarray | None, to_host: bool
    ) -> Generator[Any]:
        workers, device_count = self.workers, len(self.workers.devices)
        size = self.choose_batch_size(
            closure.program, workers.concurrent_block_count * device_count
        )
        starts = indices[::size]

        def get_block(index: int) -> np.ndarray:
            """Return each device's first replicate and its number of replicates."""
            first = starts[index * device_count] + size * np.arange(device_count)
            return np.column_stack([first, (indices.stop - first).clip(0, size)]).astype(np.uint32)

        # As plain data, the key is free of the caller's device and mesh.
        shared = np.asarray(jax.random.key_data(self.key)), closure.constants, edges
        compiled = _compile(closure.program, self.key.dtype, size, workers.devices)
        block_count = ceil_div(len(starts), device_count)
        return workers.map(compiled, shared, get_block, block_count, to_host=to_host)

    @contextlib.contextmanager
    def show_progress(
        self, progress: bool | None, total: int, initial: int = 0
    ) -> Iterator[Callable[[int], Any]]:
        """Open a progress bar, and yield the function that advances it."""
        if progress is False or jax.process_index() > 0:
            yield lambda count: None
            return
        from tqdm import tqdm  # Here, so that silent studies run where tqdm isn't installed.

        delay, leave = 0 if progress else _PROGRESS_DELAY_SECONDS, bool(progress)
        with tqdm(total=total, initial=initial, unit="replicate", delay=delay, leave=leave) as bar:
            yield bar.update


def compute_chunk(closure: Closure, key: Array, indices: Array) -> Any:
    """Stack the outputs of the replicates with these indices."""
    program, constants = closure
    return jax.vmap(functools.partial(program, constants))(resample_keys(key, indices))


@functools.lru_cache(maxsize=32)
def _compile(program: Program, key_dtype: Any, size: int, devices: tuple[Any, ...]) -> Any:
    def compute_block(shared: tuple[Array, list[Any], Array | None], block: Array) -> Any:
        key_data, constants, edges = shared
        key = jax.random.wrap_key_data(key_data, dtype=key_dtype)
        (first, count), offsets = block[0], jnp.arange(size, dtype=jnp.uint32)
        outputs = compute_chunk(Closure(program, constants), key, first + offsets)
        if edges is not None:
            return count[None], reduce_outputs(outputs, offsets < count, edges)
        # NumPy has no type for keys.
        return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, outputs)

    return jit_for_devices(compute_block, devices)
