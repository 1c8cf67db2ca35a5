"""The influence of a curve and its response on the regression at a sample, by both routes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.jacobians import weight_jacobian
from jaxfda._core.numerics import epsilon, safe_divide
from jaxfda._core.results import Result, spoil
from jaxfda._runtime.chunks import map_chunks
from jaxfda._runtime.compiling import kernel
from jaxfda._validation.arrays import as_dtype, as_vector
from jaxfda._validation.frames import Data
from jaxfda._validation.options import check_choice
from jaxfda._validation.rows import align_rows
from jaxfda._validation.weights import require_finite
from jaxfda.flr.data import Observations, as_new_observations, get_new_row_labels
from jaxfda.flr.fitting import as_problem, design_and_tune, fit_observations, run_checked
from jaxfda.flr.regulariser import Regulariser
from jaxfda.linalg.eigen import split_ties


class RegressionInfluence(Result):
    """The influence of m observations on a regression.

    Attributes:
        coef: On ρ̂ on the grid (m, p).
        intercept: On the intercept (m,).
        prediction: On the predictions at the curves `at` (m, number of those), if any were given.
        status: A `Status` code.
    """

    coef: Array
    intercept: Array
    prediction: Array | None


def regression(
    x: Data,
    y: Data,
    x_points: Data,
    y_points: Data,
    *,
    at: Data | None = None,
    method: str = "closed_form",
    **options: Any,
) -> RegressionInfluence:
    """The influence of added observations on `flr.fit(x, y, **options)`, at fixed tuning.

    Args:
        x: The curves of the sample, or of a weighted model such as a `cubature`.
        y: Their responses.
        x_points: The contaminating curves (m, p).
        y_points: Their responses (m,).
        at: Curves at which to take the influence on the prediction.
        method: "closed_form" for Γ†(yx − Δ) + DΓ†[x⊗x − Γ]Δ, or "autodiff" for the derivative of
            the fit in the points' weights.
        **options: The options of `flr.fit`. For covariates, or a closed form with several curves a
            row, there is no formula here: pass your own fit to `function`.

    Examples:
        >>> import numpy as np
        >>> from jaxfda import influence
        >>> x = np.random.default_rng(0).normal(size=(100, 30)).cumsum(axis=1)
        >>> influence.regression(x, x[:, 9], x[:2], [5.0, 6.0], n_components=3).coef.shape
        (2, 30)
    """
    check_choice(method, "method", "closed_form", "autodiff")
    data, layout, regulariser, intercept = as_problem(x, y, **options)
    if layout.n_covariates or (method == "closed_form" and len(layout.sizes) > 1):
        raise ValueError(
            "for covariates or several curves a row, use influence.function on your fit"
        )

    def as_curves(curves: Data) -> Array:
        rows = as_new_observations(layout, curves, None)[0]
        return as_dtype(rows.reshape(-1, rows.shape[-1]), data.x.dtype)

    points, targets = as_curves(x_points), None if at is None else as_curves(at)
    row_labels, (_, y_points) = align_rows(
        x_points=get_new_row_labels(layout, x_points, None), y_points=y_points
    )
    responses = as_vector(y_points if np.ndim(y_points) else [y_points], "y_points", len(points))
    require_finite(row_labels, x_points=(points, None), y_points=(responses[:, None], None))
    run_checked(lambda: fit_observations(data, regulariser, intercept), data, layout, regulariser)
    route = _closed_form if method == "closed_form" else _autodiff
    return route(data, regulariser, intercept, points, as_dtype(responses, points.dtype), targets)


@kernel("intercept")
def _closed_form(
    data: Observations,
    regulariser: Regulariser,
    intercept: bool,
    x: Array,
    y: Array,
    at: Array | None,
) -> RegressionInfluence:
    design, _, (regulariser, _, _, status) = design_and_tune(data, regulariser, intercept)
    values, basis, cross = design.eigenvalues, design.basis, design.cross
    gains, elasticities = regulariser.gains(values), regulariser.elasticities(values)
    null_gain, mean = regulariser.null_gain(values), design.transform.curve_mean
    tied, inverse_gaps = split_ties(values, epsilon(values) ** 0.5, 0.0)
    # The divided differences of f, each times λ of its column, since they alone could overflow.
    differences = jnp.where(tied, elasticities, (gains - gains[:, None]) * (inverse_gaps * values))

    z, y = data.space.embed(x) - mean[None], y - design.fixed[0]
    scores = z @ basis
    outside = z - scores @ basis.T
    projected = scores * safe_divide(cross, values)
    inside = (
        gains[None] * (y[:, None] * scores - cross[None])
        + scores * (projected @ differences.T)
        - elasticities * cross
    )
    on_slope = (
        inside @ basis.T + outside * (null_gain * y + projected @ (gains - null_gain))[:, None]
    )
    on_level = (y - scores @ (gains * cross)) * intercept
    on_prediction = (
        None if at is None else on_level[:, None] + on_slope @ (data.space.embed(at) - mean[None]).T
    )
    influence = RegressionInfluence(
        status, data.space.restore(on_slope), on_level - on_slope @ mean, on_prediction
    )
    return spoil(influence, status)


@kernel("intercept")
def _autodiff(
    data: Observations,
    regulariser: Regulariser,
    intercept: bool,
    x: Array,
    y: Array,
    at: Array | None,
) -> RegressionInfluence:
    _, sample, (regulariser, _, _, status) = design_and_tune(data, regulariser, intercept)

    def of_chunk(points: tuple[Array, Array]) -> Any:
        curves, responses = jnp.vstack([data.x, points[0]]), jnp.concatenate([data.y, points[1]])

        def contaminated(masses: Array) -> tuple[Array, Array, Array | None]:
            weights = jnp.concatenate([sample.shares, masses])
            joined = Observations(data.space, curves, responses, curves[:, :0], weights)
            fit, _ = fit_observations(joined, regulariser, intercept)
            return fit.coef, fit.intercept, None if at is None else fit.predictor(at, at[:, :0])

        return weight_jacobian(contaminated, jnp.zeros_like(points[1]))[1]

    # Wide curves are decomposed in the span of all the rows, so the points join a few at a time.
    size = len(x) if len(data.x) >= data.x.shape[1] else len(data.x)
    return spoil(RegressionInfluence(status, *map_chunks(of_chunk, (x, y), size)), status)
