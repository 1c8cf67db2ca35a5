"""The influence function of a user's own statistic of weighted data, and what follows from it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.jacobians import weight_jacobian
from jaxfda._core.results import Record, all_finite, first_failure, spoil
from jaxfda._core.text import entry_names, flatten, table
from jaxfda._runtime.compiling import full_precision, kernel
from jaxfda._runtime.programs import Program, trace_function
from jaxfda._runtime.routes import routed
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.arrays import as_array
from jaxfda._validation.frames import Data, is_frame
from jaxfda._validation.trees import align_tree_rows, match_points
from jaxfda._validation.weights import as_weights, require_valid
from jaxfda.influence.points import Cubature
from jaxfda.influence.rotation_check import TOO_COARSE, compare_rotations, rotate_cubature
from jaxfda.status import FitError, Status

type Statistic = Callable[[Any, Array], Any]
"""`statistic(data, weights)`: any pytree of floats, differentiable in frequency weights."""


class Profile(Record):
    """A statistic's value and each row's influence. Each attribute is a pytree like the value.

    Attributes:
        value: The statistic.
        influence: Each row's influence, on a leading axis.
        weights: The rows' weights (n,).
    """

    value: Any
    influence: Any
    weights: Array

    @property
    def variance(self) -> Any:
        """The asymptotic variance E[IF²] of each entry."""
        return jax.tree.map(lambda rows: self._mean(rows**2), self.influence)

    @property
    def standard_error(self) -> Any:
        """√(variance/n), with n the sum of the weights."""
        return jax.tree.map(lambda variance: jnp.sqrt(variance / self.weights.sum()), self.variance)

    @property
    def covariance(self) -> Any:
        """The asymptotic covariance matrix of each array's flattened entries."""

        def of_leaf(rows: Array) -> Array:
            flat = self._present(rows.reshape(len(rows), -1))
            return jnp.matmul(flat.T * self._shares[None], flat, precision="highest")

        return jax.tree.map(of_leaf, self.influence)

    @property
    def sensitivity(self) -> Any:
        """The gross-error sensitivity over the rows: see `gross_error_sensitivity`."""
        return gross_error_sensitivity(jax.tree.map(self._present, self.influence))

    def efficiency(self, reference: Self) -> Any:
        """The variance of the reference statistic over this one's, entry by entry."""
        return jax.tree.map(jnp.divide, reference.variance, self.variance)

    @property
    def _shares(self) -> Array:
        return self.weights / self.weights.sum()

    def _present(self, rows: Array) -> Array:
        return jnp.where(jnp.expand_dims(self.weights > 0, range(1, rows.ndim)), rows, 0)

    def _mean(self, rows: Array) -> Array:
        return jnp.tensordot(
            self._shares.astype(rows.dtype), self._present(rows), 1, precision="highest"
        )

    def __str__(self) -> str:
        if is_traced(self):
            return repr(self)
        figures = {"value": self.value, "standard error": self.standard_error}
        return table(
            {"": entry_names(self.value)} | {name: flatten(x) for name, x in figures.items()}
        )


def gross_error_sensitivity(influence: Any) -> Any:
    """The largest Euclidean norm over the leading axis, for each array of influence values.

    The norm is over all of an array's other axes. For one parameter, select it first: with two
    blocks, `eigenvalues` holds ρ and −ρ, whose norm is √2 times that of `eigenvalues[:, 0]`.
    """

    def of_leaf(rows: Array) -> Array:
        return jnp.max(jnp.linalg.norm(rows.reshape(len(rows), -1), axis=1))

    floats = jax.tree.map(lambda x: x if jnp.issubdtype(x.dtype, jnp.floating) else None, influence)
    return jax.tree.map(of_leaf, floats)


