"""Every public function through each interface, at sizes that nothing was tuned on."""

import argparse
import functools

import jax
import numpy as np

from benchmarks import workloads
from benchmarks.timing import duration, measure
from benchmarks.workloads import KEY
from jaxfda import flr, influence, linalg, mslca, robust, simulate
from jaxfda.sklearn import CanonicalAnalysis, FunctionalRegression, RobustScatter

BATCH = 32
CURVES, ROWS = {"small": (70, 45), "large": (1500, 260)}, {"small": (70, 3), "large": (3000, 14)}


def halves(x):
    return x.shape[1] // 2, x.shape[1] - x.shape[1] // 2


@functools.cache
def weights_for(n):
    return workloads.resamples(500, n)


def on_curves(function):
    """The response is the table's last column."""
    return CURVES, lambda table: function(table[:, :-1], table[:, -1])


def pairs(x, y):
    return flr.bootstrap(KEY, x, y, n_resamples=500, scheme="pairs")


FUNCTIONS = {
    "flr.fit, predict": on_curves(lambda x, y: flr.predict(flr.fit(x, y), x)),
    "flr.fit (ridge), interval": on_curves(
        lambda x, y: flr.interval(flr.fit(x, y, filter=flr.Ridge()), x).upper
    ),
    "flr.components": on_curves(lambda x, _: flr.components(x, 5).scores),
    "flr.robust_fit": on_curves(lambda x, y: flr.robust_fit(x, y).coef),
    "flr.test": on_curves(lambda x, y: flr.test(x, y).pvalue),
    "flr.refit × 500": on_curves(
        lambda x, y: flr.refit(x, y, weights_for(len(x)), n_components=4).coef
    ),
    "flr.bootstrap, slope_band": on_curves(
        lambda x, y: flr.slope_band(flr.bootstrap(KEY, x, y)).upper
    ),
    "flr.bootstrap (pairs) × 500, interval": on_curves(
        lambda x, y: flr.bootstrap_interval(pairs(x, y), x[:9]).upper
    ),
    "influence.regression": on_curves(lambda x, y: influence.regression(x, y, x, y).coef),
    "robust.s_estimate": (ROWS, lambda x: robust.s_estimate(x).scatter),
    "robust.mm_estimate": (ROWS, lambda x: robust.mm_estimate(x).scatter),
    "robust.refit × 500": (ROWS, lambda x: robust.refit(x, weights_for(len(x))).scatter),
    "mslca.fit, scores": (ROWS, lambda x: mslca.scores(mslca.fit(x, halves(x)), x)),
    "mslca.test": (ROWS, lambda x: mslca.test(x, halves(x)).pvalue),
    "mslca.test, 199 flips": (ROWS, lambda x: mslca.test(x, halves(x), n_resamples=199).pvalue),
    "mslca.bootstrap (fast), BCa": (
        ROWS,
        lambda x: mslca.bootstrap_interval(mslca.bootstrap(KEY, x, halves(x), method="fast")).upper,
    ),
    "mslca.standard_errors": (ROWS, lambda x: mslca.standard_errors(x, halves(x)).eigenvalues),
    "influence.closed_form": (
        ROWS,
        lambda x: influence.closed_form(x, x.T @ x / len(x), halves(x)).directions,
    ),
    "influence.autodiff": (
        ROWS,
        lambda x: influence.autodiff(x, x.T @ x / len(x), halves(x)).directions,
    ),
    "linalg.matrix_function": (
        ROWS,
        lambda x: linalg.matrix_function(jax.numpy.exp, x[:, None] * x[..., None] / 99),
    ),
}
ESTIMATORS = {
    "FunctionalRegression": on_curves(lambda x, y: FunctionalRegression().fit(x, y).predict(x)),
    "RobustScatter": (ROWS, lambda x: RobustScatter().fit(x).predict(x)),
    "CanonicalAnalysis": (ROWS, lambda x: CanonicalAnalysis().fit_transform(x)),
}


def table_of(sizes, size):
    if sizes is CURVES:
        return np.column_stack(workloads.brownian(*sizes[size]))
    return workloads.contaminated_samples(1, *sizes[size])[0]


def timings(sizes, function, is_pure):
    """The eager first call, then the warm time of one call through each interface."""
    small, large = table_of(sizes, "small"), table_of(sizes, "large")
    quickly = functools.partial(measure, seconds=0.1, least=2, fresh=False)
    eager = [
        quickly(functools.partial(function, x)) for x in (small, large, large.astype(np.float32))
    ]
    yield from map(duration, [eager[0].first, *(timing.warm for timing in eager)])

    def jittered(key):
        return function(small + 1e-3 * jax.random.normal(key, small.shape))

    batched = functools.partial(jax.jit(jax.vmap(jittered)), jax.random.split(KEY, BATCH))
    replicated = functools.partial(simulate.replicate, jittered, KEY, BATCH, progress=False)
    for run in (batched, replicated):
        yield duration(quickly(run).warm / BATCH) if is_pure else ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    parser.add_argument("names", nargs="*", help="time only the functions whose names start so")
    names = tuple(parser.parse_args().names) or ""
    print(f"JAX {jax.__version__}. Curves: {CURVES}. Rows: {ROWS}.\n")
    print("| call | first | small | large | large, float32 | small, `vmap` | small, `replicate` |")
    print("|---" * 7 + "|")
    for name, case in (FUNCTIONS | ESTIMATORS).items():
        if name.startswith(names):
            jax.clear_caches()
            print("| " + " | ".join([name, *timings(*case, name in FUNCTIONS)]) + " |", flush=True)
