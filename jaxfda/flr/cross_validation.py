"""The held-out errors of every candidate on a path.

Candidates are the K values of a regulariser's free parameter. Each function gives squared errors
(K, n), with a column for each unit that is left out: a group of copies, or a cluster.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import epsilon, safe_divide
from jaxfda._runtime.chunks import ceil_div, chunk_size
from jaxfda._runtime.xla_workarounds import map_running_sums
from jaxfda.flr.copies import Groups
from jaxfda.flr.design import Design
from jaxfda.flr.downdates import Downdates, solve_downdates
from jaxfda.flr.leave_one_out import compute_inflation
from jaxfda.flr.spectrum import decompose

FOLD_COUNT = 20
"""Each fold costs a decomposition, so more clusters than this share folds."""


class Candidates(NamedTuple):
    """The candidates of a path.

    Attributes:
        values: The free parameter's values (K,).
        apply_filter: From one value and eigenvalues (..., r) to their gains. `None` for
            truncation, whose candidate k keeps the first k + 1 components.
    """

    values: Array
    apply_filter: Callable[[Array, Array], Array] | None

    def compute_gains(self, eigenvalues: Array) -> Array:
        """Compute every candidate's gains (K, r), for a filter other than truncation."""
        assert self.apply_filter is not None
        return jax.vmap(self.apply_filter, (0, None))(self.values, eigenvalues)

    def sum_terms(self, eigenvalues: Array, terms: Array) -> Array:
        """Compute Σⱼ f(λⱼ) termsⱼ (K, n), for terms (r, n) and eigenvalues (r,) or (r, n)."""
        if (apply_filter := self.apply_filter) is None:
            divisors = eigenvalues.reshape(len(terms), -1)
            return map_running_sums(lambda x: x, lambda x: x, safe_divide(terms, divisors))
        if eigenvalues.ndim == 1:
            return self.compute_gains(eigenvalues) @ terms
        sums: Array = lax.map(
            lambda value: (apply_filter(value, eigenvalues.T) * terms.T).sum(axis=1), self.values
        )
        return sums


def compute_leverages(groups: Groups, features: Array) -> Array:
    """Compute what each feature (..., n) adds to a group's leverage, at a gain of one."""
    return groups.shares * features * features


def hold_components_fixed(design: Design, groups: Groups, candidates: Candidates) -> Array:
    """Leave out each group, but keep the full sample's components. This is exact for ridge."""
    fixed_leverage = compute_leverages(groups, groups.fixed).sum(axis=0)

    def square_errors(sums: tuple[Array, Array]) -> Array:
        fitted, leverage = sums
        factors = compute_inflation(fixed_leverage + leverage)
        # A group that the fit interpolates is predicted without the curves.
        return ((groups.remainder - fitted) * factors + (factors == 0) * groups.remainder) ** 2

    if candidates.apply_filter is not None:
        gains = candidates.compute_gains(design.eigenvalues)
        leverages = gains @ compute_leverages(groups, groups.scores)
        return square_errors(((gains * design.cross) @ groups.scores, leverages))

    def compute_terms(component: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        scores, coordinate, gain = component
        return coordinate * scores, gain * compute_leverages(groups, scores)

    gains = safe_divide(1.0, design.eigenvalues)
    components = groups.scores, gains * design.cross, gains
    return map_running_sums(square_errors, compute_terms, components)


def refit_without_groups(
    design: Design, groups: Groups, candidates: Candidates, component_count: Array
) -> Array:
    """Leave out each group, and recompute the first `component_count` components without it."""
    factors = compute_inflation(compute_leverages(groups, groups.fixed).sum(axis=0))
    roots = jnp.sqrt(groups.shares * factors)
    downdates = Downdates(
        design.eigenvalues, design.cross, groups.scores * roots, groups.remainder * roots
    )
    size = chunk_size(2 * groups.scores.nbytes, len(groups.scores))

    def solve_chunk(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        first = jnp.minimum(index * size, len(groups.scores) - size)
        parts = jax.vmap(solve_downdates, (None, 0))(downdates, first + jnp.arange(size))
        updated: tuple[Array, Array] = jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, first, 0), state, parts
        )
        return updated

    zeros = jnp.zeros_like(groups.scores)
    chunk_count = ceil_div(component_count, size)  # type: ignore[arg-type]
    eigenvalues, terms = lax.fori_loop(0, chunk_count, solve_chunk, (zeros, zeros))
    fitted = candidates.sum_terms(eigenvalues, safe_divide(terms, roots))
    return ((groups.remainder - fitted) * factors) ** 2


def refit_without_clusters(design: Design, candidates: Candidates) -> tuple[Array, Array]:
    """Refit without each fold of clusters. Return their mean squared errors and their shares."""
    assert design.clusters is not None
    cluster_shares = design.cluster_sums(design.shares)
    # Dealt in the order of their responses, the folds don't depend on labels or on the row order.
    means = safe_divide(design.cluster_sums(design.shares * design.remainder), cluster_shares)
    ranks = jnp.argsort(jnp.argsort(jnp.where(cluster_shares > 0, means, jnp.inf)))
    folds = (ranks % FOLD_COUNT)[design.clusters]
    fixed = design.features[:, : design.transform.n_fixed]
    table = jnp.column_stack([design.scores, design.remainder])

    def score_fold(fold: Array, squares: Array) -> Array:
        shares = jnp.where(folds == fold, 0, design.shares)
        weighted = fixed.T * shares
        # A covariate that only this fold determines keeps its coefficient from the full sample.
        inverse = jnp.linalg.pinv(weighted @ fixed, rtol=epsilon(shares) ** 0.5, hermitian=True)
        centred = table - fixed @ (inverse @ (weighted @ table))
        z, y = centred[:, :-1], centred[:, -1]
        eigenvalues, basis, _ = decompose(z, shares, design.eigenvalues.sum(), None)
        scores = basis.T @ z.T
        fitted = candidates.sum_terms(eigenvalues, scores * (scores @ (shares * y))[:, None])
        return jnp.where(folds == fold, (y - fitted) ** 2, squares)

    fold_count = jnp.minimum(jnp.count_nonzero(cluster_shares), FOLD_COUNT)
    shape = jax.eval_shape(candidates.sum_terms, design.eigenvalues, design.scores.T)
    squares = lax.fori_loop(0, fold_count, score_fold, jnp.zeros_like(shape))
    sums = design.cluster_sums((squares * design.shares).T).T
    return safe_divide(sums, cluster_shares), cluster_shares
