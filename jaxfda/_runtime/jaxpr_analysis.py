"""What a traced program needs, read off its jaxpr."""

import weakref

from jax.extend import core

from jaxfda._runtime.memory import size_of

_MAX_ARRAY_BYTES = weakref.WeakKeyDictionary[core.Jaxpr, int]()


def get_max_array_bytes(jaxpr: core.Jaxpr) -> int:
    """Return the bytes of the largest array that a jaxpr computes, in its loops and calls too."""
    if jaxpr not in _MAX_ARRAY_BYTES:
        results = (variable.aval for eqn in jaxpr.eqns for variable in eqn.outvars[:1])
        sizes = [size_of(result) for result in results if hasattr(result, "size")]
        _MAX_ARRAY_BYTES[jaxpr] = max([8, *sizes, *map(get_max_array_bytes, core.subjaxprs(jaxpr))])
    return _MAX_ARRAY_BYTES[jaxpr]
