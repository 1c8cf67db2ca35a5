"""Studentised intervals and bands from a bootstrap.

Each is for linear functions of the features' coefficients: predictions, or the slope's values.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.intervals import Interval, bootstrap_status, explain_bootstrap
from jaxfda._core.numerics import safe_divide, safe_sqrt
from jaxfda._core.ranks import order_statistics
from jaxfda._core.results import either, first_failure, raise_if_failed, replace, spoil
from jaxfda._runtime.chunks import chunk_size, map_chunks
from jaxfda._runtime.compiling import kernel
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_level
from jaxfda.flr import student
from jaxfda.flr.data import get_new_row_labels
from jaxfda.flr.prediction import new_rows
from jaxfda.flr.resampling import Bootstrap
from jaxfda.flr.sandwich import Sandwich
from jaxfda.flr.variances import (
    MIN_UNIT_COUNT,
    compute_jackknife_variances,
    count_effective_clusters,
    may_rest_on_few_units,
)
from jaxfda.status import Status

_MIN_CLUSTER_COUNT = 8
"""Fewer clusters have too few distinct resamples to give the tails of a t-ratio."""
_TARGET_CHUNK_CACHES = 16
"""Each chunk of targets draws the resamples again, so a chunk is large."""


def bootstrap_interval(
    resampled: Bootstrap,
    x_new: Data,
    *,
    level: float = 0.95,
    simultaneous: bool = False,
    covariates: Data | None = None,
) -> Interval:
    """Studentised intervals for the mean response at new curves.

    Args:
        resampled: From `bootstrap`. Failed resamples are left out.
        x_new: As in `predict`.
        level: The coverage, in (0, 1).
        simultaneous: Whether all the intervals should cover at once.
        covariates: As in `predict`.
    """
    x, scalars = new_rows(Bootstrap.require_one(resampled).fit, x_new, covariates)
    bounds = _at_curves(_unlabelled(resampled), x, scalars, as_level(level), bool(simultaneous))
    raise_if_failed(bounds, lambda status: _explain_failure(status, resampled, level))
    return replace(bounds, row_labels=get_new_row_labels(resampled.fit.layout, x_new, covariates))


def slope_band(resampled: Bootstrap, *, level: float = 0.95, simultaneous: bool = True) -> Interval:
    """A band on the grid for the part of the slope that the kept components span.

    No band for ρ itself exists (Theorem 4.1): the data say almost nothing about its components of
    tiny variance. This band is for Π̂ρ, its projection on the sample's first eigenfunctions. They
    are the `n_components` that you fixed, or else the richer set that `interval` uses, which gives
    a much wider band. For a filter other than truncation it is for Γ†Γρ, in which the filter has
    shrunk each component.

    Args:
        resampled: From `bootstrap`. Failed resamples are left out.
        level: The coverage, in (0, 1).
        simultaneous: Whether the band should cover at all points at once, or at each.
    """
    Bootstrap.require_one(resampled)
    band = _on_grid(_unlabelled(resampled), as_level(level), bool(simultaneous))
    raise_if_failed(band, lambda status: _explain_failure(status, resampled, level))
    return replace(band, names=resampled.fit.layout and resampled.fit.layout.all_columns)


def _unlabelled(resampled: Bootstrap) -> Bootstrap:
    return replace(resampled, fit=replace(resampled.fit, layout=None))


def _explain_failure(status: Status, resampled: Bootstrap, level: float) -> str:
    if status == Status.TOO_FEW_ROWS and _has_few_clusters(resampled):
        design = resampled.world.design
        return (
            f"too few clusters for bootstrap intervals: they need {_MIN_CLUSTER_COUNT} of equal "
            f"size, and these count as {count_effective_clusters(design, design.shares):.3g}. "
            "Use flr.interval(resampled.fit, x_new), whose jackknife suits any number"
        )
    return explain_bootstrap(resampled.status, level)


def _has_few_clusters(resampled: Bootstrap) -> Array:
    design = resampled.world.design
    if design.clusters is None:
        return jnp.array(False)
    return jnp.round(count_effective_clusters(design, design.shares)) < _MIN_CLUSTER_COUNT


@kernel("simultaneous")
def _at_curves(
    resampled: Bootstrap, x: Array, covariates: Array, level: float, simultaneous: bool
) -> Interval:
    predictor, rows = resampled.fit.predictor, (jnp.atleast_2d(x), jnp.atleast_2d(covariates))
    features = resampled.world.design.transform.features(predictor.space.embed(rows[0]), rows[1])
    allowances = resampled.fit.inference.allowances
    bias = 0.0 if allowances is None else allowances.bias
    bounds = _compute_bounds(resampled, features, predictor(*rows), level, simultaneous, bias)
    return bounds.reshape(x.shape[:-1])


@kernel("simultaneous")
def _on_grid(resampled: Bootstrap, level: float, simultaneous: bool) -> Interval:
    transform = resampled.world.design.transform
    values = resampled.fit.predictor.space.restore(transform.projection.T).T
    targets = jnp.pad(values, ((0, 0), (transform.n_fixed, 0)))
    return _compute_bounds(resampled, targets, resampled.fit.coef, level, simultaneous, 0.0)


def _compute_bounds(
    resampled: Bootstrap,
    targets: Array,
    estimate: Array,
    level: float,
    simultaneous: bool,
    squared_bias: Array | float,
) -> Interval:
    world, inference, count = resampled.world, resampled.fit.inference, len(targets)
    # The skewness of pairs resamples is too noisy to use: equal tails covered as little as 90%.
    is_symmetric = simultaneous or resampled.pairs is not None
    tail = jnp.asarray(1 - level) / (1 if is_symmetric else 2)
    target_bytes = (len(resampled.status) + len(world.errors)) * targets.itemsize
    size = chunk_size(target_bytes, count, least=16, caches=_TARGET_CHUNK_CACHES)

    def compute_quantiles(targets: Array) -> tuple[Array, Array]:
        ratios = _draw_ratios(resampled, targets)
        if is_symmetric:
            return -(high := order_statistics(abs(ratios), 1 - tail)), high
        return order_statistics(ratios, tail), order_statistics(ratios, 1 - tail)

    def update_maxima(maxima: Array, first: Array) -> tuple[Array, None]:
        # The last chunk overlaps its neighbour, which changes no maximum.
        ratios = _draw_ratios(resampled, lax.dynamic_slice_in_dim(targets, first, size))
        return jnp.maximum(maxima, abs(ratios).max(axis=1)), None

    def compute_errors(targets: Array) -> Array:
        sandwich = Sandwich(world, inference.size, targets)
        return sandwich.of_rows(sandwich.weights, inference.richer.residuals)

    if simultaneous:
        zeros = jnp.zeros(len(resampled.status), targets.dtype)
        maxima, _ = lax.scan(update_maxima, zeros, jnp.arange(0, count, size))
        low = -(high := order_statistics(maxima, 1 - tail))
    else:
        low, high = map_chunks(compute_quantiles, targets, size)
    middle = targets @ jnp.concatenate([world.design.fixed, inference.richer.coordinates])
    variances = map_chunks(compute_errors, targets, size) ** 2
    if may_rest_on_few_units(inference):
        jackknife, df = compute_jackknife_variances(inference, targets)
        variances = jnp.maximum(variances, jackknife)
        if not simultaneous:
            # So few rows or clusters have too few distinct resamples, so Student's law stands in.
            critical = student.compute_critical_value(level, df)
            high = jnp.where(df <= MIN_UNIT_COUNT, critical, high)
            low = jnp.where(df <= MIN_UNIT_COUNT, -critical, low)
            if world.design.clusters is not None:
                # The resamples' own quantiles covered only 91.8% with ten clusters.
                low, high = jnp.minimum(low, -critical), jnp.maximum(high, critical)
    errors = safe_sqrt(variances + squared_bias)
    status = either(
        resampled.fit.status,
        first_failure((_has_few_clusters(resampled), Status.TOO_FEW_ROWS)),
        bootstrap_status(resampled.fit.status, resampled.status, level, tail),
    )
    bounds = Interval.around(estimate, middle - high * errors, middle - low * errors, level, status)
    return bounds.from_resamples(resampled.status)


def _draw_ratios(resampled: Bootstrap, targets: Array) -> Array:
    """Compute each resample's t-ratios (B, m). Those of a failed one are NaN."""
    world = resampled.world
    sandwich = Sandwich(world, resampled.fit.inference.size, targets)
    mean, operator = world.fixed_design()

    def compute_chunk(batch: tuple[Array, Array | None]) -> Array:
        (weights, errors), pairs = world.draw(batch[0]), batch[1]
        changes = errors @ operator if pairs is None else pairs - mean
        residuals = errors - (changes + mean - world.truth) @ world.design.features.T
        if pairs is None:
            return safe_divide(changes @ targets.T, sandwich.of_redrawn_errors(residuals))
        return safe_divide(
            changes @ targets.T, sandwich.of_rows(weights.astype(errors.dtype), residuals)
        )

    count, is_product = len(resampled.status), world.units.clusters is None
    resample_bytes = (len(operator) if is_product else sandwich.effects.size) * targets.itemsize
    size = chunk_size(resample_bytes, count, least=64 if is_product else 1)
    ratios = map_chunks(compute_chunk, (jnp.arange(count), resampled.pairs), size)
    return spoil(ratios, resampled.status)
