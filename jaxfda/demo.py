"""The factorial studies that `python -m jaxfda` runs, one for each method."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda import flr, mslca, simulate

DEFAULT_REPLICATES = 2000


def simulate_coverage(key: Array, n: int, decay: float, noise: float) -> dict[str, Array]:
    """Whether two intervals cover the mean at a new curve, with k chosen by cross-validation."""
    spectrum = simulate.polynomial_spectrum(30, decay)
    model = spectrum, simulate.cosine_basis(30, 30), simulate.polynomial_spectrum(30, 1.0)
    x, y, mean = simulate.regression(key, n + 1, *model, noise=noise, varying_noise=True)
    tuned = flr.fit(x[:n], y[:n])
    fixed = flr.fit(x[:n], y[:n], n_components=tuned.n_components)

    def check_coverage(bounds: flr.Interval) -> Array:
        is_covered = (bounds.lower <= mean[n]) & (mean[n] <= bounds.upper)
        return jnp.where(bounds.status == 0, is_covered, jnp.nan)

    return {
        "default interval": check_coverage(flr.interval(tuned, x[n])),
        "paper's interval": check_coverage(flr.interval(fixed, x[n], method="average")),
    }


def simulate_test(key: Array, estimator: str, df: float, outliers: float) -> dict[str, Array]:
    """The p-value of the test of non-correlation, for two uncorrelated blocks of three columns."""
    x = simulate.contaminate(simulate.elliptical(key, 200, np.eye(6), df=df), outliers, shift=6)
    return {"p-value": mslca.test(x, (3, 3), estimator=estimator).pvalue}


_STUDIES: dict[str, tuple[str, Any, dict[str, Any]]] = {
    "coverage": (
        "Coverage of 95% intervals for the mean, with eigenvalues j^−decay and varying noise",
        simulate_coverage,
        {"design": {"n": [100, 200], "decay": [1.2, 2.5], "noise": [0.5, 1.0]}},
    ),
    "size": (
        "False rejections at 5%, for 200 rows of a t law with a fraction of shifted outliers",
        simulate_test,
        {
            "design": {"estimator": ["classical", "s"], "df": [5, np.inf], "outliers": [0, 0.05]},
            "edges": [0.05],
        },
    ),
}


def run_studies(replicate_count: int, checkpoint_directory: Path | None) -> Iterator[str]:
    """Run each study, and yield its table."""
    for name, (title, fn, options) in _STUDIES.items():
        checkpoint = checkpoint_directory and checkpoint_directory / f"{name}.json"
        study = simulate.run_study(
            fn, jax.random.key(0), replicate_count, checkpoint=checkpoint, progress=True, **options
        )
        yield f"{title}\n{study}\n"
