"""The canonical analysis paper's formulas as it prints them, mistakes included, in NumPy.

They exist to be checked. No estimator uses them. Points x are rows (m, q).
"""

import numpy as np
from jax import Array
from scipy import integrate, stats

from jaxfda.mslca.operator import Sizes, same_block
from jaxfda.robust import biweight


def psi(t: np.ndarray, c: float) -> np.ndarray:
    """The derivative of the loss, as printed."""
    return np.asarray(np.maximum(1 - t**2 / c**2, 0) ** 2)


def beta3(q: int) -> float:
    """At the Gaussian, where h′ = −h/2."""
    c = biweight(q).c
    integral = integrate.quad(lambda r: r * psi(r, c) * r**3 * stats.chi.pdf(r, q), 0, c)[0]
    return float(-2 / (q + 2) * integral)


def kappa0(norms: np.ndarray | Array, q: int) -> Array:
    """Equation (6), over the last axis of the norms ‖X‖, with the right ψ."""
    return -2 / beta3(q) / (q + 1) * (biweight(q).weight(norms) * norms**4).mean(axis=-1)


class Theorems:
    """The influence functions and limits at the points x, with the right ψ."""

    def __init__(self, x: np.ndarray, scatter: np.ndarray, sizes: Sizes) -> None:
        self.x, self.scatter, self.sizes, self.q = x, scatter, sizes, len(scatter)
        self.loss = biweight(self.q)
        self.outer = x[:, :, None] * x[:, None]
        self.squares = (x @ np.linalg.inv(scatter) * x).sum(axis=1)[:, None, None]
        slack = np.maximum(1 - self.squares / self.loss.c**2, 0)
        self.weight = slack**2
        self.excess_loss = self.loss.c**2 / 6 * (1 - slack**3) - self.loss.b0
        self.factor = self.q / self.loss.gamma1 * self.weight
        self.within = self.outer * same_block(sizes)
        product = self.within @ (scatter * ~same_block(sizes))
        self.lambda_ = self.outer - self.within - (product + product.mT) / 2

    def equation_7(self) -> np.ndarray:
        size = 2 / self.loss.gamma2 * self.excess_loss * self.scatter
        return np.asarray(size + self.factor * (self.outer - self.squares / self.q * self.scatter))

    def theorem_3_1(self) -> np.ndarray:
        return np.asarray(self.factor * self.lambda_)

    def theorem_3_2_i(self, beta: np.ndarray) -> np.ndarray:
        between = self.scatter * ~same_block(self.sizes)
        forms = beta.T @ (self.outer - self.within - self.within @ between) @ beta
        return np.asarray(self.factor[:, 0] * np.diagonal(forms, axis1=1, axis2=2))

    def theorem_3_2_ii(self, rho: np.ndarray, beta: np.ndarray) -> np.ndarray:
        gaps = rho[None] - rho[:, None] + np.diag(np.full(self.q, np.inf))
        turning = beta @ (beta.T @ self.lambda_ @ beta / gaps)
        along = np.diagonal(beta.T @ self.within @ beta, axis1=1, axis2=2)[:, None]
        lambda_j = turning - (self.within @ beta + (along - 2) * beta) / 2
        h = 2 / self.loss.gamma2 * self.excess_loss + self.factor * (1 - self.squares / self.q)
        return np.asarray(self.factor * lambda_j - h * beta)

    def bound(self) -> float:
        k, norm = len(self.sizes), np.linalg.norm(self.scatter, 2)
        return float(k * self.q / self.loss.gamma1 * (k - 1) * (norm + 1) * self.loss.c**2 * norm)

    def lemma_1(self) -> np.ndarray:
        """With the β₁ = −γ₂/q that the paper leaves undefined."""
        q, beta1, third = self.q, -self.loss.gamma2 / self.q, beta3(self.q)
        size = self.excess_loss / (q * beta1) - self.weight * self.squares / third
        return np.asarray(-2 * q / third * self.weight * self.outer - 2 * size * self.scatter)

    def theorem_4_1(self) -> np.ndarray:
        return np.asarray(-2 * self.q / beta3(self.q) * self.weight * self.lambda_)
