"""The float literals of a jaxpr turned into inputs, so that one program serves all their values."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.extend.core import primitives

from jaxfda._runtime.fingerprints import read_literal

type Body = Callable[..., list[Any]]


def hoist_constants(jaxpr: core.Jaxpr) -> tuple[core.Jaxpr, list[Any]]:
    """Return a jaxpr whose first inputs are the constants and floats of `jaxpr`, and their values.

    Those in loops and branches are included, but not those inside a nested `jit`.
    """
    variables = list(jaxpr.constvars)
    # Copied, since the caller may change an array in place before the program runs.
    values = [np.array(x) if isinstance(x, np.ndarray) else x for x in jaxpr.consts]

    def hoist_float(atom: Any) -> Any:
        value = read_literal(atom) if isinstance(atom, core.Literal) else None
        if value is None or not jnp.issubdtype(value.dtype, jnp.inexact):
            return atom
        variables.append(core.Var(atom.aval))
        values.append(value)
        return variables[-1]

    def hoist_equation(eqn: Any) -> Any:
        eqn = eqn.replace(invars=list(map(hoist_float, eqn.invars)))
        if not is_control_flow(eqn):
            return eqn
        eqn, new_variables, new_values = _hoist_from_bodies(eqn)
        variables.extend(new_variables)
        values.extend(new_values)
        return eqn

    equations = list(map(hoist_equation, jaxpr.eqns))
    outputs = list(map(hoist_float, jaxpr.outvars))
    inputs, debug_info = [*variables, *jaxpr.invars], jaxpr.debug_info.with_unknown_names()
    return core.Jaxpr((), inputs, outputs, equations, jaxpr.effects, debug_info), values


def is_control_flow(eqn: Any) -> bool:
    """Whether an equation is a loop or a branch, other than one that lowering resolves."""
    return eqn.primitive in _CONTROL_FLOW and not eqn.params.get("branches_platforms")


def _hoist_from_bodies(eqn: Any) -> tuple[Any, list[core.Var], list[Any]]:
    """Rebuild a loop or a branch with new first inputs, through JAX's public functions."""
    get_bodies, rebuild = _CONTROL_FLOW[eqn.primitive]
    bodies, values = zip(*map(hoist_constants, get_bodies(eqn.params)), strict=True)

    def call(constants: Sequence[Any], operands: list[Any]) -> list[Any]:
        pairs = zip(bodies, constants, strict=True)
        functions = [functools.partial(jax.core.eval_jaxpr, body, (), *c) for body, c in pairs]
        return list(rebuild(eqn, functions, operands))

    avals = [body.in_avals[: len(part)] for body, part in zip(bodies, values, strict=True)]
    (rebuilt,) = jax.make_jaxpr(jax.jit(call))(avals, [atom.aval for atom in eqn.invars]).eqns
    variables = [core.Var(aval) for part in avals for aval in part]
    rebuilt = rebuilt.replace(invars=[*variables, *eqn.invars], outvars=eqn.outvars)
    return rebuilt, variables, [value for part in values for value in part]


def _rebuild_scan(eqn: Any, functions: list[Body], operands: list[Any]) -> list[Any]:
    # The scanned inputs and the stacked outputs come last, and have one more axis than the body's.
    body = eqn.params["jaxpr"]
    unscanned_count, carry_count = (
        sum(outer.aval.ndim == inner.ndim for outer, inner in zip(atoms, avals, strict=True))
        for atoms, avals in ((eqn.invars, body.in_avals), (eqn.outvars, body.out_avals))
    )
    constant_count = unscanned_count - carry_count

    def step(carry: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        outputs = functions[0](*operands[:constant_count], *carry, *rows)
        return outputs[:carry_count], outputs[carry_count:]

    options = {name: eqn.params[name] for name in ("length", "reverse", "unroll")}
    start, scanned = operands[constant_count:unscanned_count], operands[unscanned_count:]
    carry, stacked = lax.scan(step, start, scanned, **options)
    return [*carry, *stacked]


def _rebuild_while(eqn: Any, functions: list[Body], operands: list[Any]) -> list[Any]:
    first = eqn.params["cond_nconsts"]
    second = first + eqn.params["body_nconsts"]
    return lax.while_loop(
        lambda carry: functions[0](*operands[:first], *carry)[0],
        lambda carry: functions[1](*operands[first:second], *carry),
        operands[second:],
    )


def _rebuild_cond(eqn: Any, functions: list[Body], operands: list[Any]) -> list[Any]:
    return list(lax.switch(operands[0], functions, *operands[1:]))


_CONTROL_FLOW: dict[Any, tuple[Callable[..., Any], Callable[..., list[Any]]]] = {
    primitives.scan_p: (lambda params: [params["jaxpr"]], _rebuild_scan),
    primitives.while_p: (
        lambda params: [params["cond_jaxpr"], params["body_jaxpr"]],
        _rebuild_while,
    ),
    primitives.cond_p: (lambda params: params["branches"], _rebuild_cond),
}
