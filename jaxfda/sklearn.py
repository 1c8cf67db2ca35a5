"""Thin scikit-learn estimators. They need the `sklearn` extra.

Each keeps the library's own result in `result_`, for its summary, its intervals and its plots.
"""

from typing import Any, Self

import numpy as np
from scipy import stats
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxfda import flr, mslca
from jaxfda._validation.arrays import as_array
from jaxfda._validation.columns import as_new_rows
from jaxfda._validation.frames import Data, is_frame, is_xarray
from jaxfda._validation.options import as_count, check_choice
from jaxfda._validation.rows import align_rows
from jaxfda.robust.estimators import Estimator
from jaxfda.robust.scatter import fit_table

_FLOATS = [np.float64, np.float32]
_PENALISED = {"ridge": flr.Ridge, "tikhonov": flr.Tikhonov}


def _keep_labels(x: Data, validated: np.ndarray) -> Data:
    """Return x if it has labels, since scikit-learn checks only column labels that are strings."""
    return x if is_frame(x) or is_xarray(x) else validated


def _validate_new_rows(estimator: Any, x: Data) -> Data:
    check_is_fitted(estimator)
    return _keep_labels(x, validate_data(estimator, x, dtype=_FLOATS, reset=False))


def _as_frequencies(sample_weight: Data | None) -> Data | None:
    """Scale up weights whose positive entries average less than one, which can't be counts."""
    if sample_weight is None:
        return None
    weights = np.asarray(as_array(sample_weight, "sample_weight"))
    total, row_count = weights.sum(), np.count_nonzero(weights)
    return weights / total * row_count if 0 < total < row_count else weights


