"""Textbook versions in plain NumPy, which share no code with the library."""

import numpy as np
from scipy import linalg, optimize


def assert_close(actual, desired, tolerance=1e-9):
    """Relative to the largest entry wanted. NaN matches nothing."""
    actual, desired = np.asarray(actual), np.asarray(desired)
    size = np.abs(desired).max(initial=0) or 1
    np.testing.assert_allclose(actual, desired, rtol=0, atol=tolerance * size, equal_nan=False)


def trapezoid(grid):
    return np.trapezoid(np.eye(len(grid)), grid)


def sobolev_metric(grid, order):
    metric, difference, nodes = np.diag(trapezoid(grid)), np.eye(len(grid)), grid
    for _ in range(order):
        difference = np.diff(difference, axis=0) / np.diff(nodes)[:, None] * np.ptp(grid)
        nodes = (nodes[1:] + nodes[:-1]) / 2
        metric = metric + difference.T * trapezoid(nodes) @ difference
    return metric


def regression(x, y, f, k=None, metric=None):
    """The slope, the eigenvalues, and the weights of y in the predictions at new curves."""
    n, p = x.shape
    root = linalg.cholesky(np.eye(p) / p if metric is None else metric)
    _, singular, vectors = np.linalg.svd((x - x.mean(0)) @ root.T / np.sqrt(n), full_matrices=False)
    values, vectors = singular[:k] ** 2, vectors[:k].T
    operator = vectors * f(values) @ vectors.T @ root @ (x - x.mean(0)).T / n

    def smoother(new):
        return 1 / n + (new - x.mean(0)) @ root.T @ operator

    return np.linalg.solve(root, operator @ (y - y.mean())), singular**2, smoother


def distances(x, location, scatter):
    centred = x - np.asarray(location)
    return np.sqrt((centred @ np.linalg.inv(scatter) * centred).sum(axis=1))


def mean_loss(d, c, weights=None):
    return np.average(1 - np.maximum(1 - (d / c) ** 2, 0) ** 3, weights=weights)


def s_iteration(x, weights, location, scatter, c, breakdown=0.5, steps=150):
    for _ in range(steps):
        w = weights * np.maximum(1 - (distances(x, location, scatter) / c) ** 2, 0) ** 2
        location, shape = np.average(x, 0, w), np.cov(x.T, aweights=w, bias=True)
        d = distances(x, location, shape)
        size = optimize.brentq(
            lambda s, d=d: mean_loss(d / s, c, weights) - breakdown, 0.01, 100, xtol=1e-15
        )
        scatter = shape * size**2
    return location, scatter


def block_diagonal(scatter, sizes):
    return np.asarray(scatter) * linalg.block_diag(*(np.ones((p, p)) for p in sizes))


def operator(scatter, sizes):
    phi = block_diagonal(scatter, sizes)
    root = np.linalg.inv(linalg.sqrtm(phi))
    return root @ (np.asarray(scatter) - phi) @ root


def central_difference(function, x, direction, step=1e-5):
    ahead, behind = (np.asarray(function(x + sign * step * direction)) for sign in (1, -1))
    return (ahead - behind) / (2 * step)
