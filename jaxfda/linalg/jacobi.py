"""Cyclic Jacobi for large batches of tiny symmetric matrices.

Each matrix entry is an array over the batch, so a rotation is a few vector operations.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.numerics import epsilon
from jaxfda._runtime.loops import iterate

type Entries = dict[tuple[int, int], Array]
type State = tuple[Entries, list[Array]]

_MAX_SWEEPS = 30


def jacobi_eigh(a: Array) -> tuple[Array, Array]:
    """Eigenvalues (q, L) and eigenvectors in rows, unsorted, of (q, q, L) scaled to order one."""
    q = len(a)
    entries = {(i, j): a[i, j] for i in range(q) for j in range(i, q)}
    vectors = [jnp.broadcast_to(unit[:, None], a[0].shape) for unit in jnp.eye(q, dtype=a.dtype)]

    def is_unfinished(carry: tuple[Array, State]) -> Array:
        rounds, (entries, _) = carry
        off_diagonal = sum(value**2 for (i, j), value in entries.items() if i != j)
        return (rounds < _MAX_SWEEPS * q) & jnp.any(off_diagonal > (q * epsilon(a)) ** 2)

    def advance(carry: tuple[Array, State]) -> tuple[Array, State]:
        # Two rounds a trip spare XLA a copy of the state.
        return carry[0] + 2, _round(_round(carry[1]))

    start = jnp.int32(0), (entries, vectors)
    _, (entries, vectors) = iterate(is_unfinished, advance, start, stride=q // 2)
    return jnp.stack([entries[i, i] for i in range(q)]), jnp.stack(vectors)


def _round(state: State) -> State:
    """Rotate disjoint pairs, then move the indices on as in a round-robin tournament."""
    entries, vectors = dict(state[0]), list(state[1])
    q = len(vectors)

    def at(i: int, j: int) -> tuple[int, int]:
        return min(i, j), max(i, j)

    for i in range(q // 2):
        j = q - 1 - i
        tan = tangent(entries[i, i], entries[j, j], entries[i, j])
        cos = 1 / jnp.sqrt(1 + tan**2)
        sin = tan * cos
        entries[i, i] -= tan * entries[i, j]
        entries[j, j] += tan * entries[i, j]
        entries[i, j] = jnp.zeros_like(tan)
        for k in sorted(set(range(q)) - {i, j}):
            left, right = entries[at(k, i)], entries[at(k, j)]
            entries[at(k, i)], entries[at(k, j)] = (
                cos * left - sin * right,
                sin * left + cos * right,
            )
        left, right = vectors[i], vectors[j]
        vectors[i], vectors[j] = cos * left - sin * right, sin * left + cos * right

    seats = [*range(1, q), 0] if q % 2 else [0, *range(2, q), 1]
    return {(i, j): entries[at(seats[i], seats[j])] for i, j in entries}, [
        vectors[i] for i in seats
    ]


def tangent(first: Array, second: Array, off_diagonal: Array) -> Array:
    """The tangent of the smaller angle that diagonalises a 2 × 2 block."""
    half_gap = (second - first) / 2
    # The floor keeps the angle small where the squares underflow.
    radius = jnp.sqrt(half_gap**2 + off_diagonal**2 + np.finfo(first.dtype).tiny)
    return off_diagonal / (half_gap + jnp.where(half_gap < 0, -radius, radius))
