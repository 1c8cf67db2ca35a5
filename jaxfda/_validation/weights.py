"""Frequency weights: their checks, and the rows that they drop."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.results import first_failure
from jaxfda._core.row_labels import NO_LABELS, RowLabels
from jaxfda._core.text import Names, name_columns
from jaxfda._runtime.tracing import is_compiling, is_traced
from jaxfda._runtime.xla_workarounds import finite_rows
from jaxfda._validation.arrays import as_array, as_vector
from jaxfda._validation.frames import Data, is_pandas, is_xarray
from jaxfda._validation.rows import align_rows
from jaxfda.status import FitError, Status

NO_DF = (
    "too few rows: n, the sum of the weights, leaves no degrees of freedom. Weights are "
    "frequencies, so scale them to the number of rows; or fit a smaller model"
)
_FAR = 1e3


class Sample[Rows](NamedTuple):
    """Rows that are safe to compute with, and their weights."""

    rows: Rows
    """A matrix, or a pytree of arrays with the same rows."""
    shares: Array
    """The weights, normalised to sum to one."""
    size: Array
    """The sum of the weights."""
    usable: Array
    """False for the rows that were overwritten."""
    status: Array


def as_weights(weights: Data | None, n: int) -> Array | None:
    return None if weights is None else as_vector(weights, "weights", n)


def as_weight_rows(weights: Data, n: int, data: Data = None) -> Array:
    """Return weights (B, n), whose column labels must be the row labels of `data`."""
    if (is_pandas(weights) or is_xarray(weights)) and weights.ndim == 2:
        _, (_, transposed) = align_rows(**{"the data": data, "weights.T": weights.T})
        weights = transposed.T
    values = as_array(weights, "weights")
    if values.ndim != 2 or values.shape[1] != n or not len(values):
        raise ValueError(
            f"weights must have shape (B, {n}), a row for each of B ≥ 1 refits, not {values.shape}"
        )
    # XLA would spend seconds folding reductions of a large constant.
    return lax.optimization_barrier(values) if is_compiling() else values


def require_valid(weights: Array | None, row_labels: RowLabels = NO_LABELS) -> None:
    """In an eager call, refuse weights that no kernel will check."""
    if weights is not None and not is_traced(weights):
        values = np.asarray(weights)
        if not (values.min() >= 0 and 0 < values.sum() < np.inf):
            message = explain_input(Status.INVALID_WEIGHTS, weights, row_labels)
            raise FitError(message, Status.INVALID_WEIGHTS)


def full_sample(rows: Array, weight_rows: Array) -> Array:
    """Weight 1 for the rows that refits (B, n) are drawn from, and 0 for padding.

    Padding is a row that isn't finite, or that no refit uses and that lies far from all used ones.
    """
    rows, finite = lax.stop_gradient(rows), finite_rows(rows)
    used = (finite & (weight_rows > 0).any(axis=0))[:, None]
    low, high = rows.min(0, where=used, initial=jnp.inf), rows.max(0, where=used, initial=-jnp.inf)
    reach = jnp.where(high > low, _FAR * (high - low), jnp.inf)
    return (finite & ~((rows < low - reach) | (rows > high + reach)).any(axis=1)).astype(rows.dtype)


def weights_status(weights: Array, is_finite: Array) -> Array:
    """Whether weights (..., n) are valid, and drop every row that isn't finite."""
    total = weights.sum(-1)
    valid = (weights.min(-1) >= 0) & (total > 0) & jnp.isfinite(total)
    return first_failure(
        (~valid, Status.INVALID_WEIGHTS),
        (jnp.any((weights > 0) & ~is_finite, axis=-1), Status.NON_FINITE),
    )


