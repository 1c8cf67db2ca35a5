"""What a fit keeps for its intervals and tests."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import safe_divide
from jaxfda._core.results import Record, replace
from jaxfda.flr.design import Design, Regressors
from jaxfda.flr.filters import Truncation
from jaxfda.flr.leave_one_out import compute_deletion_factors
from jaxfda.flr.regulariser import Estimate, Regulariser, estimate, residual_df
from jaxfda.flr.tuning import Path, Tuned, is_wide
from jaxfda.flr.undersmoothing import extend_for_covariates

MAX_DELETION_RATIO = 2
"""With the components held fixed, a wide sample's deletion residuals can be many times its true
held-out errors. Their mean square is limited to this multiple."""


class Allowances(Record):
    """What intervals add to the variance of the estimate.

    Attributes:
        noise: The variance of a new response about its mean.
        bias: The mean squared bias that undersmoothing can't remove.
        df: The degrees of freedom of the quantiles. `None` for the paper's Gaussian ones.
        error_scale: The factor on the deletion residuals in the sandwich variance.
    """

    noise: Array
    bias: Array
    df: Array | None
    error_scale: Array

    @classmethod
    def create_plain(cls, sigma: Array) -> Self:
        """Create those of a fit that wasn't tuned."""
        return cls(sigma**2, jnp.zeros_like(sigma), None, jnp.ones_like(sigma))


class Inference(Record):
    """The features, and the estimate on which bounds are centred.

    Attributes:
        regressors: The features, with zeros for the components that `richer` drops.
        size: The sum of the weights.
        richer: The undersmoothed estimate after tuning, and otherwise the fit's own.
        allowances: `None` in a fit that was stored before they existed.
        for_covariates: After tuning, the same for the estimate that tests the covariates.
    """

    regressors: Regressors
    size: Array
    richer: Estimate
    allowances: Allowances | None = None
    for_covariates: "Inference | None" = None

    @property
    def residual_df(self) -> Array:
        return residual_df(self.regressors, self.richer.gains, self.size)


def build_inference(
    design: Design, tuned: Tuned, found: Estimate, sigma: Array, size: Array, width: int
) -> Inference:
    """Prepare inference for the estimate `found`, padded to `width` components."""
    inference, path = _restrict(design, tuned.richer, size, width), tuned.path
    if path is None:
        return replace(inference, allowances=Allowances.create_plain(sigma))
    assert path.n_distinct is not None
    df = path.df[path.best]
    # σ̂ misses the bias in a wide sample, and the overfit to copies or clusters. The held-out error
    # misses neither, but includes the estimate's variance.
    held_out_noise = path.errors[path.best] / (1 + (design.fixed_df + df) / size)
    is_suspect = is_wide(design, path.n_distinct) | (path.n_distinct < size - 0.5)
    ratio = lax.stop_gradient(jnp.maximum(safe_divide(held_out_noise, sigma**2), 1))
    noise = sigma**2 * jnp.where(is_suspect | (design.clusters is not None), ratio, 1)
    bias = _estimate_unspanned_bias(design, found, inference, path.n_distinct)
    error_scale = _compute_error_scale(design, inference, path)
    allowances = Allowances(noise, bias, inference.residual_df, error_scale)
    inference = replace(inference, allowances=allowances)
    if design.transform.n_fixed == 1:
        return inference
    count = jnp.maximum(
        extend_for_covariates(design, path.n_distinct, df),
        jnp.round(design.eigenvalues @ inference.richer.gains),
    )
    truncation = Regulariser(Truncation(), count.astype(int))
    return replace(inference, for_covariates=_restrict(design, truncation, size, width))


def _compute_error_scale(design: Design, inference: Inference, path: Path) -> Array:
    gains, _, residuals, _ = inference.richer
    if design.clusters is not None:
        return jnp.ones_like(inference.size)
    assert path.n_distinct is not None
    errors = residuals * compute_deletion_factors(design, gains, inference.size)
    held_out = path.errors[jnp.abs(path.df - design.eigenvalues @ gains).argmin()]
    ratio = MAX_DELETION_RATIO * held_out / lax.stop_gradient(design.shares @ errors**2)
    return jnp.sqrt(jnp.where(is_wide(design, path.n_distinct) & (ratio < 1), ratio, 1))


def _estimate_unspanned_bias(
    design: Design, found: Estimate, inference: Inference, distinct_count: Array
) -> Array:
    """Estimate the squared bias from the part of a new curve that a wide sample doesn't span.

    The slope is taken to be as large there as where it was estimated, in a random direction.
    """
    shrinkage = design.eigenvalues * inference.richer.gains
    df = shrinkage.sum()
    dropped_variance = design.eigenvalues @ (1 - shrinkage) / (1 - df / distinct_count)
    variance = dropped_variance / jnp.maximum(len(design.basis) - df, 1)
    bias = (found.coordinates * variance) @ found.coordinates
    return jnp.where(is_wide(design, distinct_count), bias, 0)


def _restrict(design: Design, regulariser: Regulariser, size: Array, width: int) -> Inference:
    """Keep the components that `regulariser` keeps, with zeros for the others of `width` in all."""
    kept, found = regulariser.kept(design.eigenvalues), estimate(design, regulariser)

    def keep(values: Array) -> Array:
        padding = [(0, 0)] * (values.ndim - 1) + [(0, width - len(kept))]
        return jnp.pad(jnp.where(kept, values, 0), padding)

    used = Regressors(
        transform=replace(design.transform, projection=keep(design.transform.projection)),
        shares=design.shares,
        features=jnp.hstack([design.features[:, : design.transform.n_fixed], keep(design.scores)]),
        eigenvalues=keep(design.eigenvalues),
        clusters=design.clusters,
    )
    found = found._replace(gains=keep(found.gains), coordinates=keep(found.coordinates))
    return Inference(used, size, found)
