"""The result and the arguments that both routes to the canonical influence functions share."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.numerics import epsilon
from jaxfda._core.results import Result, either, first_failure, replace, spoil
from jaxfda._core.text import table
from jaxfda._runtime import memory
from jaxfda._runtime.xla_workarounds import finite_rows
from jaxfda._validation.arrays import as_dtype
from jaxfda._validation.columns import as_new_rows, column_names
from jaxfda._validation.frames import Data
from jaxfda._validation.matrices import as_scatter
from jaxfda._validation.weights import require_finite
from jaxfda.influence.laws import Law, as_law
from jaxfda.mslca.blocks import Blocks, as_layout, get_new_row_labels
from jaxfda.mslca.fitting import Analysis
from jaxfda.mslca.operator import Sizes, tied_axes
from jaxfda.robust.estimators import Estimator
from jaxfda.status import Status

FIELDS = "location", "scatter", "operator", "eigenvalues", "directions"


class Influence(Result):
    """Influence functions at m points.

    A direction whose eigenvalue is tied has none, and is NaN. So is a tied eigenvalue itself,
    unless it is one of the zeros that a block larger than all the others forces.

    Attributes:
        location: IF(μ) (m, q).
        scatter: IF(V) (m, q, q).
        operator: IF(T) (m, q, q).
        eigenvalues: IF(ρ) (m, q).
        directions: IF(α) (m, q, q), in columns.
        status: A `Status` code.
    """

    location: Array
    scatter: Array
    operator: Array
    eigenvalues: Array
    directions: Array

    def _summary(self) -> str:
        largest = [np.fmax.reduce(np.abs(getattr(self, name)), axis=None) for name in FIELDS]
        columns = {"": FIELDS, "largest entry": largest}
        return f"Influence functions at {len(self.location)} points\n\n{table(columns)}"


class Model(NamedTuple):
    """The static part of a model."""

    sizes: Sizes
    estimator: Estimator
    law: Law


def as_model(
    points: Data, scatter: Data, blocks: Blocks, estimator: Estimator, law: Law | None
) -> tuple[Array, Array, Model]:
    matrix = as_scatter(scatter)
    q = len(matrix)
    model = Model(as_layout(blocks, q).sizes, estimator, as_law(law))
    rows = as_new_rows(points, "points", q, column_names(scatter)).reshape(-1, q)
    if not len(rows):
        raise ValueError("points has no rows")
    require_finite(get_new_row_labels(as_layout(blocks, q), points), points=(rows, None))
    work = f"the influence of {len(rows):,} points"
    memory.check_memory(8 * len(rows) * q * q * rows.dtype.itemsize, work, "take fewer at a time")
    dtype = np.result_type(rows.dtype, matrix.dtype)
    return as_dtype(rows, dtype), as_dtype(matrix, dtype), model


def finish(influence: Influence, analysis: Analysis, points: Array, sizes: Sizes) -> Influence:
    """NaN for the ties, for points that aren't finite, and for a failed model."""
    tied = tied_axes(analysis.eigenvalues)
    is_zero = tied & (jnp.abs(analysis.eigenvalues) < epsilon(points) ** 0.6)
    is_forced = is_zero & (is_zero.sum() == 2 * max(sizes) - sum(sizes))
    influence = replace(
        influence,
        eigenvalues=jnp.where(tied & ~is_forced, jnp.nan, influence.eigenvalues),
        directions=jnp.where(tied, jnp.nan, influence.directions),
    )
    status = either(analysis.status, influence.status)
    by_point = either(status, first_failure((~finite_rows(points), Status.NON_FINITE)))
    return replace(spoil(influence, by_point), status=status)


def explain(status: Status) -> str:
    return (
        f"the model has no fit ({status.name}): scatter must be positive definite, beyond rounding"
    )
