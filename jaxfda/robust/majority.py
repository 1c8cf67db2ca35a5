"""The search for a separated cluster that the fit of least determinant has absorbed.

Absorbing a shifted cluster stretches a fit along one axis, while rejecting it inflates the fit
along all q. So the least determinant often belongs to the fit that absorbs it. Two candidates for
the majority are compared with that fit, each along the axis on which they differ most. A candidate
is accepted only if a gap on that axis separates it from the other rows.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import entr

from jaxfda._core.numerics import singular_below
from jaxfda._core.ranks import sort_rows
from jaxfda.linalg.cholesky import cholesky_pair
from jaxfda.robust.iteration import ellipsoid
from jaxfda.robust.rows import with_constant
from jaxfda.robust.search import Race

_CORE_RADIUS = 3.0
"""The majority's rows lie within this many of its standard deviations on the axis."""
_GAP_RATIO = 1.5
"""The gap's outer edge over its inner edge."""
_MAX_GAP_DENSITY = 0.4
"""The rows in the gap over those beyond it. The tail of a skewed law has 1 or more."""
_PRIOR_GAP_ROWS = 2.0
"""Added to the rows in the nearest gap, which a few rows of a heavy tail leave by chance."""
_MIN_CLEARANCE = 3.2
"""From the majority's centre to the cluster's near edge, in the majority's standard deviations."""
_FAR_DISTANCE = 9.0
"""A cluster beyond this many of those may have any spread."""
_MIN_STRETCH = 1.5
"""The variance on the axis with the cluster, over that without it."""
_MIN_EVIDENCE = 10.0
"""At the Gaussian, a split with this log-likelihood ratio has a probability near exp(−10)."""
_MAX_CLUSTER_SHARE = 0.93
"""As a share of the breakdown point. Nearer to it, the rows are two groups with no majority."""


class Majority(NamedTuple):
    """A start for the majority's fit, and the slab that holds its rows."""

    form: Array
    """(d, d, 1). Without a cluster, the race's own."""
    slab: Array
    """A row y = (1, z) is in the cluster if |y · slab| > 1. Without a cluster, zeros."""


def find_majority(race: Race, breakdown: float, widening: float) -> Majority:
    """The majority of the race's rows. The final loss has `widening` times the squared cut-off."""
    y, shares = with_constant(race.z), race.shares
    lengths = race.rows.lengths(jnp.concatenate([race.form, race.balls], axis=-1))
    biweights = jnp.maximum(1 - lengths[:, 0] / widening, 0) ** 2
    weights = shares * biweights / (shares @ biweights)
    moments = (y.T * weights) @ y

    is_right = _split_in_two(y, weights, moments, lengths)
    is_larger_side = is_right == (shares @ is_right > 0.5)
    # A ball also finds the majority between two opposite clusters, which no split in two does.
    ball = lengths[:, 1 + jnp.nanargmax(weights @ jnp.minimum(lengths[:, 1:], 1))]
    cores = jnp.stack([biweights * is_larger_side, jnp.maximum(1 - ball, 0) ** 2]) * shares
    cores /= cores.sum(axis=1, keepdims=True)
    precisions = ellipsoid(jnp.moveaxis((y.T * cores[:, None]) @ y, 0, -1)).forms
    forms = precisions * (weights @ lengths[:, 0]) / race.z.shape[1]

    axes = _find_stretched_axes(jnp.moveaxis(precisions, -1, 0), moments)
    candidate_lengths = race.rows.lengths(forms).T
    either_biweights = jnp.maximum(biweights, jnp.maximum(1 - candidate_lengths, 0) ** 2)
    positions = axes @ y.T
    gap = _measure_gap(
        positions, shares, either_biweights, _count_distinct(race.sample), y.shape[1]
    )
    is_member = (jnp.abs(positions) < gap.cutoff) & (candidate_lengths < 4)
    member_shares = is_member @ shares
    is_valid = gap.is_open & (member_shares > 1 - _MAX_CLUSTER_SHARE * breakdown)
    # The candidate with more members may have kept a second cluster.
    best = jnp.argmin(jnp.where(is_valid, member_shares, jnp.inf))
    return Majority(
        jnp.where(is_valid.any(), forms[..., best[None]], race.form),
        jnp.where(is_valid.any(), (axes / gap.cutoff)[best], 0),
    )


