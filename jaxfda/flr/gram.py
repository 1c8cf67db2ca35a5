"""All eigenpairs of a covariance, with accurate small eigenvalues, at about the cost of `eigh`.

`eigh` of the smaller Gram matrix errs by eps·λ₁, which spoils the small eigenvalues. But once the
data are rotated by its eigenvectors, they are nearly orthogonal and accurate row by row. The
cheapest repair that fits then runs:

- A few rough rows get an SVD of their own.
- Perturbation theory mends a spectrum of up to some fifteen decades, once any flattening is done.
- Ties and steeper spectra take further passes of `eigh` over the tail.

Throughout, `short` is the weighted data with its shorter side first, and `floor` is the variance
that rounding can explain.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import epsilon, safe_divide
from jaxfda._runtime.routes import on_cpu
from jaxfda._runtime.xla_workarounds import inner, transposed, unless
from jaxfda.linalg import lapack
from jaxfda.linalg.perturbation import nearly_diagonal_pairs

_MAX_PASSES = 6
type Pairs = tuple[Array, Array]
"""Eigenvalues, and eigenvectors in rows."""


def all_pairs(short: Array, floor: Array, is_tall: bool) -> Pairs:
    return guided_pairs(short, short @ short.T, False, floor, is_tall)


def guided_pairs(
    short: Array, guide: Array, is_flattened: Array | bool, floor: Array, is_tall: bool
) -> Pairs:
    """`guide` is the Gram matrix, or a flattened one: its leading eigenvalues are lowered."""
    # LAPACK reads by column, so this transpose moves nothing.
    values, vectors = lapack.descending_eigh(guide.T)
    rotation = transposed(vectors)
    pairs = values, eigenvectors(rotation, short, is_tall)
    is_accurate = ~(_is_rough(values, values) | is_flattened)
    # A small matrix doesn't repay the compilation, and a GPU can't batch the SVD. A wide sample
    # repays it sooner, since centring always leaves it a rough row.
    few = len(short) // 16 if len(short) >= (128 if is_tall else 48) and on_cpu() else 0
    has_few_rough = is_accurate[-1 - few]

    if few:
        redo = functools.partial(_tail_pairs, short, values, is_tall=is_tall, count=few)
        tail = values[-few:], pairs[1][-few:]
        tail = unless(is_accurate[-1] | ~has_few_rough, tail, redo, rotation)
        pairs = values.at[-few:].set(tail[0]), pairs[1].at[-few:].set(tail[1])
    resolution = epsilon(values) * values[0]
    polish = functools.partial(_polish, short, resolution=resolution, floor=floor, is_tall=is_tall)
    return unless(has_few_rough, pairs, polish, rotation)


def _is_rough(values: Array, spectrum: Array) -> Array:
    """Where `eigh` of a Gram matrix with this spectrum would err by over eps^0.6 of the values."""
    eps, top = epsilon(values), spectrum.max()
    norm = top * jnp.linalg.norm(safe_divide(spectrum, top))
    # Measured on flat, steep and spiked spectra. In a large matrix, the roundings average out.
    error = eps * norm * max(4 / len(spectrum) ** 0.5, 0.25)
    return jnp.logical_not(error < eps**0.6 * values)


def eigenvectors(rotation: Array, short: Array, is_tall: bool) -> Array:
    """From those of the smaller Gram matrix."""
    return rotation if is_tall else _normalised(rotation @ short)


def _normalised(rows: Array) -> Array:
    return rows * safe_divide(1.0, jnp.sqrt(inner(rows, rows)))


def _tail_pairs(short: Array, values: Array, rotation: Array, is_tall: bool, count: int) -> Pairs:
    """The last pairs, where all the others are accurate."""
    head, tail = rotation[:-count], rotation[-count:]
    rows = tail @ short
    gaps = values[None, :-count] - values[-count:, None]
    # A row that is close to the head's in size is as accurate as they are.
    angles = jnp.where(gaps > values[-count:, None], rows @ short.T @ head.T / gaps, 0)
    leak = angles @ head
    directions, singular, turn = lapack.svd((rows - leak @ short).T)
    if is_tall:
        return singular**2, turn @ (tail - leak)
    # Even a faint trace of the head would swamp the least scores.
    traces = safe_divide(directions.T @ short.T @ head.T, values[None, :-count])
    return singular**2, directions.T - traces @ head @ short


def _polish(short: Array, rotation: Array, resolution: Array, floor: Array, is_tall: bool) -> Pairs:
    rows = rotation @ short
    gram = rows @ rows.T
    is_unresolved = jnp.diag(gram) < resolution
    is_null = is_unresolved & (is_unresolved.sum() > 1)
    values, turn, has_converged = nearly_diagonal_pairs(gram, is_null)
    is_in_order = jnp.all(values <= lax.cummin(values), where=~is_null)
    has_only_noise_left = jnp.sum(values, where=is_null) <= floor
    is_idle = gram[0, 0] == 0

    def in_passes(rows: Array, rotation: Array) -> Pairs:
        rows, rotation = _orthogonalise(rows, rotation, floor)
        return inner(rows, rows)[:, 0], rotation if is_tall else rows

    pairs = values, turn @ (rotation if is_tall else rows)
    is_done = (has_converged & is_in_order & has_only_noise_left) | is_idle
    values, vectors = unless(is_done, pairs, in_passes, rows, rotation)
    return values, vectors if is_tall else _orthonormalised(vectors)


def _orthonormalised(rows: Array) -> Array:
    """Nearly orthogonal rows, each rid of its traces of those before, as in `_tail_pairs`."""
    units = _normalised(rows)
    return units - jnp.tril(units @ units.T, -1) @ units


def _orthogonalise(rows: Array, rotation: Array, floor: Array) -> tuple[Array, Array]:
    """Both, turned further until the nearly orthogonal rows are orthogonal and descend in size."""
    size = len(rows)
    places = jnp.arange(size, dtype=rows.dtype)
    type State = tuple[Array, Array, Array, Array]

    def turn_open_rows(rows: Array, rotation: Array, is_open: Array) -> tuple[Array, Array]:
        gram = jnp.where(jnp.outer(is_open, is_open), rows @ rows.T, 0)
        # Settled rows keep their places by distinct diagonal entries above all the open ones.
        spacers = jnp.where(is_open, 0, (3 - places / size) * jnp.trace(gram))
        turn = transposed(lapack.descending_eigh(gram + jnp.diag(spacers))[1])
        return turn @ rows, turn @ rotation

    def refine(state: State) -> State:
        passes, rows, rotation, is_open = state
        # First, or the next `eigh` would take the large rows' traces for small components.
        rows, rotation = _nudge(rows, rotation)
        squares = inner(rows, rows)[:, 0]
        is_open = _is_rough(squares, jnp.where(is_open, squares, 0))
        is_open &= (jnp.sum(squares, where=is_open) > floor) & (passes < _MAX_PASSES)
        turned = unless(~is_open.any(), (rows, rotation), turn_open_rows, rows, rotation, is_open)
        return passes + 1, *turned, is_open

    start = jnp.int32(1), rows, rotation, jnp.ones(size, bool)
    return lax.while_loop(lambda state: state[3].any(), refine, start)[1:3]


def _nudge(rows: Array, turn: Array) -> tuple[Array, Array]:
    """Both, after the small rotation that makes the rows orthogonal to first order."""
    gram = rows @ rows.T
    squares = jnp.diag(gram)
    angles = gram / (squares[:, None] - squares[None])
    nudge = jnp.where(jnp.abs(angles) < epsilon(rows) ** 0.25, angles, 0)
    # The second-order term keeps the turn orthogonal to rounding.
    nudge += nudge @ nudge / 2
    return rows + nudge @ rows, turn + nudge @ turn
