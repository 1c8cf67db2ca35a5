"""scikit-fda's principal component regression: one fit, or a coverage study."""

import pickle
import sys
import time
from pathlib import Path

import numpy as np
from skfda import FDataGrid
from skfda.ml.regression import FPCARegression


def one_fit(x, y, grid, k):
    times = []
    while len(times) < 5 or sum(times) < 0.5:
        start = time.perf_counter()
        model = FPCARegression(n_components=k).fit(FDataGrid(x, grid), y)
        times.append(time.perf_counter() - start)
    return np.median(times), model.predict(FDataGrid(x, grid))


def study(seed, count, n, eigenvalues, basis, slope, grid, k):
    """Whether the 95% HC3 interval covers the mean at a new curve, in each simulated sample."""
    rng, covered = np.random.default_rng(seed), []
    start = time.perf_counter()
    for _ in range(count):
        scores = rng.normal(size=(n + 1, len(slope))) * np.sqrt(eigenvalues)
        x, mean = scores @ basis.T, scores @ slope
        y = mean[:n] + rng.normal(size=n)
        model = FPCARegression(n_components=k).fit(FDataGrid(x[:n], grid), y)
        features = np.column_stack([np.ones(n + 1), model._fpca.transform(FDataGrid(x, grid))])
        solved = np.linalg.solve(features[:n].T @ features[:n], features[:n].T)
        fitted = features @ (solved @ y)
        errors = (y - fitted[:n]) / (1 - (features[:n] * solved.T).sum(axis=1))
        error = np.linalg.norm(features[n] @ solved * errors)
        covered.append(abs(fitted[n] - mean[n]) <= 1.96 * error)
    return time.perf_counter() - start, np.array(covered)


if __name__ == "__main__":
    exchange = Path(sys.argv[1])
    job = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps((study if "seed" in job else one_fit)(**job)))
