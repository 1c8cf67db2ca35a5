"""A regression that resists outliers: robust components, then MM regression on their scores."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import safe_sqrt
from jaxfda._core.results import either, first_failure, raise_if_failed, replace, spoil
from jaxfda._core.row_labels import NO_LABELS, RowLabels
from jaxfda._core.text import name_columns
from jaxfda._runtime.compiling import kernel
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_count, as_optional_key
from jaxfda.flr.copies import group_copies
from jaxfda.flr.data import Layout, Observations
from jaxfda.flr.design import Embedded, build_design
from jaxfda.flr.diagnosis import explain
from jaxfda.flr.filters import Truncation
from jaxfda.flr.fitting import (
    LinearFit,
    Predictor,
    as_problem,
    describe_line,
    design_status,
)
from jaxfda.flr.principal import screened_design
from jaxfda.flr.regulariser import Regulariser, line_of
from jaxfda.flr.tuning import Tuned, tune
from jaxfda.robust.diagnosis import related_columns
from jaxfda.robust.loss import as_breakdown, as_efficiency
from jaxfda.robust.regression import find_factors, least_squares_start, mm_regression, search_start
from jaxfda.status import Status

_MOST_TUNED = 20
_ROWS_PER_COMPONENT = 6
_RESIDUAL_CUTOFF = 2.5


class RobustFit(LinearFit):
    """A robust regression, with the attributes of `LinearFit` and these.

    Attributes:
        outlying_curves: The curves that were left out (n,).
        outlying_responses: The rows whose residuals exceed 2.5 σ̂ (n,).
        row_labels: The rows' labels. `row_labels[outlying_curves]` gives those curves'.
        rmse: The root mean squared residual of all rows. `sigma` and `path` leave out outliers.
    """

    outlying_curves: Array
    outlying_responses: Array
    row_labels: RowLabels = NO_LABELS
    rmse: Array | None = None

    def _summary(self) -> str:
        flags = {
            "outlying curves": self.outlying_curves,
            "outlying responses": self.outlying_responses,
        }
        facts = {
            name: f"{np.sum(f)}: {self.row_labels.list_rows(np.flatnonzero(f))}".strip(": ")
            for name, f in flags.items()
        }
        facts["components"] = self._describe_components("non-outlying curves")
        facts["robust residual sd"] = f"{float(self.sigma):.4g}, of the non-outlying rows"
        if self.path is not None:
            facts["cross-validated RMSE"] = (
                f"{float(self.path.best_rmse):.4g}, of only the rows that the pilot fit accepts; "
                "new rows can be far worse"
            )
        if self.rmse is not None:
            facts["residual RMSE"] = f"{float(self.rmse):.4g}, of all rows, outlying ones included"
        return self._describe("Robust functional linear regression", facts)


def robust_fit(
    x: Data,
    y: Data,
    *,
    grid: Data | None = None,
    n_components: int | None = None,
    covariates: Data | None = None,
    weights: Data | None = None,
    sobolev: int = 0,
    breakdown: float = 0.5,
    efficiency: float = 0.95,
    key: Array | None = None,
) -> RobustFit:
    """Principal component regression that resists outlying curves and outlying responses.

    Outlying curves are left out, and the response is fitted to the others' scores by MM regression.
    Without `n_components`, cross-validation picks at most 20 (and n/6) on the rows that a pilot
    fit accepts. `breakdown`, `efficiency` and `key` are as in `robust.mm_estimate`, and the other
    arguments as in `fit`. Use `predict` on the result.

    Examples:
        >>> import numpy as np
        >>> from jaxfda import flr
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 30)).cumsum(axis=1)
        >>> y = x.mean(axis=1) + rng.normal(size=100) + 50 * (np.arange(100) < 10)
        >>> bool(flr.robust_fit(x, y).outlying_responses[:10].all())
        True
    """
    count = None if n_components is None else as_count(n_components, "n_components")
    data, layout, asked, _ = as_problem(
        x, y, grid=grid, n_components=count, covariates=covariates, weights=weights, sobolev=sobolev
    )
    tuning = as_breakdown(breakdown), as_efficiency(efficiency)
    result, *causes = _fit(data, as_optional_key(key), count, *tuning)
    raise_if_failed(result, lambda status: _explain(status, data, layout, asked, *causes))
    return replace(result, layout=layout, row_labels=data.row_labels)


def _explain(
    status: Status,
    data: Observations,
    layout: Layout,
    asked: Regulariser,
    eigenvalues: Array,
    outlying_curves: Array,
) -> str:
    """Name the covariates that only outlying curves determine, or else explain as `fit` does."""
    if status == Status.RANK_DEFICIENT and layout.n_covariates:
        is_used = (
            np.ones(len(data.x), bool) if data.weights is None else np.asarray(data.weights) > 0
        )
        covariates = np.asarray(data.covariates, float)
        rounding = float(np.finfo(eigenvalues.dtype).eps ** 0.35)
        before, after = (
            related_columns(covariates[rows], rounding)
            for rows in (is_used, is_used & ~np.asarray(outlying_curves))
        )
        if after.size and not before.size:
            rows = data.row_labels.list_rows(np.flatnonzero(outlying_curves))
            return (
                f"covariates {name_columns(after, layout.covariates)} are constant or collinear "
                f"without the outlying curves, at rows {rows}; remove one of them, or use flr.fit"
            )
    return explain(status, data, layout, asked, eigenvalues)


@kernel("count", "breakdown", "efficiency")
def _fit(
    data: Observations, key: Array | None, count: int | None, breakdown: float, efficiency: float
) -> tuple[RobustFit, Array, Array]:
    """Return the fit, and the eigenvalues and outlying curves that explain a failure."""
    design, sample, outlying_curves = screened_design(data, key, breakdown)
    shares, n_fixed = design.shares, design.transform.n_fixed
    size = sample.size * jnp.sum(sample.shares, where=~outlying_curves)
    scores = design.scores[:, : count or _MOST_TUNED]
    # The raw response, since outlying ones have spoilt the design's mean of it.
    y = jnp.where(sample.usable, data.y, 0)
    # Not whitened, so that a factor's columns keep their few distinct values.
    covariates = sample.rows[2] - design.transform.covariate_mean[None]

    def table_of(n_components: Array | int) -> Array:
        kept = jnp.where(jnp.arange(scores.shape[1])[None] < n_components, scores, 0)
        return jnp.column_stack([covariates, kept, y])

    distinct_count = group_copies(*lax.stop_gradient((design, size))).distinct_count
    # Covariates use up rows too.
    pilot_count = jnp.maximum(distinct_count // _ROWS_PER_COMPONENT - (n_fixed - 1) // 2, 1)
    table = table_of(count or pilot_count)
    is_factor = find_factors(covariates, shares)
    factor_share = is_factor.sum() / distinct_count if n_fixed > 1 else None
    start = search_start(key, table, shares, breakdown, is_factor)
    found = mm_regression(table, shares, start, breakdown, efficiency, factor_share)
    asked = Regulariser(Truncation(), count)
    tuned = Tuned(asked, asked, None, jnp.int32(Status.OK))
    if count is None:
        tuned = _tune_on_inliers(table, n_fixed, shares * found.is_inside, size)
        table = table_of(tuned.regulariser.n_components)
        start = least_squares_start(table, shares, found.is_inside, start, breakdown)
        found = mm_regression(table, shares, start, breakdown, efficiency, factor_share)

    n_components = jnp.asarray(tuned.regulariser.n_components)
    n_coefficients = n_fixed + n_components
    shortage = first_failure(
        (n_components > design.rank, Status.RANK_DEFICIENT),
        (jnp.count_nonzero(shares) * (1 - breakdown) <= n_coefficients, Status.TOO_FEW_ROWS),
    )
    status = either(design_status(data, sample, design), shortage, found.status, tuned.status)
    fixed, coordinates = jnp.split(found.coefficients, [n_fixed])
    transform = design.transform
    slope = transform.projection[:, : len(coordinates)] @ coordinates
    line = line_of(transform, fixed.at[1:].set(0), slope)
    line = replace(line, covariate_slopes=line.covariate_slopes + fixed[1:])
    predictor = Predictor(data.space, transform.curve_mean, transform.covariate_mean, line)
    residuals = jnp.where(
        sample.usable, y - fixed[0] - table[:, :-1] @ found.coefficients[1:], jnp.nan
    )
    # An S-scale shrinks with the share of the rows that the coefficients use up.
    effective = jnp.maximum(size, jnp.count_nonzero(shares))
    sigma = found.scale / (1 - n_coefficients / effective).astype(y.dtype)
    result = RobustFit(
        status=status,
        **describe_line(predictor, design),
        n_components=n_components,
        sigma=sigma,
        residuals=residuals,
        n=sample.size,
        path=tuned.path,
        outlying_curves=outlying_curves & (status == Status.OK),
        outlying_responses=(jnp.abs(residuals) > _RESIDUAL_CUTOFF * sigma) & (status == Status.OK),
        rmse=safe_sqrt(sample.shares @ jnp.where(sample.shares > 0, residuals, 0) ** 2),
    )
    return replace(spoil(result, status), predictor=predictor), design.eigenvalues, outlying_curves


def _tune_on_inliers(table: Array, n_fixed: int, shares: Array, size: Array) -> Tuned:
    table = jnp.where(shares[:, None] > 0, table, 0)
    covariates, scores, y = table[:, : n_fixed - 1], table[:, n_fixed - 1 : -1], table[:, -1]
    rows = Embedded(scores, jnp.zeros_like(y)[:, None], covariates, y)
    design = build_design(rows, shares / shares.sum(), scores.shape[1:], intercept=True)
    return tune(design, Regulariser(Truncation()), size * shares.sum())
