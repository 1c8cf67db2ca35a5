"""Derivatives of a fit through its fixed point, whatever iteration found it."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.sparse.linalg import bicgstab

from jaxfda._core.numerics import epsilon
from jaxfda._runtime.compiling import full_precision
from jaxfda._runtime.routes import routed_custom_jvp
from jaxfda.robust.iteration import Problem
from jaxfda.robust.rows import pack, unpack

_MAX_DENSE_UNKNOWNS = 600


@routed_custom_jvp
def at_fixed_point(form: Array, problem: Problem) -> Array:
    """`form` (d, d, 1) itself, with the derivative of the problem's fixed point."""
    return form


@at_fixed_point.defjvp
@full_precision
def _at_fixed_point_jvp(
    primals: tuple[Array, Problem], tangents: tuple[Array, Problem]
) -> tuple[Array, Array]:
    """From θ = G(θ, data): (I − ∂G/∂θ) θ̇ = ∂G/∂data · d(data)."""
    form, problem = at_fixed_point(*primals), primals[1]
    unknowns = pack(form)[:, 0]

    def defect(unknowns: Array, problem: Problem) -> Array:
        return pack(problem.step(unpack(unknowns[:, None])).forms)[:, 0] - unknowns

    _, push = jax.jvp(functools.partial(defect, unknowns), (problem,), (tangents[1],))
    _, slope = jax.linearize(lambda unknowns: defect(unknowns, problem), unknowns)
    if problem.dense_jacobian or len(unknowns) <= _MAX_DENSE_UNKNOWNS:
        # One inverse serves any number of directions.
        jacobian = jax.vmap(slope, out_axes=1)(jnp.eye(len(unknowns), dtype=form.dtype))
        change = -jnp.linalg.inv(jacobian) @ push
    else:
        change = lax.custom_linear_solve(slope, -push, _solve_iteratively, _solve_iteratively)
    return form, unpack(change[:, None])


def _solve_iteratively(apply: Callable[[Array], Array], b: Array) -> Array:
    solution: Array = bicgstab(apply, b, tol=epsilon(b) ** 0.75, maxiter=200)[0]
    has_converged = jnp.linalg.norm(apply(solution) - b) <= epsilon(b) ** 0.5 * jnp.linalg.norm(b)
    return jnp.where(has_converged, solution, jnp.nan)
