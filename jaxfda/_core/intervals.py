"""The result of every function that gives intervals."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.results import (
    Result,
    count_failures,
    either,
    first_failure,
    replace,
    spoil,
    static,
)
from jaxfda._core.row_labels import NO_LABELS, RowLabels
from jaxfda._core.text import Names, table
from jaxfda.status import Status

INVERSION = "test inversion"


class Interval(Result):
    """Estimates with their bounds, all of one shape.

    Attributes:
        estimate: The point estimates.
        lower: The lower bounds.
        upper: The upper bounds.
        level: The stated coverage.
        status: A `Status` code.
        n_used: For a bootstrap interval, the resamples that it rests on.
        n_dropped: For a bootstrap interval, the resamples that failed and were left out.
        names: Labels of the first axis, if there are any.
        row_labels: The labels of the new rows that the intervals are for.
        method: How the bounds were found, where there are several ways.
    """

    estimate: Array
    lower: Array
    upper: Array
    level: Array
    n_used: Array | None = None
    n_dropped: Array | None = None
    names: Names = static(default=None)
    row_labels: RowLabels = NO_LABELS
    method: str | None = static(default=None)

    @classmethod
    def around(
        cls, estimate: Array, lower: Array, upper: Array, level: float, status: Array
    ) -> Self:
        """These bounds, widened where they would leave out the estimate."""
        lower, upper = jnp.minimum(lower, estimate), jnp.maximum(upper, estimate)
        return spoil(cls(status, estimate, lower, upper, jnp.asarray(level, lower.dtype)), status)

    def from_resamples(self, statuses: Array) -> Self:
        dropped = jnp.count_nonzero(statuses)
        return replace(self, n_used=len(statuses) - dropped, n_dropped=dropped)

    def reshape(self, shape: tuple[int, ...]) -> Self:
        parts = {
            name: getattr(self, name).reshape(shape) for name in ("estimate", "lower", "upper")
        }
        return replace(self, **parts)

    def _summary(self) -> str:
        # Column by column, so that each direction's entries stay together.
        places = [place[::-1] for place in np.ndindex(np.atleast_1d(self.estimate).T.shape)]
        names = self.names or self.row_labels.format_labels(range(len(np.atleast_1d(self.lower))))
        rows = [names[i] for i, *_ in places]
        columns = {"": rows} | (
            {"axis": [j + 1 for *_, j in places]} if self.estimate.ndim > 1 else {}
        )
        bounds = {name: np.ravel(getattr(self, name).T) for name in ("estimate", "lower", "upper")}
        # An eigenvalue that is zero but for rounding prints as zero.
        rounding = 64 * len(rows) * np.finfo(self.upper.dtype).eps * (self.method == INVERSION)
        bounds = {name: np.where(np.abs(v) < rounding, 0, v) for name, v in bounds.items()}
        title = f"{float(self.level) * 100:g}% intervals"
        title += f" ({self.method})" if self.method else ""
        if self.n_used is not None:
            title += f" from {self.n_used} resamples"
            title += f" ({self.n_dropped} more failed)" if self.n_dropped else ""
        return f"{title}\n{table(columns | bounds)}"


def level_status(level: float) -> Array:
    return first_failure((~jnp.logical_and(level > 0, level < 1), Status.INVALID_OPTION))


def bootstrap_status(
    fit_status: Array, statuses: Array, level: float, tail: Array | float
) -> Array:
    """Intervals need most resamples to succeed, and one of them in each `tail` that is cut off."""
    n_used = jnp.sum(statuses == Status.OK)
    shortage = first_failure(
        (2 * n_used < len(statuses), statuses.max()),
        ((n_used + 1) * tail < 1 - 1e-4, Status.IMPRECISE),
    )
    return either(fit_status, level_status(level), shortage)


def explain_bootstrap(statuses: Array, level: float, advice: str = "") -> str:
    if 2 * np.count_nonzero(statuses) > len(statuses):
        return f"too few resamples for an interval: {count_failures(statuses)}. {advice}".strip()
    n_used = len(statuses) - np.count_nonzero(statuses)
    return f"{n_used} resamples can't reach the quantiles of level {level:g}; raise n_resamples"
