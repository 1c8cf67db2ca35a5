"""All eigenpairs of a covariance that a few components dominate, with a sketch of its rows.

Curves that were simulated from a few terms, or smoothed in a basis, leave most of a fine grid's
dimensions to rounding. The sketch then is the answer. If they have faint noise too, as from being
saved with six decimals, it guides the full decomposition. `short` and `floor` are as in `gram`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._runtime.routes import on_cpu
from jaxfda._runtime.xla_workarounds import inner, transposed, unless
from jaxfda.flr import gram
from jaxfda.flr.gram import Pairs
from jaxfda.linalg import lapack

_LEAST_SIZE = 80
_LEAST_WIDTH = 64
"""Where the matrix is at least twice as large."""
_LEAST_SPARE = 4
"""A sketch with fewer rows beyond the rank magnifies rounding too much."""
_FAINT_PIVOT = 1e-13
"""The squared pivots of noise that one `eigh` can't resolve. float32 has too few digits to gain."""
_LEAST_HEAD_RATIO = 1e5
"""A component this far above the missed variance has an accurate direction in the sketch."""
_MOST_MISSED_FLOORS = 4
"""The floor is for one component, and rounding spreads what is missed over hundreds. So a
component within twice the floor's standard deviation may count as rounding too."""


class _Sketch(NamedTuple):
    """The SVD of the data within random combinations of its rows."""

    values: Array
    left: Array
    """In rows, like `right`."""
    right: Array
    missed: Array
    """The variance outside those combinations."""


def all_pairs(short: Array, floor: Array, is_tall: bool) -> Pairs:
    """Those of `gram.all_pairs`, which runs unless a sketch holds all but rounding."""
    size = len(short)
    # A small matrix doesn't repay the compilation, and a GPU can't batch the SVD.
    if size < _LEAST_SIZE or not on_cpu():
        return gram.all_pairs(short, floor, is_tall)
    width = min(max(_LEAST_WIDTH, size // 8), size // 2)
    draw = functools.partial(_sketch, width=width)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(draw, short))
    untried = zeros._replace(missed=jnp.full_like(floor, jnp.inf))
    faint = jnp.maximum(floor, _FAINT_PIVOT) if short.dtype == np.float64 else floor
    sketch = unless(_seems_full(short, width, faint), untried, draw, short)

    def in_full(short: Array) -> Pairs:
        is_steep = sketch.values[0] > _LEAST_HEAD_RATIO * sketch.missed
        flatten = functools.partial(_flattened_gram, sketch)
        guide = unless(~is_steep, short @ short.T, flatten, short)
        return gram.guided_pairs(short, guide, is_steep, floor, is_tall)

    vectors = sketch.left if is_tall else sketch.right
    pairs = jnp.pad(sketch.values, (0, size - width)), jnp.pad(vectors, ((0, size - width), (0, 0)))
    return unless(sketch.missed <= _MOST_MISSED_FLOORS * floor, pairs, in_full, short)


def _seems_full(short: Array, width: int, faint: Array) -> Array:
    """Whether a sum of square blocks has about full rank, which is far cheaper than a sketch.

    In a single block, constant points or rows of weight zero would pass for a low rank.
    """
    rows, columns = (
        np.linspace(0, length - width, min(length // width, 4), dtype=int) for length in short.shape
    )
    blocks = [short[i : i + width, j : j + width] for i in rows for j in columns]
    pivots = lapack.pivots(functools.reduce(jnp.add, blocks))
    return jnp.count_nonzero(pivots**2 <= faint) < _LEAST_SPARE


def _sketch(short: Array, width: int) -> _Sketch:
    mixing = np.random.default_rng(0).normal(size=(width, len(short))).astype(short.dtype)
    basis = transposed(lapack.orthonormal_basis((mixing @ short).T))
    coordinates = short @ basis.T
    rest = (short - coordinates @ basis).ravel()
    left, singular, right = lapack.svd(coordinates)
    return _Sketch(singular**2, transposed(left), right @ basis, inner(rest, rest)[0])


def _flattened_gram(sketch: _Sketch, short: Array) -> Array:
    """With the components that tower over the noise lowered, so that one `eigh` resolves it too."""
    level = _LEAST_HEAD_RATIO * sketch.missed
    head = jnp.where(sketch.values[:, None] > level, sketch.left, 0)
    rest = short
    for _ in range(2):  # The first projection's rounding can be as large as the noise.
        rest -= transposed(head) @ (head @ rest)
    # Distinct and descending, so that they keep their directions and their order.
    lowered = level * jnp.linspace(3, 2, len(head), dtype=short.dtype)
    return rest @ rest.T + (transposed(head) * lowered[None]) @ head
