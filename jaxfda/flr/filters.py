"""The spectral filters f of ρ̂ = Σ f(λⱼ)⟨Δ, eⱼ⟩eⱼ (Cardot, Mas and Sarda, section 3)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxfda._core.results import Record, replace, static
from jaxfda._runtime.fingerprints import format_without_addresses
from jaxfda._runtime.programs import Program, trace_function
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.options import as_count, as_number

type FilterLike = Callable[[Array], Array]
"""One of the filters here, or any elementwise JAX function of the eigenvalues."""

_PROBE_EIGENVALUES = np.geomspace(4, 0.25, 64)


class Filter(Record):
    """A function of the eigenvalues that stands in for 1/λ."""

    def __call__(self, eigenvalues: Array) -> Array:
        raise NotImplementedError


def _in_own_units(f: Callable[[Array, Any], Array], eigenvalues: Array, root: Any = 0.0) -> Array:
    """f(λ, root), homogeneous of degree −1, at arguments near one, so that no power overflows."""
    inverse_unit = lax.stop_gradient(1 / jnp.maximum(eigenvalues, root))
    return inverse_unit * f(eigenvalues * inverse_unit, root * inverse_unit)


class Truncation(Filter):
    """f(λ) = 1/λ on the kept components: principal component regression."""

    def __call__(self, eigenvalues: Array) -> Array:
        return _in_own_units(lambda value, _: 1 / value, jnp.asarray(eigenvalues))


class Damped(Filter):
    """A filter with a penalty α, which cross-validation picks where it is `None`.

    Inside, α is carried as its `degree`-th root, an eigenvalue, whose powers can't overflow.
    """

    alpha: float | Array | None = None

    @property
    def degree(self) -> int:
        """α has the units of λ to this power."""
        return 1

    @property
    def shift(self) -> complex | None:
        """The s with f(λ) = Re 1/(λ + s · root), if there is one. f(0) is 0 unless s is 1."""
        return None

    def at_root(self, eigenvalues: Array, root: Array | float) -> Array:
        raise NotImplementedError

    def __call__(self, eigenvalues: Array) -> Array:
        if self.alpha is None:
            raise ValueError("this filter has no alpha yet; fit with it, and read fit.alpha")
        return self.at_root(jnp.asarray(eigenvalues), self.alpha ** (1 / self.degree))


def _power_ridge(eigenvalues: Array, root: Array | float, power: int) -> Array:
    return _in_own_units(lambda x, r: x**power / (x + r) ** (power + 1), eigenvalues, root)


def _power_tikhonov(eigenvalues: Array, root: Array | float, power: int) -> Array:
    return _in_own_units(
        lambda x, r: x**power / (x ** (power + 1) + r ** (power + 1)), eigenvalues, root
    )


class Ridge(Damped):
    """f(λ) = 1/(λ + α)."""

    @property
    def shift(self) -> complex:
        return 1

    def at_root(self, eigenvalues: Array, root: Array | float) -> Array:
        return _power_ridge(eigenvalues, root, 0)


class Tikhonov(Damped):
    """f(λ) = λ/(λ² + α)."""

    @property
    def shift(self) -> complex:
        return 1j

    @property
    def degree(self) -> int:
        return 2

    def at_root(self, eigenvalues: Array, root: Array | float) -> Array:
        return _power_tikhonov(eigenvalues, root, 1)


class PowerRidge(Damped):
    """f(λ) = λᵖ/(λ + α)ᵖ⁺¹, for a whole `power` p. Power 0 is ridge."""

    power: int = static(default=1)

    @property
    def shift(self) -> complex | None:
        return {0: 1}.get(self.power)

    def at_root(self, eigenvalues: Array, root: Array | float) -> Array:
        return _power_ridge(eigenvalues, root, self.power)


class PowerTikhonov(Damped):
    """f(λ) = λᵖ/(λᵖ⁺¹ + α), for a whole `power` p. Power 1 is Tikhonov's filter."""

    power: int = static(default=2)

    @property
    def shift(self) -> complex | None:
        return {0: 1, 1: 1j}.get(self.power)

    @property
    def degree(self) -> int:
        return self.power + 1

    def at_root(self, eigenvalues: Array, root: Array | float) -> Array:
        return _power_tikhonov(eigenvalues, root, self.power)


