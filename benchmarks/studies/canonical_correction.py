"""Fit the small-sample coefficients of `jaxfda.mslca.reference`, and print them.

Run `python -m benchmarks.studies.canonical_correction`. The studies use other seeds.
"""

import jax
import numpy as np
from scipy import optimize, special

from jaxfda._validation.weights import weigh
from jaxfda.mslca import reference, statistic
from jaxfda.robust.estimators import Estimator
from jaxfda.robust.scatter import fit_scatter

SAMPLE_COUNT = 2000
LEVELS = np.array([0.5, 0.2, 0.05, 0.01])
LEVEL_WEIGHTS = np.array([1, 1, 2, 1]) / np.sqrt(LEVELS * (1 - LEVELS))
BLOCKS = {
    2: [(1, 1)],
    4: [(2, 2), (1,) * 4],
    6: [(3, 3), (1,) * 6],
    8: [(4, 4), (1, 7), (2,) * 4],
    12: [(6, 6), (1,) * 12],
    16: [(8, 8), (2,) * 8],
}
SHAPES = {
    "s": [(50, 2), (120, 2), (50, 4), (60, 6), (150, 6), (80, 8), (120, 12), (160, 16)],
    "mm": [(50, 2), (50, 4), (80, 8)],
    "classical": [(50, 2), (50, 4), (80, 8), (160, 16)],
}
LAWS = [
    lambda rng, shape: rng.normal(size=shape),
    lambda rng, shape: rng.normal(size=shape) / np.sqrt(rng.chisquare(3, (*shape[:2], 1)) / 3),
    lambda rng, shape: rng.normal(size=shape) * np.where(is_first_tenth(shape[1]), 10, 1),
    lambda rng, shape: rng.uniform(-1, 1, shape) * 3**0.5,
    lambda rng, shape: rng.exponential(size=shape) - 1,
    lambda rng, shape: rng.standard_t(3, shape),
    lambda rng, shape: rng.lognormal(size=shape) - 1,
]


def is_first_tenth(n):
    return np.arange(n)[:, None] < n // 10


def map_samples(function, *arrays):
    chunks = (
        jax.device_get(function(*jax.tree.map(lambda a, i=i: a[i : i + 50], arrays)))
        for i in range(0, SAMPLE_COUNT, 50)
    )
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)


def fit_samples(estimator, samples):
    """Beyond q = 4 these laws give one minimum, so a start at the truth replaces the search."""
    q = samples[0].shape[-1]
    start = (np.zeros(q), np.eye(q)) if q > 4 and estimator.is_robust else None
    fit = jax.jit(jax.vmap(lambda x: fit_scatter(x, None, None, estimator, start)[0]))
    return [map_samples(fit, x) for x in samples]


def simulate_cells(name):
    """Yield the statistics over df, the df and the terms over n, where χ² is the default."""
    estimator = Estimator.of(name)
    for n, q in SHAPES[name]:
        samples = [
            law(np.random.default_rng([1, n, q, index]), (SAMPLE_COUNT, n, q))
            for index, law in enumerate(LAWS)
        ]
        fits = fit_samples(estimator, samples)
        for sizes in BLOCKS[q]:

            @jax.jit
            @jax.vmap
            def compute(x, fit, sizes=sizes):
                found = statistic.compute_statistics(weigh(x, None), fit, sizes)
                terms = reference.compute_terms(found, fit.n, estimator, sizes)
                is_flipped = reference.needs_flips(found, fit.n, estimator, sum(sizes))
                return found.centred[-1], terms[..., -1] / fit.n, is_flipped

            df = statistic.pair_dfs(sizes).sum()
            for x, fit in zip(samples, fits, strict=True):
                values, terms, is_flipped = map_samples(compute, x, fit)
                if (kept := ~is_flipped & np.isfinite(values)).any():
                    yield values[kept] / df, df, terms[kept]


def fit_coefficients(cells):
    """Match smoothed rejection rates to `LEVELS`, with Wilson and Hilferty's form of χ²."""

    def compute_residuals(coefficients):
        residuals = [5e-3 * coefficients]
        for ratios, df, terms in cells:
            mean, variance = np.exp((terms * coefficients.reshape(2, -1)).sum(axis=2)).T
            spread = 2 * variance / (9 * df)
            normal = (np.cbrt(ratios / mean) - 1 + spread) / np.sqrt(spread)
            rates = special.expit(15 * (normal[:, None] - special.ndtri(1 - LEVELS))).mean(axis=0)
            residuals.append((rates - LEVELS) * LEVEL_WEIGHTS * np.sqrt(len(ratios) / SAMPLE_COUNT))
        return np.concatenate(residuals)

    solution = optimize.least_squares(compute_residuals, np.zeros(8), x_scale="jac", max_nfev=20)
    return solution.x.reshape(2, -1).round(1).tolist()


def main():
    print("robust", fit_coefficients([*simulate_cells("s"), *simulate_cells("mm")]))
    print("classical", fit_coefficients(list(simulate_cells("classical"))))


if __name__ == "__main__":
    main()