def _split_in_two(y: Array, weights: Array, moments: Array, lengths: Array) -> Array:
    """Each row's side in the best mixture of two Gaussians with one covariance, by EM.

    Once the rows y (n, d) are whitened, a step costs only O(nd) for each start.
    """
    n, d = y.shape
    row_count, step_count = (4, 4) if d <= 10 else (min(3 * d // 2, 32), 12)
    root, inverse_root = cholesky_pair(moments)
    whitened = y @ inverse_root.T
    weighted = whitened.T * weights
    # A small cluster's rows are among the farthest that keep some weight.
    kept_lengths = jnp.where(weights > 0, lengths[:, 0], 0).astype(jnp.float32)
    to_rows = whitened[lax.top_k(kept_lengths, min(n, row_count))[1], 1:].T
    # A large cluster shows only before whitening: in the balls, or as the leading component.
    gram = root[1:, 1:].T @ root[1:, 1:]
    to_component = gram @ (gram @ to_rows[:, : row_count // 4])
    directions = jnp.hstack([weighted[1:] @ lengths[:, :row_count], to_rows, to_component])
    directions /= jnp.linalg.norm(directions, axis=0)

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        logits = whitened @ state[0]
        sums = weighted @ jnp.clip(0.5 + logits / 4, 0, 1)
        share = jnp.clip(sums[0], 1e-3, 1 - 1e-3)
        shift = sums[1:] / (share * (1 - share))
        distance = (shift**2).sum(axis=0)
        within = jnp.maximum(1 - share * (1 - share) * distance, 1e-3)
        offset = within * jnp.log(share / (1 - share)) - distance * (0.5 - share)
        gain = -jnp.log(within) / 2 - entr(share) - entr(1 - share)
        return jnp.vstack([offset, shift]) / within, gain

    start = 4 * jnp.vstack([jnp.full_like(directions[0], -0.7), directions])
    coefficients, gain = lax.fori_loop(0, step_count, step, (start, start[0]))
    is_right: Array = whitened @ coefficients[:, jnp.nanargmax(gain)] > 0
    return is_right


def _find_stretched_axes(precisions: Array, moments: Array) -> Array:
    """The functions of y (L, d) with unit variance in each candidate and the largest `moments`."""

    def multiply(_: int, axes: Array) -> Array:
        pulled = axes @ moments
        axes = (precisions * pulled[:, None]).sum(axis=2)
        return axes / jnp.sqrt((axes * pulled).sum(axis=1, keepdims=True))

    constant = jnp.zeros_like(precisions[:, 0]).at[:, 0].set(1)
    axes: Array = lax.fori_loop(0, 5, multiply, constant)
    return axes


class _Gap(NamedTuple):
    is_open: Array
    cutoff: Array
    """(L, 1)."""


def _measure_gap(positions: Array, shares: Array, biweights: Array, n: Array, d: int) -> _Gap:
    """Compare the rows near zero with the others, for positions (L, n) in standard deviations."""
    weights, sizes = shares * biweights, jnp.abs(positions)
    counts = jnp.where(biweights > 0, n * shares, 0)
    n = n * weights.sum(axis=1, keepdims=True) ** 2 / (weights * biweights).sum(1, keepdims=True)
    weights /= weights.sum(axis=1, keepdims=True)

    def total(values: Array, where: Array | bool = True) -> Array:
        return jnp.where(where, weights * values, 0).sum(axis=1, keepdims=True)

    def average(values: Array, where: Array) -> Array:
        return total(values, where) / total(jnp.ones_like(values), where)

    def trim(_: int, variance: Array) -> Array:
        variance = average(sizes**2, sizes**2 < _CORE_RADIUS**2 * variance)
        return jnp.maximum(variance, singular_below(sizes.dtype))

    core = lax.fori_loop(0, 3, trim, jnp.ones_like(n))
    radius = _CORE_RADIUS * jnp.sqrt(core)
    distance = average(sizes, sizes > radius)
    inner = jnp.maximum(radius, distance / 4)
    is_beyond = sizes > _GAP_RATIO * inner
    share = total(jnp.ones_like(sizes), is_beyond)
    excess = jnp.where(is_beyond, -_MAX_GAP_DENSITY, sizes > inner) * counts
    is_sparse = excess.sum(axis=1, keepdims=True) + _PRIOR_GAP_ROWS * (radius / inner) ** 2 < 0
    cluster = average(sizes**2, is_beyond) - average(positions, is_beyond) ** 2
    stretch = (total(sizes**2) - total(positions) ** 2) / core
    log_ratio = jnp.log(stretch) - share * jnp.log(jnp.maximum(cluster / core, 1))
    # The log-likelihood ratio of two groups against one, less the cost of choosing their rows.
    evidence = (n - d) * log_ratio / 2 - n * (entr(share) + entr(1 - share))
    # By counts, since the weights favour the few rows of the majority's own tail.
    outside = jnp.where(sizes > radius, counts, 0)
    outside /= outside.sum(axis=1, keepdims=True)
    middle = (outside * sizes).sum(axis=1, keepdims=True)
    spread = jnp.sqrt((outside * (sizes - middle) ** 2).sum(axis=1, keepdims=True))
    unit = jnp.sqrt(core)
    is_clear = middle > jnp.minimum(_MIN_CLEARANCE * unit + 2 * spread, _FAR_DISTANCE * unit)
    is_open = is_sparse & is_clear & (stretch > _MIN_STRETCH) & (evidence > _MIN_EVIDENCE)
    cutoff = jnp.maximum(inner * (1 + _GAP_RATIO) / 2, distance / 2)
    return _Gap(is_open[:, 0], cutoff)


def _count_distinct(rows: Array) -> Array:
    """The sample size that is the same for weights, for their multiples, and for repeated rows."""
    mixture = jnp.sqrt(jnp.arange(2, 2 + rows.shape[1], dtype=rows.dtype) + 0.123)
    ordered = sort_rows((rows * mixture).sum(axis=1))
    return 1 + jnp.count_nonzero(jnp.diff(ordered)).astype(rows.dtype)
