"""Tests and intervals for the coefficients of the scalar covariates."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.intervals import level_status
from jaxfda._core.numerics import safe_divide, safe_sqrt
from jaxfda._core.results import Result, either, raise_if_failed, replace, spoil, static
from jaxfda._core.text import Names, labels, table
from jaxfda._runtime.compiling import kernel
from jaxfda._validation.options import as_level
from jaxfda.flr import student
from jaxfda.flr.fitting import Fit
from jaxfda.flr.inference import Inference
from jaxfda.flr.prediction import check_least_squares_fit, explain_interval, inference_status
from jaxfda.flr.variances import compute_cluster_floor, compute_jackknife_variances


class CovariateTest(Result):
    """The coefficient table of the c covariates.

    Attributes:
        estimate: The coefficients (c,). After tuning they come from a fit with more components
            than `fit.covariate_coef` does, and are less biased.
        standard_error: Their sandwich standard errors (c,), by cluster if the fit has clusters.
            NaN for a difference between clusters, where the covariates fit every cluster's mean.
        lower: The lower bounds (c,).
        upper: The upper bounds (c,).
        pvalue: The two-sided p-values (c,) for a coefficient of zero.
        df: The degrees of freedom (c,) of their t laws.
        level: The coverage of the bounds.
        n_components: How many components of the curves the estimates are adjusted for.
        status: A `Status` code.
        names: The covariates' labels, if they have any.
    """

    estimate: Array
    standard_error: Array
    lower: Array
    upper: Array
    pvalue: Array
    df: Array
    level: Array
    n_components: Array
    unit: str = static()
    names: Names = static(default=None)

    def to_dict(self) -> dict[str, Any]:
        """Return the table as columns for a pandas or polars `DataFrame`."""
        if np.ndim(self.status):
            raise ValueError("to_dict needs one result, not a batch; index it with jax.tree.map")
        fields = "estimate", "standard_error", "lower", "upper", "df", "pvalue"
        names = list(labels(self.names, len(self.estimate), "covariate "))
        return {"covariate": names} | {name: np.asarray(getattr(self, name)) for name in fields}

    def _summary(self) -> str:
        return (
            f"Covariates, adjusted for {self.n_components} components of the curves\n"
            f"{float(self.level) * 100:g}% intervals from jackknife standard errors by {self.unit}"
            f"\n\n{table(self.to_dict())}"
        )


def test_covariates(fit: Fit, *, level: float = 0.95) -> CovariateTest:
    """Test each covariate's coefficient against zero, given the curves and the other covariates.

    A covariate absorbs the effect of the dropped components that it is correlated with. So after
    tuning, the table comes from a fit with enough components to predict the covariates too. Where
    you fixed k or α, it is for that estimator's own target, which includes that effect.

    The standard errors are HC3's, or with the fit's `clusters` the cluster jackknife's.

    Args:
        fit: From `fit`, with `covariates`.
        level: The coverage of the bounds, in (0, 1).

    Examples:
        >>> import numpy as np
        >>> from jaxfda import flr
        >>> rng = np.random.default_rng(0)
        >>> x, age = rng.normal(size=(100, 30)).cumsum(axis=1), rng.normal(size=100)
        >>> fit = flr.fit(x, x.mean(axis=1) + age + rng.normal(size=100), covariates=age)
        >>> bool(flr.test_covariates(fit).pvalue[0] < 0.001)
        True
    """
    check_least_squares_fit(fit)
    if not len(fit.covariate_coef):
        raise ValueError("the fit has no covariates to test; pass covariates= to flr.fit")
    inference = fit.inference if fit.path is None else fit.inference.for_covariates
    if inference is None:
        raise ValueError("this fit was stored by a release without test_covariates; fit it again")
    result = _test_covariates(inference, fit.sigma, fit.status, as_level(level))
    raise_if_failed(result, explain_interval)
    return replace(result, names=fit.layout and fit.layout.covariates)


test_covariates.__test__ = False  # type: ignore[attr-defined]  # as for `flr.test`


@kernel()
def _test_covariates(
    inference: Inference, sigma: Array, status: Array, level: float
) -> CovariateTest:
    design, estimate = inference.regressors, inference.richer.line.covariate_slopes
    whitener = design.transform.whitener
    on_scores = -whitener @ design.transform.loadings @ design.transform.projection
    targets = jnp.column_stack([jnp.zeros_like(estimate), whitener, on_scores])
    variances, df = compute_jackknife_variances(inference, targets)
    if design.clusters is not None:
        variances = jnp.maximum(variances, compute_cluster_floor(inference, targets, df))
    errors = safe_sqrt(variances)
    half_widths = student.compute_critical_value(level, df) * errors
    pvalue = student.compute_pvalue(safe_divide(estimate, errors), df)
    status = either(inference_status(status, sigma), level_status(level))
    result = CovariateTest(
        status=status,
        estimate=estimate,
        standard_error=errors,
        lower=estimate - half_widths,
        upper=estimate + half_widths,
        pvalue=jnp.where((errors == 0) & (estimate != 0), 0, pvalue),
        df=df,
        level=jnp.asarray(level, errors.dtype),
        n_components=design.rank,
        unit="row" if design.clusters is None else "cluster",
    )
    return spoil(result, status)
