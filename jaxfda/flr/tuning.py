"""The choice of k or α by cross-validation along a whole path."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import epsilon, safe_divide
from jaxfda._core.results import Record, first_failure, replace
from jaxfda._runtime.xla_workarounds import unless
from jaxfda.flr import cross_validation, undersmoothing
from jaxfda.flr.copies import Groups, group_copies
from jaxfda.flr.cross_validation import Candidates
from jaxfda.flr.design import Design
from jaxfda.flr.filters import Damped
from jaxfda.flr.regulariser import Regulariser
from jaxfda.status import Status

_N_PENALTIES = 80
_MAX_DF_SHARE = 0.75
_MODEST_DF_SHARE = 0.25
"""The criterion grows noisy toward interpolation, so a fit with more degrees of freedom than this
share of the distinct rows must beat the best with fewer by two standard errors.
"""
MODEST_REFITTED_DF = 12
"""With recomputed components, a small sample may use this many, or half its rows, without that."""
_MIN_REFITTED_COUNT = 128
"""Recomputing a component costs O(n²). So truncation recomputes this many, or twice the best
number with the components held fixed if that is more, and rules out the others."""


class Path(Record):
    """The cross-validation curve, from the simplest fit to the richest.

    Attributes:
        candidates: The numbers of components, or the values of α.
        df: Each candidate's degrees of freedom Σ λⱼf(λⱼ).
        errors: Each candidate's mean squared error of prediction. Infinite where it is ruled out.
        best: The index of the chosen one.
        n_distinct: The number of rows, with each group of copies counted once.
    """

    candidates: Array
    df: Array
    errors: Array
    best: Array
    n_distinct: Array | None = None

    @property
    def best_rmse(self) -> Array:
        """The chosen candidate's root mean squared error."""
        return jnp.sqrt(jnp.take_along_axis(self.errors, self.best[..., None], axis=-1)[..., 0])


class Tuned(NamedTuple):
    regulariser: Regulariser
    richer: Regulariser
    """Less biased than `regulariser` where that was tuned: intervals are built on it."""
    path: Path | None
    status: Array


class _HeldOut(NamedTuple):
    """The squared errors (K, n) of the units left out, their shares (n,), and the means (K,)."""

    squares: Array
    shares: Array
    errors: Array
    is_refitted: Array


def is_wide(design: Design, distinct_count: Array) -> Array:
    """Whether the curves nearly span the rows, so that the components depend on each row."""
    return design.rank > _MAX_DF_SHARE * (distinct_count - design.fixed_df)


def tune(design: Design, regulariser: Regulariser, size: Array) -> Tuned:
    """Fill in what the user left open. Autodiff holds k, or α's ratio to the variance, fixed."""
    if not regulariser.needs_tuning:
        return Tuned(regulariser, regulariser, None, jnp.int32(Status.OK))
    is_damped = isinstance(regulariser.filter, Damped)
    counts = jnp.arange(1, len(design.eigenvalues) + 1)
    values = _roots(design.eigenvalues, regulariser) if is_damped else counts
    design, size = lax.stop_gradient((design, size))
    eigenvalues, groups = design.eigenvalues, group_copies(design, size)

    def with_value(value: Array) -> Regulariser:
        return replace(regulariser, **{"root" if is_damped else "n_components": value})

    def apply_filter(value: Array, eigenvalues: Array) -> Array:
        return lax.stop_gradient(with_value(value)).gains(eigenvalues)

    candidates = Candidates(lax.stop_gradient(values), apply_filter if is_damped else None)
    if is_damped:
        df = candidates.compute_gains(eigenvalues) @ eigenvalues
    else:
        df = jnp.minimum(values, design.rank).astype(eigenvalues.dtype)
    available_df = groups.distinct_count - design.fixed_df
    is_allowed = (df <= _MAX_DF_SHARE * available_df) & (is_damped or values <= design.rank)
    held_out = _cross_validate(design, groups, regulariser, candidates, is_allowed)
    errors = held_out.errors

    best = _find_simplest_minimum(design, errors)
    max_df = undersmoothing.compute_max_df(design, groups.distinct_count)
    modest_df = jnp.maximum(
        _MODEST_DF_SHARE * (groups.distinct_count - design.transform.n_fixed + 1),
        held_out.is_refitted * jnp.minimum(MODEST_REFITTED_DF, max_df),
    )
    modest = _find_simplest_minimum(design, jnp.where(df <= modest_df, errors, jnp.inf))
    best = jnp.where(_beats_clearly(held_out, best, modest), best, modest)

    target = undersmoothing.extend_by_spectrum(eigenvalues, df[best])
    target = jnp.minimum(undersmoothing.extend_to_late_signal(design, groups, target), max_df)
    is_within = (df <= target + 1e-2) & is_allowed
    richer = jnp.max(jnp.arange(len(df)), where=is_within, initial=0).clip(best)
    status = first_failure(
        (design.rank == 0, Status.RANK_DEFICIENT),
        (~jnp.isfinite(df).all(), Status.IMPRECISE),
        (~is_allowed.any(), Status.TOO_FEW_ROWS),
        (~jnp.isfinite(errors[best]), Status.IMPRECISE),
    )
    alphas = with_value(values).alpha
    path = Path(values if alphas is None else alphas, df, errors, best, groups.distinct_count)
    return Tuned(with_value(values[best]), with_value(values[richer]), path, status)


