"""The regression of a number on curves."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.numerics import epsilon, safe_divide, safe_sqrt
from jaxfda._core.results import (
    Record,
    Result,
    all_finite,
    either,
    first_failure,
    raise_if_failed,
    replace,
    spoil,
    static,
)
from jaxfda._core.text import labels, table
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.routes import on_cpu
from jaxfda._runtime.tracing import is_traced
from jaxfda._runtime.xla_workarounds import transposed
from jaxfda._validation.frames import Data
from jaxfda.flr.data import Layout, Observations, Weighed, as_observations
from jaxfda.flr.design import Design, build_design
from jaxfda.flr.diagnosis import explain
from jaxfda.flr.filters import FilterLike, Truncation

# Released pickles look for `Inference` in this module.
from jaxfda.flr.inference import Inference, build_inference
from jaxfda.flr.regulariser import Line, Regulariser, estimate, residual_df
from jaxfda.flr.space import Space, split
from jaxfda.flr.spectrum import lanczos_steps
from jaxfda.flr.tuning import Path, Tuned, tune
from jaxfda.linalg.signs import leading_signs
from jaxfda.simulate.resampling import as_clusters
from jaxfda.status import Status

_MIN_DISTINCT_SHARE = 0.8
"""The summary points out copies where less than this share of the rows is distinct."""


class Predictor(Record):
    """All that `predict` needs."""

    space: Space
    curve_mean: Array
    covariate_mean: Array
    line: Line

    def __call__(self, x: Array, covariates: Array) -> Array:
        line = self.line
        curves = (self.space.embed(x) - self.curve_mean[None]) @ line.slope
        return (
            line.level + curves + (covariates - self.covariate_mean[None]) @ line.covariate_slopes
        )

    @property
    def coef(self) -> Array:
        return self.space.restore(self.line.slope)

    @property
    def intercept(self) -> Array:
        return self.line.intercept(self.curve_mean, self.covariate_mean)


class LinearFit(Result):
    """What the least-squares and the robust regression share.

    Attributes:
        coef: ρ̂ on the grid (p,), in the caller's column order. Several curves follow each other.
        intercept: The prediction for a zero curve and zero covariates.
        covariate_coef: The covariates' coefficients (c,).
        eigenvalues: λ, descending. Those lost to rounding are 0.
        eigenfunctions: e on the grid, in columns (p, r). Those of zero eigenvalues are 0.
        n_components: How many components were kept.
        sigma: σ̂. NaN where no degrees of freedom are left.
        residuals: y − ŷ (n,). NaN for a row that isn't finite.
        n: The sum of the weights.
        path: The cross-validation curve, if anything was tuned.
        status: A `Status` code.
    """

    coef: Array
    intercept: Array
    covariate_coef: Array
    eigenvalues: Array
    eigenfunctions: Array
    n_components: Array
    sigma: Array
    residuals: Array
    n: Array
    path: Path | None
    predictor: Predictor
    layout: Layout | None = static()

    @property
    def coefs(self) -> list[Array]:
        """`coef`, split into one slope for each curve."""
        return split(self.coef, self.predictor.space.sizes)

    @property
    def column_coef(self) -> Array:
        """The b (p,) with ⟨ρ̂, x⟩ = b · x: `coef` times the inner product's weights."""
        slope, space = self.predictor.line.slope, self.predictor.space
        weighted: Array = jax.linear_transpose(space.embed, self.coef)(slope)[0]
        return spoil(weighted, self.status)

    def _describe(self, title: str, facts: dict[str, str]) -> str:
        space = self.predictor.space
        geometry = f"Sobolev space of order {space.sobolev}" if space.sobolev else "L²"
        facts = {
            "rows": f"{float(self.n):g}",
            "curves": f"{' + '.join(map(str, space.sizes))} points, in {geometry}",
            **facts,
        }
        names = labels(
            self.layout and self.layout.covariates, len(self.covariate_coef), "covariate "
        )
        terms = {
            "": ["intercept", *names],
            "estimate": np.append(self.intercept, self.covariate_coef),
        }
        lines = table({"": list(facts), " ": list(facts.values())})
        return f"{title}\n{lines}\n\n{table(terms)}"

    def _describe_components(self, curves: str = "curves") -> str:
        k = int(self.n_components)
        left_out = 100 * float(self.eigenvalues[k:].sum() / self.eigenvalues.sum())
        return f"{k}, which leave out {left_out:.2g}% of the {curves}' variance"


