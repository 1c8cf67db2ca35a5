"""The size and the power of the test of non-correlation."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import chi2

from benchmarks.studies.canonical_laws import (
    ELLIPTICAL_LAWS,
    INDEPENDENT_LAWS,
    describe_blocks,
    draw_correlated,
    draw_uncorrelated,
    get_law_code,
    get_law_name,
    make_scatter,
)
from benchmarks.studies.tables import format_mean, format_rate, run_cells
from jaxfda import mslca, simulate
from jaxfda.mslca.statistic import estimate_kappa
from jaxfda.verify import printed

ESTIMATORS = {"classical": "classical", "S": "s", "MM": "mm"}
PARTITIONS = {2: [(1, 1)], 5: [(2, 3), (1,) * 5], 10: [(5, 5), (2,) * 5], 20: [(10, 10), (2,) * 10]}


def compute_paper_pvalue(result):
    """Compute the paper's test, with its κ̂₀ corrected: an elliptical κ̂ and the plain χ² law."""
    fit = result.estimate
    shares = jnp.full(len(fit.distances), 1 / len(fit.distances))
    kappa = estimate_kappa(fit.distances, shares, fit.estimator, len(fit.location))
    return chi2.sf(result.statistic * result.kappa / kappa, result.df)


def run_size_sample(key, q, law):
    x = draw_uncorrelated(key, max(50, 10 * q), q, law)
    pvalues = {}
    for blocks in PARTITIONS[q]:
        result, name = mslca.test(x, blocks), describe_blocks(blocks)
        as_printed = result.statistic * result.kappa / printed.kappa0(jnp.linalg.norm(x, axis=1), q)
        pvalues[f"{name}, paper's κ̂₀"] = chi2.sf(as_printed, result.df)
        pvalues[f"{name}, paper"] = compute_paper_pvalue(result)
        pvalues[f"{name}, **default**"] = result.pvalue
    return pvalues


def tabulate_size(count):
    for q, partitions in PARTITIONS.items():
        design = {"q": [q], "law": list(map(get_law_code, ELLIPTICAL_LAWS))}
        cells = run_cells(run_size_sample, count, design)
        for name in map(describe_blocks, partitions):
            for test in ("paper's κ̂₀", "paper", "**default**"):
                rates = {
                    get_law_name(c["law"]): format_rate(s, f"{name}, {test}") for c, s in cells
                }
                yield {"blocks": name, "n": max(50, 10 * q), "test": test} | rates


def run_test_sample(key, n, blocks, estimator, scatter, law):
    result = mslca.test(draw_correlated(key, n, scatter, law), blocks, estimator=estimator)
    return {"paper": compute_paper_pvalue(result), "default": result.pvalue}


def tabulate_laws_of(count, n, blocks, estimators, cases):
    """Yield a row for each (law, correlation), with the paper's and the default test's rates."""
    rows = [{"law": law, "correlation": correlation} for law, correlation in cases]
    for name in estimators:
        shared = {"n": n, "blocks": blocks, "estimator": ESTIMATORS[name]}
        design = [
            shared | {"scatter": make_scatter(blocks, [correlation]), "law": get_law_code(law)}
            for law, correlation in cases
        ]
        for row, (_, summary) in zip(rows, run_cells(run_test_sample, count, design), strict=True):
            row |= {f"{name}: {test}": format_rate(summary, test) for test in ("paper", "default")}
    yield from rows


def tabulate_laws(count):
    cases = [(law, 0) for law in (*ELLIPTICAL_LAWS[:2], *INDEPENDENT_LAWS)] + [("Gaussian", 0.25)]
    return tabulate_laws_of(count, 250, (3, 3), ESTIMATORS, cases)


def tabulate_small_samples(count):
    cases = [("Gaussian", 0), ("t₃", 0), ("exponential", 0), ("Gaussian", 0.9)]
    return tabulate_laws_of(count, 25, (4, 4), ["S"], cases)