class FunctionalRegression(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """`flr.fit`, or with `robust=True` `flr.robust_fit`, for one curve in each row of X.

    Args:
        grid: As in `flr.fit`, like `n_components`, `threshold` and `sobolev`.
        filter: "truncation", "ridge", "tikhonov", or any filter that `flr.fit` takes. By default
            truncation, or ridge if `alpha` is given.
        alpha: For "ridge" and "tikhonov". `None` is picked by cross-validation.
        fit_intercept: `False` centres nothing.
        robust: Whether to resist outliers. This needs truncation by count, and an intercept.

    Attributes:
        coef_: The columns' coefficients, so that a prediction is `X @ coef_ + intercept_`.
        slope_: ρ̂ on the grid, as an element of the curves' space.
        intercept_: The prediction for a zero curve.
        n_components_: How many components were kept.
        result_: The `flr.Fit` or `flr.RobustFit`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        grid: Data | None = None,
        filter: Any = None,
        alpha: float | None = None,
        threshold: float | None = None,
        sobolev: int = 0,
        fit_intercept: bool = True,
        robust: bool = False,
    ) -> None:
        self.n_components = n_components
        self.grid = grid
        self.filter = filter
        self.alpha = alpha
        self.threshold = threshold
        self.sobolev = sobolev
        self.fit_intercept = fit_intercept
        self.robust = robust

    def fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
        """Fit the regression.

        `sample_weight` holds frequencies. Weights whose positive entries average less than one,
        such as weights that sum to one, are first scaled to average one.
        """
        _, (X, y, sample_weight) = align_rows(X=X, y=y, sample_weight=sample_weight)
        rows, y = validate_data(self, X, y, dtype=_FLOATS, y_numeric=True, ensure_min_samples=2)
        X = _keep_labels(X, rows)
        options: dict[str, Any] = {
            "grid": self.grid,
            "n_components": self.n_components,
            "sobolev": self.sobolev,
        }
        options["weights"] = _as_frequencies(sample_weight)
        self.result_: flr.LinearFit
        if not self.robust:
            tuning = {"filter": self._filter(), "threshold": self.threshold}
            self.result_ = flr.fit(X, y, intercept=self.fit_intercept, **options, **tuning)
        elif (
            isinstance(self._filter(), flr.Truncation)
            and self.threshold is None
            and self.fit_intercept
        ):
            self.result_ = flr.robust_fit(X, y, **options)
        else:
            raise ValueError(
                "robust=True needs filter='truncation', no threshold, and an intercept"
            )
        self.slope_ = np.asarray(self.result_.coef)
        self.intercept_ = float(self.result_.intercept)
        self.n_components_ = int(self.result_.n_components)
        return self

    @property
    def coef_(self) -> np.ndarray:
        check_is_fitted(self)
        return np.asarray(self.result_.column_coef)

    def _filter(self) -> Any:
        default = "truncation" if self.alpha is None else "ridge"
        name = default if self.filter is None else self.filter
        if isinstance(name, str):
            check_choice(name, "filter", "truncation", *_PENALISED)
            if name in _PENALISED:
                return _PENALISED[name](self.alpha)
        if self.alpha is not None:
            raise ValueError("alpha needs filter='ridge' or filter='tikhonov'")
        return flr.Truncation() if isinstance(name, str) else name

    def predict(self, X: Data) -> np.ndarray:
        rows = _validate_new_rows(self, X)
        return np.array(flr.predict(self.result_, rows))

    def predict_interval(self, X: Data, *, kind: str = "response", **options: Any) -> np.ndarray:
        """Return the lower and upper bounds (m, 2) for a new response at each curve.

        `kind="mean"` gives those of the expected response. The options are `flr.interval`'s.
        """
        rows = _validate_new_rows(self, X)
        bounds = flr.interval(self.result_, rows, kind=kind, **options)  # type: ignore[arg-type]
        return np.column_stack([bounds.lower, bounds.upper])

    def score(self, X: Data, y: Data, sample_weight: Data | None = None) -> float:
        """Return the R² of the predictions."""
        _, (X, y, sample_weight) = align_rows(X=X, y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))


class RobustScatter(BaseEstimator):  # type: ignore[misc]
    """`robust.s_estimate`, or with `estimator="mm"` `robust.mm_estimate`.

    Attributes:
        location_: μ.
        covariance_: V.
        outliers_: Whether each training row was flagged.
        result_: The `robust.ScatterFit`.
    """

    minimum = "global"  # For estimators that were pickled without this parameter.

    def __init__(
        self,
        estimator: str = "s",
        *,
        breakdown: float = 0.5,
        efficiency: float = 0.95,
        minimum: str = "majority",
    ) -> None:
        self.estimator = estimator
        self.breakdown = breakdown
        self.efficiency = efficiency
        self.minimum = minimum

    def fit(self, X: Data, y: Any = None) -> Self:
        rows = validate_data(self, X, dtype=_FLOATS, ensure_min_samples=2)
        choice = Estimator.of(self.estimator, self.breakdown, self.efficiency, self.minimum)
        self.result_ = fit_table(_keep_labels(X, rows), choice)
        self.location_ = np.asarray(self.result_.location)
        self.covariance_ = np.asarray(self.result_.scatter)
        self.outliers_ = np.asarray(self.result_.outliers)
        return self

    def mahalanobis(self, X: Data) -> np.ndarray:
        """Squared distances, as from scikit-learn's own covariance estimators."""
        rows = _validate_new_rows(self, X)
        rows = np.asarray(as_new_rows(rows, "X", len(self.location_), self.result_.names))
        centred, scales = rows - self.location_, np.sqrt(np.diag(self.covariance_))
        root = np.linalg.cholesky(self.covariance_ / np.outer(scales, scales))
        return np.asarray((np.linalg.solve(root, (centred / scales).T) ** 2).sum(axis=0))

    def predict(self, X: Data) -> np.ndarray:
        """−1 for an outlier and 1 for an inlier."""
        return np.where(self.mahalanobis(X) > float(self.result_.cutoff) ** 2, -1, 1)

    def score(self, X: Data, y: Any = None) -> float:
        """The median Gaussian log-density of the rows, which outliers among them can't sway."""
        squares, log_det = self.mahalanobis(X), np.linalg.slogdet(2 * np.pi * self.covariance_)[1]
        return float(-(np.median(squares) + log_det) / 2)


class CanonicalAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """`mslca.fit` as a transformer to each block's variates on the first `n_axes` axes.

    `blocks` is as in `mslca.fit`; `None` splits the columns into two halves. The output has the
    blocks' variates on the first axis, then those on the second, and so on.

    Attributes:
        eigenvalues_: ρ.
        directions_: α, in columns.
        result_: The `mslca.Analysis`.
    """

    minimum = "global"  # For estimators that were pickled without this parameter.

    def __init__(
        self,
        blocks: Any = None,
        *,
        n_axes: int = 1,
        estimator: str = "s",
        breakdown: float = 0.5,
        efficiency: float = 0.95,
        minimum: str = "majority",
    ) -> None:
        self.blocks = blocks
        self.n_axes = n_axes
        self.estimator = estimator
        self.breakdown = breakdown
        self.efficiency = efficiency
        self.minimum = minimum

    def fit(self, X: Data, y: Any = None) -> Self:
        rows = validate_data(self, X, dtype=_FLOATS, ensure_min_samples=2, ensure_min_features=2)
        q = rows.shape[1]
        blocks = (q // 2, q - q // 2) if self.blocks is None else self.blocks
        tuning = {
            "breakdown": self.breakdown,
            "efficiency": self.efficiency,
            "minimum": self.minimum,
        }
        result = mslca.fit(_keep_labels(X, rows), blocks, estimator=self.estimator, **tuning)  # type: ignore[arg-type]
        if as_count(self.n_axes, "n_axes") > len(result.eigenvalues):
            raise ValueError(f"n_axes must be at most {len(result.eigenvalues)}, not {self.n_axes}")
        self.result_ = result
        self.eigenvalues_ = np.asarray(result.eigenvalues)
        self.directions_ = np.asarray(result.directions)
        self._n_features_out = self.n_axes * len(result.layout.sizes)
        return self

    def _variates(self, X: Data) -> np.ndarray:
        """(m, axes, blocks)."""
        rows = _validate_new_rows(self, X)
        return np.array(mslca.scores(self.result_, rows))[:, :, : self.n_axes].mT

    def transform(self, X: Data) -> np.ndarray:
        variates = self._variates(X)
        return variates.reshape(len(variates), -1)

    def score(self, X: Data, y: Any = None) -> float:
        """The mean rank correlation between the blocks' variates on the first axis."""
        correlations = np.corrcoef(stats.rankdata(self._variates(X)[:, 0], axis=0).T)
        return float(correlations[np.triu_indices_from(correlations, 1)].mean())