class Fit(LinearFit):
    """A fitted regression, with the attributes of `LinearFit` and these.

    Attributes:
        alpha: The filter's α, given or tuned. `None` for a filter without one.
        df: The slope's degrees of freedom Σ λⱼf(λⱼ).
        r_squared: The share of the response's variance that the fit explains.
        filter: The filter's name.
    """

    alpha: Array | None
    df: Array
    r_squared: Array
    inference: Inference
    filter: str = static()

    def _summary(self) -> str:
        tuning = "" if self.alpha is None else f", α = {float(self.alpha):.4g}"
        tuning += "" if self.path is None else ", tuned by cross-validation"
        facts = {
            "components": self._describe_components(),
            "filter": self.filter + tuning,
            "degrees of freedom": f"{float(self.df):.4g}",
            "R²": f"{float(self.r_squared):.4f}",
            "residual sd": f"{float(self.sigma):.4g}",
        }
        if self.path is not None:
            facts["cross-validated RMSE"] = f"{float(self.path.best_rmse):.4g}"
        summary = self._describe("Functional linear regression", facts)
        return "\n\n".join([summary, *self._list_notes()])

    def _list_notes(self) -> list[str]:
        notes = []
        if len(self.covariate_coef):
            notes.append("These estimates serve prediction. To test them, use flr.test_covariates.")
        distinct_count = self.n if self.path is None else self.path.n_distinct
        has_clusters = self.inference.regressors.clusters is not None
        if (
            distinct_count is not None
            and distinct_count < _MIN_DISTINCT_SHARE * self.n
            and not has_clusters
        ):
            notes.append(
                f"Only {float(distinct_count):.0f} rows are distinct. Intervals and tests count "
                "their copies as independent rows; if they aren't, pass clusters."
            )
        return notes


def fit(
    x: Data,
    y: Data,
    *,
    grid: Data | None = None,
    filter: FilterLike = Truncation(),
    n_components: int | Array | None = None,
    threshold: float | Array | None = None,
    covariates: Data | None = None,
    weights: Data | None = None,
    intercept: bool = True,
    sobolev: int = 0,
    clusters: Data | None = None,
) -> Fit:
    """Estimate ρ in y = a + ⟨ρ, x⟩ + ε by ρ̂ = Σ f(λⱼ)⟨Δ, eⱼ⟩eⱼ.

    With neither `n_components` nor `threshold`, truncation picks the number by leave-one-out
    cross-validation, and the other filters keep every component that isn't lost to rounding.

    Args:
        x: Curves in rows (n, p), as an array or a frame. For several curves a row, a list or dict
            of those; each is then scaled to a total variance of one.
        y: Responses (n,).
        grid: The curves' points (p,), in any order, for the trapezoid rule; a list or dict for
            several curves. With none, ⟨f, g⟩ is the mean of fg.
        filter: `Truncation()`, `Ridge(alpha)`, `Tikhonov(alpha)`, `PowerRidge(alpha, power)`,
            `PowerTikhonov(alpha, power)` or your own elementwise JAX function of the eigenvalues.
            `alpha=None` is picked by cross-validation.
        n_components: Keep this many components.
        threshold: Keep the components whose eigenvalues are at least this.
        covariates: Scalar predictors (n, c), which are never shrunk.
        weights: Frequency weights (n,). A zero drops the row, whatever it holds.
        intercept: `False` centres nothing, as in the paper.
        sobolev: The number of derivatives in the inner product.
        clusters: A label for each row, such as its subject. Cross-validation then leaves out whole
            clusters, and intervals use the cluster jackknife.

    Raises:
        FitError: In an eager call, if the data admit no fit.

    Examples:
        >>> import numpy as np
        >>> from jaxfda import flr
        >>> x = np.random.default_rng(0).normal(size=(100, 30)).cumsum(axis=1)
        >>> flr.fit(x, x.mean(axis=1), n_components=4).coef.shape
        (30,)
    """
    data, layout, regulariser, intercept = as_problem(
        x,
        y,
        grid=grid,
        filter=filter,
        n_components=n_components,
        threshold=threshold,
        covariates=covariates,
        weights=weights,
        intercept=intercept,
        sobolev=sobolev,
        clusters=clusters,
    )
    count = _shortcut(data, regulariser)
    found = run_checked(
        lambda: fit_observations(data, regulariser, intercept, count), data, layout, regulariser
    )
    return replace(found, layout=layout)


def _shortcut(data: Observations, regulariser: Regulariser) -> int | None:
    """How many components suffice for the estimate, where finding those alone can pay.

    That is inside a compiled program, which drops the whole spectrum if it doesn't use it.
    A GPU's batched decomposition is quicker than the Lanczos steps.
    """
    count, size = regulariser.n_components, data.rank_bound
    is_known = isinstance(count, int) and is_traced(data) and on_cpu()
    return count if is_known and 2 * lanczos_steps(count) < size else None


def as_problem(
    x: Data,
    y: Data,
    *,
    grid: Data | None = None,
    filter: FilterLike = Truncation(),
    n_components: Any = None,
    threshold: Any = None,
    covariates: Data | None = None,
    weights: Data | None = None,
    intercept: bool = True,
    sobolev: int = 0,
    clusters: Data | None = None,
) -> tuple[Observations, Layout, Regulariser, bool]:
    """The arguments of `fit`, checked."""
    if y is None:
        raise TypeError("y must hold a response for each curve, not None")
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be a static True or False, not {intercept!r}")
    regulariser = Regulariser.of(filter, n_components, threshold)
    data, layout = as_observations(x, y, grid, covariates, weights, sobolev, bool(intercept))
    data = data._replace(clusters=as_clusters(clusters, len(data.x), data.row_labels))
    return data, layout, regulariser, bool(intercept)


