"""The choice of an eigensolver for a batch, and one order and sign for all their answers."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxfda._runtime.chunks import chunk_size, map_chunks
from jaxfda._runtime.loops import get_unroll_factor
from jaxfda._runtime.routes import Route, get_route, on_cpu, pin_route
from jaxfda.linalg import lapack
from jaxfda.linalg.jacobi import jacobi_eigh
from jaxfda.linalg.shifted_qr import qr_eigh
from jaxfda.linalg.signs import leading_signs

type Solver = Callable[[Array], tuple[Array, Array]]

_LEAST_LANES = 256
"""A smaller batch doesn't repay the compilation of a solver that works on all lanes at once."""
_MOST_FOR_JACOBI = 8
_MOST_FOR_QR = 24
"""QR runs on one core. Beyond this size, JAX 0.12's LAPACK batches on two cores are quicker."""
_MOST_FOR_QR_ON_ONE_CORE = 64
"""Beyond this size, LAPACK is as quick on each core."""


def solve_batch(a: Array) -> tuple[Array, Array]:
    """Of the symmetric parts of (..., q, q), as `eigh` gives them but with no derivative."""
    return _build_batch_solver(get_route())(a)


@functools.cache
def _build_batch_solver(route: Route) -> Solver:
    """`vmap` hands the solver the whole batch, since its size picks the method."""
    solve = custom_vmap(pin_route(route, lambda a: _solve(a, _MOST_FOR_QR)))
    solve.def_vmap(lambda size, batched, a: (solve(a), (True, True)))
    return solve


def solve_on_one_core(a: Array) -> tuple[Array, Array]:
    """`solve_batch`, where the other cores are busy with batches of their own."""
    return _solve(a, _MOST_FOR_QR_ON_ONE_CORE)


def _solve(a: Array, most_for_qr: int) -> tuple[Array, Array]:
    q = a.shape[-1]
    batch = a.reshape(-1, q, q)
    if len(batch) <= 1:
        return _by_library(a)
    solve, size = _plan(q, len(batch), a.itemsize, most_for_qr)
    values, vectors = map_chunks(solve, batch, size)
    return values.reshape(a.shape[:-1]), vectors.reshape(a.shape)


def _plan(q: int, count: int, itemsize: int, most_for_qr: int) -> tuple[Solver, int]:
    """The solver, and how many matrices it takes at a time.

    The factors count its working copies of a matrix. QR's operations are so short that below 64
    lanes their dispatch costs more than leaving the cache does.
    """
    matrix_bytes, is_many = q * q * itemsize, q > 1 and count >= _LEAST_LANES
    if is_many and q <= _MOST_FOR_JACOBI:
        return functools.partial(_in_lanes, jacobi_eigh), chunk_size(6 * matrix_bytes, count)
    # On a GPU, each trip of the QR algorithm's many short loops would wait for the host.
    if is_many and q <= most_for_qr and on_cpu():
        return functools.partial(_in_lanes, qr_eigh), chunk_size(5 * matrix_bytes, count, least=64)
    return _by_library, chunk_size(12 * matrix_bytes, count)


def _in_lanes(solve: Solver, a: Array) -> tuple[Array, Array]:
    lanes, limits = jnp.moveaxis(a, 0, -1), np.finfo(a.dtype)
    largest = jnp.abs(lanes).max(axis=(0, 1)).clip(limits.tiny, 1 / limits.tiny)
    # A power of two scales exactly.
    scale = lax.reduce_precision(largest, limits.nexp, 0)[None]
    lanes = lanes / scale[None]
    values, vectors = solve((lanes + lanes.swapaxes(0, 1)) / 2)
    spoiler = _spoiler(values, axis=0)
    vectors *= leading_signs(vectors, axis=1) * spoiler[None]
    order = _descending_order(values).T
    return (
        jnp.take_along_axis((values * scale * spoiler).T, order, axis=1, mode="clip"),
        jnp.take_along_axis(vectors.T, order[:, None], axis=2, mode="clip"),
    )


def _descending_order(values: Array) -> Array:
    """Along the first axis, by counting, since XLA's sort is slow on short rows."""
    places = jnp.arange(len(values), dtype=jnp.int32)[:, None]

    def count(ranks: Array, other: tuple[Array, Array]) -> tuple[Array, None]:
        place, value = other[0], other[1][None]
        return ranks + jnp.where(place[None] < places, value >= values, value > values), None

    def put(order: Array, other: tuple[Array, Array]) -> tuple[Array, None]:
        place, rank = other
        return jnp.where(rank[None] == places, place[None], order), None

    zeros = jnp.zeros_like(values, jnp.int32)
    ranks, _ = lax.scan(count, zeros, (places, values), unroll=get_unroll_factor())
    return lax.scan(put, zeros, (places, ranks), unroll=get_unroll_factor())[0]


def _spoiler(values: Array, axis: int) -> Array:
    """A factor of 1, or NaN for a matrix with any eigenvalue that isn't finite."""
    return 1 + (0 * values).sum(axis, keepdims=True)


def _by_library(a: Array) -> tuple[Array, Array]:
    values, vectors = lapack.descending_eigh(a / 2 + a.mT / 2)
    spoiler = _spoiler(values, axis=-1)
    return values * spoiler, vectors * (leading_signs(vectors) * spoiler[..., None])
