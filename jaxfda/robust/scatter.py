"""Location and scatter of one sample: the public S, MM and classical estimators."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.results import (
    Result,
    all_finite,
    either,
    first_failure,
    raise_if_failed,
    replace,
    spoil,
    static,
)
from jaxfda._core.row_labels import NO_LABELS, RowLabels
from jaxfda._core.text import Names, labels, table
from jaxfda._runtime import memory
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.tracing import is_compiling, is_traced
from jaxfda._runtime.xla_workarounds import finite_rows
from jaxfda._validation.arrays import as_array, as_matrix
from jaxfda._validation.columns import column_names
from jaxfda._validation.frames import Data
from jaxfda._validation.matrices import as_scatter
from jaxfda._validation.options import as_optional_key
from jaxfda._validation.rows import align_rows
from jaxfda._validation.weights import as_weights, require_finite, require_valid, weigh
from jaxfda.robust.diagnosis import explain, explain_too_few_rows
from jaxfda.robust.estimators import (
    Estimator,
    RoughFit,
    estimate,
    exclude_rows,
    find_rough_fit,
    mahalanobis,
)
from jaxfda.robust.flags import flag_cutoff
from jaxfda.robust.frames import frame_of_scatter
from jaxfda.status import FitError, Status

type Start = tuple[Array, Array]


class ScatterFit(Result):
    """An estimate of location and scatter.

    Attributes:
        location: μ (q,).
        scatter: V (q, q), consistent for the covariance at the Gaussian.
        distances: Each row's Mahalanobis distance, not squared (n,). NaN if the row isn't finite.
        outliers: Whether each distance exceeds `cutoff`, or the row is `excluded` (n,).
        cutoff: The distance that 2.5% of clean Gaussian rows exceed, at this sample size.
        n: The sum of the weights.
        n_iter: The steps taken after the search.
        status: A `Status` code.
        estimator: The estimator and its tuning.
        names: The columns' labels, if they had any.
        row_labels: The rows' labels. `row_labels[outliers]` gives the flagged rows'.
        excluded: Whether each row lies in a separated cluster that `minimum="global"` would
            absorb (n,). If none does, both values of `minimum` give this fit.
    """

    location: Array
    scatter: Array
    distances: Array
    outliers: Array
    cutoff: Array
    n: Array
    n_iter: Array
    estimator: Estimator = static()
    names: Names = static(default=None)
    row_labels: RowLabels = NO_LABELS
    excluded: Array | None = None

    def _summary(self) -> str:
        names = labels(self.names, len(self.location))
        scales = np.sqrt(np.diag(self.scatter))
        correlation = np.char.mod("% .2f", np.asarray(self.scatter) / np.outer(scales, scales))
        shown = {f"{name} ": column for name, column in zip(names, correlation, strict=True)}
        columns = {"": names, "location": self.location, "scale": scales}
        return "\n\n".join([
            f"Location and scatter by the {self.estimator}, n = {float(self.n):g}",
            table(columns | (shown if len(names) <= 8 else {})),
            self.describe_outliers(),
        ])  # fmt: skip

    def describe_outliers(self) -> str:
        """A line that lists the flagged rows."""
        rows = np.flatnonzero(self.outliers)
        line = f"{len(rows)} rows flagged, at distances above {float(self.cutoff):.3g}"
        line += f": {self.row_labels.list_rows(rows, 20)}" if len(rows) else ""
        return line + self.describe_minimum()

    def describe_minimum(self) -> str:
        """A further line if the majority's fit differs from the global minimum, or else ""."""
        if self.excluded is None or not (count := np.count_nonzero(self.excluded)):
            return ""
        return (
            f'\nThis is the majority\'s fit. It differs from minimum="global", which absorbs a '
            f"separated cluster of {count} rows."
        )


def s_estimate(
    x: Data,
    *,
    breakdown: float = 0.5,
    minimum: str = "majority",
    weights: Data | None = None,
    key: Array | None = None,
    start: tuple[Data, Data] | None = None,
) -> ScatterFit:
    """The biweight S-estimate: a scatter that minimises det V subject to Σ wᵢ ξ(dᵢ) = b₀.

    Args:
        x: Rows (n, q), as an array or a frame. It needs n(1 − breakdown) > q.
        breakdown: The share of outliers that the fit withstands, in (0, 0.5].
        minimum: "global" is the least determinant, as in the paper and rrcov. That fit can absorb
            a shifted cluster, however far. "majority" is the same fit unless it does, and
            otherwise the minimum in which the cluster's rows count as gross outliers.
        weights: Frequency weights (n,). A zero drops the row, whatever it holds.
        key: Draws the random starts. `None` is a fixed key.
        start: A location and a scatter to iterate from, in place of the search. The result is
            then the local minimum nearest to them.

    Raises:
        FitError: In an eager call, if the data admit no fit.

    Examples:
        >>> import numpy as np
        >>> from jaxfda import robust
        >>> x = np.random.default_rng(0).normal(size=(200, 3))
        >>> x[:20] += 10
        >>> bool(robust.s_estimate(x).outliers[:20].all())
        True
    """
    return fit_table(x, Estimator.of("s", breakdown, minimum=minimum), weights, key, start)


def mm_estimate(
    x: Data,
    *,
    efficiency: float = 0.95,
    breakdown: float = 0.5,
    minimum: str = "majority",
    weights: Data | None = None,
    key: Array | None = None,
    start: tuple[Data, Data] | None = None,
) -> ScatterFit:
    """The MM-estimate: the determinant of the S-estimate, with a more efficient location and shape.

    `efficiency` is that of the shape at the Gaussian. Where S already has it (q ≥ 15 with the
    defaults), the result is the S-estimate. The other arguments are those of `s_estimate`.
    """
    return fit_table(x, Estimator.of("mm", breakdown, efficiency, minimum), weights, key, start)


