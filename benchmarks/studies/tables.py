"""Markdown tables of simulated rates."""

from pathlib import Path

import jax
import numpy as np

from jaxfda import simulate
from jaxfda.simulate.designs import expand_design

SEED = 2027
"""Not a seed, nor a design, on which any rule was chosen."""


QUANTILE_EDGES = tuple(np.geomspace(1e-3, 1e2, 1001))
"""The `edges` for `estimate_quantile`."""
checkpoint_directory: Path | None = None
"""Set by the command line. Each study function gets a file in it."""


def run_cells(fn, count, design, edges=(0.05,)):
    """Run `simulate.run_study`, and pair each cell of the design with its `Summary`."""
    path = checkpoint_directory and checkpoint_directory / f"{fn.__name__}.json"
    key, cells = jax.random.key(SEED), expand_design(design)
    study = simulate.run_study(fn, key, count, design=cells, edges=edges, checkpoint=path)
    return list(zip(cells, study.summaries, strict=True))


def format_mean(summary, output):
    """Format the mean of a scalar output of a dict, such as a coverage, in percent."""
    return _format_percent(summary.mean[output], summary.mean_error[output], summary, output)


def format_rate(summary, output):
    """Format the rate at the first edge, such as a p-value's rejection rate, in percent."""
    return _format_percent(summary.rate[output][0], summary.rate_error[output][0], summary, output)


def _format_percent(value, error, summary, output):
    failed = f", {summary.n_failed[output]} failed" if summary.n_failed[output] else ""
    return f"{100 * value:.1f} ({100 * error:.1f}{failed})"


def estimate_quantile(summary, output, probability):
    """Interpolate a quantile of an output, pooled over its entries, between the edges."""
    rates = summary.rate[output].reshape(-1, len(summary.edges)).mean(axis=0)
    return np.interp(probability, rates, summary.edges)


def show(title, rows):
    """Print dicts of cells under their keys, as they come."""
    print(f"\n### {title}\n")
    for index, row in enumerate(rows):
        if not index:
            print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        print("| " + " | ".join(map(str, row.values())) + " |", flush=True)
