"""The coverage and width of the regression's intervals."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.studies.regression_designs import (
    BASIS,
    N_NEW,
    N_TERMS,
    SPECTRA,
    Design,
    compute_coverage,
    format_width,
    list_cells,
    score_interval,
)
from benchmarks.studies.tables import QUANTILE_EDGES, format_mean, run_cells
from jaxfda import flr, simulate

DESIGNS = [
    Design(100, "j^−1.2", 0.6),
    Design(100, "j^−2.5", 2, signal=1),
    Design(100, "j^−2.5", 0.6, "dependent", True),
    Design(100, "e^(−j/2)", 1, "t", True, signal=3),
    Design(200, "j^−1.2", 2, "dependent", True),
    Design(200, "j^−1.2", 0.6, "t", signal=1),
    Design(200, "j^−2.5", 1, varying_noise=True),
    Design(200, "e^(−j/2)", 0.6, "dependent"),
    Design(500, "j^−1.2", 0.6, varying_noise=True),
    Design(500, "j^−2.5", 2, "dependent", True),
    Design(500, "e^(−j/2)", 2),
]
LATE_DESIGNS = [
    Design(100, "j^−2", (20,), signal=0.5),
    Design(100, "j^−2", (30,), signal=0.5),
    Design(100, "j^−2", (30,), signal=1),
    Design(100, "j^−1.2", (25,), "t", signal=0.7),
    Design(100, "j^−2.5", (15,), "dependent", True, signal=0.7),
    Design(200, "j^−2.5", (40,), signal=0.4),
    Design(100, "j^−2.5", (1, 25), signal=0.8),
    Design(100, "j^−2.5", 2, signal=0.5),
    Design(100, "j^−2.5", 2, signal=0),
]
POINT_COUNT = 365
FINE_BASIS = np.asarray(simulate.cosine_basis(POINT_COUNT, N_TERMS))


def compute_papers_interval(fixed_fit, x_new, **options):
    """Compute the paper's interval (7), on a fit whose k is given."""
    return flr.interval(fixed_fit, x_new, method="average", **options)


def score_intervals(key, design):
    (x, y, _), new = design.draw(key)
    fit, ridge = flr.fit(x, y), flr.fit(x, y, filter=flr.Ridge())
    fixed = flr.fit(x, y, n_components=fit.n_components)
    return score_interval("default", flr.interval(fit, new.x), new.mean) | {
        "paper's (7)": compute_coverage(compute_papers_interval(fixed, new.x), new.mean),
        "sandwich at k": compute_coverage(flr.interval(fixed, new.x), new.mean),
        "tuned ridge": compute_coverage(flr.interval(ridge, new.x), new.mean),
        "new response": compute_coverage(flr.interval(fit, new.x, kind="response"), new.y),
    }


def tabulate_intervals(count, designs=DESIGNS):
    for cell, summary in run_cells(score_intervals, count, list_cells(designs), QUANTILE_EDGES):
        yield cell["design"].columns | {
            "paper's (7)": format_mean(summary, "paper's (7)"),
            "sandwich at k": format_mean(summary, "sandwich at k"),
            "**default**": format_mean(summary, "default"),
            "width": format_width(summary, "default"),
            "tuned ridge": format_mean(summary, "tuned ridge"),
            "new response": format_mean(summary, "new response"),
        }


def tabulate_late_signal(count):
    return tabulate_intervals(count, LATE_DESIGNS)


def score_both_kinds(fit, fixed, x_new, new):
    """Score the default intervals and the paper's, for the mean and for a new response."""
    outputs = {}
    for kind, truth in {"mean": new.mean, "response": new.y}.items():
        outputs |= score_interval(kind, flr.interval(fit, x_new, kind=kind), truth)
        papers = compute_papers_interval(fixed, x_new, kind=kind)
        outputs[f"paper's {kind}"] = compute_coverage(papers, truth)
    return outputs


def format_both_kinds(summary):
    columns = {}
    for kind in ("mean", "response"):
        columns |= {
            f"{kind}: paper's": format_mean(summary, f"paper's {kind}"),
            f"{kind}: **default**": format_mean(summary, kind),
            f"{kind}: width": format_width(summary, kind),
        }
    return columns


