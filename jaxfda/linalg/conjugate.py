"""Preconditioned conjugate gradients for a batch of real or complex symmetric operators."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import safe_divide
from jaxfda._runtime.xla_workarounds import inner

type State = tuple[Array, Array, Array, Array, Array]


def conjugate_gradients(
    apply: Callable[[Array], Array],
    targets: Array,
    inverse_diagonal: Array,
    is_solved: Callable[[Array, Array], Array],
    max_steps: int,
) -> Array:
    """The x (L, d) with `apply(x) = targets`, once `is_solved(x, residuals)` in every lane.

    Unlike `jax.scipy`'s, the inner product conjugates nothing, which suits a complex shift.
    """

    def step(state: State) -> State:
        steps, solutions, residuals, directions, previous = state
        preconditioned = residuals * inverse_diagonal
        size = inner(residuals, preconditioned)
        directions = preconditioned + safe_divide(size, previous) * directions
        images = apply(directions)
        length = safe_divide(size, inner(directions, images))
        return (
            steps + 1,
            solutions + length * directions,
            residuals - length * images,
            directions,
            size,
        )

    def should_continue(state: State) -> Array:
        steps, solutions, residuals, _, size = state
        return (steps < max_steps) & jnp.any(
            ~is_solved(solutions, residuals) & jnp.isfinite(size[:, 0])
        )

    zeros = jnp.zeros_like(targets)
    return lax.while_loop(
        should_continue, step, (jnp.int32(0), zeros, targets, zeros, zeros[:, :1])
    )[1]
