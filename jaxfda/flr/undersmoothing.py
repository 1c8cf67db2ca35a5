"""The size of the less biased fits on which inference is centred after tuning.

`python -m benchmarks.studies.regression_constants` compares these constants with others.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import safe_divide
from jaxfda.flr.copies import Groups
from jaxfda.flr.cross_validation import compute_leverages
from jaxfda.flr.design import Design
from jaxfda.flr.leave_one_out import compute_inflation

EIGENVALUE_RATIO = 3
MIN_EXTRA_DF = 3
RUN_PENALTY = 1.5
"""What each component of a run must add in squared t-ratio. Noise adds 1."""
RUN_THRESHOLDS = 5.0, 14.0
"""The evidence that a late run needs: the first after no early signal, the second after much."""
RUN_MARGIN = 1.2
"""Sample components mix neighbouring true ones, so the fit extends this factor beyond a run."""
COVARIATE_MARGIN = 2
MODEST_COVARIATE_COUNT, CLEAR_GAIN = 50, 1.5
"""Each component costs the test power. So covariates get more than this many, or than a quarter of
the rows, only if that divides a covariate's prediction error by this factor."""


def compute_max_df(design: Design, group_count: Array) -> Array:
    """Compute the most degrees of freedom that undersmoothing may use: half of those available."""
    return (group_count - design.transform.n_fixed + 1) / 2


def extend_by_spectrum(eigenvalues: Array, df: Array) -> Array:
    """Compute the degrees of freedom at which a fit's bias is small beside its standard error.

    A dropped component's bias is proportional to its eigenvalue, so this goes far on a slowly
    falling spectrum, and little on a fast one.
    """
    first_dropped = eigenvalues[jnp.round(df).astype(int).clip(max=len(eigenvalues) - 1)]
    return jnp.maximum(jnp.sum(eigenvalues > first_dropped / EIGENVALUE_RATIO), df + MIN_EXTRA_DF)


def extend_to_late_signal(design: Design, groups: Groups, df: Array) -> Array:
    """Compute the degrees of freedom that reach a run of significant components after `df`.

    Such a signal can be too weak to repay its variance in predictions, and still bias them. A false
    alarm widens the intervals, so the more signal the early components hold, the more evidence a
    late run needs.
    """
    ranks = jnp.arange(1, len(design.eigenvalues) + 1)
    is_early, inverses = ranks <= jnp.round(df), safe_divide(1.0, design.eigenvalues)
    gains = jnp.where(is_early, inverses, 0)
    residuals = groups.remainder - (gains * design.cross) @ groups.scores
    leverages = compute_leverages(groups, groups.scores)
    leverage = compute_leverages(groups, groups.fixed).sum(axis=0) + gains @ leverages
    variances = groups.shares * residuals**2 * compute_inflation(leverage)
    # Each side is divided by λ first, so that no product of two squares overflows.
    squared_ratios = safe_divide(
        design.cross * (design.cross * inverses), (leverages * inverses[:, None]) @ variances
    )

    is_late = ~is_early & (ranks <= compute_max_df(design, groups.distinct_count))
    totals = jnp.cumsum(jnp.where(is_late, squared_ratios - RUN_PENALTY, 0))
    runs = totals - jnp.minimum(lax.cummin(totals), 0)
    early_signal = jnp.cumsum(jnp.where(is_early, squared_ratios - 2, 0)).max()
    has_late_signal = runs.max() > jnp.clip(early_signal / 2, *RUN_THRESHOLDS)
    return jnp.where(has_late_signal, jnp.ceil(RUN_MARGIN * ranks[runs.argmax()]), df)


def extend_for_covariates(design: Design, group_count: Array, df: Array) -> Array:
    """Compute how many components keep the dropped ones from biasing a covariate's coefficient.

    A covariate absorbs the dropped components that predict it. Generalised cross-validation picks
    how many do, from the inflation of its coefficient's variance. `df` is the tuned fit's.
    """
    whitener, ranks = design.transform.whitener, jnp.arange(1, len(design.eigenvalues) + 1)
    directions = whitener / jnp.abs(whitener).max(axis=1, keepdims=True)
    directions /= jnp.linalg.norm(directions, axis=1, keepdims=True)
    loadings = directions @ design.transform.loadings @ design.transform.projection
    inflation = 1 + jnp.cumsum(safe_divide(loadings**2, design.eigenvalues), axis=1)
    max_count = jnp.minimum(compute_max_df(design, group_count), design.rank)
    criterion = inflation * (1 - ranks / (group_count - design.fixed_df)) ** 2
    criterion = jnp.where(ranks <= max_count, criterion, 0)
    modest_count = jnp.maximum(group_count / 4, MODEST_COVARIATE_COUNT)
    modest_best = jnp.max(criterion, axis=1, where=ranks <= modest_count, initial=0)
    limits = jnp.where(criterion.max(axis=1) > CLEAR_GAIN * modest_best, max_count, modest_count)
    counts = jnp.minimum(COVARIATE_MARGIN * (1 + criterion.argmax(axis=1)), limits)
    return jnp.floor(jnp.minimum(jnp.maximum(counts.max(), COVARIATE_MARGIN * df), max_count))
