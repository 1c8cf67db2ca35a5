"""Pairs refits as a loop over SciPy, and the wild bootstrap in vectorised NumPy."""

import pickle
import sys
import time
from pathlib import Path

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh
from textbook import Textbook


def refit(x, y, weights, n_components=None, alpha=None):
    rows = np.flatnonzero(weights)
    x, y, shares = x[rows], y[rows], weights[rows] / weights.sum()
    scaled = (x - shares @ x) * np.sqrt(shares)[:, None]
    p, gram, cross = x.shape[1], scaled.T @ scaled, (np.sqrt(shares) * y) @ scaled
    if alpha is not None:
        gram.flat[:: p + 1] += p * alpha
        return p * cho_solve(cho_factor(gram, check_finite=False), cross, check_finite=False)
    values, vectors = eigh(gram, subset_by_index=(p - n_components, p - 1), check_finite=False)
    return p * vectors @ (cross @ vectors / values)


def refits(x, y, weights, **options):
    start = time.perf_counter()
    slopes = [refit(x, y, row, **options) for row in weights]
    return time.perf_counter() - start, np.array(slopes)


def wild(x, y, count, seed, n_components):
    rng, times = np.random.default_rng(seed), []
    for _ in range(200):
        start = time.perf_counter()
        signs = rng.integers(2, size=(count, len(y)), dtype="i1") * 2.0 - 1
        slopes = Textbook(np).wild(x, y, signs, n_components)
        times.append(time.perf_counter() - start)
    return np.median(times), slopes


if __name__ == "__main__":
    exchange = Path(sys.argv[1])
    job = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps((wild if "seed" in job else refits)(**job)))
