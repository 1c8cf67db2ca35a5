"""The squared t-ratios of the components under the null, in the sample and in its sign flips."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxfda._core.numerics import safe_divide, safe_sqrt
from jaxfda._runtime.chunks import chunk_size, product_chunk_size
from jaxfda.flr.design import Design
from jaxfda.flr.leave_one_out import compute_deletion_factors
from jaxfda.simulate.resampling import Units
from jaxfda.simulate.signs import random_signs

REESTIMATED_SHARE = 0.35
"""With covariates, a flip's variances are this share its own and otherwise the sample's. Its own
alone reject too often beside many dummies, and the sample's too rarely.
`python -m benchmarks.studies.regression_constants` compares the shares."""


class SignFlips:
    """The t-ratios of the covariances of `scores` (n, k) with the response.

    Covariates shrink the residuals and correlate them. So each flip is projected off the covariates
    again, and studentised anew. Independent rows are also rescaled by their leverages, as in HC2.
    """

    def __init__(self, design: Design, scores: Array, size: Array, units: Units) -> None:
        self.design, self.scores, self.units = design, scores, units
        self.weights = design.shares * size
        has_covariates = design.transform.n_fixed > 1
        self.is_projected = has_covariates or units.clusters is not None
        self.factors = jnp.ones_like(self.weights)
        if has_covariates and units.clusters is None:
            no_gains = jnp.zeros_like(design.eigenvalues)
            self.factors = compute_deletion_factors(design, no_gains, size)
        self.errors = design.remainder * safe_sqrt(self.factors)
        if units.clusters is None:
            self.variances = self._sum_by_row(design.remainder**2)
        else:
            self.variances = self._sum_by_cluster(design.remainder)

    @property
    def observed_ratios(self) -> Array:
        """The sample's squared t-ratios (k,)."""
        sums = (self.weights * self.design.remainder) @ self.scores
        return safe_divide(sums**2, self.variances)

    def get_chunk_size(self, n_resamples: int) -> int:
        if self.units.clusters is not None:
            return chunk_size(self.scores.nbytes, n_resamples)
        largest = self.errors if self.is_projected else self.scores[0]
        return product_chunk_size(largest.nbytes, n_resamples)

    def draw_ratios(self, keys: Array) -> Array:
        """Draw the squared t-ratios (B, k) of a flip for each key."""
        if not self.is_projected:
            terms = self.scores * (self.weights * self.errors)[:, None]
            return safe_divide(self.units.flipped_sums(keys, terms) ** 2, self.variances[None])
        design, errors = self.design, self.errors
        signs = jax.vmap(functools.partial(random_signs, n=len(errors), dtype=errors.dtype))(keys)
        flipped = self.units.multipliers(signs) * errors
        fixed = design.features[:, : design.transform.n_fixed]
        fitted = (flipped * design.shares) @ fixed @ fixed.T
        if self.units.clusters is not None:
            variances = jax.vmap(self._sum_by_cluster)(flipped - fitted)
        else:
            # The mean of (±e − fitted)² over a row's copies, whose signs average to 1/√w in size.
            mean_signs = signs * jax.lax.rsqrt(jnp.maximum(self.weights, 1))
            own = self._sum_by_row(errors**2 - 2 * mean_signs * errors * fitted + fitted**2)
            variances = self.variances + REESTIMATED_SHARE * (own - self.variances)
        return safe_divide(((flipped * self.weights) @ self.scores) ** 2, variances)

    def _sum_by_row(self, squared_residuals: Array) -> Array:
        return (squared_residuals * self.weights * self.factors) @ self.scores**2

    def _sum_by_cluster(self, residuals: Array) -> Array:
        terms = self.scores * (residuals * self.weights)[:, None]
        return (self.design.cluster_sums(terms) ** 2).sum(axis=0)
