"""The χ² reference law of the test statistic, corrected for the sample size.

It is a scaled χ² whose mean and variance differ from the limit's by factors exp(terms · c / n).
`python -m benchmarks.studies.canonical_correction` fits the coefficients c.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaincc

from jaxfda.mslca.operator import Sizes
from jaxfda.mslca.statistic import Statistics, block_pairs, pair_dfs
from jaxfda.robust.estimators import Estimator

MAX_CLASSICAL_CONCENTRATION = 0.1
"""Over n. Beyond it, fewer than ten rows determine κ̂, and the statistic is far from χ²."""

_ROBUST_COEFFICIENTS = (0.0, 1.6, 6.9, -6.4), (1.7, -1.8, -2.2, 0.6)
_CLASSICAL_COEFFICIENTS = (0.5, 1.1, 0.0, 0.0), (-8.0, -0.7, 0.6, 0.0)


def min_chi_square_rows(q: int) -> int:
    """The sample size from which the correction was fitted."""
    return max(50, 10 * q)


def needs_flips(found: Statistics, n: Array, estimator: Estimator, q: int) -> Array:
    """Whether the χ² law fails. Bounded weights keep a few rows from dominating a robust fit."""
    is_concentrated = found.concentration[-1] > MAX_CLASSICAL_CONCENTRATION * n
    return (n < min_chi_square_rows(q)) | (is_concentrated & (not estimator.is_robust))


def compute_terms(found: Statistics, n: Array, estimator: Estimator, sizes: Sizes) -> Array:
    """The terms (2, 4, pairs + 1) of the mean's correction, and of the variance's.

    Wide blocks and a concentrated κ̂ bound the statistic, which lowers its variance. An
    inefficient loss makes the fit itself noisier.
    """
    widths = np.add(*(np.array(sizes)[side] for side in block_pairs(sizes)))
    width = np.append(widths, np.average(widths, weights=pair_dfs(sizes))).astype(n.dtype)
    ones, log_concentration = jnp.ones_like(width), jnp.log(found.concentration)
    inefficiency = estimator.shape_loss(sum(sizes)).kappa - 1 if estimator.is_robust else 0.0
    saturation = -n * jnp.log1p(-jnp.minimum(found.concentration / n, 0.9))
    return jnp.array([
        [ones, log_concentration, inefficiency * ones, inefficiency * log_concentration],
        [ones, width, saturation, inefficiency * ones],
    ])  # fmt: skip


def compute_pvalues(found: Statistics, n: Array, estimator: Estimator, sizes: Sizes) -> Array:
    """Each pair's p-value, and last that of all blocks together."""
    coefficients = _ROBUST_COEFFICIENTS if estimator.is_robust else _CLASSICAL_COEFFICIENTS
    terms = compute_terms(found, n, estimator, sizes)
    mean, variance = jnp.exp((np.array(coefficients, n.dtype)[..., None] * terms).sum(axis=1) / n)
    df = np.append(pair_dfs(sizes), pair_dfs(sizes).sum()).astype(n.dtype)
    return gammaincc(df / variance / 2, found.centred / mean / variance / 2)
