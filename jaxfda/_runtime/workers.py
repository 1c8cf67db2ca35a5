"""The execution of a compiled function on blocks of work, over cores, devices and hosts."""

import collections
import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxfda._runtime.chunks import ceil_div
from jaxfda._runtime.limits import count_cores
from jaxfda._runtime.memory import keep_scratch_memory, size_of
from jaxfda._runtime.routes import get_devices, get_route, use_route

type Devices = Sequence[Any] | int | None
"""A list of JAX devices, how many local ones to use, or `None` for the default ones."""

_AXIS = "replicates"
_ROWS, _REPLICATED = PartitionSpec(_AXIS), PartitionSpec()
_ACCELERATOR_THREADS = 2
"""A loop blocks the thread that launched it, so a second thread queues the next block."""
_MIN_EXCHANGE_INTERVAL_SECONDS = 0.25
_MAX_EXCHANGE_BYTES = 2**24


class _ThreadPools(threading.local):
    """Pools that are kept, since starting threads costs a short batch a fifth of its time.

    Each calling thread has its own, so a job's callback never queues behind that job.
    """

    def __init__(self) -> None:
        self.get_pool = functools.cache(ThreadPoolExecutor)


_POOLS = _ThreadPools()


class Workers:
    """The devices of one call, and the threads that feed them.

    Hosts take blocks in turn, and each block is split between its host's devices. XLA leaves the
    cores of a CPU idle on small arrays, so there each core runs a block of its own.

    Attributes:
        devices: This host's devices.
        host_count: The number of hosts.
        route: The route for these devices.
        thread_count: The blocks that this host runs at a time.
    """

    def __init__(self, devices: Devices, *arguments: Any) -> None:
        """With `devices=None`, the work follows any of `arguments` that is on a given device."""
        chosen = _as_devices(devices, arguments)
        self.devices = tuple(d for d in chosen if d.process_index == jax.process_index())
        self.host_count = len({device.process_index for device in chosen})
        self.route = get_route(self.devices[0])
        self.thread_count = _ACCELERATOR_THREADS
        if self.devices[0].platform == "cpu":
            self.thread_count = ceil_div(count_cores(), len(self.devices))
            keep_scratch_memory()

    @functools.cached_property
    def concurrent_block_count(self) -> int:
        """The number of blocks that keeps every core of every host busy."""
        count = self.thread_count if self.route == "cpu" else 1
        if self.host_count == 1:
            return count
        return int(multihost_utils.process_allgather(np.int32(count)).sum())

    @property
    def is_main_host(self) -> bool:
        return self.host_count == 1 or jax.process_index() == 0

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Trace for these devices, whatever mesh the caller has set."""
        has_mesh = not jax.sharding.get_abstract_mesh().empty
        with jax.set_mesh(None) if has_mesh else contextlib.nullcontext(), use_route(self.route):
            yield

    def map(
        self,
        function: Any,
        shared: Any,
        get_block: Callable[[int], Any],
        block_count: int,
        *,
        to_host: bool,
    ) -> Generator[Any]:
        """Yield `function(shared, get_block(index))` for each index in order, on every host.

        `function` is from `jit_for_devices`, and all blocks have one shape. With `to_host`, the
        outputs are NumPy arrays.
        """
        if self.host_count == 1:
            yield from self._run(function, shared, map(get_block, range(block_count)), to_host)
            return
        # Every host runs equally many blocks, so the last one may be repeated.
        stop = ceil_div(block_count, self.host_count) * self.host_count
        indices = range(jax.process_index(), stop, self.host_count)
        blocks = (get_block(min(index, block_count - 1)) for index in indices)
        with contextlib.closing(self._run(function, shared, blocks, to_host=True)) as outputs:
            yield from itertools.islice(_exchange_outputs(outputs), block_count)

    def _run(
        self, function: Any, shared: Any, blocks: Iterable[Any], to_host: bool
    ) -> Generator[Any]:
        shared = self._transfer(shared, _REPLICATED)
        transferred = (self._transfer(block, _ROWS) for block in blocks)
        first = next(transferred)
        # JAX's configuration contexts don't reach other threads.
        executable = function.lower(shared, first).compile()
        has_x64 = jax.enable_x64.value

        def execute(block: Any) -> Any:
            with jax.enable_x64(has_x64):
                output = executable(shared, block)
            return jax.device_get(output) if to_host else jax.block_until_ready(output)

        pool, pending = _POOLS.get_pool(self.thread_count), collections.deque[Future[Any]]()
        try:
            for block in itertools.chain([first], transferred):
                pending.append(pool.submit(execute, block))
                if len(pending) > 2 * self.thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()

    def _transfer(self, tree: Any, spec: PartitionSpec) -> Any:
        if len(self.devices) > 1:
            return jax.device_put(tree, NamedSharding(Mesh(np.array(self.devices), _AXIS), spec))
        # A NumPy block follows the shared arguments to their device faster than `device_put`.
        is_numpy = spec == _ROWS and all(isinstance(x, np.ndarray) for x in jax.tree.leaves(tree))
        return tree if is_numpy else jax.device_put(tree, self.devices[0])


def jit_for_devices(function: Callable[[Any, Any], Any], devices: tuple[Any, ...]) -> Any:
    """Compile `function(shared, block)`, with the block's rows split between local devices."""
    if len(devices) == 1:
        sharding = jax.sharding.make_single_device_sharding(devices[0])
        return jax.jit(function, in_shardings=sharding, out_shardings=sharding)

    def compute_shard(*arguments: Any) -> Any:
        # JAX 0.11's partitioner crashes if an empty input is used.
        return function(
            *jax.tree.map(lambda x: x if x.size else jnp.zeros(x.shape, x.dtype), arguments)
        )

    specs: dict[str, Any] = {"in_specs": (_REPLICATED, _ROWS), "out_specs": _ROWS}
    mesh = Mesh(np.array(devices), _AXIS)
    return jax.jit(jax.shard_map(compute_shard, mesh=mesh, check_vma=False, **specs))


