"""The kernel of `refit` and the pairs bootstrap: one exact fit for each row of weights."""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxfda._core.results import all_finite, either, first_failure
from jaxfda._runtime.chunks import chunk_size, map_chunks, update_pending
from jaxfda._runtime.compiling import full_precision
from jaxfda._runtime.routes import routed_custom_jvp
from jaxfda._validation.weights import weigh
from jaxfda.flr.covariances import Covariances, SharedRows
from jaxfda.flr.design import Embedded, build_design
from jaxfda.flr.filters import Damped, Truncation
from jaxfda.flr.leading import Leading
from jaxfda.flr.regulariser import Regulariser, estimate
from jaxfda.flr.shifted import Shifted
from jaxfda.flr.spectrum import lanczos_steps
from jaxfda.status import Status

_FOR_ANY_COUNT = Leading(n_steps=24, n_pairs=12), Leading(n_steps=48, n_pairs=32)
"""For a count that isn't known while tracing. The first serves nearly all that tuning picks."""


class Solved(NamedTuple):
    """ŷ = intercept + slope · z + covariate_slopes · c, for each resample."""

    intercept: Array
    slope: Array
    covariate_slopes: Array


type Outcome = tuple[Solved, Array]
type Shortcut = Leading | Shifted


class Rotated(NamedTuple):
    """The full sample in the basis of its eigenvectors, where the shortcuts work."""

    rows: SharedRows
    eigenvalues: Array
    rotation: Array | None
    """The eigenvectors, or `None` if the rows were scores already."""


class Shared(NamedTuple):
    """What all resamples have in common. The rows are finite, and near the origin."""

    rows: Embedded
    regulariser: Regulariser
    rotated: Rotated | None
    """Where a shortcut is planned."""
    offset: Array | None = None
    """Subtracted from each resample's Δ."""


class Plan(NamedTuple):
    """The static part of a batch of refits."""

    widths: tuple[int, ...]
    intercept: bool
    shortcuts: tuple[Shortcut, ...] = ()
    """What to try in turn, before a full decomposition."""

    @classmethod
    def of(cls, widths: tuple[int, ...], intercept: bool, asked: Regulariser) -> Self:
        """`asked` is the user's own regulariser, whose count may be a Python int."""
        if len(widths) > 1 or not isinstance(asked.filter, Damped | Truncation):
            return cls(widths, intercept)
        if isinstance(asked.filter, Damped) and not asked.has_cutoff:
            shift = asked.filter.shift
            return cls(widths, intercept, () if shift is None else (Shifted(shift),))
        tries = _FOR_ANY_COUNT
        if isinstance(count := asked.n_components, int):
            steps = lanczos_steps(count)
            tries = Leading(steps, count + 1), Leading(2 * steps, count + 1)
        return cls(widths, intercept, tuple(one for one in tries if one.n_steps < widths[0]))


def reweight(shared: Shared, weights: Array, plan: Plan) -> Outcome:
    """The fits and their statuses, for weights (B, n)."""
    fast: Outcome = (_shortcuts_first if plan.shortcuts else _exactly)(shared, weights, plan)
    return fast


def _fit_one(shared: Shared, plan: Plan, weights: Array) -> Outcome:
    # `weigh` overwrites the dropped rows that are too large to compute with.
    parts = shared.rows
    usable = weigh((parts.z, parts.covariates, parts.y), weights).usable
    rows = jax.tree.map(lambda x: jnp.where(jnp.expand_dims(usable, range(1, x.ndim)), x, 0), parts)
    shares = (weights / weights.sum()).astype(rows.z.dtype)
    design = build_design(rows, shares, plan.widths, plan.intercept)
    line = estimate(design, shared.regulariser, shared.offset).line
    intercept = line.intercept(design.transform.curve_mean, design.transform.covariate_mean)
    solved = Solved(intercept, line.slope, line.covariate_slopes)
    status = either(design.covariate_status, shared.regulariser.status(design.eigenvalues))
    return solved, either(status, first_failure((~all_finite(solved), Status.IMPRECISE)))


def _exact_chunk(shared: Shared, count: int) -> int:
    return chunk_size(2 * shared.rows.z.size * shared.rows.z.itemsize, count)


def _exactly(shared: Shared, weights: Array, plan: Plan) -> Outcome:
    fit_chunk = jax.vmap(functools.partial(_fit_one, shared, plan))
    return map_chunks(fit_chunk, weights, _exact_chunk(shared, len(weights)))


@functools.partial(routed_custom_jvp, nondiff_argnums=(2,))
def _shortcuts_first(shared: Shared, weights: Array, plan: Plan) -> Outcome:
    rows, regulariser, rotated, offset = shared
    assert rotated is not None
    laid_out, eigenvalues, rotation = rotated
    (n, width), count, dtype = rows.z.shape, len(weights), rows.z.dtype

    def attempt(shortcut: Shortcut, lanes: Array, _: Any) -> Outcome:
        shares = (weights[lanes] / weights[lanes].sum(axis=1, keepdims=True)).astype(dtype)
        covariances = Covariances(laid_out, shares, offset)
        slope, is_trusted = shortcut.solve(covariances, eigenvalues, regulariser)
        fixed = covariances.fixed_coefficients(slope)
        solved = Solved(
            fixed[:, 0] if plan.intercept else jnp.zeros_like(slope[:, 0]),
            slope if rotation is None else slope @ rotation.T,
            fixed[:, int(plan.intercept) :],
        )
        is_trusted &= covariances.fixed_status == Status.OK
        return solved, first_failure((~is_trusted, Status.NOT_CONVERGED))

    def exactly(lanes: Array, _: Any) -> Outcome:
        return jax.vmap(functools.partial(_fit_one, shared, plan))(weights[lanes])

    shapes = (), (width,), rows.covariates.shape[1:]
    unsolved = Solved(*(jnp.zeros((count, *shape), dtype) for shape in shapes))
    outcome = unsolved, jnp.full(count, Status.NOT_CONVERGED, jnp.int32)
    is_valid = regulariser.status(eigenvalues) == Status.OK
    for index, shortcut in enumerate(plan.shortcuts):
        size = chunk_size((shortcut.n_vectors * width + 4 * n) * dtype.itemsize, count, least=64)
        # Few lanes get to a second try, and each pays for a whole chunk.
        size = min(count, max(size // 4, 16)) if index else size
        pending = (
            (outcome[1] != Status.OK) & is_valid & shortcut.may_solve(eigenvalues, regulariser)
        )
        outcome = update_pending(functools.partial(attempt, shortcut), outcome, pending, size)
    # Likewise here, where an accelerator's chunk could hold all the lanes.
    size = _exact_chunk(shared, min(count, max(count // 8, 16)))
    return update_pending(exactly, outcome, outcome[1] != Status.OK, size)


@_shortcuts_first.defjvp
@full_precision
def _shortcuts_first_jvp(plan: Plan, primals: Any, tangents: Any) -> tuple[Outcome, Outcome]:
    """The derivative needs the whole spectrum."""
    outcome: tuple[Outcome, Outcome] = jax.jvp(
        functools.partial(_exactly, plan=plan), primals, tangents
    )
    return outcome
