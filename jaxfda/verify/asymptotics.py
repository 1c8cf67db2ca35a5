"""The canonical analysis paper's limiting covariances and its test, against simulation."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxfda import influence, mslca, robust, simulate
from jaxfda.mslca.statistic import estimate_kappa
from jaxfda.verify import printed
from jaxfda.verify.claims import Claim, Figures, Settings, law, mean
from jaxfda.verify.sensitivity import SIZES, Q, scatter_of

_N = 400
_UNITS = 0.5
"""The null sample's standard deviation: ‖X‖ is then not the Mahalanobis distance."""


def _spherical_scatter(key: Array) -> Array:
    return robust.s_estimate(simulate.elliptical(key, _N, np.eye(Q)), minimum="global").scatter


@functools.lru_cache(maxsize=1)
def _spherical_scatters(settings: Settings) -> np.ndarray:
    key = jax.random.key(settings.seed)
    return np.asarray(
        simulate.replicate(_spherical_scatter, key, settings.replicates, progress=False)
    )


def _scatters(settings: Settings, kind: str) -> np.ndarray:
    """The estimator is affine equivariant, so one simulation serves every V."""
    root = np.linalg.cholesky(scatter_of(kind))
    return np.asarray(root @ _spherical_scatters(settings) @ root.T)


@jax.jit
@jax.vmap
def _operators(scatter: Array) -> Array:
    return mslca.from_scatter(scatter, SIZES).operator


def _covariance(
    estimates: np.ndarray, kind: str, *limits: Callable[[np.ndarray], np.ndarray]
) -> Figures:
    """The relative distance of n cov(estimates) from the covariance of each limit of X."""
    points, weights = map(
        np.asarray, influence.cubature(scatter_of(kind), breaks=(robust.biweight(Q).c,))
    )
    flat = np.sqrt(_N) * (estimates - estimates.mean(axis=0)).reshape(len(estimates), -1)
    simulated, size = flat.T @ flat / len(flat), np.linalg.norm(flat.T @ flat / len(flat))
    values = (limit(points).reshape(len(points), -1) for limit in limits)
    corrected, *as_printed = (
        float(np.linalg.norm(z.T * weights @ z - simulated) / size) for z in values
    )
    error = np.sqrt(((flat**2).sum(axis=1) ** 2).mean() - size**2) / np.sqrt(len(flat)) / size
    # The error is the distance's own expected size, of which it rarely reaches 2.5 times.
    return Figures(corrected, 0, 2.5 * error + 0.04, as_printed[0] if as_printed else None, error)


def lemma_1(settings: Settings) -> Figures:
    scatter = scatter_of("generic")
    return _covariance(
        _scatters(settings, "generic"),
        "generic",
        lambda x: printed.Theorems(x, scatter, SIZES).lemma_1(),
    )


def _theorem_4_1(kind: str, settings: Settings) -> Figures:
    scatter = scatter_of(kind)

    def as_printed(x: np.ndarray) -> np.ndarray:
        return printed.Theorems(x, scatter, SIZES).theorem_4_1()

    def corrected(x: np.ndarray) -> np.ndarray:
        return np.asarray(influence.closed_form(x, scatter, SIZES).operator)

    limits = (as_printed,) if kind == "identity" else (corrected, as_printed)
    return _covariance(np.asarray(_operators(_scatters(settings, kind))), kind, *limits)


def _null_test(key: Array) -> dict[str, Array]:
    x = simulate.elliptical(key, _N, _UNITS**2 * np.eye(2))
    fit, norms = robust.s_estimate(x, minimum="global"), jnp.linalg.norm(x, axis=1)
    shares = jnp.full(_N, 1 / _N)
    return {
        "nS": _N * fit.scatter[0, 1] ** 2 / (fit.scatter[0, 0] * fit.scatter[1, 1]),
        "kappa": estimate_kappa(fit.distances, shares, fit.estimator, 2),
        "by_norms": estimate_kappa(norms, shares, fit.estimator, 2),
        "norms": norms,
    }


@functools.lru_cache(maxsize=1)
def _null_statistics(settings: Settings) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The corrected and the printed statistic, for each version of κ."""
    key = jax.random.key(settings.seed)
    found = jax.device_get(simulate.replicate(_null_test, key, settings.replicates, progress=False))
    kappas = {
        "kappa": (robust.biweight(2).kappa, printed.kappa0(found["norms"].ravel() / _UNITS, 2)),
        "kappa-hat": (found["kappa"], printed.kappa0(found["norms"], 2)),
        "norm": (found["kappa"], found["by_norms"]),
    }
    return {
        name: (found["nS"] / right, found["nS"] / np.asarray(wrong))
        for name, (right, wrong) in kappas.items()
    }


def _size(version: str, settings: Settings) -> Figures:
    corrected, as_printed = (
        x > stats.chi2.isf(0.05, 1) for x in _null_statistics(settings)[version]
    )
    return mean(corrected, 0.05, 0.005, as_printed)


def _law(version: str, settings: Settings) -> Figures:
    corrected, as_printed = _null_statistics(settings)[version]
    return law(corrected, stats.chi2(1).cdf, as_printed)


_bind = functools.partial
CLAIMS = [
    Claim("mslca.lem1", "covariance of V̂, with β₁ = −γ₂/q: relative distance", lemma_1),
    Claim(
        "mslca.thm4.1-identity",
        "covariance of T̂, identity blocks: relative distance",
        _bind(_theorem_4_1, "identity"),
    ),
    Claim(
        "mslca.thm4.1-generic",
        "covariance of T̂, generic blocks: relative distance",
        _bind(_theorem_4_1, "generic"),
        "B2",
    ),
    Claim("mslca.thm4.2-size", "size at 5% with κ, q = 2", _bind(_size, "kappa"), "B4"),
    Claim("mslca.thm4.2-law", "χ² limit with κ: KS distance", _bind(_law, "kappa"), "B4"),
    Claim("mslca.thm4.2-hat-size", "size at 5% with κ̂, q = 2", _bind(_size, "kappa-hat"), "B5"),
    Claim("mslca.thm4.2-hat-law", "χ² limit with κ̂: KS distance", _bind(_law, "kappa-hat"), "B5"),
    Claim(
        "mslca.thm4.2-norm",
        "size with the right κ̂, from ‖X‖ and from the distances",
        _bind(_size, "norm"),
        "B5",
    ),
]
