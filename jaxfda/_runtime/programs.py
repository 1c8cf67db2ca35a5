"""Users' functions, captured as programs that compare equal when they compute the same thing.

JAX caches on a function's identity, so it misses a change in a variable that the function reads.
Here each call traces anew. Arrays and floats become arguments, so new values compile nothing.
"""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.extend import core

from jaxfda._runtime.fingerprints import Fingerprint, fingerprint_jaxpr
from jaxfda._runtime.hoisting import hoist_constants, is_control_flow
from jaxfda._runtime.tracing import bypass_trace_cache

_OWN_DIRECTORY = f"{Path(__file__).parents[1]}{os.sep}"
_JAX_DIRECTORY = f"{Path(jax.__file__).parent}{os.sep}"


@dataclasses.dataclass(frozen=True)
class Program:
    """A traced function, which is called as `program(constants, *arguments)`."""

    fingerprint: Fingerprint
    output_structure: Any
    jaxpr: core.Jaxpr = dataclasses.field(compare=False, repr=False)
    output_shapes: Any = dataclasses.field(compare=False, repr=False)

    def __call__(self, constants: Sequence[Any], *arguments: Any) -> Any:
        outputs = jax.core.eval_jaxpr(self.jaxpr, (), *constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.output_structure, outputs)


class Closure(NamedTuple):
    """A program with the values that its function read while it was traced."""

    program: Program
    constants: list[Any]


def trace_function(function: Callable[..., Any], *arguments: Any) -> Closure:
    """Trace `function` at the shapes of `arguments`, with the current values that it reads."""

    def trace() -> tuple[core.Jaxpr, Any]:
        # A new lambda is hashable, and takes JAX's cache entry with it when it is freed.
        return jax.make_jaxpr(lambda *a: function(*a), return_shape=True)(*arguments)

    traced, shapes = trace()
    if _has_nested_user_code(traced):
        # Only then, since this also retraces the functions of `jax.numpy`, at milliseconds each.
        with bypass_trace_cache():
            traced, shapes = trace()
    jaxpr, constants = hoist_constants(traced)
    program = Program(fingerprint_jaxpr(jaxpr), jax.tree.structure(shapes), jaxpr, shapes)
    return Closure(program, constants)


def _has_nested_user_code(jaxpr: core.Jaxpr) -> bool:
    """Whether a loop, a branch or a `jit` holds a user's function, whose trace may be stale."""
    # JAX wraps some callables in its own, as `jnp.piecewise` does, so any control flow counts.
    if any(map(is_control_flow, jaxpr.eqns)):
        return True
    for nested in core.subjaxprs(jaxpr):
        source = nested.debug_info.func_filename or ""
        if not source.startswith(_OWN_DIRECTORY) and (
            not source.startswith(_JAX_DIRECTORY) or _has_nested_user_code(nested)
        ):
            return True
    return False
