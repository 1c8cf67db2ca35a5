"""HC3 standard errors of linear targets, in the sample and in each bootstrap resample."""

import jax.numpy as jnp
from jax import Array

from jaxfda._core.numerics import safe_sqrt
from jaxfda.flr.leave_one_out import compute_deletion_factors
from jaxfda.flr.resampling import World


class Sandwich:
    """For targets (m, features) of a world's estimator. Each method gives errors (..., m)."""

    def __init__(self, world: World, size: Array, targets: Array) -> None:
        design = world.design
        self.design, self.weights = design, design.shares * size
        factors = compute_deletion_factors(design, world.gains[design.transform.n_fixed :], size)
        # What one unit of each row's residual adds to each target.
        self.effects = (design.features * factors[:, None]) @ (targets * world.gains).T / size

    def of_rows(self, weights: Array, residuals: Array) -> Array:
        """The copies of a row add their variances, but within a cluster their terms."""
        copies = weights if self.design.clusters is None else weights * self.weights
        return self._errors(safe_sqrt(copies) * residuals)

    def of_redrawn_errors(self, residuals: Array) -> Array:
        """A redrawn error already stands for all the copies of its row."""
        return self._errors(self.weights * residuals)

    def _errors(self, terms: Array) -> Array:
        if self.design.clusters is None:
            return safe_sqrt(terms**2 @ self.effects**2)
        by_row = jnp.moveaxis(terms[..., None] * self.effects, -2, 0)
        return safe_sqrt((self.design.cluster_sums(by_row) ** 2).sum(axis=0))
