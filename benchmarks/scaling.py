"""Time and peak memory at ten times the usual sizes, and the distance from the machine's limits."""

import argparse
import functools
import multiprocessing
import resource

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import workloads
from benchmarks.timing import duration, measure
from benchmarks.workloads import KEY
from jaxfda import flr, influence, robust, simulate
from jaxfda.flr.spectrum import lanczos_steps


def rows(n, q):
    return np.random.default_rng(0).normal(size=(n, q))


def s_fit(n, q):
    return functools.partial(robust.s_estimate, rows(n, q))


def s_refits(n, q, count):
    return functools.partial(robust.refit, rows(n, q), workloads.resamples(count, n))


def regression(n, p):
    return functools.partial(flr.fit, *workloads.brownian(n, p))


def pairs_refits(n, p, count, k=5):
    return functools.partial(
        flr.refit, *workloads.brownian(n, p), workloads.resamples(count, n), n_components=k
    )


def tuned_study(count):
    covers = workloads.coverage_study(k=None)
    return functools.partial(simulate.replicate, covers, KEY, count, progress=False)


def influences(count, q):
    return functools.partial(influence.autodiff, rows(count, q), np.eye(q) + 1, (q // 2, q // 2))


def summary(count):
    return functools.partial(
        simulate.summarize, jax.random.uniform, KEY, count, edges=[0.05], progress=False
    )


CASES = {
    "S fit (n, q)": (s_fit, [(200, 6), (2000, 6), (200, 60), (10**5, 20), (10**6, 20)]),
    "S refits (n, q, B)": (s_refits, [(200, 6, 2000), (2000, 6, 2000), (200, 6, 20_000)]),
    "tuned regression (n, p)": (regression, [(200, 100), (2000, 100), (200, 1000)]),
    "pairs refits (n, p, B)": (
        pairs_refits,
        [(200, 100, 2000), (2000, 100, 2000), (200, 1000, 2000), (200, 100, 20_000)],
    ),
    "coverage study with tuning, 200 × 100 (replicates)": (tuned_study, [(200,), (2000,)]),
    "influence.autodiff (points, q)": (influences, [(1, 6), (10_000, 6)]),
    "summarize, one uniform each (replicates)": (summary, [(10**7,), (10**8,)]),
}


def time_and_memory(make, shape):
    seconds = measure(make(*shape), seconds=0.3, least=1).warm
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return f"{duration(seconds)} | {peak / 1e9:.2f} GB"


def limits():
    square, long = jnp.ones((2000, 2000)), jnp.ones(10**8)
    # The machine's rate, which XLA's own products may fall short of.
    seconds = min(measure(lambda a=a: a @ a).warm for a in (square, np.array(square)))
    peak = 2 * 2000**3 / seconds
    bandwidth = long.nbytes / measure(long.sum).warm
    print(f"\nProducts: {peak / 1e9:.0f} GFLOP/s. Reading memory: {bandwidth / 1e9:.0f} GB/s.\n")
    print(
        "| work | its products | of the peak | least traffic | of the bandwidth |\n"
        + "|---" * 5
        + "|"
    )

    def report(work, seconds, flops, n_bytes):
        """`n_bytes` is what must come from memory, if all that fits the cache stays there."""
        speed, flow = flops / seconds, n_bytes / seconds
        print(f"| {work} | {speed / 1e9:.0f} GFLOP/s | {speed / peak:.0%} |", end=" ")
        print(f"{flow / 1e9:.1f} GB/s | {flow / bandwidth:.0%} |")

    timing = measure(s_refits(200, 6, 2000))
    report(
        "S steps, 2,000 refits at 200 × 6",
        timing.warm,
        int(timing.result.n_iter.sum()) * 4 * 200 * 28,
        8 * 200 * 2000,
    )
    timing = measure(s_fit(10**6, 20), least=2)
    # The search's three finalists take two more steps each, and share two passes over the rows.
    steps = int(timing.result.n_iter)
    report(
        "S steps, one fit at 10⁶ × 20",
        timing.warm,
        (steps + 6) * 4e6 * 21**2,
        (steps + 2) * 8e6 * 21,
    )
    for n, p, count, k in [(200, 100, 2000, 5), (1000, 500, 500, 8)]:
        seconds = measure(pairs_refits(n, p, count, k)).warm
        report(
            f"pairs refits at {n:,} × {p}",
            seconds,
            count * (lanczos_steps(k) + 3) * 4 * n * p,
            8 * n * (count + p),
        )


if __name__ == "__main__":
    argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__).parse_args()
    print("| work | size | time | peak memory of the process |\n|---|---|---|---|")
    for work, (make, shapes) in CASES.items():
        for shape in shapes:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                size = " × ".join(f"{count:,}" for count in shape)
                print(
                    f"| {work} | {size} | {pool.apply(time_and_memory, (make, shape))} |",
                    flush=True,
                )
    limits()
