"""The choice between a kernel's two routes: the CPU's and the accelerator's.

A route fixes chunk sizes, loop structure and solvers, so it must be known while tracing. It is part
of the key of JAX's caches.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
from jax import lax

from jaxfda._runtime.tracing import is_compiling

type Route = Literal["cpu", "accelerator"]

_ROUTE = jax.make_user_context(None)


def use_route(route: Route) -> contextlib.AbstractContextManager[None]:
    """Return a context in which every kernel takes `route`, on whatever device it runs."""
    context: contextlib.AbstractContextManager[None] = _ROUTE(route)
    return context


def get_route(device: Any = None) -> Route:
    """Return the route in use, or else that of `device`, which defaults to JAX's default device."""
    route: Route | None = _ROUTE.value
    return route or ("cpu" if (device or get_devices()[0]).platform == "cpu" else "accelerator")


def on_cpu() -> bool:
    return get_route() == "cpu"


def get_devices(*arguments: Any) -> list[Any]:
    """Return the local devices for an eager call: those of its arguments, or else the default."""
    for leaf in jax.tree.leaves(arguments):
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.committed:
            return sorted(leaf.sharding.addressable_devices, key=lambda device: device.id)
    default = jax.config.jax_default_device
    return [default] if isinstance(default, jax.Device) else jax.local_devices(backend=default)


def routed[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` on the route of the device that will execute it.

    Under the caller's own `jit`, that device is unknown until the program is lowered or exported.
    Both routes are then traced, and only one is compiled.
    """

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        def call_on(route: Route) -> R:
            with use_route(route):
                return function(*args, **kwargs)

        if _ROUTE.value is not None:
            return function(*args, **kwargs)
        if is_compiling():
            output: R = lax.platform_dependent(
                cpu=lambda: call_on("cpu"), default=lambda: call_on("accelerator")
            )
            return output
        return call_on(get_route(get_devices(args, kwargs)[0]))

    return call


class routed_custom_jvp[R]:
    """A `jax.custom_jvp` whose rule takes the caller's route, though JAX may trace it later."""

    def __init__(self, function: Callable[..., R], nondiff_argnums: tuple[int, ...] = ()) -> None:
        routes: tuple[Route, ...] = "cpu", "accelerator"
        self._versions = {
            route: jax.custom_jvp(pin_route(route, function), nondiff_argnums) for route in routes
        }
        functools.update_wrapper(self, function)

    def defjvp[F: Callable[..., Any]](self, rule: F) -> F:
        for route, version in self._versions.items():
            version.defjvp(pin_route(route, rule))
        return rule

    def __call__(self, *args: Any) -> R:
        return self._versions[get_route()](*args)


def pin_route[**P, R](route: Route, function: Callable[P, R]) -> Callable[P, R]:
    """Wrap `function` so that it always takes `route`."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with use_route(route):
            return function(*args, **kwargs)

    return call
