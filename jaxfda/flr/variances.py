"""The variances of linear functions of a fit's coefficients, and their degrees of freedom.

A target is a row of coefficients on the features, such as a new curve's features.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxfda._core.numerics import epsilon, safe_divide, safe_sqrt
from jaxfda._runtime.chunks import map_chunks, product_chunk_size
from jaxfda.flr.design import Regressors
from jaxfda.flr.inference import Inference
from jaxfda.flr.leave_one_out import compute_jackknife_residuals

MIN_UNIT_COUNT = 6
"""The residuals of fewer rows or clusters than this can't show that a variance is small."""


class Variances(NamedTuple):
    """Variances, and their degrees of freedom."""

    values: Array
    df: Array


def compute_variances(inference: Inference, targets: Array, method: str) -> Array:
    """Compute the variances (m,) of `interval`'s methods, for independent rows."""
    design, size, gains = inference.regressors, inference.size, inference.richer.gains
    filtered = targets * design.with_fixed(gains)[None]
    if method == "sandwich":
        weighted = design.features.T * (design.shares * _compute_errors(inference) ** 2)[None]
        spread = jnp.linalg.multi_dot([filtered, weighted, design.features])
        return (spread * filtered).sum(axis=1) / size
    noise = _compute_noise(inference)
    if method == "leverage":
        return noise * (filtered**2 @ design.with_fixed(design.eigenvalues))
    return jnp.full(
        len(filtered), noise * (design.fixed_df + ((design.eigenvalues * gains) ** 2).sum())
    )


def may_rest_on_few_units(inference: Inference) -> bool:
    """Whether a target needs `compute_jackknife_variances`: with clusters, or a rare level's dummy.

    A fit that was stored without allowances keeps the variances that it had by row.
    """
    design = inference.regressors
    has_covariates = design.transform.n_fixed > 1 and inference.allowances is not None
    return design.clusters is not None or has_covariates


def compute_jackknife_variances(inference: Inference, targets: Array) -> Variances:
    """Compute the sandwich variances by row or by cluster, where few of them may carry a target.

    Each has Satterthwaite's degrees of freedom, from the effective number of those units. Below
    `MIN_UNIT_COUNT` of them, it is at least the variance under constant, independent noise.
    """
    design, size, residual_df = inference.regressors, inference.size, inference.residual_df
    shares, errors = design.shares[:, None], _compute_errors(inference)[:, None]
    noise = _compute_noise(inference)
    gains = design.with_fixed(inference.richer.gains)

    def compute_chunk(targets: Array) -> Variances:
        effects = design.features @ (targets * gains).T
        loads = shares * effects**2
        total = loads.sum(axis=0)
        if design.clusters is None:
            values = (loads * errors**2).sum(axis=0) / size
            unit_count = safe_divide(size, design.shares @ safe_divide(effects**2, total) ** 2)
            df = jnp.maximum(unit_count, MIN_UNIT_COUNT)
        else:
            values = (design.cluster_sums(shares * effects * errors) ** 2).sum(axis=0)
            unit_count = count_effective_clusters(design, loads)
            df = compute_cluster_df(design, unit_count)
        floor = jnp.where(unit_count < MIN_UNIT_COUNT, noise * total, 0)
        return Variances(jnp.maximum(values, floor), jnp.minimum(df, residual_df))

    return map_chunks(compute_chunk, targets, product_chunk_size(errors.nbytes, len(targets)))


def count_effective_clusters(design: Regressors, loads: Array) -> Array:
    """Count the equal clusters that would spread the rows' `loads` (n, ...) as evenly."""
    sums = design.cluster_sums(loads)
    return safe_divide(1.0, (safe_divide(sums, sums.sum(axis=0)) ** 2).sum(axis=0))


def compute_cluster_df(design: Regressors, effective_count: Array) -> Array:
    """Compute degrees of freedom: G − 1 for G equal clusters, and fewer for unequal ones."""
    count = jnp.count_nonzero(design.cluster_sums(design.shares)).astype(effective_count.dtype)
    return jnp.maximum(effective_count * (1 - 1 / count), 1)


def compute_cluster_effects(inference: Inference) -> tuple[Variances, Array]:
    """Estimate the variance of a new cluster's mean residual, and its part in the sample's."""
    design = inference.regressors
    shares = design.cluster_sums(design.shares)
    sums = design.cluster_sums(design.shares * inference.richer.residuals)
    in_sample = (safe_divide(sums, safe_sqrt(shares)) ** 2).sum()
    df = compute_cluster_df(design, count_effective_clusters(design, design.shares))
    return Variances(safe_divide(in_sample, 1 - shares @ shares), df), in_sample


def compute_cluster_floor(inference: Inference, targets: Array, df: Array) -> Array:
    """Compute the variance (m,) that an effect shared within clusters gives each target.

    The jackknife misses it where one cluster determines the target, so it is a lower limit for
    targets with a low `df`, and 0 for the others. It is NaN if the fit absorbs every cluster's
    mean, which leaves nothing to estimate it from.
    """
    design = inference.regressors
    gains, cluster_weights = (
        design.with_fixed(inference.richer.gains),
        design.cluster_sums(design.shares),
    )
    feature_sums = design.cluster_sums(design.features * design.shares[:, None])
    residual_sums = design.cluster_sums(design.shares * inference.richer.residuals)
    free_weight = 1 - (feature_sums**2 @ gains).sum()
    is_estimable = free_weight > jnp.min(cluster_weights, where=cluster_weights > 0, initial=1) / 4
    between = safe_divide(residual_sums**2, cluster_weights).sum() / jnp.where(
        is_estimable, free_weight, 1
    )
    loads = ((feature_sums @ (targets * gains).T) ** 2).sum(axis=0)
    total = (targets * gains) ** 2 @ design.with_fixed(design.eigenvalues)
    is_loaded = loads > epsilon(loads) ** 0.5 * total
    floor = jnp.where(is_loaded & ~is_estimable, jnp.nan, between * loads)
    return jnp.where(df < MIN_UNIT_COUNT, floor, 0)


def _compute_noise(inference: Inference) -> Array:
    """Compute σ̂²/n."""
    return inference.regressors.shares @ inference.richer.residuals**2 / inference.residual_df


def _compute_errors(inference: Inference) -> Array:
    gains, _, residuals, _ = inference.richer
    errors = compute_jackknife_residuals(inference.regressors, gains, residuals, inference.size)
    return errors if inference.allowances is None else errors * inference.allowances.error_scale
