"""Many reweighted fits of one sample, each converged from the full-sample fit."""

from typing import NamedTuple

from jax import Array

from jaxfda._core.results import (
    Replicates,
    all_finite,
    either,
    first_failure,
    replace,
    spoil,
    static,
)
from jaxfda._core.text import Names
from jaxfda._runtime import memory
from jaxfda._runtime.compiling import kernel
from jaxfda._runtime.parallel import parallel_map
from jaxfda._runtime.workers import Devices
from jaxfda._validation.columns import column_names
from jaxfda._validation.frames import Data
from jaxfda._validation.options import as_optional_key
from jaxfda._validation.weights import as_weight_rows, full_sample, weigh, weights_status
from jaxfda.robust.estimators import Estimator, estimate, exclude_rows
from jaxfda.robust.frames import Frame, frame_of_scatter
from jaxfda.robust.scatter import ScatterFit, as_rows, fit_scatter
from jaxfda.status import Status


class ScatterRefits(Replicates):
    """One estimate for each row of weights.

    Attributes:
        location: (B, q).
        scatter: (B, q, q).
        n_iter: The steps that each refit took (B,).
        status: `Status` codes (B,). A failed refit is NaN.
        names: The columns' labels, if they had any.
    """

    location: Array
    scatter: Array
    n_iter: Array
    names: Names = static(default=None)


class WarmStart(NamedTuple):
    """What all refits of one sample share."""

    frame: Frame
    z: Array
    finite: Array
    status: Array


def refit(
    x: Data,
    weights: Data,
    *,
    estimator: str = "s",
    breakdown: float = 0.5,
    efficiency: float = 0.95,
    minimum: str = "majority",
    key: Array | None = None,
    devices: Devices = None,
) -> ScatterRefits:
    """Refit `x` for each row of `weights`, iterating to convergence from the full-sample fit.

    A refit that fails gets a status and NaN, and raises nothing. The full sample is all finite
    rows, less any that no refit uses and that lie far from the others. If it has no fit, every
    refit gets its status.

    Args:
        x: Rows (n, q).
        weights: Frequency weights (B, n), such as those of `simulate.bootstrap_weights`.
        estimator: "s", "mm" or "classical".
        breakdown: As in `s_estimate`.
        efficiency: As in `mm_estimate`.
        minimum: As in `s_estimate`. A cluster that the full-sample fit excludes stays excluded.
        key: Draws the starts of the full-sample fit.
        devices: Where an eager call runs, as in `simulate.replicate`.

    Examples:
        >>> import jax
        >>> from jaxfda import robust, simulate
        >>> x = jax.random.normal(jax.random.key(0), (100, 3))
        >>> weights = simulate.bootstrap_weights(jax.random.key(1), 50, 100)
        >>> robust.refit(x, weights).scatter.shape
        (50, 3, 3)
    """
    choice = Estimator.of(estimator, breakdown, efficiency, minimum)
    rows = as_rows(x)
    weights = as_weight_rows(weights, len(rows), x)
    require_room(len(weights), rows)
    start = _fit_full_sample(rows, weights, as_optional_key(key), choice)
    refits = parallel_map(refit_rows, start, weights, devices=devices, estimator=choice)
    return replace(refits, names=column_names(x))


def require_room(n_refits: int, rows: Array) -> None:
    q = rows.shape[1]
    needed = 4 * n_refits * (q + 1) ** 2 * rows.dtype.itemsize
    memory.check_memory(needed, f"{n_refits:,} refits of {q} columns", "take fewer at a time")


@kernel("estimator")
def _fit_full_sample(
    x: Array, weight_rows: Array, key: Array | None, estimator: Estimator
) -> WarmStart:
    weights = full_sample(x, weight_rows)
    return warm_start(x, weights, fit_scatter(x, weights, key, estimator)[0])


def warm_start(x: Array, weights: Array | None, fit: ScatterFit) -> WarmStart:
    frame = frame_of_scatter(fit.location, fit.scatter * fit.estimator.radius(x.shape[1]) ** 2)
    sample = weigh(x, weights)
    z = exclude_rows(frame.enter(sample.rows)[0], fit.excluded)
    return WarmStart(frame, z, sample.usable, fit.status)


def refit_rows(start: WarmStart, weights: Array, estimator: Estimator) -> ScatterRefits:
    found = estimate(start.z, weights, estimator)
    location, scatter = start.frame.leave(found.location, found.scatter)
    overflow = first_failure((~all_finite(scatter, 1), Status.IMPRECISE))
    status = either(weights_status(weights, start.finite), start.status, found.status, overflow)
    return spoil(ScatterRefits(status, location, scatter, found.n_iter), status)
