"""Predictions for new curves, and their intervals."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri

from jaxfda._core.intervals import Interval, level_status
from jaxfda._core.numerics import safe_sqrt
from jaxfda._core.results import either, first_failure, raise_if_failed, replace, spoil
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_level, check_choice
from jaxfda._validation.weights import NO_DF, require_finite
from jaxfda.flr import student, variances
from jaxfda.flr.data import Layout, as_new_observations, get_new_row_labels
from jaxfda.flr.fitting import Fit, LinearFit, Predictor
from jaxfda.flr.inference import Allowances, Inference
from jaxfda.status import Status


def predict(fit: LinearFit, x_new: Data, *, covariates: Data | None = None) -> Array:
    """ŷ = ȳ + ⟨ρ̂, x − x̄⟩ for new curves.

    Args:
        fit: From `fit` or `robust_fit`.
        x_new: Curves (m, p), or one curve (p,), in the form that the fit's had. A frame's columns
            are matched by name.
        covariates: The new rows' covariates, if the fit has any.

    Returns:
        Predictions (m,), or one number for one curve.
    """
    x, scalars = new_rows(fit, x_new, covariates)
    return _predict(fit.predictor, fit.status, x, scalars)


def new_rows(fit: LinearFit, x_new: Data, covariates: Data | None) -> tuple[Array, Array]:
    """Checked new curves and covariates for one fit."""
    _check_single_fit(fit)
    layout: Layout = fit.layout  # type: ignore[assignment]
    x, scalars = as_new_observations(layout, x_new, covariates)
    if not is_traced(fit.status):
        require_finite(
            get_new_row_labels(layout, x_new, covariates),
            x_new=(x, layout.all_columns),
            covariates=(scalars, layout.covariates),
        )
    return x, scalars


def _check_single_fit(fit: LinearFit) -> None:
    if not isinstance(fit, LinearFit):
        raise TypeError(
            f"fit must come from flr.fit or flr.robust_fit, not be a {type(fit).__name__}"
        )
    if np.ndim(fit.status):
        raise ValueError(f"fit is a batch of shape {fit.status.shape}; map over it with jax.vmap")


def check_least_squares_fit(fit: LinearFit) -> None:
    """Refuse anything but one result of `flr.fit`."""
    _check_single_fit(fit)
    if not isinstance(fit, Fit):
        raise TypeError("a robust fit has no intervals; use flr.fit with weight 0 on its outliers")


@kernel()
def _predict(predictor: Predictor, status: Array, x: Array, covariates: Array) -> Array:
    predictions = predictor(jnp.atleast_2d(x), jnp.atleast_2d(covariates))
    return spoil(predictions.reshape(x.shape[:-1]), status)


def interval(
    fit: Fit,
    x_new: Data,
    *,
    level: float = 0.95,
    kind: str = "mean",
    method: str = "sandwich",
    covariates: Data | None = None,
) -> Interval:
    """Pointwise intervals for new curves.

    Where cross-validation chose k or α, the interval is for the true mean: its bounds come from a
    richer, less biased fit, so `estimate` need not be their middle. Where you fixed k or α, it is
    for that estimator's own target, as in the paper.

    Args:
        fit: From `fit`.
        x_new: As in `predict`.
        level: The coverage, in (0, 1).
        kind: "mean" for the expected response, or "response" for a new one.
        method: The variance. "sandwich" allows for varying noise: it is HC3, or with the fit's
            `clusters` the cluster jackknife. "leverage" (the paper's Corollary 4.3) assumes
            constant, independent noise. "average" (Corollary 4.2) is also the same for every curve.
        covariates: As in `predict`.

    Examples:
        >>> import numpy as np
        >>> from jaxfda import flr
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 30)).cumsum(axis=1)
        >>> bounds = flr.interval(flr.fit(x, x.mean(axis=1) + rng.normal(size=100)), x[:5])
        >>> bool((bounds.lower < bounds.upper).all())
        True
    """
    check_choice(kind, "kind", "mean", "response")
    check_choice(method, "method", "sandwich", "leverage", "average")
    check_least_squares_fit(fit)
    x, scalars = new_rows(fit, x_new, covariates)
    parts = fit.predictor, fit.inference, fit.sigma, fit.status
    bounds = _interval(*parts, x, scalars, as_level(level), kind, method)
    raise_if_failed(bounds, explain_interval)
    return replace(bounds, row_labels=get_new_row_labels(fit.layout, x_new, covariates))


def explain_interval(status: Status) -> str:
    if status == Status.TOO_FEW_ROWS:
        return NO_DF
    if status == Status.NON_FINITE:
        return "there is no interval: the fit's data, or the new curves, aren't finite"
    return f"there is no interval, since the fit failed with status {status.name}"


@kernel("kind", "method")
def _interval(
    predictor: Predictor,
    inference: Inference,
    sigma: Array,
    status: Array,
    x: Array,
    covariates: Array,
    level: float,
    kind: str,
    method: str,
) -> Interval:
    design, richer = inference.regressors, inference.richer
    curves, covariates = jnp.atleast_2d(x), jnp.atleast_2d(covariates)
    features = design.transform.features(predictor.space.embed(curves), covariates)
    estimate = predictor(curves, covariates)
    middle = replace(predictor, line=richer.line)(curves, covariates)

    half_width = _compute_half_widths(inference, sigma, features, level, kind, method)
    is_finite = jnp.isfinite(curves).all() & jnp.isfinite(covariates).all()
    status = either(
        inference_status(status, sigma),
        level_status(level),
        first_failure((~is_finite, Status.NON_FINITE)),
    )
    bounds = Interval.around(estimate, middle - half_width, middle + half_width, level, status)
    return bounds.reshape(x.shape[:-1])


def inference_status(status: Array, sigma: Array) -> Array:
    """A fit's status, unless it left no degrees of freedom."""
    return either(status, first_failure((jnp.isnan(sigma), Status.TOO_FEW_ROWS)))


def _compute_half_widths(
    inference: Inference, sigma: Array, targets: Array, level: float, kind: str, method: str
) -> Array:
    """Add each source of error in quadrature, at its own quantile."""
    design, allowances = inference.regressors, inference.allowances
    has_clusters = method == "sandwich" and design.clusters is not None
    allowances = allowances or Allowances.create_plain(sigma)
    if allowances.df is None:
        quantile = ndtri((1 + level) / 2).astype(sigma.dtype)
    else:
        quantile = student.compute_critical_value(level, allowances.df)

    if method == "sandwich" and variances.may_rest_on_few_units(inference):
        variance, df = variances.compute_jackknife_variances(inference, targets)
        if has_clusters and design.transform.n_fixed > 1:
            # NaN where the covariates fit every cluster's mean, which is then part of the target.
            floor = jnp.nan_to_num(variances.compute_cluster_floor(inference, targets, df))
            variance = jnp.maximum(variance, floor)
        has_own_df = has_clusters or allowances.df is not None
        squares = (
            variance * (student.compute_critical_value(level, df) if has_own_df else quantile) ** 2
        )
    else:
        squares = variances.compute_variances(inference, targets, method) * quantile**2

    if kind == "mean":
        return safe_sqrt(squares + quantile**2 * allowances.bias)
    noise = allowances.noise
    if has_clusters:
        (between, df), in_sample = variances.compute_cluster_effects(inference)
        squares += between * student.compute_critical_value(level, df) ** 2
        noise = jnp.maximum(noise - between, sigma**2 - in_sample)
    return safe_sqrt(squares + quantile**2 * noise)
