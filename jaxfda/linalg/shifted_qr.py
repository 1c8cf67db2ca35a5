"""The symmetric QR algorithm for large batches of small matrices, lanes last.

All lanes sweep together, each with Wilkinson's shift for its own lowest unfinished block. A
rotation is then a few vector operations, where LAPACK waits on one square root after another.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon
from jaxfda._runtime.xla_workarounds import row, with_row
from jaxfda.linalg.householder import negligible, tridiagonalise
from jaxfda.linalg.jacobi import tangent

_MAX_SWEEPS = 30
"""For each eigenvalue. Two or three are usual."""


class _Reduced(NamedTuple):
    """Tridiagonal matrices, and the basis that makes them so."""

    diagonal: Array
    above: Array
    """(q + 1, L): entry i joins rows i − 1 and i. It is exactly 0 where it is negligible."""
    basis: Array

    @property
    def last_open(self) -> Array:
        """Each lane's last row that is joined to the one above, or 0."""
        return _last_where(self.above != 0)

    @property
    def first_open(self) -> Array:
        """The first row of the block that ends there."""
        places = jnp.arange(len(self.above), dtype=jnp.int32)[:, None]
        return _last_where((self.above == 0) & (places <= self.last_open[None]))


def _last_where(holds: Array) -> Array:
    places = jnp.arange(len(holds), dtype=jnp.int32)[:, None]
    return jnp.where(holds, places, 0).max(axis=0)


def qr_eigh(a: Array) -> tuple[Array, Array]:
    """Eigenvalues (q, L) and eigenvectors in rows, unsorted, of (q, q, L) scaled to order one."""
    # Room at the top of the floats' range, spent on keeping small entries from underflow.
    lift = 2.0 ** (np.finfo(a.dtype).maxexp // 4)
    diagonal, beside, basis = tridiagonalise(a * lift)
    start = _Reduced(diagonal, jnp.pad(_deflated(beside, diagonal[1:]), ((1, 1), (0, 0))), basis)
    type State = tuple[Array, Array, _Reduced, Array]

    def sweep_twice(state: State) -> State:
        # There and back between two arrays: XLA would copy one that is both read and written.
        # The spare's rows past `last` are stale, but only ever meet a sine of 0.
        sweeps, last, reduced, spare = state
        halfway = _sweep(reduced, last, spare)
        reduced = _sweep(halfway, last, reduced.basis)
        return sweeps + 2, reduced.last_open.max(), reduced, halfway.basis

    _, _, reduced, _ = lax.while_loop(
        lambda state: (state[0] < _MAX_SWEEPS * len(a)) & (state[1] > 0),
        sweep_twice,
        (jnp.int32(0), start.last_open.max(), start, jnp.zeros_like(basis)),
    )
    # The roundings of hundreds of rotations add up in the vectors' lengths.
    vectors = reduced.basis / jnp.linalg.norm(reduced.basis, axis=1, keepdims=True)
    return jnp.where(reduced.last_open[None] > 0, jnp.nan, reduced.diagonal / lift), vectors


def _sweep(old: _Reduced, last: Array, spare: Array) -> _Reduced:
    """T − shift = QR becomes RQ + shift, in rows 0 to `last`. The new basis overwrites `spare`."""
    shift, first_open, last_open = _wilkinson_shift(old), old.first_open, old.last_open
    type State = tuple[Array, Array, Array, Array, _Reduced]

    def shift_at(i: Array | int) -> Array:
        """Its rounding would swamp another block in smaller units."""
        return jnp.where((first_open <= i) & (i <= last_open), shift, 0)

    def rotate(i: Array, state: State) -> State:
        pivot, last_cos, last_sin, vector, new = state
        joint, entry, next_vector = (row(x, i + 1) for x in (old.above, old.diagonal, old.basis))
        is_split = joint == 0
        radius = jnp.sqrt(pivot**2 + joint**2)
        cos, sin = jnp.where(is_split, 1, pivot / radius), jnp.where(is_split, 0, joint / radius)
        next_pivot = cos * (entry - shift_at(i + 1)) - sin * last_cos * joint
        new_entry = last_cos * pivot + jnp.where(is_split, shift_at(i), entry - cos * next_pivot)
        new_joint = _deflated(last_sin * jnp.where(is_split, pivot, radius), new_entry)
        new = _Reduced(
            with_row(new.diagonal, i, new_entry),
            with_row(new.above, i, new_joint),
            with_row(new.basis, i, cos[None] * vector + sin[None] * next_vector),
        )
        return next_pivot, cos, sin, cos[None] * next_vector - sin[None] * vector, new

    unturned = jnp.ones_like(shift), jnp.zeros_like(shift)
    start = old.diagonal[0] - shift_at(0), *unturned, old.basis[0], old._replace(basis=spare)
    swept: _Reduced = lax.fori_loop(jnp.int32(0), last + 1, rotate, start)[-1]
    return swept


def _wilkinson_shift(reduced: _Reduced) -> Array:
    """The eigenvalue of the last open 2 × 2 block that is nearer to its last entry."""
    last = reduced.last_open[None]

    def pick(values: Array, places: Array) -> Array:
        return jnp.take_along_axis(values, places, axis=0, mode="clip")[0]

    joint, entry = pick(reduced.above, last), pick(reduced.diagonal, last)
    shift = entry + joint * tangent(pick(reduced.diagonal, last - 1), entry, joint)
    # With no shift, a finished lane passes through a sweep exactly.
    return jnp.where(joint == 0, 0, shift)


def _deflated(joints: Array, entries: Array) -> Array:
    """Judged beside their rows' entries, so that a matrix graded downward keeps its tail."""
    least = epsilon(joints) * jnp.abs(entries) + negligible(joints)
    return jnp.where(jnp.abs(joints) > least, joints, 0)