@dataclasses.dataclass(frozen=True)
class _TracedFilter:
    """A user's function, traced on one eigenvalue. It compares by its name and its operations."""

    program: Program
    name: str
    source: Callable[..., Array] = dataclasses.field(compare=False)

    def __call__(self, constants: list[Any], *args: Any, **kwargs: Any) -> Array:
        *bound, eigenvalues = args
        rows = eigenvalues.astype(float).reshape(-1, 1)
        gains = jax.vmap(lambda row: self.program(constants, bound, kwargs, row))(rows)
        return jnp.reshape(gains, eigenvalues.shape)


class Custom(Filter):
    """A user's own function."""

    function: Partial

    @staticmethod
    def capture(function: FilterLike) -> "Custom":
        """Fix what `function` computes now, with the values of the variables that it reads."""
        given = function if isinstance(function, Partial) else Partial(function)
        _check_elementwise(given)
        return _trace_filter(given)

    def __call__(self, eigenvalues: Array) -> Array:
        return jnp.asarray(self.function(eigenvalues), eigenvalues.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the user's function and its captured values, since a program can't be pickled."""
        function: Any = self.function
        if not isinstance(traced := function.func, _TracedFilter):
            return Custom, (function,)
        constants, *bound = function.args
        given = Partial(traced.source, *bound, **function.keywords)
        return _trace_filter, (given, {traced.program.fingerprint.digest: constants})


def _trace_filter(given: Any, stored_constants: dict[str, list[Any]] | None = None) -> Custom:
    """Trace a `Partial`. `stored_constants` replace those of a program with the same digest."""
    source = given.func
    program, constants = trace_function(
        lambda args, kwargs, row: jnp.asarray(source(*args, row, **kwargs)),
        list(given.args),
        given.keywords,
        np.ones(1),
    )
    constants = (stored_constants or {}).get(program.fingerprint.digest, constants)
    traced = _TracedFilter(program, format_without_addresses(source), source)
    return Custom(Partial(traced, constants, *given.args, **given.keywords))


def _check_elementwise(function: FilterLike) -> None:
    """Refuse a function whose value at one eigenvalue depends on the others, or on its index."""
    with jax.ensure_compile_time_eval():
        probe = jnp.asarray(_PROBE_EIGENVALUES)
        together = jnp.asarray(function(probe))
        if together.shape != probe.shape:
            raise ValueError(
                f"filter must act elementwise, but maps {probe.shape} to {together.shape}"
            )
        last = function(probe[-1:])
    if not is_traced(together, last) and not np.allclose(
        np.asarray(together)[-1:], last, rtol=1e-4, atol=0, equal_nan=True
    ):
        raise ValueError(
            "filter must act elementwise, but its value at one eigenvalue depends on the others; "
            "use n_components for a cut-off, and pass a scale such as λ₁ as a number"
        )


def as_filter(filter: FilterLike) -> Filter:
    if isinstance(filter, type) or not callable(filter):
        raise TypeError(
            "filter must be flr.Truncation(), flr.Ridge(alpha), another filter's instance, "
            f"or a function of the eigenvalues, not {filter!r}"
        )
    if isinstance(filter, PowerRidge | PowerTikhonov):
        as_count(filter.power, "power", least=0)
    if isinstance(filter, Damped) and filter.alpha is not None:
        alpha = as_number(filter.alpha, "alpha", lambda a: 0 <= a < np.inf, "finite and at least 0")
        return replace(filter, alpha=alpha)
    if isinstance(filter, Filter):
        return filter
    return Custom.capture(filter)
