"""The stacked outputs of a random function."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._runtime import memory
from jaxfda._runtime.chunks import map_chunks
from jaxfda._runtime.programs import Closure
from jaxfda._runtime.routes import routed
from jaxfda._runtime.stacking import RowStack
from jaxfda._runtime.tracing import is_compiling, is_key, is_traced
from jaxfda._runtime.workers import Devices
from jaxfda.simulate.runner import Interrupted, Runner, compute_chunk


def replicate(
    fn: Callable[[Array], Any],
    key: Array,
    n: int,
    *,
    start: int = 0,
    batch_size: int | None = None,
    devices: Devices = None,
    progress: bool | None = None,
) -> Any:
    """Stack `fn(jax.random.fold_in(key, start + i))` for i below `n`.

    The results don't depend on the batch size, the devices or the hosts, beyond rounding, and they
    stay on the device. Each call reads the current values of the variables that `fn` uses. It
    compiles only if the operations or their shapes have changed.

    Args:
        fn: A pure JAX function from a key to any pytree of arrays.
        key: The study's key.
        n: The number of replicates.
        start: The number of the first replicate, to extend or resume a study.
        batch_size: The replicates that a device takes at a time. By default, as many as fit the
            cache of a CPU or keep a GPU busy.
        devices: A list of devices or a number of local ones. By default, that of
            `jax.default_device`, or else all local ones. Pass `jax.devices()` on every host to use
            all hosts of `jax.distributed`.
        progress: Whether to show a progress bar. By default, one appears after five seconds.

    Raises:
        Interrupted: On Ctrl-C. It holds the finished replicates.
        MemoryError: If the results can't fit in memory. `summarize` keeps none.

    Examples:
        >>> import jax
        >>> from jaxfda import simulate
        >>> simulate.replicate(lambda key: jax.random.normal(key, (3,)), jax.random.key(0), 5).shape
        (5, 3)
    """
    runner = Runner(fn, key, n, start, batch_size, devices)
    if not is_compiling() and not is_traced(runner.key):
        with runner.workers.activate():
            closure = _trace_within_memory(runner, fn)
            if not is_traced(closure.constants):
                return _replicate_eagerly(runner, closure, progress)
    return _replicate_under_transform(runner, fn)


def _trace_within_memory(runner: Runner, fn: Callable[[Array], Any]) -> Closure:
    closure, n = runner.trace(fn), len(runner.indices)
    needed = 2 * n * memory.size_of(closure.program.output_shapes)
    remedy = "use simulate.summarize, or return less"
    memory.check_memory(needed, f"{n:,} replicates", remedy, runner.workers.devices[0])
    return closure


@routed
def _replicate_under_transform(runner: Runner, fn: Callable[[Array], Any]) -> Any:
    closure = _trace_within_memory(runner, fn)
    indices = np.uint32(runner.indices.start) + jnp.arange(len(runner.indices), dtype=jnp.uint32)
    size = runner.choose_batch_size(closure.program)
    return map_chunks(functools.partial(compute_chunk, closure, runner.key), indices, size)


def _replicate_eagerly(runner: Runner, closure: Closure, progress: bool | None) -> Any:
    shapes, n = closure.program.output_shapes, len(runner.indices)
    stack = RowStack(runner.workers, n)

    def restore_keys(rows: Array, like: Any) -> Array:
        return jax.random.wrap_key_data(rows, dtype=like.dtype) if is_key(like) else rows

    def get_results() -> Any:
        if not stack.row_count:
            return jax.tree.map(lambda like: jnp.zeros((0, *like.shape), like.dtype), shapes)
        return jax.tree.map(restore_keys, stack.join(), shapes)

    blocks = runner.compute_outputs(closure, stack.is_on_host)
    try:
        with runner.show_progress(progress, n) as advance, contextlib.closing(blocks):
            for block in blocks:
                advance(stack.append(block))
    except KeyboardInterrupt:
        raise Interrupted(get_results(), runner.indices.start + stack.row_count) from None
    return get_results()