def _as_devices(devices: Devices, arguments: Any) -> Sequence[Any]:
    if devices is None:
        return get_devices(arguments)
    if isinstance(devices, int):
        defaults = get_devices(arguments)
        others = (d for d in jax.local_devices(backend=defaults[0].platform) if d not in defaults)
        local = [*defaults, *others]
        if not 1 <= devices <= len(local):
            raise ValueError(f"devices must be between 1 and {len(local)}, not {devices}")
        return local[:devices]
    if not isinstance(devices, Sequence) or not all(isinstance(d, jax.Device) for d in devices):
        raise TypeError("devices must be a list such as jax.devices(), or a number of devices")
    if not devices:
        raise ValueError("devices is empty")
    if len(set(devices)) < len(devices) or len({device.platform for device in devices}) > 1:
        raise ValueError(f"devices must be distinct and of one platform, not {list(devices)}")
    counts = collections.Counter(device.process_index for device in devices)
    is_balanced = len(counts) == jax.process_count() and len(set(counts.values())) == 1
    if set(counts) != {jax.process_index()} and not is_balanced:
        raise ValueError("devices must be this host's own, or equally many of every host")
    return devices


def _exchange_outputs(outputs: Iterator[Any]) -> Iterator[Any]:
    """Yield all hosts' outputs in turn. Short blocks are exchanged in groups, to limit waiting."""
    group_size, start = 1, time.monotonic()
    while group := list(itertools.islice(outputs, group_size)):
        stacked = jax.tree.map(lambda *parts: np.stack(parts), *group)
        is_early = np.bool_(time.monotonic() - start < _MIN_EXCHANGE_INTERVAL_SECONDS)
        gathered, are_early = multihost_utils.process_allgather((stacked, is_early))
        start = time.monotonic()
        for index, host in np.ndindex(len(group), len(are_early)):
            yield jax.tree.map(lambda x, at=(host, index): x[at], gathered)
        if are_early.all() and size_of(stacked) < _MAX_EXCHANGE_BYTES:
            group_size *= 2
