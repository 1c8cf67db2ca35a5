"""P-values from random sign flips of whole blocks about the centre.

Permuting would test independence, which a t law lacks even where its blocks are uncorrelated.
The flipped statistic is the score: the weighted cross-covariance at the fit with uncorrelated
blocks. Flips don't change that fit's distances, so they need no refit. A refit couldn't repeat the
search, whose minimum in a small sample is more correlated than the nearest one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._runtime.chunks import chunk_size, map_chunks
from jaxfda._runtime.compiling import kernel
from jaxfda._validation.weights import weigh
from jaxfda.linalg.cholesky import cholesky_pair
from jaxfda.mslca.operator import Sizes, membership, same_block
from jaxfda.mslca.skewness import independent_cross_moment
from jaxfda.mslca.statistic import append_total, pair_norms
from jaxfda.robust.estimators import Estimator, estimate, exclude_rows
from jaxfda.robust.frames import frame_of_scatter
from jaxfda.robust.iteration import Shape, ellipsoid
from jaxfda.robust.scatter import ScatterFit
from jaxfda.simulate.resampling import Units, resample_keys
from jaxfda.simulate.signs import random_signs


class Flips(NamedTuple):
    key: Array
    terms: Array
    """Rows whose Gram matrix holds the score, with a row for each copy of a weighted row."""
    clusters: Array | None
    observed: Array
    """The score's squared norm for each pair of blocks, and for all."""
    status: Array


@kernel("sizes", "copy_count")
def prepare_flips(
    key: Array, x: Array, units: Units, fit: ScatterFit, sizes: Sizes, copy_count: int | None
) -> Flips:
    """`copy_count` is the room for copies of weighted rows, if they must be repeated."""
    x, units, fit = lax.stop_gradient((x, units, fit))
    sample, estimator, q = weigh(x, units.weights), fit.estimator, x.shape[1]
    null_scatter = jnp.where(same_block(sizes), fit.scatter, 0) * estimator.radius(q) ** 2
    z = exclude_rows(
        frame_of_scatter(fit.location, null_scatter).enter(sample.rows)[0], fit.excluded
    )
    z, status = _whiten_under_null(z, sample.shares, estimator, sizes)

    weights, bias = sample.shares, jnp.zeros_like(fit.scatter)
    if estimator.is_robust:
        lengths = z**2 @ membership(sizes).astype(z.dtype) / estimator.shape_loss(q).c ** 2
        weights *= jnp.maximum(1 - lengths.sum(axis=1), 0) ** 2
        bias = independent_cross_moment(z, lengths, sample.shares, sizes)
    terms = z * jnp.sqrt(weights)[:, None]
    observed = append_total(pair_norms(terms.T @ terms - bias, sizes))

    # Centring takes one unit's worth of variance from the flipped scores, but not the observed.
    weights /= weights.sum()
    if copy_count is not None and units.weights is not None:
        terms, weights = _repeat_rows(terms, weights, units.weights, copy_count)
    elif units.clusters is not None:
        weights = jax.ops.segment_sum(weights, units.clusters, len(weights))
    return Flips(key, terms, units.clusters, observed * (1 - weights @ weights), status)


def _whiten_under_null(
    z: Array, shares: Array, estimator: Estimator, sizes: Sizes
) -> tuple[Array, Array]:
    """The rows, centred and whitened by the fit whose scatter is block diagonal, and its status."""
    is_free = np.pad(same_block(sizes), (1, 0), constant_values=True)[..., None]

    def uncorrelated_ellipsoid(moments: Array) -> Shape:
        return ellipsoid(jnp.where(is_free, moments, moments[0][:, None] * moments[0][None]))

    (location,), (scatter,), _, (status,) = estimate(
        z, shares[None], estimator, shape=uncorrelated_ellipsoid
    )
    _, inverse_root = cholesky_pair(jnp.where(same_block(sizes), scatter, 0))
    return (z - location[None]) @ inverse_root.T, status


def _repeat_rows(
    terms: Array, weights: Array, frequencies: Array, copy_count: int
) -> tuple[Array, Array]:
    """⌈w⌉ copies of each row, each with its own signs, with w times its variance in all.

    If those exceed `copy_count`, each row gets one copy. Only a large n can cause that.
    """
    counts = jnp.ceil(frequencies)
    counts = jnp.where(counts.sum() <= copy_count, counts, jnp.minimum(counts, 1))
    ends = jnp.cumsum(counts)
    sources = jnp.searchsorted(ends, jnp.arange(copy_count, dtype=ends.dtype), side="right")
    divisors = jnp.sqrt(frequencies * counts).astype(terms.dtype)
    divisors = divisors.at[sources].get(mode="fill", fill_value=np.inf)
    return terms[sources] / jnp.sqrt(divisors)[:, None], weights[sources] / divisors


def flipped_scores(flips: Flips, indices: Array, sizes: Sizes) -> Array:
    """`Flips.observed` (B, pairs + 1) for each flipped sample."""
    terms = flips.terms

    def of_key(key: Array) -> Array:
        signs = random_signs(key, len(terms) * len(sizes), terms.dtype).reshape(len(terms), -1)
        signs = signs if flips.clusters is None else signs[flips.clusters]
        flipped = terms * (signs @ membership(sizes).T.astype(signs.dtype))
        return append_total(pair_norms(flipped.T @ flipped, sizes))

    size = chunk_size(2 * terms.size * terms.itemsize, len(indices))
    return map_chunks(
        lambda chunk: jax.vmap(of_key)(resample_keys(flips.key, chunk)), indices, size
    )
