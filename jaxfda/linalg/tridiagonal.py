"""The leading eigenpairs of many small tridiagonal matrices, lanes last.

Every eigenvalue of every lane is bisected at once. For a few pairs of a Lanczos matrix, that is
several times faster than LAPACK on each lane.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon
from jaxfda._runtime.loops import get_unroll_factor


def leading_pairs(diagonal: Array, beside: Array, count: int) -> tuple[Array, Array]:
    """Of positive semidefinite matrices, from their entries (m, L) and (m − 1, L).

    Returns:
        Descending eigenvalues (count, L), and unit vectors (m, count, L). A vector is accurate
        where its first entry isn't tiny, so the caller must check what it makes of them.
    """
    bound = diagonal.max(axis=0) + 2 * jnp.abs(beside).max(axis=0) + np.finfo(diagonal.dtype).tiny
    diagonal, beside = diagonal / bound, jnp.pad(beside / bound, ((0, 1), (0, 0)))
    # The floor keeps 0/0 out of the pivots.
    rows = diagonal, jnp.maximum(beside**2, epsilon(beside) ** 4)
    values = _bisect(rows, count)

    def keep_pivot(below: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        pivot = _pivot(below, row, values)
        pivot = jnp.where(pivot == 0, epsilon(pivot) ** 2 * values, pivot)
        return pivot, pivot

    def next_entry(entry: Array, ratio: Array) -> tuple[Array, Array]:
        return entry * ratio, entry

    # With a first entry of 1, the pivots solve every equation but the first.
    ones, unroll = jnp.ones_like(values), get_unroll_factor()
    _, pivots = lax.scan(keep_pivot, ones, rows, reverse=True, unroll=unroll)
    ratios = -beside[:, None] / jnp.roll(pivots, -1, axis=0)
    _, vectors = lax.scan(next_entry, ones, ratios, unroll=unroll)
    return values * bound, vectors * lax.rsqrt((vectors**2).sum(axis=0))


def _pivot(below: Array, row: tuple[Array, Array], shifts: Array) -> Array:
    """The next pivot of T − shift, eliminating from the last row up."""
    return row[0] - shifts - row[1] / below


def _bisect(rows: tuple[Array, Array], count: int) -> Array:
    """Eigenvalues in [eps², 1], on a log scale so that a graded matrix keeps its small ones.

    As many lie above a shift as its pivots are positive.
    """
    dtype, n_lanes = rows[0].dtype, rows[0].shape[1]
    unroll = get_unroll_factor(fills_cpu=n_lanes >= 16)
    ranks = jnp.arange(count, dtype=dtype)[:, None]

    def halve(shifts: Array, factor: Array) -> tuple[Array, None]:
        def tally(
            state: tuple[Array, Array], row: tuple[Array, Array]
        ) -> tuple[tuple[Array, Array], None]:
            pivot = _pivot(state[0], row, shifts)
            return (pivot, state[1] + (pivot >= 0)), None

        start = jnp.ones_like(shifts), jnp.zeros_like(shifts)
        (_, n_above), _ = lax.scan(tally, start, rows, reverse=True, unroll=unroll)
        return shifts * jnp.where(n_above > ranks, factor, 1 / factor), None

    eps = epsilon(ranks)
    factors = (1 / eps) ** 0.5 ** np.arange(1, np.finfo(dtype).nmant + 7)
    return lax.scan(halve, jnp.full((count, n_lanes), eps, dtype), jnp.asarray(factors, dtype))[0]
