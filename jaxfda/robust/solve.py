"""Biweight problems solved to convergence for rows of weights, with their derivatives."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import epsilon
from jaxfda._core.results import replace
from jaxfda._runtime.chunks import chunk_size, update_pending
from jaxfda.robust.implicit import at_fixed_point
from jaxfda.robust.iteration import MAX_STEPS, Problem, Shape, Solution, converge, ellipsoid
from jaxfda.robust.rows import arrange, lift
from jaxfda.status import Status

_STEP_BUDGETS = (12, 8, MAX_STEPS)
"""After each budget, the unfinished lanes are packed into new chunks."""


def solve(
    z: Array,
    weights: Array,
    starts: Array,
    breakdown: float,
    *,
    shape: Callable[[Array], Shape] = ellipsoid,
    log_size: Array | None = None,
    dense_jacobian: bool = False,
) -> Solution:
    """Converge from `starts` (d, d, B or 1) for each row of `weights` (B, n)."""
    n_lanes = len(weights)
    size = chunk_size(2 * z.itemsize * (len(z) + 4 * len(starts) ** 2), n_lanes, least=16)
    rows = arrange(z, size)

    def problem_of(weights: Array, log_size: Array | None) -> Problem:
        shares = (weights / weights.sum(axis=1, keepdims=True)).T.astype(z.dtype)
        return Problem(rows, shares, breakdown, shape, log_size, dense_jacobian)

    def converge_lanes(lanes: Array | slice, forms: Array, budget: Array | int) -> Solution:
        problem = problem_of(weights[lanes], None if log_size is None else log_size[lanes])
        # A lone fit is cheap, and finite differences of it need the last digits.
        tolerance = epsilon(z) ** (0.75 if n_lanes == 1 else 0.6)
        return converge(*lax.stop_gradient((problem, forms)), tolerance, budget)

    starts = jnp.broadcast_to(lax.stop_gradient(starts), (*starts.shape[:2], n_lanes))
    if size == n_lanes:
        solution = converge_lanes(slice(None), starts, MAX_STEPS)
    else:
        solution = _converge_in_chunks(converge_lanes, starts, size)

    def with_derivative(form: Array, weights: Array, log_size: Array | None) -> Array:
        # The Jacobian takes a lane for each entry of the form.
        rows = lift(z) if dense_jacobian else arrange(z, form.size)
        problem = replace(problem_of(weights[None], log_size), rows=rows)
        return at_fixed_point(form[..., None], problem)[..., 0]

    forms = jax.vmap(with_derivative, (-1, 0, 0), -1)(solution.forms, weights, log_size)
    return solution._replace(forms=forms)


def _converge_in_chunks(
    converge_lanes: Callable[[Array, Array, Array], Solution], starts: Array, size: int
) -> Solution:
    def spend(state: Solution, budget: Array) -> tuple[Solution, None]:
        def resume(lanes: Array, chunk: Solution) -> Solution:
            new = converge_lanes(lanes, jnp.moveaxis(chunk.forms, 0, -1), budget)
            return new._replace(
                forms=jnp.moveaxis(new.forms, -1, 0), n_iter=chunk.n_iter + new.n_iter
            )

        return update_pending(resume, state, state.status == Status.NOT_CONVERGED, size), None

    state = Solution.starting_at(starts)._replace(forms=jnp.moveaxis(starts, -1, 0))
    state, _ = lax.scan(spend, state, jnp.array(_STEP_BUDGETS))
    return state._replace(forms=jnp.moveaxis(state.forms, 0, -1))