def run_power_sample(key, correlation, share, shift):
    scatter = jnp.eye(4).at[0, 3].set(correlation).at[3, 0].set(correlation)
    x = simulate.contaminate(simulate.elliptical(key, 100, scatter), share, shift=shift)
    return {name: mslca.test(x, (2, 2), estimator=e).pvalue for name, e in ESTIMATORS.items()}


def tabulate_power(count):
    outliers = [(0.0, np.zeros(4)), (0.1, np.full(4, 8.0)), (0.1, np.array([8.0, 0, 0, -8]))]
    design = [
        {"correlation": correlation, "share": share, "shift": shift}
        for share, shift in outliers
        for correlation in (0.0, 0.35)
    ]
    for cell, summary in run_cells(run_power_sample, count, design):
        name = f"10% at {tuple(map(int, cell['shift']))}" if cell["share"] else "none"
        rates = {estimator: format_rate(summary, estimator) for estimator in ESTIMATORS}
        yield {"outliers": name, "correlation": cell["correlation"]} | rates


def run_cluster_sample(key, n, q, estimator, minimum, share, distance, spread):
    """The cluster is shifted equally in all columns, which correlates the blocks."""
    x = simulate.elliptical(key, n, np.eye(q))
    x = simulate.contaminate(x, share, shift=distance / np.sqrt(q), scale=spread)
    result = mslca.test(x, (q // 2, q // 2), estimator=estimator, minimum=minimum)
    flagged = jnp.mean(result.estimate.outliers, where=jnp.arange(n) < jnp.round(share * n))
    return {"pvalue": result.pvalue, "is_flagged": flagged > 0.5}


CLUSTERS = {
    (100, 10, "S"): [(0.3, 20.0, 1.0), (0.4, 100.0, 1.0)],
    (120, 12, "S"): [
        *[(0.1, distance, 1.0) for distance in (4.0, 5.0, 7.0, 10.0)],
        (0.3, 10.0, 1.0),
        (0.3, 20.0, 1.0),
        (0.4, 100.0, 1.0),
    ],
    (200, 20, "S"): [
        (0.1, 9.0, 1.0),
        (0.1, 13.0, 1 / 3),
        (0.2, 20.0, 1.0),
        (0.4, 100.0, 1 / 3),
    ],
    (60, 6, "MM"): [(0.1, 5.0, 1.0), (0.1, 7.0, 1.0), (0.3, 20.0, 3.0), (0.4, 20.0, 1.0)],
}
"""For each (n, q, estimator), the clusters' shares, distances and spreads."""


def tabulate_clusters(count):
    for (n, q, name), clusters in CLUSTERS.items():
        rows = [dict(zip(("share", "distance", "spread"), c, strict=True)) for c in clusters]
        shared = {"n": n, "q": q, "estimator": ESTIMATORS[name]}
        results = {
            minimum: run_cells(
                run_cluster_sample, count, [shared | {"minimum": minimum} | row for row in rows]
            )
            for minimum in ("global", "majority")
        }
        for index, row in enumerate(rows):
            figures = {factor: f"{value:.3g}" for factor, value in row.items()}
            for minimum, cells in results.items():
                figures[f"{minimum}: flagged"] = format_mean(cells[index][1], "is_flagged")
                figures[f"{minimum}: size"] = format_rate(cells[index][1], "pvalue")
            yield {"n": n, "q": q, "estimator": name} | figures


def run_flip_sample(key, law):
    data_key, flip_key = jax.random.split(key)
    x = draw_uncorrelated(data_key, 50, 4, law)
    return {
        "39 sign flips": mslca.test(x, (1, 1, 2), n_resamples=39, key=flip_key).pvalue,
        "any pair, by Holm": mslca.test(x, (1, 1, 2), key=flip_key).pairs.adjusted.min(),
    }


def tabulate_flips(count):
    cells = run_cells(run_flip_sample, count, {"law": list(map(get_law_code, ELLIPTICAL_LAWS))})
    for test in ("39 sign flips", "any pair, by Holm"):
        yield {"test": test} | {get_law_name(c["law"]): format_rate(s, test) for c, s in cells}
