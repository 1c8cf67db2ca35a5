"""The regression paper's claims that need no simulation."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

from jaxfda import flr, linalg
from jaxfda.flr.filters import Filter
from jaxfda.verify.claims import Claim, Figures, Settings, exact, relative_error

_EIGENVALUES = np.arange(1.0, 9) ** -2
_KEPT = 3
_THRESHOLD = (_EIGENVALUES[_KEPT - 1] + _EIGENVALUES[_KEPT]) / 2
_ALPHA = 0.05
_LARGE_N = 1e8


def _filters(root: float) -> list[Filter]:
    """The five filters, each with the α that acts at the eigenvalue `root`."""
    powers = [flr.PowerRidge(root, 2), flr.PowerTikhonov(root**3, 2)]
    return [flr.Truncation(), flr.Ridge(root), flr.Tikhonov(root**2), *powers]


def _on_support(f: Callable[[Array], Array], threshold: float) -> tuple[np.ndarray, np.ndarray]:
    points = np.geomspace(threshold, 2, 400)
    return points, np.asarray(f(jnp.asarray(points)))


def decreasing(_: Settings) -> Figures:
    def largest_rise(threshold: float) -> float:
        logs = (np.log(_on_support(f, threshold)[1]) for f in _filters(0.01))
        return max(0.0, *(np.diff(values).max() for values in logs))

    return exact(largest_rise(0.02), largest_rise(0.001))


def _largest_shrinkage(rate: float) -> float:
    """sup |x f(x) − 1| for cₙ = n^(−1/4), with α acting at the eigenvalue cₙ/n^rate."""
    threshold = _LARGE_N**-0.25
    supports = (_on_support(f, threshold) for f in _filters(threshold / _LARGE_N**rate))
    return max(float(np.abs(x * values - 1).max()) for x, values in supports)


def differentiable(_: Settings) -> Figures:
    x, step = jnp.asarray(np.geomspace(0.02, 2, 400)), 1e-7
    slopes = (
        (jax.jvp(f, (x,), (x**0,))[1], (f(x + step) - f(x - step)) / (2 * step))
        for f in _filters(0.01)
    )
    return exact(max(relative_error(a, np.asarray(b)) for a, b in slopes), tolerance=1e-6)


def _operator(settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """A covariance operator with the eigenvalues j⁻², and its eigenvectors."""
    vectors = np.linalg.qr(np.random.default_rng(settings.seed).normal(size=(8, 8)))[0]
    return vectors * _EIGENVALUES @ vectors.T, vectors


def _projector_and_inverse(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = (part[..., -_KEPT:] for part in np.linalg.eigh(covariance))
    return vectors @ vectors.T, vectors / (values + _ALPHA) @ vectors.T


def decomposition(settings: Settings) -> Figures:
    rng, (gamma, _) = np.random.default_rng(settings.seed), _operator(settings)
    x, noise, rho = (
        rng.multivariate_normal(np.zeros(8), gamma, 100),
        rng.normal(size=100),
        rng.normal(size=8),
    )
    # Without a grid ⟨f, g⟩ is a mean, so √p turns coordinates into curves.
    fit = flr.fit(
        x * 8**0.5, x @ rho + noise, filter=flr.Ridge(_ALPHA), n_components=_KEPT, intercept=False
    )
    gamma_n, u = x.T @ x / 100, x.T @ noise / 100
    (pi, dagger), (pi_n, dagger_n) = map(_projector_and_inverse, (gamma, gamma_n))
    terms = (
        (dagger_n @ gamma_n - pi_n) @ rho + (dagger_n - dagger) @ u + dagger @ u + (pi_n - pi) @ rho
    )
    return exact(relative_error(terms, np.asarray(fit.coef) / 8**0.5 - pi @ rho))


def _contour_error(settings: Settings, f: Callable[..., np.ndarray]) -> float:
    """The integral of (z − Γ)⁻¹f(z) round the kept eigenvalues, against the truncated f(Γ)."""
    gamma, turns = _operator(settings)[0], np.exp(2j * np.pi * np.arange(64) / 64)
    integral = np.zeros_like(gamma, complex)
    for centre, gap in zip(_EIGENVALUES[:_KEPT], -np.diff(_EIGENVALUES), strict=False):
        for step in gap / 2 * turns:
            integral += (
                np.linalg.inv((centre + step) * np.eye(8) - gamma) * f(centre + step) * step / 64
            )
    truth = linalg.matrix_function(lambda x: jnp.where(x >= _THRESHOLD, f(x), 0), gamma)
    return relative_error(integral, np.asarray(truth))


def projector_term(settings: Settings) -> Figures:
    gamma, vectors = _operator(settings)
    change = np.random.default_rng(settings.seed + 1).normal(size=(8, 8))
    change += change.T

    def projector(a: Array) -> Array:
        return linalg.matrix_function(lambda x: jnp.where(x >= _THRESHOLD, 1.0, 0.0), a)

    derivative = np.asarray(jax.jvp(projector, (gamma,), (vectors @ change @ vectors.T,))[1])
    truth = (vectors.T @ derivative @ vectors)[:_KEPT, _KEPT:]
    kept, dropped = _EIGENVALUES[:_KEPT, None], _EIGENVALUES[None, _KEPT:]
    corner = change[:_KEPT, _KEPT:]
    return exact(
        *(relative_error(corner / gaps, truth) for gaps in (kept - dropped, dropped - kept))
    )


def empty_proposition(_: Settings) -> Figures:
    """The sum over ‖ρ‖², for ⟨ρ, eⱼ⟩² = j^(−1−γ). Remark 4.7 has it diverge when β + γ < 1."""
    orders = np.arange(1.0, 1e6)

    def ratio(beta: float, gamma: float) -> float:
        return float(np.average(orders ** (1 - beta), weights=orders ** (-1 - gamma)))

    largest = max(ratio(beta, gamma) for beta in (1.01, 1.5, 3) for gamma in (-0.9, 0.1, 2))
    return Figures(largest, 0, 1, ratio(1.5, -0.9), printed_expected=np.inf)


def overlooked_bias(_: Settings) -> Figures:
    """√n/sₙ times the root of Σ λⱼρⱼ² over j > k, for λⱼ = j⁻², ρⱼ = j^−2.5 and k = 1,000."""
    k = 1000.0
    corrected, printed = (np.sqrt(k**power / k * special.zeta(7, k + 1)) for power in (6, 10))
    return exact(corrected, printed, tolerance=0.05)


CLAIMS = [
    Claim(
        "flr.F1", "filters decrease above cₙ (Tikhonov: above √α): largest rise", decreasing, "F1"
    ),
    Claim(
        "flr.F2",
        "sup |x f(x) − 1| vanishes",
        lambda _: exact(_largest_shrinkage(0.4), tolerance=1e-2),
    ),
    Claim("flr.F3", "f′ exists: autodiff against differences", differentiable),
    Claim(
        "flr.H3",
        "√n sup |x f(x) − 1| vanishes",
        lambda _: exact(_LARGE_N**0.5 * _largest_shrinkage(0.9), tolerance=1e-2),
    ),
    Claim("flr.eq9", "ρ̂ − Πρ = T + S + R + Y: relative error", decomposition),
    Claim(
        "flr.eq10",
        "Π as a contour integral: relative error",
        lambda s: exact(_contour_error(s, lambda z: z**0)),
    ),
    Claim(
        "flr.eq11",
        "Γ† as a contour integral: relative error",
        lambda s: exact(_contour_error(s, lambda z: 1 / (z + _ALPHA))),
    ),
    Claim("flr.projector", "first-order term of Π̂ − Π: relative error", projector_term, "A5"),
    Claim(
        "flr.prop4.1",
        "the sum that should diverge, over ‖ρ‖²",
        empty_proposition,
        "A6",
    ),
    Claim("flr.cor4.1-bias", "scaled bias, at n = k¹⁰ and at n = k⁶", overlooked_bias, "A7"),
]
