"""The canonical analysis paper's influence functions, against autodiff of the estimator."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import linalg

from jaxfda import influence, mslca, robust
from jaxfda.mslca.operator import same_block
from jaxfda.verify import printed
from jaxfda.verify.claims import Claim, Figures, Settings, exact, relative_error

SIZES = (2, 2, 1)
Q = sum(SIZES)


def scatter_of(kind: str) -> np.ndarray:
    """A "generic" scatter, the same with "identity" blocks, or that in "small" units."""
    factors = (
        np.sin(np.arange(1.0, Q * 7 + 1) ** 2).reshape(Q, 7) * np.linspace(0.3, 1.2, Q)[:, None]
    )
    generic = factors @ factors.T
    whitener = np.linalg.inv(linalg.sqrtm(generic * same_block(SIZES)))
    identity = whitener @ generic @ whitener
    return np.asarray({"generic": generic, "identity": identity, "small": 1e-4 * identity}[kind])


class _Case(NamedTuple):
    paper: printed.Theorems
    analysis: Any
    autodiff: Any
    closed_form: Any


@functools.lru_cache(maxsize=3)
def case_of(seed: int, kind: str) -> _Case:
    """Points inside and beyond the cut-off."""
    rng, scatter = np.random.default_rng(seed), scatter_of(kind)
    points = rng.multivariate_normal(np.zeros(Q), scatter, 400) * rng.uniform(0, 3, (400, 1))
    routes = (
        route(points, scatter, SIZES) for route in (influence.autodiff, influence.closed_form)
    )
    results = jax.device_get((mslca.from_scatter(scatter, SIZES), *routes))
    return _Case(printed.Theorems(points, scatter, SIZES), *results)


def psi_is_the_derivative(_: Settings) -> Figures:
    loss, t = robust.biweight(Q), np.linspace(0, 6, 200)
    truth = np.asarray(jax.jit(jax.vmap(jax.grad(loss.loss)))(t))
    return exact(
        relative_error(np.asarray(loss.psi(t)), truth),
        relative_error(printed.psi(t, loss.c), truth),
    )


def equation_7(settings: Settings) -> Figures:
    case = case_of(settings.seed, "generic")
    return exact(relative_error(case.paper.equation_7(), case.autodiff.scatter))


_PRINTED: dict[str, Callable[[printed.Theorems, Any], np.ndarray]] = {
    "operator": lambda paper, _: paper.theorem_3_1(),
    "eigenvalues": lambda paper, fit: paper.theorem_3_2_i(fit.eigenvectors),
    "directions": lambda paper, fit: paper.theorem_3_2_ii(fit.eigenvalues, fit.eigenvectors),
}


def _theorem(name: str, subject: str, field: str, kind: str, erratum: str | None) -> Claim:
    def compute(settings: Settings) -> Figures:
        case = case_of(settings.seed, kind)
        truth = getattr(case.autodiff, field)
        as_printed = relative_error(_PRINTED[field](case.paper, case.analysis), truth)
        corrected = relative_error(getattr(case.closed_form, field), truth)
        return exact(corrected, as_printed) if erratum else exact(as_printed)

    return Claim(
        f"mslca.{name}-{kind}", f"{subject}, {kind} blocks: relative error", compute, erratum
    )


def bound(settings: Settings) -> Figures:
    """T ignores units, but the bound shrinks with them."""
    cases = (case_of(settings.seed, kind) for kind in ("identity", "small"))
    ratios = [
        np.linalg.norm(c.autodiff.operator, 2, axis=(1, 2)).max() / c.paper.bound() for c in cases
    ]
    return Figures(ratios[0], 0, 1, ratios[1])


CLAIMS = [
    Claim(
        "mslca.psi", "ψ against the derivative of ξ: relative error", psi_is_the_derivative, "B1"
    ),
    Claim("mslca.eq7", "IF(V), generic blocks: relative error", equation_7),
    _theorem("thm3.1", "IF(T)", "operator", "identity", None),
    _theorem("thm3.1", "IF(T)", "operator", "generic", "B2"),
    _theorem("thm3.2i", "IF(ρ)", "eigenvalues", "identity", None),
    _theorem("thm3.2i", "IF(ρ)", "eigenvalues", "generic", "B2"),
    _theorem("thm3.2ii", "IF(α)", "directions", "identity", "B3"),
    _theorem("thm3.2ii", "IF(α)", "directions", "generic", "B2"),
    Claim("mslca.bound", "‖IF(T)‖ over its bound, at small and at identity blocks", bound, "B2"),
]