def _cross_validate(
    design: Design,
    groups: Groups,
    regulariser: Regulariser,
    candidates: Candidates,
    is_allowed: Array,
) -> _HeldOut:
    """Score the candidates by the cheapest method that suits the design."""
    if design.clusters is not None:
        squares, shares = cross_validation.refit_without_clusters(design, candidates)
        errors = jnp.where(is_allowed, squares @ shares, jnp.inf)
        return _HeldOut(squares, shares, errors, jnp.array(True))

    def summarize(squares: Array, is_scored: Array, is_refitted: bool) -> _HeldOut:
        errors = jnp.where(is_scored, squares @ groups.shares + groups.within_variance, jnp.inf)
        return _HeldOut(squares, groups.shares, errors, jnp.array(is_refitted))

    squares = cross_validation.hold_components_fixed(design, groups, candidates)
    fixed, filter = summarize(squares, is_allowed, False), regulariser.filter
    if isinstance(filter, Damped) and filter.shift == 1 and not regulariser.has_cutoff:
        return fixed
    component_count, is_scored = design.rank, is_allowed
    if not isinstance(filter, Damped):
        max_count = jnp.maximum(2 * (fixed.errors.argmin() + 1), _MIN_REFITTED_COUNT)
        is_scored &= jnp.arange(len(is_scored)) < max_count
        component_count = is_scored.sum()

    def refit(count: Array) -> _HeldOut:
        squares = cross_validation.refit_without_groups(design, groups, candidates, count)
        return summarize(squares, is_scored, True)

    return unless(~is_wide(design, groups.distinct_count), fixed, refit, component_count)


def _roots(eigenvalues: Array, regulariser: Regulariser) -> Array:
    """Roots of α from well above the spectrum to well below it, evenly on a log scale."""
    kept = regulariser.kept(eigenvalues)
    total = jnp.sum(eigenvalues, where=kept)
    ratio = lax.stop_gradient(total / jnp.min(eigenvalues, where=kept, initial=jnp.inf))
    decades = jnp.ceil(jnp.log10(ratio))
    return total * 10 ** jnp.linspace(2, -3 - decades, _N_PENALTIES, dtype=eigenvalues.dtype)


def _beats_clearly(held_out: _HeldOut, first: Array, second: Array) -> Array:
    """Whether two candidates differ in their errors by two standard errors."""
    savings = held_out.squares[second] - held_out.squares[first]
    # Relative to the mean saving, so that no fourth power of the response overflows.
    deviations = held_out.shares * (safe_divide(savings, held_out.shares @ savings) - 1)
    return 4 * (deviations @ deviations) < 1


def _find_simplest_minimum(design: Design, errors: Array) -> Array:
    """Find the first of the errors that differ from the least only by rounding."""
    eps = epsilon(errors)
    slack = eps**1.5 * (design.shares @ design.remainder**2)
    return jnp.argmax(errors <= errors.min() * (1 + 64 * eps) + slack)