def empirical(statistic: Statistic, data: Data, *, weights: Data | None = None) -> Profile:
    """Each row's influence on a statistic, with its standard errors and asymptotic variance.

    Args:
        statistic: `statistic(data, weights)`, a JAX function to any pytree of floats. It must
            depend only on the normalised weights, and be differentiable at a zero weight.
            Each call traces it; put the call under `jax.jit` to do that once.
        data: An array of rows, a tuple or dict of such arrays, or a `cubature` of a model.
        weights: Frequency weights (n,).

    Raises:
        FitError: In an eager call, if a cubature is too coarse for the statistic or its variance.
            Under a transform the result is NaN.

    Examples:
        >>> from jaxfda import influence
        >>> mean = influence.empirical(lambda x, w: w @ x / w.sum(), [1.0, 2.0, 6.0])
        >>> mean.influence.round(9).tolist()
        [-2.0, -1.0, 3.0]
    """
    rows, weights = _as_sample(data, weights)
    value, influence = _influence(statistic, rows, weights, None, isinstance(data, Cubature))
    is_missing = first_failure((~all_finite(rows, 1), Status.NON_FINITE))
    return Profile(value, spoil(influence, is_missing), weights)


def function(statistic: Statistic, data: Data, points: Data, *, weights: Data | None = None) -> Any:
    """The influence function of a statistic at `points`, which are rows in the form of `data`.

    The other arguments are those of `empirical`. The result is a pytree like the statistic's
    value, with a leading axis for the points.
    """
    rows, weights = _as_sample(data, weights)
    points = _as_points(match_points(points, data), rows)
    return _influence(statistic, rows, weights, points, isinstance(data, Cubature))[1]


class Comparison(NamedTuple):
    """How far a formula is from the influence function.

    Attributes:
        error: The largest absolute difference, over the largest size of that output's influence.
        point: The index of the point at which it is.
        entry: The entry of the output at which it is.
        formula: The formula's value there.
        autodiff: The true value there.
    """

    error: float
    point: int
    entry: str
    formula: float
    autodiff: float

    def __str__(self) -> str:
        return (
            f"largest relative error {self.error:.2e}, at point {self.point}, entry {self.entry}: "
            f"formula {self.formula:.8g}, autodiff {self.autodiff:.8g}"
        )


def compare(
    statistic: Statistic,
    formula: Callable[[Any], Any],
    data: Data,
    points: Data,
    *,
    weights: Data | None = None,
) -> Comparison:
    """Check `formula(point)`, a JAX function of one point, against `function` at all the points.

    A NaN on either side counts as an infinite error.
    """
    points = match_points(points, data)
    truth = function(statistic, data, points, weights=weights)
    claimed = jax.vmap(formula)(_as_points(points, _as_sample(data, weights)[0]))
    shapes = [jax.tree.map(lambda x: jnp.shape(x)[1:], tree) for tree in (claimed, truth)]
    if shapes[0] != shapes[1]:
        raise ValueError(f"formula returns shapes {shapes[0]}, but the statistic {shapes[1]}")

    def relative(claimed: Array, truth: Array) -> Any:
        size = np.nan_to_num(np.abs(truth)).max() or 1.0
        return np.nan_to_num(
            np.abs(np.asarray(claimed) - np.asarray(truth)) / size, nan=np.inf, posinf=np.inf
        )

    errors = flatten(jax.tree.map(relative, claimed, truth), leading=1)
    at = np.unravel_index(errors.argmax(), errors.shape)
    entry = entry_names(jax.tree.map(lambda x: x[0], truth))[at[1]]
    values = (float(flatten(tree, leading=1)[at]) for tree in (claimed, truth))
    return Comparison(float(errors[at]), int(at[0]), entry, *values)


def _as_arrays(data: Data, name: str) -> Any:
    return jax.tree.map(
        lambda x: as_array(x, name), data, is_leaf=lambda x: isinstance(x, list) or is_frame(x)
    )


