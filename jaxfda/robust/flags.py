"""The distance that 2.5% of clean Gaussian rows exceed in a sample of a given size."""

import jax.numpy as jnp
from jax import Array
from scipy import special

from jaxfda._validation.weights import Sample
from jaxfda.robust.estimators import Estimator

FLAGGED_SHARE = 0.025


def flag_cutoff(sample: Sample[Array], estimator: Estimator) -> Array:
    q = sample.rows.shape[1]
    # Weights that were scaled to sum to one still describe that many rows.
    n = jnp.maximum(sample.size, jnp.count_nonzero(sample.shares).astype(sample.size.dtype))
    # Classical distances follow a beta law, which Bartlett's transformation makes nearly χ².
    limit = float(special.chdtri(q, FLAGGED_SHARE))
    squared = -(n - 1) * jnp.expm1(-limit / jnp.maximum(n - q / 2 - 2, 1))
    return jnp.sqrt(squared * _inflation(n, q, estimator) if estimator.is_robust else squared)


def _inflation(n: Array, q: int, estimator: Estimator) -> Array:
    """A robust fit hugs the bulk, which pushes the farthest rows out.

    The constants were fitted to simulated Gaussian samples with q from 1 to 30 and n from 3q.
    """
    loss = estimator.shape_loss(q)
    shape_breakdown = loss.b0 / (loss.c**2 / 6)
    from_shape = 40 * shape_breakdown**2
    from_scale = 20 * (estimator.breakdown**2 - shape_breakdown**2) / q
    rows_spent = 19 * (q - 1) / (q + 0.5) * (2 * shape_breakdown) ** 4
    return jnp.exp((from_shape + from_scale) / jnp.maximum(n - rows_spent, n / 4))