def weigh[Rows](rows: Rows, weights: Array | None) -> Sample[Rows]:
    """Normalise the weights, and overwrite the rows that would turn a zero weight into NaN.

    Other rows of weight zero stay, since the derivative in that weight is their influence.
    """
    parts = [part.reshape(len(part), -1) for part in jax.tree.leaves(rows) if part.size]
    n, dtype = len(parts[0]), parts[0].dtype
    usable = functools.reduce(jnp.logical_and, map(finite_rows, parts))
    if weights is None:
        status = first_failure((~usable.all(), Status.NON_FINITE))
        # XLA would spend seconds folding reductions of a long constant.
        shares = lax.optimization_barrier(jnp.full(n, 1 / n, dtype))
        return Sample(rows, shares, jnp.array(n, dtype), usable, status)
    status = weights_status(weights, usable)
    magnitude = jnp.abs(lax.stop_gradient(jnp.hstack(parts))).max(axis=1)
    largest_kept = jnp.max(magnitude, where=weights > 0, initial=0)
    usable &= magnitude <= largest_kept * float(np.finfo(dtype).max) ** 0.125
    # A failed fit keeps its rows, so that its derivatives are NaN.
    usable |= status != Status.OK

    def overwritten(part: Array) -> Array:
        stand_in = lax.stop_gradient(part[jnp.argmax(weights)])
        return jnp.where(jnp.expand_dims(usable, range(1, part.ndim)), part, stand_in)

    size = weights.sum()
    return Sample(
        rows=jax.tree.map(overwritten, rows),
        shares=(weights / size).astype(dtype),
        size=size.astype(dtype),
        usable=usable,
        status=status,
    )


def centre(rows: Array, shares: Array) -> tuple[Array, Array]:
    """The weighted mean and the centred rows. Going by way of one row keeps constants exact."""
    anchor = lax.stop_gradient(rows[jnp.argmax(shares)])
    shifted = rows - anchor[None]
    offset = shares @ shifted
    return anchor + offset, shifted - offset[None]


def explain_input(
    status: Status,
    weights: Array | None,
    row_labels: RowLabels = NO_LABELS,
    /,
    **tables: tuple[Array, Names],
) -> str:
    """The message for `INVALID_WEIGHTS` or `NON_FINITE`, and a general one for any other status."""
    if status == Status.INVALID_WEIGHTS:
        values = np.asarray(weights)
        if (bad := np.flatnonzero(~(values >= 0) | np.isinf(values))).size:
            rows = row_labels.list_rows(bad)
            return f"weights must be finite and not negative, but those of rows {rows} aren't"
        return "weights are all zero, or their sum overflows: at least one row must count"
    if status == Status.NON_FINITE:
        places = [
            _find_non_finite(name, *table, weights, row_labels) for name, table in tables.items()
        ]
        naming = "counted from 0" if row_labels.are_positions else "named by their labels"
        return (
            f"non-finite values (NaN, infinite or missing) {'; '.join(filter(None, places))}. "
            f"Rows are {naming}. Remove them, or give them weight 0 in a fit"
        )
    if status == Status.NOT_CONVERGED:
        return "the iteration did not converge; the data may be near an exact fit, or need float64"
    return "the result overflows or has too little precision; use float64, or rescale the data"


def require_finite(row_labels: RowLabels = NO_LABELS, /, **tables: tuple[Array, Names]) -> None:
    """In an eager call, refuse new rows (m, p) or (p,) that aren't finite."""
    arrays = [values for values, _ in tables.values()]
    if not is_traced(arrays) and not all(
        np.isfinite(np.asarray(values)).all() for values in arrays
    ):
        rows = {name: (jnp.atleast_2d(values), names) for name, (values, names) in tables.items()}
        raise FitError(
            explain_input(Status.NON_FINITE, None, row_labels, **rows), Status.NON_FINITE
        )


def _find_non_finite(
    name: str, values: Array, names: Names, weights: Array | None, row_labels: RowLabels
) -> str:
    bad = ~np.isfinite(np.column_stack([values]))
    if weights is not None:
        bad &= np.asarray(weights)[:, None] > 0
    if not bad.any():
        return ""
    place = f"in {name} at rows {row_labels.list_rows(np.flatnonzero(bad.any(axis=1)))}"
    if bad.shape[1] == 1 and not names:
        return place
    return f"{place} (columns {name_columns(np.flatnonzero(bad.any(axis=0)), names)})"
