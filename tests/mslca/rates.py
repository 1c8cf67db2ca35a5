"""Small seeded runs of the functions in `benchmarks.studies`."""

import numpy as np

from jaxfda import simulate
from tests.samples import KEY


def run_cells(fn, count, **design):
    study = simulate.run_study(fn, KEY, count, design=design, edges=(0.05,), progress=False)
    return study.summaries


def assert_between(rate, count, low, high):
    """The stated range, widened by three Monte Carlo errors."""
    errors = [3 * np.sqrt(bound * (1 - bound) / np.min(count)) for bound in (low, high)]
    assert np.all((low - errors[0] <= rate) & (rate <= high + errors[1])), rate


def assert_size(summary, output, low=0.035, high=0.065):
    assert_between(summary.rate[output][0], summary.count[output], low, high)