def run_checked[R: Result](
    run: Callable[[], tuple[R, Array]], data: Observations, layout: Layout, regulariser: Regulariser
) -> R:
    """The result of a kernel that also returns eigenvalues, or the error that they explain."""
    result, eigenvalues = run()
    raise_if_failed(result, lambda status: explain(status, data, layout, regulariser, eigenvalues))
    return result


@kernel("intercept", "count")
def fit_observations(
    data: Observations, regulariser: Regulariser, intercept: bool, count: int | None = None
) -> tuple[Fit, Array]:
    """The fit, and the eigenvalues that explain a failure."""
    design, sample, tuned = design_and_tune(data, regulariser, intercept, count)
    whole = design if count is None else design_and_tune(data, regulariser, intercept)[0]
    return assemble(data.space, design, sample, tuned, whole), design.eigenvalues


def design_and_tune(
    data: Observations, regulariser: Regulariser, intercept: bool, count: int | None = None
) -> tuple[Design, Weighed, Tuned]:
    rows, sample = data.weigh()
    design = build_design(rows, sample.shares, data.space.widths, intercept, count)
    design = replace(design, clusters=data.clusters)
    tuned = tune(design, regulariser, sample.size)
    status = either(design_status(data, sample, design), tuned.status)
    status = either(status, tuned.regulariser.status(design.eigenvalues))
    return design, sample, tuned._replace(status=status)


def design_status(data: Observations, sample: Weighed, design: Design) -> Array:
    grid_status = first_failure((~data.space.has_valid_grids(), Status.INVALID_OPTION))
    return either(sample.status, grid_status, design.covariate_status)


def eigenpairs(space: Space, design: Design) -> tuple[Array, Array, Array]:
    """The eigenvalues, the eigenfunctions on the grid, and the signs (1, r) that fixed those."""
    count = min(len(design.shares), sum(space.sizes))
    in_rows = space.restore(safe_divide(design.basis[:, :count].T, design.balance[None]))
    functions = transposed(in_rows)
    signs = leading_signs(functions)
    return design.eigenvalues[:count], functions * signs, signs


def describe_line(predictor: Predictor, design: Design) -> dict[str, Any]:
    """The fields of `LinearFit` that follow from its line and design.

    The predictor and the layout are attached later: a failure mustn't turn the grid to NaN.
    """
    eigenvalues, eigenfunctions, _ = eigenpairs(predictor.space, design)
    return {
        "coef": predictor.coef,
        "intercept": predictor.intercept,
        "covariate_coef": predictor.line.covariate_slopes,
        "eigenvalues": eigenvalues,
        "eigenfunctions": eigenfunctions,
        "predictor": None,
        "layout": None,
    }


def assemble(space: Space, design: Design, sample: Weighed, tuned: Tuned, whole: Design) -> Fit:
    """`whole` is `design` with all its components."""
    regulariser, transform = tuned.regulariser, design.transform
    found = estimate(design, regulariser)
    predictor = Predictor(space, transform.curve_mean, transform.covariate_mean, found.line)

    mean_square = design.shares @ found.residuals**2
    total = design.shares @ design.remainder**2 + (design.fixed[1:] ** 2).sum()
    df = residual_df(design, found.gains, sample.size)
    has_df = df > sample.size * epsilon(df) ** 0.5
    sigma = safe_sqrt(mean_square * sample.size / jnp.where(has_df, df, 1))
    is_finite = all_finite((predictor.coef, predictor.intercept, mean_square))
    is_finite &= (total > np.finfo(df.dtype).tiny / epsilon(df) ** 2) | ~design.remainder.any()
    status = either(tuned.status, first_failure((~is_finite, Status.IMPRECISE)))
    alpha = regulariser.alpha
    result = Fit(
        status=status,
        **describe_line(predictor, whole),
        n_components=regulariser.kept(design.eigenvalues).sum(),
        sigma=jnp.where(has_df, sigma, jnp.nan),
        residuals=jnp.where(sample.usable, found.residuals, jnp.nan),
        n=sample.size,
        path=tuned.path,
        alpha=None if alpha is None else jnp.asarray(alpha, sigma.dtype),
        df=design.eigenvalues @ found.gains,
        r_squared=1 - safe_divide(mean_square, total),
        inference=None,  # type: ignore[arg-type]
        filter=type(regulariser.filter).__name__,
    )
    inference = build_inference(design, tuned, found, sigma, sample.size, len(whole.eigenvalues))
    return replace(spoil(result, status), predictor=predictor, inference=inference)
