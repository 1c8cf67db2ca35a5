"""The table of a study over a design."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxfda._core.results import Record, static
from jaxfda._core.text import table
from jaxfda.simulate.summaries import MAX_PRINTED_EDGES, Summary, name_rate_columns

_MAX_PRINTED_ROWS = 200


class StudyResult(Record):
    """The summary of each cell of a design.

    Attributes:
        summaries: Each cell's `Summary`, in the design's order.
        factors: The factors' names.
        levels: For each factor, its value in each cell, as in `to_dict`.
    """

    summaries: tuple[Summary, ...]
    factors: tuple[str, ...] = static()
    levels: tuple[tuple[Any, ...], ...] = static()

    @property
    def edges(self) -> tuple[float, ...]:
        """The cut-offs of the rates."""
        return self.summaries[0].edges

    def to_dict(self) -> dict[str, list[Any]]:
        """Return columns for a pandas or polars frame, with a row for each cell and output.

        The factors' columns come first, then those of `Summary.to_dict`. A factor's values other
        than numbers, strings and tuples of integers appear by name.
        """
        parts = [summary.to_dict() for summary in self.summaries]
        columns = {
            name: [level for level, part in zip(levels, parts, strict=True) for _ in part["output"]]
            for name, levels in zip(self.factors, self.levels, strict=True)
        }
        return columns | {name: [x for part in parts for x in part[name]] for name in parts[0]}

    def __repr__(self) -> str:
        return f"StudyResult({len(self.summaries)} cells, factors={self.factors})"

    def __str__(self) -> str:
        data = self.to_dict()
        columns = {name: list(map(format_level, data[name])) for name in self.factors}
        columns |= {"output": data["output"], "count": data["count"], "failed ": data["n_failed"]}
        columns["mean (error)"] = _format_estimates(data["mean"], data["mean_error"])
        if len(self.edges) <= MAX_PRINTED_EDGES:
            for edge in self.edges:
                rates, errors = (data[name] for name in name_rate_columns(edge))
                columns[f"≤ {edge:g} (error)"] = _format_estimates(rates, errors)
        total = sum(summary.n for summary in self.summaries)
        title = f"{total:,} replicates in {len(self.summaries):,} cells, with Monte Carlo errors"
        return f"{title}\n\n{table(columns, _MAX_PRINTED_ROWS)}"


def format_level(level: Any) -> str:
    return f"{level:.12g}" if isinstance(level, float) else str(level)


def _format_estimates(values: Sequence[float], errors: Sequence[float]) -> list[str]:
    """Round each value to the second significant digit of its error."""

    def format_estimate(value: float, error: float) -> str:
        if not 1e-8 < error < 1e6:
            return f"{value:.6g} ({error:.2g})"
        decimals = max(0, 1 - int(np.floor(np.log10(error))))
        return f"{value:z.{decimals}f} ({error:.{decimals}f})"

    return list(map(format_estimate, values, errors))
