"""The regression paper's limit theorems, against one simulation with σ = 1."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import stats

from jaxfda import flr, simulate
from jaxfda.verify.claims import STANDARD_ERRORS, Claim, Figures, Settings, law, mean

_N, _KEPT, _TERMS = 1000, 16, 24
_ORDERS = np.arange(1.0, _TERMS + 1)
_EIGENVALUES, _SLOPE = _ORDERS**-2, _ORDERS**-2.5
_SMOOTH_POINT = _ORDERS**-2
"""A curve x with ‖Γ^(−1/2)x‖ finite."""
_IS_KEPT = _ORDERS <= _KEPT
_RIDGE_SHRINKAGE = _IS_KEPT * _EIGENVALUES / (_EIGENVALUES + 0.1)
_QUANTILE = stats.norm.isf(0.025)


def _one_sample(key: Array) -> dict[str, Any]:
    # In these coordinates, the mean over the points is the Euclidean inner product.
    unit = np.sqrt(_TERMS)
    model = _N + 1, _EIGENVALUES, unit * np.eye(_TERMS), _SLOPE
    samples = [simulate.regression(key, *model, scores=law) for law in ("gaussian", "dependent")]

    def measure(x: Array, y: Array) -> dict[str, Array]:
        fit = flr.fit(x[:_N], y[:_N], n_components=_KEPT, intercept=False)
        new, curves = x[_N] / unit, jnp.stack([x[_N], unit * _SMOOTH_POINT])
        rho, kept = fit.coef / unit, fit.eigenfunctions[:, :_KEPT] / unit
        bounds = [flr.interval(fit, curves, method=method) for method in ("average", "leverage")]
        average, leverage = ((b.upper - b.estimate) / _QUANTILE for b in bounds)
        scores = x[:_N] / unit
        leading = _RIDGE_SHRINKAGE / _EIGENVALUES * ((y[:_N] - scores @ _SLOPE) @ scores) / _N
        return {
            "from_projected": (rho - _IS_KEPT * _SLOPE) @ new,
            "from_true": (rho - _SLOPE) @ new,
            "from_sample_projected": rho - kept @ (kept.T @ _SLOPE),
            "average_error": average[0],
            "leverage_errors": leverage,
            "ridge_term": leading @ new,
        }

    measured = jax.vmap(measure)(
        *(jnp.stack(parts) for parts in list(zip(*samples, strict=True))[:2])
    )
    return {name: values[0] for name, values in measured.items()} | {
        f"dependent_{name}": values[1] for name, values in measured.items()
    }


@functools.lru_cache(maxsize=1)
def _simulated(settings: Settings) -> dict[str, np.ndarray]:
    key = jax.random.key(settings.seed)
    return dict(
        jax.device_get(simulate.replicate(_one_sample, key, settings.replicates, progress=False))
    )


def _at_smooth_point(settings: Settings) -> np.ndarray:
    return np.asarray(_simulated(settings)["from_sample_projected"] @ _SMOOTH_POINT)


def _normal(name: str) -> Any:
    return lambda settings: law(np.sqrt(_N / _KEPT) * _simulated(settings)[name], stats.norm.cdf)


def _dependent(target: str, is_adaptive: bool = False) -> Callable[[Settings], Figures]:
    """The error from `target` under dependent scores, scaled by t̂, and as printed by sₙ or ŝₙσ̂."""

    def compute(settings: Settings) -> Figures:
        found = _simulated(settings)
        errors = found[f"dependent_{target}"]
        scale = found["dependent_average_error"] if is_adaptive else np.sqrt(_KEPT / _N)
        return law(
            errors / found["dependent_leverage_errors"][:, 0], stats.norm.cdf, errors / scale
        )

    return compute


def adaptive_prediction(settings: Settings) -> Figures:
    found = _simulated(settings)
    return law(found["from_projected"] / found["average_error"], stats.norm.cdf)


def fixed_point(settings: Settings) -> Figures:
    t = np.sqrt(np.sum(_IS_KEPT * _SMOOTH_POINT**2 / _EIGENVALUES))
    return law(np.sqrt(_N) * _at_smooth_point(settings) / t, stats.norm.cdf)


def adaptive_fixed_point(settings: Settings) -> Figures:
    return law(
        _at_smooth_point(settings) / _simulated(settings)["leverage_errors"][:, 1], stats.norm.cdf
    )


def parametric_rate(settings: Settings) -> Figures:
    """‖Γ^(−1/2)x‖² is Σj⁻² = π²/6, of which 16 terms hold 96%."""
    return mean(_N * _at_smooth_point(settings) ** 2 / (np.pi**2 / 6), 1, 0.04)


def _ridge_variance(settings: Settings, printed_scale: float) -> Figures:
    squares = _N * _simulated(settings)["ridge_term"] ** 2
    return mean(squares / np.sum(_RIDGE_SHRINKAGE**2), 1, 0, squares / printed_scale)


def risk(settings: Settings) -> Figures:
    squares = _simulated(settings)["from_true"] ** 2
    bias = np.sum(~_IS_KEPT * _EIGENVALUES * _SLOPE**2)
    return mean(squares / (_KEPT / _N + bias), 1, 0.03, squares / (np.sqrt(_KEPT) / _N + bias))


def coverage(settings: Settings) -> Figures:
    found = _simulated(settings)
    is_inside = np.abs(found["from_true"]) <= _QUANTILE * found["average_error"]
    return mean(is_inside, 0.95, 0.005, ~is_inside)


def no_single_scaling(settings: Settings) -> Figures:
    """The variance along eⱼ is σ²/(nλⱼ), so no one factor keeps all of them finite and positive."""
    count = _KEPT // 2
    variances = _simulated(settings)["from_sample_projected"][:, :count].var(axis=0)
    logs = np.log(_ORDERS[:count])
    error = np.sqrt(2 / settings.replicates / (count * logs.var()))
    return Figures(
        np.polyfit(logs, np.log(variances), 1)[0], 2, STANDARD_ERRORS * error + 0.02, None, error
    )


CLAIMS = [
    Claim("flr.thm4.1", "variance along eⱼ grows like j^this, for λⱼ = j⁻²", no_single_scaling),
    Claim("flr.thm4.2", "normal limit, independent scores: KS distance", _normal("from_projected")),
    Claim(
        "flr.thm4.2-dependent",
        "the same with dependent scores, by sₙ and by t̂",
        _dependent("from_projected"),
        "A4",
    ),
    Claim("flr.cor4.1", "normal limit about ⟨ρ, X⟩: KS distance", _normal("from_true")),
    Claim("flr.cor4.1-dependent", "the same with dependent scores", _dependent("from_true"), "A4"),
    Claim("flr.cor4.2", "normal limit with ŝₙ and σ̂: KS distance", adaptive_prediction),
    Claim(
        "flr.cor4.2-dependent",
        "the same with dependent scores",
        _dependent("from_projected", True),
        "A4",
    ),
    Claim("flr.thm4.3", "normal limit at a fixed x: KS distance", fixed_point),
    Claim("flr.cor4.3", "the same with t̂: KS distance", adaptive_fixed_point),
    Claim("flr.rem4.6", "√n rate: n × variance over ‖Γ^(−1/2)x‖²", parametric_rate),
    Claim(
        "flr.sn",
        "variance of √n⟨Rₙ, X⟩/sₙ for ridge",
        lambda s: _ridge_variance(s, _RIDGE_SHRINKAGE.sum()),
        "A2",
    ),
    Claim(
        "flr.lem6.8",
        "variance of the lemma's scaled term",
        lambda s: _ridge_variance(s, float(np.linalg.norm(_RIDGE_SHRINKAGE))),
        "A3",
    ),
    Claim("flr.eq8", "risk over its stated order", risk, "A3"),
    Claim("flr.eq7", "probability of the stated event", coverage, "A1"),
]