def classical_estimate(x: Data, *, weights: Data | None = None) -> ScatterFit:
    """The weighted mean and covariance (with divisor n), to compare the robust estimates with."""
    return fit_table(x, Estimator.of("classical"), weights)


def fit_table(
    x: Data,
    estimator: Estimator,
    weights: Data = None,
    key: Array | None = None,
    start: tuple[Data, Data] | None = None,
) -> ScatterFit:
    row_labels, (x, weights) = align_rows(x=x, weights=weights)
    rows, names = as_rows(x), column_names(x)
    weights = as_weights(weights, len(rows))
    key = as_optional_key(key)
    require_rows(rows, weights, key, estimator)
    fit, inside = fit_scatter(rows, weights, key, estimator, _as_start(start, rows.shape[1]))
    raise_if_failed(
        fit, lambda status: explain(status, rows, weights, names, estimator, inside, row_labels)
    )
    return replace(fit, names=names, row_labels=row_labels)


def as_rows(x: Data) -> Array:
    rows = as_matrix(x, "x")
    if rows.shape[0] > rows.shape[1]:
        _check_scatter_memory(rows)
    return rows


def require_rows(
    rows: Array, weights: Array | None, key: Array | None, estimator: Estimator
) -> None:
    """In an eager call, refuse a shape that has no solution before anything is compiled."""
    n, q = rows.shape
    if n * (1 - estimator.breakdown) > q:
        return
    if is_traced(rows, weights, key) or is_compiling():
        _check_scatter_memory(rows)
        return
    require_valid(weights)
    row_count = n if weights is None else int(np.count_nonzero(np.asarray(weights)))
    raise FitError(explain_too_few_rows(row_count, q, estimator), Status.TOO_FEW_ROWS)


def _check_scatter_memory(rows: Array) -> None:
    n, q = rows.shape
    needed = (5 * n * q + 200 * q * q) * rows.dtype.itemsize
    memory.check_memory(needed, f"a scatter of {n:,} × {q:,} data", "use fewer rows or columns")


def _as_start(start: tuple[Data, Data] | None, q: int) -> Start | None:
    if start is None:
        return None
    location, scatter = as_array(start[0], "start"), as_scatter(start[1])
    require_finite(start=(location, None))
    if (location.shape, scatter.shape) != ((q,), (q, q)):
        raise ValueError(f"start must be a location ({q},) and a scatter ({q}, {q})")
    return location, scatter


@kernel("estimator")
def fit_scatter(
    x: Array,
    weights: Array | None,
    key: Array | None,
    estimator: Estimator,
    start: Start | None = None,
) -> tuple[ScatterFit, Array]:
    """The fit, and the rows that it rests on, which explain a failure."""
    n, q = x.shape
    sample = weigh(x, weights)
    if n * (1 - estimator.breakdown) <= q:
        return _without_solution(
            x, either(sample.status, jnp.int32(Status.TOO_FEW_ROWS)), estimator
        )
    if start is None:
        rough = find_rough_fit(sample, weights is not None, key, estimator)
    else:
        location, scatter = (part.astype(x.dtype) for part in start)
        rough = RoughFit.from_frame(
            frame_of_scatter(location, scatter * estimator.radius(q) ** 2), n
        )
    frame, excluded = rough.frame, rough.excluded & sample.usable
    z, shrinkage = frame.enter(sample.rows)
    found = estimate(exclude_rows(z, excluded), sample.shares[None], estimator)
    (location,), (scatter,) = frame.leave(found.location, found.scatter)

    distances = mahalanobis(z, found.location[0], found.scatter[0]) / shrinkage
    # A dropped row that was too large to compute with is farther than any other.
    dropped = jnp.where(finite_rows(x), jnp.inf, jnp.nan).astype(x.dtype)
    distances = jnp.where(sample.usable, distances, dropped)

    is_stored = all_finite(scatter) & (jnp.diag(scatter).min() > np.finfo(x.dtype).tiny)
    status = first_failure(
        (sample.status != Status.OK, sample.status),
        (found.status[0] == Status.TOO_FEW_ROWS, Status.TOO_FEW_ROWS),
        (frame.is_flat() | rough.has_tied_column, Status.EXACT_FIT),
        (found.status[0] != Status.OK, found.status[0]),
        (jnp.logical_not(is_stored), Status.IMPRECISE),
    )
    cutoff = flag_cutoff(sample, estimator)
    fit = ScatterFit(
        status=status,
        location=location,
        scatter=scatter,
        distances=distances,
        outliers=((distances > cutoff) | excluded) & (status == Status.OK),
        cutoff=cutoff,
        n=sample.size,
        n_iter=found.n_iter[0],
        estimator=estimator,
        excluded=excluded & (status == Status.OK),
    )
    return spoil(fit, status), (z**2).sum(axis=1) < 1


def _without_solution(x: Array, status: Array, estimator: Estimator) -> tuple[ScatterFit, Array]:
    """The failed fit of a shape that has no solution, without the cost of searching for one."""
    nan, nothing = x.sum() * jnp.nan, jnp.zeros(len(x), bool)
    location = x[0] * nan
    scatter = jnp.outer(location, location)
    fit = ScatterFit(
        status, location, scatter, x[:, 0] * nan, nothing, nan, nan, 0 * status, estimator
    )
    return replace(fit, excluded=nothing), nothing