def draw_noisy(key, design, point_noise):
    """Draw curves on a fine grid, with white noise that the response doesn't depend on."""
    data_key, noise_key = jax.random.split(key)
    sample, new = design.draw(data_key, FINE_BASIS)
    noise = point_noise * jax.random.normal(noise_key, (design.n + N_NEW, POINT_COUNT))
    return sample.x + noise[: design.n], sample.y, new.x + noise[design.n :], new


def score_noisy_curves(key, design, point_noise):
    x, y, x_new, new = draw_noisy(key, design, point_noise)
    fit = flr.fit(x, y)
    eigenvalues = SPECTRA[design.spectrum]
    reliability = eigenvalues / (eigenvalues + point_noise**2 / POINT_COUNT)
    given_noisy = x_new @ FINE_BASIS @ (design.coefficients * reliability) / POINT_COUNT
    outputs = score_both_kinds(fit, flr.fit(x, y, n_components=fit.n_components), x_new, new)
    return outputs | {"given": compute_coverage(flr.interval(fit, x_new), given_noisy)}


def tabulate_noisy_curves(count):
    cells = [
        {"design": Design(n, "j^−2", 1.5, signal=signal), "point_noise": point_noise}
        for n in (28, 100)
        for signal, point_noise in [(2, 1.0), (5, 2.0), (10, 1.0)]
    ]
    for cell, summary in run_cells(score_noisy_curves, count, cells, QUANTILE_EDGES):
        design = cell["design"]
        yield (
            {"n": design.n, "signal": design.signal, "point noise": f"{cell['point_noise']:g}"}
            | format_both_kinds(summary)
            | {"mean given the noisy curve": format_mean(summary, "given")}
        )


def score_copies(key, weight, scan_count, scan_noise):
    """Score a sample of 40 curves, each with this weight and scanned this many times."""
    data_key, scan_key = jax.random.split(key)
    x, y, x_new, new = draw_noisy(data_key, Design(40, "j^−2", 1, signal=5), 0.1)
    x, y = x.repeat(scan_count, axis=0), y.repeat(scan_count)
    x += scan_noise * jax.random.normal(scan_key, x.shape)
    options = {"weights": jnp.full(len(y), weight)}
    fit = flr.fit(x, y, **options)
    fixed = flr.fit(x, y, n_components=fit.n_components, **options)
    return score_both_kinds(fit, fixed, x_new, new) | {"k": fit.n_components}


def tabulate_copies(count):
    levels = [(1.0, 1, 0.0), (2.0, 1, 0.0), (10.0, 1, 0.0), (1.0, 2, 0.001), (1.0, 2, 0.05)]
    names = "weight", "scan_count", "scan_noise"
    cells = [dict(zip(names, row, strict=True)) for row in levels]
    for cell, summary in run_cells(score_copies, count, cells, QUANTILE_EDGES):
        yield (
            {name.replace("_", " "): f"{value:g}" for name, value in cell.items()}
            | {"mean k": f"{summary.mean['k']:.1f}"}
            | format_both_kinds(summary)
        )


def score_bootstrap(key, design, scheme):
    data_key, resample_key = jax.random.split(key)
    (x, y, _), new = design.draw(data_key)
    resampled = flr.bootstrap(resample_key, x, y, n_resamples=199, scheme=scheme)
    # The intervals' own fit holds zeros beyond the components that the band is for.
    used = resampled.fit.eigenfunctions * (resampled.fit.inference.richer.gains > 0)
    projected = used @ (BASIS @ design.coefficients @ used) / N_TERMS
    together = flr.bootstrap_interval(resampled, new.x, simultaneous=True)
    return {
        "pointwise": compute_coverage(flr.bootstrap_interval(resampled, new.x), new.mean),
        f"{N_NEW} curves at once": compute_coverage(together, new.mean, jnp.min),
        "slope band": compute_coverage(flr.slope_band(resampled), projected, jnp.min),
    }


def tabulate_bootstraps(count):
    design = {
        "design": [Design(150, "j^−2.5", 1), Design(150, "j^−2.5", 1, "dependent", True)],
        "scheme": ["wild", "residual", "pairs"],
    }
    names = "pointwise", f"{N_NEW} curves at once", "slope band"
    for cell, summary in run_cells(score_bootstrap, count, design):
        rates = {name: format_mean(summary, name) for name in names}
        yield cell["design"].columns | {"scheme": cell["scheme"]} | rates
