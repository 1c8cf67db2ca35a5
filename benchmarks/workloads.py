"""The data and our side of each benchmark, shared by the CPU and the accelerator suites."""

from typing import NamedTuple

import jax
import numpy as np

from benchmarks.timing import Timing
from jaxfda import flr, mslca, simulate

KEY = jax.random.key(0)
N_TERMS = 50


class Row(NamedTuple):
    """One line of the report. `must` and `goal` are ratios of the peer's time to ours."""

    work: str
    peer: str
    peer_seconds: float
    ours: Timing
    must: float
    goal: float
    agrees: bool
    agreement: str


def close(ours, theirs, tolerance):
    error = np.abs(np.asarray(ours) - np.asarray(theirs)).max() / np.abs(np.asarray(theirs)).max()
    return bool(error < tolerance), f"differ by {error:.0e}"


def same_rate(ours, theirs):
    """Whether two simulated rates agree within four standard errors."""
    rates = np.mean(np.asarray(ours)), np.mean(np.asarray(theirs))
    error = np.sqrt(sum(r * (1 - r) / len(v) for r, v in zip(rates, (ours, theirs), strict=True)))
    return bool(abs(rates[0] - rates[1]) < 4 * error), "rates {:.3f}, {:.3f}".format(*rates)


def contaminated_samples(count, n, q, seed=0):
    """Correlated rows with 0% to 40% of outliers: shifted, scaled, or in a tight cluster."""
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(count, n, q))
    for index, x in enumerate(samples):
        bad = x[: round(n * 0.1 * ((index + 1) % 5))]
        bad[:] = bad * rng.choice([0.3, 1, 10]) + rng.choice([0, 3, 5, 10])
    return samples @ (np.eye(q) + 0.3 * rng.normal(size=(count, q, q)))


def brownian(n, p):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, p)).cumsum(axis=1) / np.sqrt(p)
    return x, _responses(rng, x)


def smooth(n, p, decimals=None):
    """White noise under a Gaussian kernel, perhaps rounded as a text file would have it."""
    rng, t = np.random.default_rng(0), np.linspace(0, 1, p)
    x = rng.normal(size=(n, p)) @ np.exp(-((t[:, None] - t) ** 2) / 0.02) / np.sqrt(p)
    return x if decimals is None else x.round(decimals), _responses(rng, x)


def _responses(rng, x):
    n, p = x.shape
    return x @ np.sin(np.linspace(0, 6, p)) / p + 0.1 * rng.normal(size=n)


def resamples(count, n):
    return np.asarray(simulate.bootstrap_weights(KEY, count, n))


def symmetric_matrices(count, q):
    a = jax.random.normal(KEY, (count, q, q))
    return a + a.mT


def null_sample(key):
    return simulate.elliptical(key, 200, np.eye(6))


def robust_test(key):
    return mslca.test(null_sample(key), (3, 3)).pvalue


def curve_design(p=100):
    """Eigenvalues, basis and slope of the coverage study."""
    eigenvalues = np.asarray(simulate.polynomial_spectrum(N_TERMS))
    return eigenvalues, np.asarray(simulate.cosine_basis(p, N_TERMS)), eigenvalues


def coverage_study(n=200, k=5):
    design = curve_design()

    def covers(key):
        x, y, mean = simulate.regression(key, n + 1, *design)
        bounds = flr.interval(flr.fit(x[:n], y[:n], n_components=k), x[n])
        return (bounds.lower <= mean[n]) & (mean[n] <= bounds.upper)

    return covers
