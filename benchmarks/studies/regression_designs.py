"""The simulated designs of the regression's studies, and the outputs that those share."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.studies.tables import estimate_quantile
from jaxfda import simulate

N_TERMS, N_NEW = 60, 10
ORDERS = np.arange(1.0, N_TERMS + 1)
SPECTRA = {
    "j^−1.2": ORDERS**-1.2,
    "j^−2": ORDERS**-2.0,
    "j^−2.5": ORDERS**-2.5,
    "e^(−j/2)": np.exp((1 - ORDERS) / 2),
}
BASIS = np.asarray(simulate.cosine_basis(N_TERMS, N_TERMS))
LAWS = [(law, varies) for law in ("gaussian", "t", "dependent") for varies in (False, True)]


class Design(NamedTuple):
    """Curves with a linear response.

    Attributes:
        slope: The a of ρⱼ = j^−a, or a tuple of the components that share the signal equally.
        signal: The standard deviation of the mean, over that of the noise.
    """

    n: int
    spectrum: str
    slope: float | tuple[int, ...]
    scores: str = "gaussian"
    varying_noise: bool = False
    signal: float = 2.0

    @property
    def coefficients(self):
        eigenvalues = SPECTRA[self.spectrum]
        if isinstance(self.slope, tuple):
            slope = np.isin(ORDERS, self.slope) / np.sqrt(eigenvalues)
        else:
            slope = ORDERS**-self.slope
        return slope * self.signal / np.sqrt(eigenvalues @ slope**2)

    def draw(self, key, basis=BASIS):
        """Draw a training sample and new rows, each with curves, responses and means."""
        samplers = [
            functools.partial(_draw_rows, n=self.n + N_NEW, scores=law, varying_noise=varies)
            for law, varies in LAWS
        ]
        # The law is an array, so that all designs of one size share a compiled program.
        law = jnp.asarray(np.array([LAWS.index((self.scores, self.varying_noise))]))[0]
        rows = jax.lax.switch(law, samplers, key, SPECTRA[self.spectrum], basis, self.coefficients)
        return tuple(
            jax.tree.map(lambda a, part=part: a[part], rows)
            for part in (slice(self.n), slice(self.n, None))
        )

    @property
    def columns(self):
        is_listed = isinstance(self.slope, tuple)
        return {
            "n": self.n,
            "λⱼ": self.spectrum,
            "ρⱼ": f"at j = {', '.join(map(str, self.slope))}"
            if is_listed
            else f"j^−{self.slope:g}",
            "scores": self.scores,
            "noise": "varying" if self.varying_noise else "constant",
            "signal": f"{self.signal:g}",
        }


def _draw_rows(key, eigenvalues, basis, slope, n, **options):
    return simulate.regression(key, n, eigenvalues, basis, slope, **options)


def compute_coverage(bounds, truth, reduce=jnp.mean):
    """Compute the share of the intervals that hold the truth, or NaN if they failed."""
    is_inside = (bounds.lower <= truth) & (truth <= bounds.upper)
    return reduce(jnp.where(bounds.status == 0, is_inside, jnp.nan))


def score_interval(name, bounds, truth):
    """Return the outputs that `format_mean` and `format_width` read under `name`."""
    return {
        name: compute_coverage(bounds, truth),
        f"{name} width": (bounds.upper - bounds.lower).mean(),
        f"{name} error": jnp.abs(bounds.estimate - truth),
    }


def compute_width(summary, name):
    """Compute the mean width over that of the narrowest constant-width interval that covers 95%."""
    return summary.mean[f"{name} width"] / (2 * estimate_quantile(summary, f"{name} error", 0.95))


def format_width(summary, name):
    return f"{compute_width(summary, name):.2f}"


def list_cells(designs):
    """Turn designs into the cells of a study with the one factor `design`."""
    return [{"design": design} for design in designs]
