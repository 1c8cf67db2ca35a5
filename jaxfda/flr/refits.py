"""Many reweighted regressions of one sample."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.results import Replicates, either, first_failure, spoil
from jaxfda._runtime import memory
from jaxfda._runtime.compiling import full_precision, kernel
from jaxfda._runtime.parallel import parallel_map
from jaxfda._runtime.workers import Devices
from jaxfda._runtime.xla_workarounds import transposed
from jaxfda._validation.frames import Data
from jaxfda._validation.weights import as_weight_rows, full_sample, weights_status
from jaxfda.flr.covariances import SharedRows
from jaxfda.flr.data import Observations
from jaxfda.flr.design import Embedded
from jaxfda.flr.fitting import Predictor, as_problem, design_and_tune
from jaxfda.flr.regulariser import Line, Regulariser
from jaxfda.flr.reweighting import Plan, Rotated, Shared, reweight
from jaxfda.flr.space import Space, split
from jaxfda.linalg import lapack
from jaxfda.status import Status


class Refits(Replicates):
    """One regression for each row of weights.

    Attributes:
        coef: ρ̂ on the grid (B, p).
        intercept: (B,).
        covariate_coef: (B, c).
        status: `Status` codes (B,). A failed refit is NaN.
    """

    coef: Array
    intercept: Array
    covariate_coef: Array


class _Prepared(NamedTuple):
    shared: Shared
    space: Space
    origin: Embedded
    """The row that was subtracted from all the others."""
    spans: list[Array | None]
    """For each curve with more coordinates than rows, an orthonormal basis of its rows."""
    finite: Array
    status: Array


def refit(x: Data, y: Data, weights: Data, *, devices: Devices = None, **options: Any) -> Refits:
    """`fit` for each row of `weights`, tuned once on the full sample.

    A refit that fails gets a status and NaN, and raises nothing. The full sample is the
    finite rows, less any that no refit uses and that lie far from the others.

    Args:
        x: As in `fit`.
        y: As in `fit`.
        weights: Frequency weights (B, n), such as those of `simulate.bootstrap_weights`.
        devices: Where an eager call runs, as in `simulate.replicate`.
        **options: The options of `fit`.

    Examples:
        >>> import jax
        >>> from jaxfda import flr, simulate
        >>> x = jax.random.normal(jax.random.key(0), (100, 30)).cumsum(axis=1)
        >>> weights = simulate.bootstrap_weights(jax.random.key(1), 50, 100)
        >>> flr.refit(x, x[:, 10], weights, n_components=3).coef.shape
        (50, 30)
    """
    data, _, regulariser, intercept = as_problem(x, y, **options)
    n = len(data.x)
    weights = as_weight_rows(weights, n, data.row_labels)
    require_room(len(weights), data)
    plan = Plan.of(tuple(min(width, n) for width in data.space.widths), intercept, regulariser)
    prepared = _prepare(data, weights, regulariser, plan)
    return parallel_map(_refit, prepared, weights, devices=devices, plan=plan)


def require_room(n_refits: int, data: Observations) -> None:
    needed = 3 * n_refits * sum(data.space.widths) * data.x.dtype.itemsize
    memory.check_memory(
        needed, f"{n_refits:,} slopes of {data.x.shape[1]:,} points", "take fewer at a time"
    )


@kernel("plan")
def _prepare(data: Observations, weights: Array, regulariser: Regulariser, plan: Plan) -> _Prepared:
    included = full_sample(jnp.column_stack([data.x, data.y, data.covariates]), weights)
    data = data._replace(weights=included)
    status = first_failure((~data.space.has_valid_grids(), Status.INVALID_OPTION))
    if regulariser.needs_tuning:
        regulariser, _, _, status = design_and_tune(data, regulariser, plan.intercept)[2]
    rows, sample = data.weigh()

    # Each step keeps every row's own precision, however large the rows that a refit drops.
    sizes = lax.stop_gradient(
        jnp.abs(jnp.column_stack([rows.z, rows.covariates, rows.y])).max(axis=1)
    )
    origin = Embedded(*(part[sizes.argmin()] * plan.intercept for part in rows))
    curves = split(rows.z - origin.z[None], data.space.widths)
    spans, coordinates = zip(*map(_compress, curves), strict=True)
    rows = rows._replace(
        z=jnp.column_stack(coordinates),
        covariates=rows.covariates - origin.covariates[None],
        y=rows.y - origin.y,
    )
    rotated = _rotate(rows, included, plan.intercept) if plan.shortcuts else None
    shared = Shared(rows, regulariser, rotated)
    return _Prepared(shared, data.space, origin, list(spans), sample.usable, status)


def _rotate(rows: Embedded, included: Array, intercept: bool) -> Rotated:
    rows, included = lax.stop_gradient((rows, included))
    z = (rows.z - included @ rows.z / included.sum() * intercept) * included[:, None]
    eigenvalues, rotation = lapack.descending_eigh(transposed(z) @ z / len(z))
    scores = rows._replace(z=rows.z @ rotation)
    return Rotated(SharedRows.of(scores, intercept), eigenvalues, rotation)


def _compress(z: Array) -> tuple[Array | None, Array]:
    """Wide rows in an orthonormal basis of their span."""
    if z.shape[1] <= len(z):
        return None, z
    span = _span(z)
    return span, z @ span


@jax.custom_jvp
def _span(z: Array) -> Array:
    return lapack.orthonormal_basis(z.T)


@_span.defjvp
@full_precision
def _span_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The span follows the rows. QR's own derivative would need them to be independent."""
    span = _span(*primals)
    outside = tangents[0] - tangents[0] @ span @ span.T
    return span, (jnp.linalg.pinv(primals[0] @ span) @ outside).T


def _refit(prepared: _Prepared, weights: Array, plan: Plan) -> Refits:
    (level, slope, covariate_slopes), status = reweight(prepared.shared, weights, plan)
    parts = zip(split(slope, plan.widths), prepared.spans, strict=True)
    slope = jnp.column_stack([part if span is None else part @ span.T for part, span in parts])
    origin = prepared.origin
    line = Line(level + origin.y, slope, covariate_slopes)
    predictor = Predictor(prepared.space, origin.z, origin.covariates, line)
    status = either(weights_status(weights, prepared.finite), prepared.status, status)
    return spoil(Refits(status, predictor.coef, predictor.intercept, covariate_slopes), status)
