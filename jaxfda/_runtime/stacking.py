"""Blocks of output joined along their first axis, on the device that computed them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxfda._runtime.memory import empty_rows
from jaxfda._runtime.workers import Workers


class RowStack:
    """Collects the first `capacity` rows of consecutive blocks, which are pytrees of arrays.

    Attributes:
        is_on_host: Whether blocks should arrive as NumPy arrays.
        row_count: The rows collected so far.
    """

    def __init__(self, workers: Workers, capacity: int) -> None:
        self.is_on_host, self.row_count = workers.route == "cpu", 0
        self._device, self._capacity = workers.devices[0], capacity
        self._blocks: list[Any] = []

    def append(self, block: Any) -> int:
        """Add a block, and return the number of its rows that were kept."""
        leaves, start = jax.tree.leaves(block), self.row_count
        count = min([self._capacity - start, *map(len, leaves)])
        if not self.is_on_host:
            trimmed = jax.tree.map(lambda x: x if len(x) == count else x[:count], block)
            self._blocks.append(jax.device_put(trimmed, self._device))
        else:
            # A CPU's blocks are tiny, so one buffer takes less memory than a list of them.
            self._blocks = self._blocks or [jax.tree.map(self._allocate, block)]
            for buffer, part in zip(jax.tree.leaves(self._blocks), leaves, strict=True):
                buffer[start : start + count] = part[:count]
        self.row_count += count
        return count

    def join(self) -> Any:
        """Return the rows collected so far, as JAX arrays."""
        with jax.default_device(self._device):
            return jax.tree.map(self._join_leaf, *self._blocks)

    def _allocate(self, part: np.ndarray) -> np.ndarray:
        return empty_rows(self._capacity, part.shape[1:], part.dtype)

    def _join_leaf(self, *parts: Any) -> Any:
        whole = parts[0] if len(parts) == 1 else jnp.concatenate(parts)
        return jax.device_put(whole if len(whole) == self.row_count else whole[: self.row_count])
