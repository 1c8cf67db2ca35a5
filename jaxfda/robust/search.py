"""The search for the global minimum: many starts, raced against each other."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.ranks import sort_rows
from jaxfda._runtime.keys import derive_key
from jaxfda.robust.frames import standardise
from jaxfda.robust.iteration import Problem, Shape, ellipsoid
from jaxfda.robust.rows import Rows, arrange, with_constant

SEARCH_STREAM_COUNT = 2
"""A caller that draws from the same key numbers its own streams from here."""
_MAX_SUBSET_SIZE = 24
"""Beyond this, hardly a random subset is free of outliers."""


def count_starts(n: int, q: int, breakdown: float) -> int:
    """Few rows mean more local minima, but also cheaper starts, so a budget sets the number."""
    d = q + 1
    affordable = 1_200_000 // (d * d * (n + 8 * d))
    least = 64 if d <= _MAX_SUBSET_SIZE else 32 if d <= 64 else 8
    return max(min(affordable // 32 * 32, 256), least, _count_tiny_sample_starts(n, d, breakdown))


def _count_tiny_sample_starts(n: int, d: int, breakdown: float) -> int:
    """A fit that rests on hardly more than d rows is reached only from a subset of those rows."""
    support = min(int(n * (1 - breakdown)) + 1, n)
    if not 0 <= support - d <= 3:
        return 0
    # With 12 such subsets expected, the chance of none is 6e-6.
    needed = 12 * math.comb(n, d) // math.comb(support, d)
    return min(needed, 2**14 // 4 ** max(support - d - 1, 0), 20_000_000 // d**3) // 32 * 32


def search_size(q: int) -> int:
    """Above this many rows, the race runs on a sample of them."""
    return max(1000, 30 * q)


def representatives(key: Array, shares: Array | None, n: int, q: int) -> Array:
    """Indices of equally weighted rows that stand for all the weighted ones."""
    count = min(n, search_size(q))
    # A sample is jittered, so that it can't fall into step with a periodic order of the rows.
    offsets = 0.5 if count == n else jax.random.uniform(key, (count,))
    places = (jnp.arange(count) + offsets) / count
    if shares is None:
        return jnp.minimum(places * n, n - 1).astype(jnp.int32)
    cumulative = jnp.cumsum(shares)
    return jnp.searchsorted(cumulative, (places * cumulative[-1]).astype(shares.dtype))


def densest_intervals(x: Array, breakdown: float) -> tuple[Array, Array]:
    """Each column's shortest interval with more than 1 − breakdown of the rows: middle, width."""
    n = len(x)
    ordered = sort_rows(x.T)
    span = min(int(n * (1 - breakdown)), n - 1)
    widths = ordered[:, span:] - ordered[:, : n - span]
    first = jnp.argmin(widths, axis=1, keepdims=True)
    middle = jnp.take_along_axis(ordered, first + span // 2, axis=1)
    # A width of zero is likely an exact fit, which the race will confirm. Any unit serves then.
    gaps = jnp.abs(ordered - middle)
    nearest = jnp.min(gaps, axis=1, where=gaps > 0, initial=jnp.inf)
    width = widths.min(axis=1)
    return middle[:, 0], jnp.where(width > 0, width, jnp.where(jnp.isfinite(nearest), nearest, 1))


def _count_balls(n_starts: int, d: int) -> int:
    return min(64, n_starts // 4 if d <= _MAX_SUBSET_SIZE else n_starts * 3 // 4)


def _start_moments(key: Array, y: Array, n_starts: int) -> Array:
    """Moments (d, d, L) of three kinds of start, for equally weighted rows y (n, d).

    Random subsets of d rows are affine equivariant. But few are clean when d is large, while a
    ball about a random row needs only that row to be clean. The whole sample finds the minimum
    that embraces the outliers, which can be the lowest.
    """
    n, d = y.shape
    n_subsets = n_starts - _count_balls(n_starts, d) - 1
    uniform = jax.random.uniform(key, (d + 1, n_starts), jnp.float32, minval=2.0**-24)

    # Sums of exponential gaps are sorted uniforms, and the added steps keep the rows distinct.
    # They are float32 even in a float64 kernel, which asks for no precision.
    sums = jnp.matmul(
        np.tri(d + 1, dtype=np.float32), -jnp.log(uniform[:, :n_subsets]), precision="highest"
    )
    places = (sums[:-1] / sums[-1:] * (n - d + 1)).astype(jnp.int32) + np.arange(d)[:, None]
    members = y[jnp.minimum(places, n - 1).T]
    subsets = jnp.moveaxis(members.mT @ members, 0, -1) / d

    centres = y.T[:, (uniform[0, n_subsets + 2 :] * n).astype(jnp.int32)]
    is_origin = np.arange(d) == 0
    centres = jnp.column_stack([is_origin.astype(y.dtype), centres])
    balls = centres[:, None] * centres[None] + np.diag(~is_origin)[..., None].astype(y.dtype)
    return jnp.concatenate([subsets, balls, (y.T @ y / n)[..., None]], axis=-1)


def _best_lanes(objective: Array, count: int) -> Array:
    # top_k is fast in float32 alone, and the objective needs no more.
    return lax.top_k(-jnp.nan_to_num(objective.astype(jnp.float32), nan=jnp.inf), count)[1]


def _advance(problem: Problem, forms: Array, steps: int) -> tuple[Array, Array]:
    def advance(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        return problem.step(carry[0])[:2]

    advanced: tuple[Array, Array] = lax.fori_loop(0, steps, advance, (forms, forms[0, 0]))
    return advanced


class Race(NamedTuple):
    """The outcome of a search, in the coordinates z = (x − origin)/units."""

    origin: Array
    units: Array
    form: Array
    """(d, d, 1), in the lowest basin found."""
    balls: Array
    """The forms (d, d, L) of some starts that were balls, after the first round."""
    z: Array
    """The rows that the starts raced on."""
    shares: Array
    rows: Rows
    """`z`, arranged for many forms."""
    sample: Array
    """Equally weighted rows that stand for `z`."""


def search(
    key: Array | None,
    x: Array,
    shares: Array | None,
    breakdown: float,
    shape: Callable[[Array], Shape] = ellipsoid,
) -> tuple[Array, Array, Array]:
    """An origin, units, and a form (d, d, 1) in them that lies in the lowest basin found."""
    return race_starts(key, x, shares, breakdown, shape)[:3]


def race_starts(
    key: Array | None,
    x: Array,
    shares: Array | None,
    breakdown: float,
    shape: Callable[[Array], Shape] = ellipsoid,
) -> Race:
    """Advance many starts by a few steps, and the best of them by a few more."""
    x, shares = lax.stop_gradient((x, shares))
    key = jax.random.key(0) if key is None else key
    sample_key, start_key = (derive_key(key, stream) for stream in range(SEARCH_STREAM_COUNT))
    n, q = x.shape
    sample = representatives(sample_key, shares, n, q)
    origin, units = densest_intervals(x[sample], breakdown)
    z, _ = standardise(x, origin, units)
    shares = jnp.full(n, 1 / n, x.dtype) if shares is None else shares
    n_starts = count_starts(len(sample), q, breakdown)
    is_sampled = len(sample) < n
    race_z = z[sample] if is_sampled else z
    race_shares = jnp.full(len(sample), 1 / len(sample), z.dtype) if is_sampled else shares
    rows = arrange(race_z, n_starts)
    problem = Problem(rows, race_shares[:, None], breakdown, shape)

    starts = shape(_start_moments(start_key, with_constant(z[sample]), n_starts)).forms
    forms, objective = _advance(problem, problem.rescale(starts), 2)
    balls = forms[..., -1 - _count_balls(n_starts, q + 1) : -1][..., : 7 if q < 10 else 15]
    survivors = _best_lanes(objective, min(max(4, n_starts // 8), 128))
    forms, objective = _advance(problem, forms[..., survivors], 5)
    if is_sampled:
        forms = forms[..., _distinct_lanes(forms, objective, 3)]
        problem = Problem(arrange(z, 3), shares[:, None], breakdown, shape)
        forms, objective = _advance(problem, forms, 2)
    best = forms[..., jnp.nanargmin(objective)[None]]
    return Race(origin, units, best, balls, race_z, race_shares, rows, z[sample])


def _distinct_lanes(forms: Array, objective: Array, count: int) -> Array:
    """The best lanes, passing over those that nearly repeat a better one."""
    gaps = ((forms[..., None] - forms[..., None, :]) ** 2).sum(axis=(0, 1))
    is_near = gaps < 0.01 * (forms**2).sum(axis=(0, 1))[:, None]
    repeats = jnp.any(is_near & (objective[None] < objective[:, None]), axis=1)
    return _best_lanes(jnp.where(repeats, objective + 1e3, objective), count)
