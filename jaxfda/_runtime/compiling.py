"""The decorators that turn a function into a kernel."""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax

from jaxfda._runtime.memory import evict_programs_near_limit, keep_scratch_memory
from jaxfda._runtime.routes import routed
from jaxfda._runtime.tracing import use_trace_cache


def full_precision[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Trace `function` with true float32 products, where a GPU would use TF32.

    Where all its arguments are float64, a float32 product must ask for that itself.
    The caller's own promotion rules are set aside too.
    A custom JVP rule is traced later than its caller, so it needs this decorator itself.
    """

    @functools.wraps(function)
    def traced(*args: P.args, **kwargs: P.kwargs) -> R:
        with (
            jax.default_matmul_precision(_precision_for(args, kwargs)),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            return function(*args, **kwargs)

    return traced


def _precision_for(*trees: Any) -> str | None:
    """Float64 needs no request, and on JAX 0.12 one slows a CPU's matrix-vector products tenfold.

    Float32 gets one on a CPU too, since the program may be exported for a GPU.
    """
    dtypes = {leaf.dtype.name for leaf in jax.tree.leaves(trees) if hasattr(leaf, "dtype")}
    return None if "float64" in dtypes and "float32" not in dtypes else "highest"


def kernel[**P, R](*static: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Compile a function at full precision and on its device's route. `static` names arguments."""

    def compile_(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def traced(*args: P.args, **kwargs: P.kwargs) -> R:
            evict_programs_near_limit()
            keep_scratch_memory()
            return full_precision(function)(*args, **kwargs)

        compiled = routed(jax.jit(traced, static_argnames=static))

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            with use_trace_cache():
                return cast(R, compiled(*args, **kwargs))

        return call

    return compile_
