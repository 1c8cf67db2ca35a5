"""The base of all results, and the two ways in which they carry a failure."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._runtime.tracing import is_traced
from jaxfda.status import FitError, Status


def static(default: Any = dataclasses.MISSING) -> Any:
    """A field that is no array: it rides along in the pytree's structure."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
class Record:
    """A frozen dataclass that is a pytree. Subclasses only declare their fields."""

    def __init_subclass__(cls) -> None:
        # JAX takes dataclasses with like fields for one structure, and would run a ridge
        # filter's program on a Tikhonov filter. So the class is made part of the structure.
        cls.__annotations__["_class"] = str
        marker = dataclasses.field(default=cls.__name__, kw_only=True, metadata={"static": True})
        cls._class = marker  # type: ignore[attr-defined]
        dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)
        jax.tree_util.register_dataclass(cls)

    def __repr__(self) -> str:
        fields = ((name, value) for name, value in vars(self).items() if name != "_class")
        shown = (f"{name}={_brief(name, value)}" for name, value in fields)
        return f"{type(self).__name__}({', '.join(shown)})"


class Result(Record):
    """A record with a status, which prints as a summary."""

    status: Array

    @property
    def n_failed(self) -> Array:
        """How many replicates failed."""
        return jnp.count_nonzero(self.status)

    def _summary(self) -> str:
        """The summary of one successful fit, or of one batch of resamples."""
        return repr(self)

    def _is_single(self) -> bool:
        return np.ndim(self.status) == 0 and not self.status

    def __str__(self) -> str:
        if is_traced(self) or not hasattr(self.status, "__array__"):
            return repr(self)
        return self._summary() if self._is_single() else f"{self!r}\n{count_failures(self.status)}"


class Replicates(Result):
    """A result with one status for each resample."""

    def _summary(self) -> str:
        return f"{self!r}\n{count_failures(self.status)}"

    def _is_single(self) -> bool:
        return np.ndim(self.status) == 1

    @classmethod
    def require_one(cls, value: Any) -> Self:
        """`value`, if it is one result of this class."""
        if not isinstance(value, cls):
            wanted = f"{cls.__module__.split('.')[1]}.{cls.__name__}"
            raise TypeError(f"this needs a {wanted}, not a {type(value).__name__}")
        if not value._is_single():
            raise ValueError("this is a batch of results; map over it with jax.vmap")
        return value


def _brief(name: str, value: Any) -> str:
    if isinstance(value, Record):
        return f"{type(value).__name__}(...)"
    if isinstance(value, tuple) and len(value) > 8:
        return f"({value[0]!r}, ..., {value[-1]!r})"
    if not hasattr(value, "dtype"):
        return repr(value)
    if is_traced(value) or value.ndim or jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return f"{value.dtype}{list(value.shape)}"
    if name == "status" and value.item() in list(Status):
        return Status(value.item()).name
    return f"{value.item():.6g}"


def count_failures(status: Array) -> str:
    """A line such as `3 of 999 failed (EXACT_FIT: 3)`."""
    codes = np.ravel(status)
    causes = [f"{code.name}: {n}" for code in Status if code and (n := np.sum(codes == code))]
    line = f"{np.count_nonzero(codes)} of {codes.size} failed"
    return f"{line} ({', '.join(causes)})" if causes else line


def first_failure(*checks: tuple[Array | bool, Status | Array]) -> Array:
    """The status paired with the first condition that holds, or `OK`."""
    status: Array = jnp.int32(Status.OK)
    for failed, code in reversed(checks):
        status = jnp.where(failed, jnp.int32(code), status)
    return status


def either(*statuses: Array) -> Array:
    """The status of the first stage that failed, or `OK`."""
    return first_failure(*((status != Status.OK, status) for status in statuses))


def spoil[T](tree: T, status: Array) -> T:
    """Turn a failed fit's floats to NaN. `status` matches the leaves' leading axes.

    A product, unlike a `where`, makes the derivatives NaN too.
    """

    def spoil_leaf(leaf: Array) -> Array:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        factor = jnp.where(status == Status.OK, 1, jnp.nan).astype(leaf.dtype)
        return leaf * jnp.expand_dims(factor, range(status.ndim, leaf.ndim))

    spoilt: T = jax.tree.map(spoil_leaf, tree)
    return spoilt


def raise_if_failed(result: Result, explain: Callable[[Status], str]) -> None:
    """In an eager call, raise the `FitError` that `explain` words."""
    if is_traced(result.status):
        return
    # NumPy fetches a scalar faster than JAX's own conversions do.
    code = np.asarray(result.status).item()
    if code and not is_traced(result):
        raise FitError(explain(Status(code)), Status(code))


def all_finite(tree: Any, batch_ndim: int = 0) -> Array:
    """Whether every entry of every leaf is finite, for each index of the leading axes."""
    leaves = (jnp.isfinite(x).all(range(batch_ndim, x.ndim)) for x in jax.tree.leaves(tree))
    return jnp.all(jnp.stack(list(leaves)), axis=0)


def replace[T](record: T, **changes: Any) -> T:
    """`dataclasses.replace`, typed for records."""
    return type(record)(**vars(record) | changes)
