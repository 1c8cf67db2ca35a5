"""How a fit reports failure: an exception when eager, a status code under a transform."""

import enum


class Status(enum.IntEnum):
    """The outcome of a fit. Any value but `OK` comes with NaN estimates."""

    OK = 0
    """The estimates can be used."""
    NON_FINITE = 1
    """A row of positive weight holds NaN or infinity."""
    INVALID_WEIGHTS = 2
    """A weight is negative or not finite, or all are zero."""
    INVALID_OPTION = 3
    """A traced option, such as α or the grid, is out of range."""
    TOO_FEW_ROWS = 4
    """The rows, or the sum of the weights, leave no degrees of freedom."""
    EXACT_FIT = 5
    """So many rows lie on one hyperplane that the scatter is singular."""
    RANK_DEFICIENT = 6
    """The data have fewer components than were asked for, or covariates are collinear."""
    NOT_CONVERGED = 7
    """The iteration ran out of steps."""
    IMPRECISE = 8
    """The result overflows, or is lost to rounding, in this dtype."""


class FitError(ValueError):
    """The data admit no fit.

    Attributes:
        status: The code that the same call would return under a JAX transform.
    """

    def __init__(self, message: str, status: Status | None = None) -> None:
        super().__init__(message)
        self.status = status
