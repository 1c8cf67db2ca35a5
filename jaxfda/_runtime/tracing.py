"""Whether a JAX transform is running, and which traces JAX may reuse."""

import contextlib
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import get_opaque_trace_state

with jax.core.eval_context():
    _EAGER_STATE = get_opaque_trace_state()

_TRACE_NUMBER = jax.make_user_context(None)
_TRACE_NUMBERS = itertools.count()


def bypass_trace_cache() -> contextlib.AbstractContextManager[None]:
    """Return a context in which JAX traces every jitted function and loop body anew."""
    context: contextlib.AbstractContextManager[None] = _TRACE_NUMBER(next(_TRACE_NUMBERS))
    return context


def use_trace_cache() -> contextlib.AbstractContextManager[None]:
    """Undo `bypass_trace_cache`, for our own kernels, which read no variable that can change."""
    context: contextlib.AbstractContextManager[None] = _TRACE_NUMBER(None)
    return context


def is_compiling() -> bool:
    """Whether the caller is being traced by `jit` or a loop, where even constants are tracers."""
    # The first test spares an eager call the dispatch of the second.
    return get_opaque_trace_state() != _EAGER_STATE and is_traced(jax.lax.iota(int, 1))


def is_key(leaf: Any) -> bool:
    """Whether an array or a shape has the dtype of a JAX key."""
    return bool(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key))


def is_traced(*trees: Any) -> bool:
    """Whether any leaf belongs to a running JAX transform."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))
