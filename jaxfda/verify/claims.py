"""What a claim is, and how its verdict follows from its figures."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

STANDARD_ERRORS = 4
"""A simulated figure may miss by this many Monte Carlo errors, plus an allowance for finite n."""


class Settings(NamedTuple):
    replicates: int
    seed: int


class Figures(NamedTuple):
    """What a claim computed.

    Attributes:
        corrected: The figure from the right formula.
        expected: What that should be.
        tolerance: By how much it may miss.
        printed: The figure from the paper's formula, where that differs.
        error: The Monte Carlo error, for a simulated figure.
        printed_expected: What the paper expects of its own figure, where that differs.
    """

    corrected: float
    expected: float
    tolerance: float
    printed: float | None = None
    error: float | None = None
    printed_expected: float | None = None


@dataclasses.dataclass(frozen=True)
class Finding:
    """A claim's figures and its verdict.

    Attributes:
        name: The claim's short name.
        statement: What the figure measures.
        erratum: The label of the misprint that it exposes, if any.
        figures: The `Figures`.
    """

    name: str
    statement: str
    erratum: str | None
    figures: Figures

    @property
    def verdict(self) -> str:
        """Whether the corrected claim holds, and the printed one fails."""
        figures = self.figures
        if not abs(figures.corrected - figures.expected) <= figures.tolerance:
            return "FAILED"
        if figures.printed is None:
            return "holds"
        target = figures.expected if figures.printed_expected is None else figures.printed_expected
        is_exposed = abs(figures.printed - target) > figures.tolerance
        return "misprint exposed" if is_exposed else "FAILED to expose"

    @property
    def passed(self) -> bool:
        return not self.verdict.startswith("FAILED")


class Claim(NamedTuple):
    name: str
    statement: str
    compute: Callable[[Settings], Figures]
    erratum: str | None = None

    def check(self, settings: Settings) -> Finding:
        figures = Figures(*(x if x is None else float(x) for x in self.compute(settings)))  # type: ignore[arg-type]
        return Finding(self.name, self.statement, self.erratum, figures)


def relative_error(claimed: np.ndarray, truth: np.ndarray) -> float:
    return float(np.abs(np.asarray(claimed) - truth).max() / np.abs(truth).max())


def exact(corrected: float, printed: float | None = None, tolerance: float = 1e-8) -> Figures:
    """For errors that should be zero."""
    return Figures(corrected, 0, tolerance, printed)


def mean(
    corrected: np.ndarray, expected: float, allowance: float, printed: np.ndarray | None = None
) -> Figures:
    """For simulated values whose mean should be `expected`, up to the allowance for finite n."""
    error = float(np.std(corrected)) / math.sqrt(len(corrected))
    tolerance = STANDARD_ERRORS * error + allowance
    return Figures(
        corrected.mean(), expected, tolerance, None if printed is None else printed.mean(), error
    )


def law(
    corrected: np.ndarray, cdf: Callable[..., np.ndarray], printed: np.ndarray | None = None
) -> Figures:
    """For simulated values that should follow `cdf`: their Kolmogorov–Smirnov distance from it."""
    distances: list[Any] = [
        x if x is None else stats.kstest(x, cdf).statistic for x in (corrected, printed)
    ]
    limit = stats.kstwobign(scale=len(corrected) ** -0.5)
    # The critical value is as rarely passed as four standard errors. The rest allows for finite n.
    return Figures(distances[0], 0, limit.isf(1e-4) + 0.012, distances[1], limit.mean())
