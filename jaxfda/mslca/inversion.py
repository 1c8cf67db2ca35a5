"""Bounds and tests for eigenvalues that may be small or tied.

Sample eigenvalues repel each other, so a bootstrap's own eigenvalues have the wrong bias. The model
here is T̂ = diag(ρ) + noise on Fisher's scale, with the bootstrap's T* − T̂ as the noise. By
interlacing, ρ̂ⱼ is at most the largest eigenvalue of the submatrix of axes j and later. That is
largest when the later ρ are closest to ρⱼ, so each gap is shrunk by what repulsion could explain.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon, safe_sqrt
from jaxfda._core.ranks import order_statistics, resampled_pvalue
from jaxfda._runtime.chunks import chunk_size, map_chunks
from jaxfda.mslca.operator import Sizes, same_block
from jaxfda.mslca.resampling import Bootstrap

_TIE_RANGE = 4.0
"""By the semicircle law, k tied eigenvalues spread over this many √k times an entry's noise."""
_INTERVAL_TIE_RANGE = 3.0
"""Two-sided bounds keep their level with less, since at most one side is at a tie's edge."""
_POLAR_STEP_COUNT = 12
_POWER_STEP_COUNT = 20


def bound_eigenvalues(resampled: Bootstrap, level: float, sizes: Sizes) -> tuple[Array, Array]:
    """The least and the greatest value of each ρⱼ that a test at this level accepts."""
    q, values = sum(sizes), _to_fisher_scale(resampled.fit.eigenvalues, sizes)
    index = np.arange(q)
    axes, signs = np.tile(index, 2), np.repeat([1, -1], q)
    excesses = _simulate_excesses(resampled, axes, signs, _INTERVAL_TIE_RANGE, sizes)
    margins = order_statistics(excesses, jnp.asarray((1 + level) / 2, values.dtype))
    lower, upper = (
        len(sizes) * jax.nn.sigmoid(2 * bound) - 1
        for bound in (values - margins[:q], values + margins[q:])
    )
    # A zero block of order p leaves p eigenvalues on each side of zero, up to rounding.
    rounding = 16 * q * epsilon(values)
    floor = np.where(index < max(sizes), -rounding, -1).astype(values.dtype)
    ceiling = np.where(index[::-1] < max(sizes), rounding, len(sizes) - 1).astype(values.dtype)
    return jnp.clip(lower, floor, ceiling), jnp.clip(upper, floor, ceiling)


def compute_axis_pvalues(resampled: Bootstrap, axis_count: int, sizes: Sizes) -> Array:
    """The p-value of ρⱼ ≤ 0 for each of the leading axes."""
    eigenvalues = resampled.fit.eigenvalues[:axis_count]
    observed = _to_fisher_scale(eigenvalues, sizes) - _to_fisher_scale(0 * eigenvalues, sizes)
    index = np.arange(axis_count)
    excesses = _simulate_excesses(resampled, index, np.ones_like(index), _TIE_RANGE, sizes)
    return resampled_pvalue(observed, excesses)


def _to_fisher_scale(eigenvalues: Array, sizes: Sizes) -> Array:
    """artanh ρ for two blocks, and its analogue for the range (−1, K − 1) of K blocks."""
    tiny = epsilon(eigenvalues)
    above, below = 1 + eigenvalues, len(sizes) - 1 - eigenvalues
    return jnp.log(jnp.maximum(above, tiny) / jnp.maximum(below, tiny)) / 2


def _simulate_excesses(
    resampled: Bootstrap, axes: np.ndarray, signs: np.ndarray, tie_range: float, sizes: Sizes
) -> Array:
    """Draws (B, m) of sign · (ρ̂ⱼ − ρⱼ) in the worst plausible case, for m axes j with signs."""
    fit, q = resampled.fit, sum(sizes)
    values = _to_fisher_scale(fit.eigenvalues, sizes)
    reference = jnp.where(same_block(sizes), fit.scatter, 0) @ fit.directions

    def compute_noise(eigenvalues: Array, directions: Array) -> Array:
        rotation = _orthogonalise(reference.T @ directions)
        return rotation * _to_fisher_scale(eigenvalues, sizes)[None] @ rotation.T - jnp.diag(values)

    size = chunk_size(8 * q * q * values.itemsize, len(resampled.status), least=16)
    noise = map_chunks(
        lambda chunk: jax.vmap(compute_noise)(*chunk),
        (resampled.eigenvalues, resampled.directions),
        size,
    )
    spreads = safe_sqrt(jnp.nanmean(noise**2, axis=0))[:, axes]
    offsets = (np.arange(q)[:, None] - axes) * signs
    allowances = tie_range * spreads * np.sqrt(np.abs(offsets) + 1).astype(values.dtype)
    gaps = jnp.maximum(jnp.abs(values[:, None] - values[axes]) - allowances, 0)
    maximise = jax.vmap(lambda noise: _find_largest_eigenvalues(noise, gaps, offsets, signs))
    return map_chunks(maximise, noise, size)


def _orthogonalise(a: Array) -> Array:
    """The polar factor of a well conditioned matrix, by the Newton–Schulz iteration."""

    def step(_: int, a: Array) -> Array:
        return 1.5 * a - a @ (a.T @ a) / 2

    norm_bound = jnp.sqrt(jnp.abs(a.T @ a).sum(axis=1).max())
    factor: Array = lax.fori_loop(0, _POLAR_STEP_COUNT, step, a * (1.3 / norm_bound))
    return factor


def _find_largest_eigenvalues(
    noise: Array, gaps: Array, offsets: np.ndarray, signs: np.ndarray
) -> Array:
    """λmax of sign · noise − diag(gap), on the rows with offset ≥ 0, for each column of `gaps`.

    A power iteration, preconditioned by the gaps, serves all columns with one product a step.
    """
    mask = np.where(offsets >= 0, signs, 0).astype(noise.dtype)
    shift = safe_sqrt((noise**2).sum() / len(noise)) + epsilon(noise)

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        vectors, largest = state
        images = mask * (noise @ vectors)
        quotients = (vectors * (images - gaps * vectors)).sum(axis=0)
        vectors = (images + shift * vectors) / (jnp.maximum(quotients, 0) + shift + gaps)
        return vectors / jnp.linalg.norm(vectors, axis=0), jnp.maximum(largest, quotients)

    start = jnp.asarray(offsets == 0, noise.dtype), jnp.full_like(gaps[0], -jnp.inf)
    largest: Array = lax.fori_loop(0, _POWER_STEP_COUNT, step, start)[1]
    return largest