def _as_sample(data: Data, weights: Data | None) -> tuple[Any, Array]:
    if isinstance(data, Cubature):
        if weights is not None:
            raise ValueError("a cubature has its own weights")
        data, weights = data
    row_labels, data, weights = align_tree_rows(data, weights)
    rows = _as_arrays(data, "data")
    leaves = jax.tree.leaves(rows)
    if len(lengths := {leaf.shape[:1] for leaf in leaves}) != 1 or lengths & {(), (0,)}:
        raise ValueError("data must be arrays with one number of rows; group several in a tuple")
    n = len(leaves[0])
    checked = as_weights(np.ones(n, leaves[0].dtype) if weights is None else weights, n)
    assert checked is not None
    require_valid(checked, row_labels)
    return rows, checked


def _as_points(points: Data, rows: Any) -> Any:
    def like(new: Array, old: Array) -> Array:
        new = new[None] if new.ndim == old.ndim - 1 else new
        if new.shape[1:] != old.shape[1:]:
            raise ValueError(f"points must have rows of shape {old.shape[1:]}, not {new.shape[1:]}")
        return new.astype(old.dtype)

    return jax.tree.map(like, _as_arrays(points, "points"), rows)


def _require_value(value: Any) -> None:
    if not is_traced(value) and np.isnan(flatten(value)).all():
        message = "the statistic is NaN on these data; call it directly to see why"
        raise FitError(message, Status.NON_FINITE)


def _influence(
    statistic: Statistic, rows: Any, weights: Array, points: Any, is_cubature: bool
) -> tuple[Any, Any]:
    differentiate: Callable[..., tuple[Any, Any]] = functools.partial(
        _call_traced, functools.partial(_differentiate, statistic)
    )
    result = differentiate(rows, weights, points)
    _require_value(result[0])
    if not (is_cubature and isinstance(rows, Array) and rows.ndim == 2):
        return result

    def summarize(value: Any, influence: Any) -> tuple[Any, Any]:
        if points is not None:
            return value, influence
        return value, jax.tree.map(jnp.sqrt, Profile(value, influence, weights).variance)

    rotated = differentiate(rotate_cubature(rows, weights), weights, points)
    status = compare_rotations(summarize(*result), summarize(*rotated))
    if not is_traced(status, result) and status:
        raise FitError(TOO_COARSE, Status.IMPRECISE)
    return spoil(result, status)


@routed
def _call_traced(function: Callable[..., Any], *arguments: Any) -> Any:
    """Trace anew, for the variables that a statistic reads, and compile only a new program."""
    program, constants = trace_function(full_precision(function), *arguments)
    return _run_program(program, constants, *arguments)


@kernel("program")
def _run_program(program: Program, constants: list[Any], *arguments: Any) -> Any:
    return program(constants, *arguments)


def _differentiate(statistic: Statistic, rows: Any, weights: Array, points: Any) -> tuple[Any, Any]:
    """The derivative along (1 − ε)P + εδ, at each point or else at each row."""
    total = weights.sum()
    rows = jax.tree.map(lambda x: _without_dropped_gaps(x, weights), rows)
    masses = jnp.zeros_like(weights)
    if points is not None:
        masses = jnp.zeros(len(jax.tree.leaves(points)[0]), weights.dtype)
        rows = jax.tree.map(lambda *parts: jnp.concatenate(parts), rows, points)

    def contaminated(masses: Array) -> Any:
        rest, added = weights * (1 - masses.sum()), total * masses
        return statistic(rows, rest + added if points is None else jnp.concatenate([rest, added]))

    return weight_jacobian(contaminated, masses)


def _without_dropped_gaps(rows: Array, weights: Array) -> Array:
    """The heaviest row's values stand in for those that aren't finite in rows of weight zero."""
    is_dropped = jnp.expand_dims(weights == 0, range(1, rows.ndim))
    return jnp.where(is_dropped & ~jnp.isfinite(rows), rows[weights.argmax()], rows)
