"""The loop structure for a device. A GPU pays for each launch, and for each wait on the host."""

from collections.abc import Callable

from jax import lax

from jaxfda._runtime.routes import on_cpu

_MAX_UNROLLED_STEPS = 32
_MAX_UNROLLED_ORDER = 12
"""Unrolling the elimination of a larger matrix would double a fit's compilation."""


def get_unroll_factor(fills_cpu: bool = True) -> int:
    """How far to unroll a loop of small steps. A trip pays only on a CPU, with enough work."""
    return 1 if on_cpu() and fills_cpu else _MAX_UNROLLED_STEPS


def get_elimination_unroll_factor(order: int) -> int:
    return get_unroll_factor() if order <= _MAX_UNROLLED_ORDER else 1


def iterate[T](
    should_continue: Callable[[T], object], step: Callable[[T], T], start: T, stride: int
) -> T:
    """`lax.while_loop`, which on an accelerator tests its condition only every `stride` steps."""

    def trip(state: T) -> T:
        after: T = lax.fori_loop(0, stride, lambda _, state: step(state), state)
        return after

    return lax.while_loop(should_continue, step if on_cpu() else trip, start)
