"""Groups of rows that copy each other, which cross-validation must leave out together."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon, safe_divide
from jaxfda.flr.design import Design

_SCORE_COUNT = 8
"""Curves are compared in this many standardised scores. Curves of lower rank are often close by
chance, so only identical rows are copies there."""
_MAX_DISTANCE, _MAX_TIED_DISTANCE = 0.003, 0.2
"""The squared distance of near copies, relative to that of independent rows: for any responses,
and for equal ones."""
_MAX_CHANCE_RATE = 0.05
"""A tie or a small distance shows nothing if more unrelated pairs than this have one."""
_WINDOW_SIZE = 16
"""Each row is compared with this many predecessors in the order of the first score."""


class Groups(NamedTuple):
    """The mean row of each group of copies, in n slots of which the unused ones are zero.

    Attributes:
        shares: The groups' normalised weights (n,).
        fixed: Their features that are never shrunk (1 + c, n).
        scores: Their scores (r, n).
        remainder: What the fixed features leave of their responses (n,).
        within_variance: The variance of the responses within the groups.
        distinct_count: The number of groups. A weight below 1 counts as that fraction of one.
    """

    shares: Array
    fixed: Array
    scores: Array
    remainder: Array
    within_variance: Array
    distinct_count: Array


def group_copies(design: Design, size: Array) -> Groups:
    """Merge the rows that are copies. `size` is the sum of the weights."""
    labels, n = _label_copies(design), len(design.shares)
    shares = jax.ops.segment_sum(design.shares, labels, n)
    fractions = safe_divide(design.shares, shares[labels])
    remainder = jax.ops.segment_sum(fractions * design.remainder, labels, n)
    features = jax.ops.segment_sum(fractions[:, None] * design.features, labels, n).T
    fixed, scores = jnp.split(features, [design.transform.n_fixed])
    within_variance = design.shares @ (design.remainder - remainder[labels]) ** 2
    # The margin keeps rounding from taking a weight of 1 for a fraction.
    count = jnp.minimum(shares * size * (1 + 8 * epsilon(shares)), 1).sum()
    return Groups(shares, fixed, scores, remainder, within_variance, count)


def _label_copies(design: Design) -> Array:
    """Label each row (n,) with a number below n that it shares with its copies."""
    shares, n, eps = design.shares, len(design.shares), epsilon(design.shares)
    columns = jnp.vstack([design.remainder, design.scores.T[:_SCORE_COUNT]]) * (shares > 0)
    columns *= safe_divide(1.0, jnp.sqrt(columns**2 @ shares))[:, None]
    has_near_copies = design.rank >= _SCORE_COUNT
    # Factors of unrelated sizes, so that only identical rows have equal keys.
    factors = jnp.asarray(np.pi ** -np.arange(-1.0, len(columns) - 1), columns.dtype)
    key = factors.at[0].multiply(~has_near_copies) @ columns
    order = jnp.argsort(jnp.where(shares > 0, key, jnp.inf))
    columns = jnp.where(shares > 0, columns, jnp.nan)[:, order]

    # The last lag pairs rows that are far apart in that order, as a control.
    lags = jnp.append(np.arange(1, _WINDOW_SIZE + 1), jnp.count_nonzero(shares) // 2)
    padded = jnp.pad(columns, ((0, 0), (n + _WINDOW_SIZE, 0)), constant_values=jnp.nan)
    earlier = jax.vmap(lambda lag: lax.dynamic_slice_in_dim(padded, n + _WINDOW_SIZE - lag, n, 1))(
        lags
    )
    is_tied = (earlier[:, 0] - columns[0]) ** 2 <= eps
    distances = safe_divide(
        ((earlier - columns)[:, 1:] ** 2).sum(axis=1), (earlier**2 + columns**2)[:, 1:].sum(axis=1)
    )
    is_distant = distances > _MAX_TIED_DISTANCE
    are_ties_rare = (is_tied & is_distant).sum() <= _MAX_CHANCE_RATE * is_distant.sum()
    tolerance = jnp.where(is_tied & are_ties_rare, _MAX_TIED_DISTANCE, _MAX_DISTANCE)
    is_near = distances <= tolerance
    # A few outlying curves can take all these scores, and make all the others look alike.
    has_near_copies &= is_near[-1].sum() <= _MAX_CHANCE_RATE * lags[-1]
    is_copy = jnp.where(has_near_copies, is_near, is_tied & (distances <= eps))

    parents = jnp.arange(n) - jnp.where(is_copy, lags[:, None], 0).max(axis=0)
    roots = lax.fori_loop(0, n.bit_length(), lambda _, parents: parents[parents], parents)
    return jnp.zeros_like(roots).at[order].set(roots)
