"""Digests of arrays and of traced programs, which are the same in every process."""

import hashlib
import re
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from jaxfda._runtime.tracing import is_key

_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Fingerprint(NamedTuple):
    """What a jaxpr computes."""

    digest: str
    callbacks: tuple[Any, ...]
    """The Python functions that it calls while it runs, of which `digest` has only the names."""


# JAX reuses the jaxprs of our kernels, so only a user's own operations are read at each call.
_FINGERPRINTS = weakref.WeakKeyDictionary[core.Jaxpr, Fingerprint]()


def digest_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def digest_array(array: Any) -> str:
    """Digest the dtype, shape and values of an array or a key."""
    values = np.ascontiguousarray(jax.random.key_data(array) if is_key(array) else array)
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    digest.update(values.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def read_literal(literal: Any) -> np.ndarray:
    """Return a jaxpr's literal as an array of its own dtype."""
    return np.array(literal.val, literal.aval.dtype)


def format_without_addresses(value: Any) -> str:
    """Return `repr(value)` without the memory addresses, which differ between processes."""
    return _MEMORY_ADDRESS.sub("", repr(value))


def fingerprint_jaxpr(jaxpr: core.Jaxpr) -> Fingerprint:
    """Digest the operations and constants of a jaxpr, nested ones too, but no source locations."""
    if jaxpr in _FINGERPRINTS:
        return _FINGERPRINTS[jaxpr]
    callbacks: list[Any] = []
    variable_numbers: dict[core.Var, int] = {}

    def describe(value: Any) -> Any:
        match value:
            case core.Var():
                return variable_numbers.setdefault(value, len(variable_numbers)), str(value.aval)
            case core.Literal():
                return digest_array(read_literal(value))
            case core.Jaxpr():
                nested = fingerprint_jaxpr(value)
                callbacks.extend(nested.callbacks)
                return nested.digest
            case np.ndarray() | jax.Array():
                return digest_array(value)
            case Mapping():
                return [(name, describe(item)) for name, item in sorted(value.items())]
            case set() | frozenset():
                return sorted(map(repr, value))
            case list() | tuple():
                return list(map(describe, value))
        return format_without_addresses(value)

    lines = [describe([jaxpr.constvars, jaxpr.consts, jaxpr.invars])]
    for eqn in jaxpr.eqns:
        # Beside a nested jaxpr, a function is a transformation rule, which each trace makes anew.
        if not any(core.jaxprs_in_params(eqn.params)):
            callbacks.extend(filter(callable, eqn.params.values()))
        lines.append(describe([eqn.primitive.name, eqn.invars, eqn.params, eqn.outvars]))
    lines.append(describe(jaxpr.outvars))
    _FINGERPRINTS[jaxpr] = Fingerprint(digest_text(repr(lines)), tuple(callbacks))
    return _FINGERPRINTS[jaxpr]
