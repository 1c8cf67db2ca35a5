"""Bootstrap resamples as frequency weights, by row or by cluster."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._runtime import memory
from jaxfda._runtime.chunks import chunk_size
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.arrays import has_missing
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_count, as_key
from jaxfda._validation.rows import align_rows
from jaxfda._validation.weights import NO_DF, as_weights, require_valid
from jaxfda.simulate.signs import signed_sums
from jaxfda.status import FitError, Status


class Units(NamedTuple):
    """What is resampled: rows, with their frequencies, or clusters of rows."""

    weights: Array | None
    clusters: Array | None
    """Each row's cluster, as a number below n."""

    def resample(self, key: Array, n: int) -> Array:
        """The weights (n,) of one bootstrap resample."""
        if self.clusters is None and self.weights is not None:
            total = self.weights.sum()
            return jnp.asarray(jax.random.multinomial(key, jnp.round(total), self.weights / total))
        if self.clusters is None:
            return _count_draws(key, n, n)
        weights = jnp.ones(n) if self.weights is None else self.weights
        is_present = jnp.zeros(n, weights.dtype).at[self.clusters].add(weights) > 0
        counts = _count_draws(key, n, is_present.sum())
        return weights * counts[jnp.cumsum(is_present) - 1][self.clusters]

    def multipliers(self, signs: Array) -> Array:
        """Random signs (..., n) as multipliers of each weighted row's term in a sum.

        The rows of a cluster share a sign. The w copies of a row would each have their own,
        which gives their sum the variance of one sign over √w.
        """
        if self.clusters is not None:
            return signs[..., self.clusters]
        if self.weights is None:
            return signs
        weights = jax.lax.stop_gradient(self.weights)
        scale = jnp.where(weights > 0, jax.lax.rsqrt(weights), 0).astype(signs.dtype)
        return signs * jnp.broadcast_to(scale, signs.shape)

    def flipped_sums(self, keys: Array, terms: Array) -> Array:
        """`multipliers(random_signs(key)) @ terms` (B, m), for keys (B,) and terms (n, m)."""
        (by_sign,) = jax.linear_transpose(self.multipliers, terms.T)(terms.T)
        return signed_sums(keys, by_sign.T)


def uniform_indices(key: Array, n: int, bound: Array | int) -> Array:
    """n indices below `bound`, from half the random bits that `jax.random.randint` takes."""
    if not jax.config.read("jax_enable_x64"):
        # A float32 uniform is too coarse to be fair to many rows.
        return jax.random.randint(key, (n,), 0, bound)
    return jnp.minimum(jax.random.uniform(key, (n,)) * bound, bound - 1).astype(jnp.int32)


def _count_draws(key: Array, n: int, n_units: Array | int) -> Array:
    """How often each of the first `n_units` of n places is hit in `n_units` draws."""
    draws = uniform_indices(key, n, n_units)
    return jnp.zeros(n).at[draws].add(jnp.where(jnp.arange(n) < n_units, 1.0, 0.0))


def resample_keys(key: Array, indices: Array) -> Array:
    """Resample i draws from `fold_in(key, i)`, however the resamples are split up."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, indices)


def block_size(n: int, n_resamples: int) -> int:
    """How many resamples' weights to hold at once: dozens of chunks, to pool their slow lanes."""
    return chunk_size(8 * n, n_resamples, least=16, caches=32)


def as_clusters(clusters: Data | None, n: int, x: Data = None) -> Array | None:
    """Labels of any type, for the n rows of x, as cluster numbers."""
    if clusters is None:
        return None
    _, (_, clusters) = align_rows(data=x, clusters=clusters)
    labels = clusters if is_traced(clusters) else np.asarray(clusters)
    if labels.shape not in ((n,), (n, 1)):
        raise ValueError(f"clusters must hold one label for each of {n} rows, not {labels.shape}")
    labels = labels.ravel()
    if is_traced(labels):
        return jnp.asarray(jnp.unique(labels, size=n, return_inverse=True)[1])
    if has_missing(clusters):
        raise ValueError("clusters has missing labels; give every row one")
    sortable = labels.astype(str) if labels.dtype == object else labels
    distinct, numbers = np.unique(sortable, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError("clusters must hold at least two different labels")
    return jnp.asarray(numbers)


def bootstrap_weights(
    key: Array,
    n_resamples: int,
    n: int,
    *,
    weights: Data | None = None,
    clusters: Data | None = None,
) -> Array:
    """Bootstrap resamples of n rows, as counts (B, n) for `flr.refit` or `robust.refit`.

    These are the resamples that `flr.bootstrap` and `mslca.bootstrap` draw from the same key.

    Args:
        key: A JAX key.
        n_resamples: B.
        n: The number of rows.
        weights: Frequency weights (n,). A resample then has Σw rows.
        clusters: A label for each row (n,), such as its subject. Whole clusters are drawn.

    Examples:
        >>> import jax
        >>> from jaxfda import simulate
        >>> simulate.bootstrap_weights(jax.random.key(0), 3, 10).sum(axis=1).tolist()
        [10.0, 10.0, 10.0]
    """
    n_resamples, n = as_count(n_resamples, "n_resamples"), as_count(n, "n")
    memory.check_memory(
        24 * n_resamples * n, f"{n_resamples:,} × {n:,} weights", "take fewer at a time"
    )
    units = Units(as_weights(weights, n), as_clusters(clusters, n, weights))
    require_valid(units.weights, align_rows(weights=weights)[0])
    if (
        clusters is None
        and units.weights is not None
        and not is_traced(units)
        and units.weights.sum() < 1.5
    ):
        raise FitError(NO_DF, Status.TOO_FEW_ROWS)
    return resample_weights(as_key(key), np.arange(n_resamples), units, n)


@kernel("n")
def resample_weights(key: Array, indices: Array | np.ndarray, units: Units, n: int) -> Array:
    """The weights (B, n) of the resamples with these indices."""
    return jax.vmap(lambda key: units.resample(key, n))(resample_keys(key, jnp.asarray(indices)))
