"""The Hilbert space of the curves, as a map R into Euclidean space: ⟨f, g⟩ = Rf · Rg."""

import itertools
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.results import Record, static


def split(values: Array, sizes: tuple[int, ...], axis: int = -1) -> list[Array]:
    """Consecutive groups of these sizes."""
    return jnp.split(values, list(itertools.accumulate(sizes[:-1])), axis)


class Space(Record):
    """The sum of one L² or Sobolev space for each curve of a row.

    Attributes:
        grids: Each curve's points in the caller's order, or `None` for the mean over its points.
        sizes: Each curve's number of points.
        sobolev: How many derivatives the inner product takes.
    """

    grids: tuple[Array | None, ...]
    sizes: tuple[int, ...] = static()
    sobolev: int = static()

    @property
    def widths(self) -> tuple[int, ...]:
        """Each curve's number of coordinates after `embed`."""
        return tuple(sum(size - order for order in range(self.sobolev + 1)) for size in self.sizes)

    def embed(self, x: Array) -> Array:
        """Rx for curves (..., p): their weighted values, then their weighted derivatives."""
        curves = zip(split(x, self.sizes), self.grids, strict=True)
        return jnp.concatenate([part for c in curves for part in self._embed_curve(*c)], axis=-1)

    def restore(self, z: Array) -> Array:
        """The curves (..., p) whose embedding is z. The weighted values alone determine them."""
        curves = zip(split(z, self.widths), self.grids, self.sizes, strict=True)
        parts = [_scaled(z[..., :size], 1 / _root_weights(grid, size)) for z, grid, size in curves]
        return jnp.concatenate(parts, axis=-1)

    def magnitudes(self, x: Array) -> Array:
        """The squared norm (n, curves) of the curves' rounding errors, in units of eps²."""
        columns = []
        for curve, grid in zip(split(x, self.sizes), self.grids, strict=True):
            size = curve.shape[-1]
            ranks = (
                np.arange(size) if grid is None or not self.sobolev else grid.argsort().argsort()
            )
            zigzag = jnp.asarray(1 - 2 * (ranks % 2), x.dtype)
            gain = sum((part**2).sum() for part in self._embed_curve(zigzag, grid))
            columns.append((curve**2).mean(axis=-1) * gain)
        return jnp.stack(columns, axis=-1)

    def has_valid_grids(self) -> Array:
        gaps = [jnp.diff(grid[jnp.argsort(grid)]) for grid in self.grids if grid is not None]
        return jnp.array([jnp.all((gap > 0) & jnp.isfinite(gap)) for gap in gaps], bool).all()

    def _embed_curve(self, values: Array, grid: Array | None) -> Iterator[Array]:
        size = values.shape[-1]
        yield _scaled(values, _root_weights(grid, size))
        if not self.sobolev:
            return
        if grid is None:
            nodes = jnp.linspace(0, 1, size)
        else:
            nodes, values = jnp.sort(grid), values[..., jnp.argsort(grid)]
        span = nodes[-1] - nodes[0]
        for _ in range(self.sobolev):
            values = _scaled(jnp.diff(values), span / jnp.diff(nodes))
            nodes = (nodes[1:] + nodes[:-1]) / 2
            yield _scaled(values, _root_weights(None if grid is None else nodes, len(nodes)))


def _root_weights(grid: Array | None, size: int) -> Array:
    """The roots of the trapezoid weights, in the grid's own order."""
    if grid is None:
        return jnp.full(size, size**-0.5)
    order = jnp.argsort(grid)
    gaps = jnp.pad(jnp.diff(grid[order]), 1)
    return jnp.zeros_like(grid).at[order].set(jnp.sqrt((gaps[1:] + gaps[:-1]) / 2))


def _scaled(values: Array, factors: Array) -> Array:
    return values * jnp.broadcast_to(factors.astype(values.dtype), values.shape)
