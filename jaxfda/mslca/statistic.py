"""The statistic nSₙ/κ̂, with a κ̂ that holds at elliptical laws and for independent blocks."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.numerics import epsilon, safe_divide
from jaxfda._validation.weights import Sample
from jaxfda.mslca.operator import Sizes, membership, whiten_blocks
from jaxfda.mslca.skewness import independent_cross_moment
from jaxfda.robust.estimators import Estimator
from jaxfda.robust.scatter import ScatterFit

_CHANCE_INFLATION = 4.0
"""The χ² value up to which a chance correlation may inflate κ̂ in full."""


def block_pairs(sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    first, second = np.triu_indices(len(sizes), 1)
    return first, second


def pair_dfs(sizes: Sizes) -> np.ndarray:
    first, second = block_pairs(sizes)
    return np.array([sizes[i] * sizes[j] for i, j in zip(first, second, strict=True)])


def pair_norms(matrix: Array, sizes: Sizes) -> Array:
    """‖A_kl‖² for each pair of blocks of A (q, q)."""
    members = membership(sizes).astype(matrix.dtype)
    norms: Array = members.T @ matrix**2 @ members
    return norms[block_pairs(sizes)]


def append_total(values: Array) -> Array:
    """The pairs' values along the last axis, followed by their sum."""
    return jnp.concatenate([values, values.sum(axis=-1, keepdims=True)], axis=-1)


class Statistics(NamedTuple):
    """Each array has an entry for each pair of blocks, and a last one for all blocks."""

    statistic: Array
    """n‖T_kl‖²/κ̂."""
    centred: Array
    """The same, after subtracting the T_kl of independent blocks with these laws."""
    kappa: Array
    concentration: Array
    """E[v²]/E[v]² for the rows' terms v = W²a in κ̂."""


def compute_statistics(sample: Sample[Array], fit: ScatterFit, sizes: Sizes) -> Statistics:
    """κ̂ = E[W²a]/γ² with γ = E[Wd²]/q + 2E[W′a].

    W(d²) = ψ(d)/d is a row's weight, and a = ‖z_k‖²‖z_l‖²/(p_k p_l) for its whitened blocks z_k.
    """
    q, estimator, shares = sum(sizes), fit.estimator, sample.shares
    whitened = whiten_blocks(fit.scatter, sizes)
    limit = epsilon(shares) ** -0.5
    z = jnp.clip((sample.rows - fit.location[None]) / whitened.scales[None], -limit, limit)
    z = z @ whitened.inverse_root.T
    distances = jnp.minimum(jnp.where(sample.usable, fit.distances, 0), limit)
    if fit.excluded is not None:
        distances = jnp.where(fit.excluded, limit, distances)
    members = membership(sizes).astype(z.dtype)
    lengths, squared = z**2 @ members, distances[:, None] ** 2
    first, second = block_pairs(sizes)
    dfs = append_total(jnp.asarray(pair_dfs(sizes), z.dtype))[None]
    products = append_total(lengths[:, first] * lengths[:, second]) / dfs
    # d² − ‖z_k‖² is the length of the other blocks given block k, which no correlation inflates.
    rest = lengths @ (1 - np.eye(len(sizes), dtype=z.dtype))
    adjusted = lengths * safe_divide(jnp.maximum(squared - lengths, 0), rest)
    mixed = adjusted[:, first] * lengths[:, second] + adjusted[:, second] * lengths[:, first]
    decorrelated = append_total(mixed / 2) / dfs

    cutoff = estimator.shape_loss(q).c if estimator.is_robust else np.inf
    slack = jnp.maximum(1 - (distances / cutoff) ** 2, 0)
    scale = shares @ (slack * distances) ** 2 / q
    gamma = scale - 4 / cutoff**2 * (shares * slack) @ decorrelated
    terms = slack[:, None] ** 4 * products
    concentration = shares @ safe_divide(terms, (shares @ terms)[None]) ** 2
    # The plain products keep heavy tails from raising the size. But a true correlation inflates
    # them, so they may exceed the decorrelated ones only by what chance explains.
    odds = concentration / jnp.maximum(sample.size - concentration, 1e-3 * concentration)
    allowance = jnp.exp(jnp.minimum(_CHANCE_INFLATION * odds * (scale / gamma) ** 2, 30))
    variance = jnp.minimum(shares @ terms, allowance * ((shares * slack**4) @ decorrelated))
    kappa = variance / gamma**2

    def standardise(cross: Array) -> Array:
        return sample.size * append_total(pair_norms(cross, sizes)) / kappa

    bias = jnp.zeros_like(whitened.cross)
    if estimator.is_robust:
        parts = lengths * safe_divide(squared / cutoff**2, lengths.sum(axis=1, keepdims=True))
        bias = independent_cross_moment(z, parts, shares, sizes) / gamma[-1]
    return Statistics(
        statistic=standardise(whitened.cross),
        centred=standardise(whitened.cross - bias),
        kappa=kappa,
        concentration=concentration,
    )


def estimate_kappa(distances: Array, shares: Array, estimator: Estimator, q: int) -> Array:
    """The κ of an elliptical law, q E[ψ²r²]/((q + 2)γ₁²), over the fitted distances."""
    distances, psi, _ = _derivatives(distances, estimator, q)
    slope = gamma1(distances, shares, estimator, q)
    return q * (shares @ (psi * distances) ** 2) / ((q + 2) * slope**2)


def gamma1(distances: Array, shares: Array, estimator: Estimator, q: int) -> Array:
    """γ₁ = E[ψ′r² + (q + 1)ψr]/(q + 2)."""
    distances, psi, slope = _derivatives(distances, estimator, q)
    return shares @ (slope * distances**2 + (q + 1) * psi * distances) / (q + 2)


def _derivatives(distances: Array, estimator: Estimator, q: int) -> tuple[Array, Array, Array]:
    """The distances, capped where the loss turns flat, with ψ and ψ′ there."""
    if not estimator.is_robust:
        return distances, distances, jnp.ones_like(distances)
    loss = estimator.shape_loss(q)
    distances = jnp.minimum(distances, loss.c)
    return distances, loss.psi(distances), loss.psi_slope(distances)
