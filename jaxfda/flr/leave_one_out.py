"""The residuals of fits that leave out a row or its cluster, with the components held fixed."""

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import epsilon
from jaxfda.flr.design import Regressors


def compute_inflation(leverage: Array) -> Array:
    """Compute 1/(1 − h), or 0 for a row that alone determines a coefficient."""
    slack = 1 - leverage
    min_slack = epsilon(slack) ** 0.5
    return jnp.divide(slack > min_slack, jnp.maximum(slack, min_slack))


def compute_deletion_factors(design: Regressors, gains: Array, size: Array) -> Array:
    """Compute the 1/(1 − hᵢ) that gives the residual of the fit without one copy of row i.

    With clusters, hᵢ sums the hat matrix over the row's cluster, which leaves the whole cluster out
    exactly if its residuals are equal.
    """
    features = design.features
    if design.clusters is None:
        # Less than one copy of a row is left out whole.
        partners = jnp.minimum(design.shares, 1 / size)[:, None] * features
    else:
        partners = design.cluster_sums(features * design.shares[:, None])[design.clusters]
    return compute_inflation((features * partners) @ design.with_fixed(gains))


def compute_jackknife_residuals(
    design: Regressors, gains: Array, residuals: Array, size: Array
) -> Array:
    """Compute each row's residual in the fit without one copy of it, or without its cluster."""
    if design.clusters is None:
        return residuals * compute_deletion_factors(design, gains, size)

    all_gains = design.with_fixed(gains)

    def apply_kernel(values: Array) -> Array:
        """Multiply by K, where each cluster's block of the hat matrix H is K diag(weights)."""
        sums = design.cluster_sums(design.features * values[:, None])
        return (design.features * sums[design.clusters]) @ all_gains

    def solve(_: object, values: Array) -> Array:
        return _solve_by_cluster(design, all_gains, values)

    def solve_transposed(_: object, values: Array) -> Array:
        return values + design.shares * solve(None, apply_kernel(values))

    # Differentiating the solver's steps would keep a table for each feature.
    errors: Array = lax.custom_linear_solve(
        lambda values: values - apply_kernel(design.shares * values),
        residuals,
        solve,
        solve_transposed,
    )
    return errors


def _solve_by_cluster(design: Regressors, gains: Array, values: Array) -> Array:
    """Compute (I − H)⁻¹ `values` in every cluster's block of H, by Sherman and Morrison."""

    def add_feature(index: Array, table: Array) -> Array:
        loads = gains[index] * design.shares * design.features[:, index]
        products = design.cluster_sums(loads[:, None] * table)
        products *= compute_inflation(products[:, index])[:, None]
        return table + table[:, index, None] * products[design.clusters]

    # The dropped components come last.
    used_count = jnp.max(jnp.arange(len(gains)) + 1, where=gains != 0, initial=0)
    table: Array = lax.fori_loop(
        0, used_count, add_feature, jnp.column_stack([design.features, values])
    )
    return table[:, -1]
