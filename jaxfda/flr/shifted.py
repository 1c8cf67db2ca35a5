"""The ridge and Tikhonov slopes of many resamples, as Re (Γ + s)⁻¹Δ for a shift s.

The rows come rotated to the full sample's eigenvectors, so its eigenvalues precondition every
resample. Each answer is checked, and the caller redoes exactly those that fail.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxfda._core.numerics import epsilon
from jaxfda.flr.covariances import TOLERANCE_EXPONENT, Covariances
from jaxfda.flr.regulariser import Regulariser
from jaxfda.linalg.conjugate import conjugate_gradients

_MAX_STEPS = 200
"""By then, a full decomposition would have been about as quick."""


class Shifted(NamedTuple):
    """The shortcut for a filter with a `shift`. `eigenvalues` are always the full sample's."""

    direction: complex

    @property
    def n_vectors(self) -> int:
        return 8

    def may_solve(self, eigenvalues: Array, regulariser: Regulariser) -> Array:
        """Whether the shift is large enough for a residual to vouch for an answer."""
        is_large: Array = regulariser.root > epsilon(eigenvalues) ** 0.7 * eigenvalues[0]
        return is_large

    def solve(
        self, covariances: Covariances, eigenvalues: Array, regulariser: Regulariser
    ) -> tuple[Array, Array]:
        """The slopes (L, d), and whether each can be trusted."""
        eps, root = epsilon(eigenvalues), jnp.asarray(regulariser.root, eigenvalues.dtype)
        shift = self.direction * jnp.ones_like(root)
        # In units of the root and of Δ, no square overflows.
        size = jnp.abs(covariances.cross).max(axis=1, keepdims=True)
        targets = (covariances.cross / size).astype(shift.dtype)

        def apply(vectors: Array) -> Array:
            images = covariances.apply(vectors.real) / root
            if jnp.iscomplexobj(vectors):
                images = lax.complex(images, covariances.apply(vectors.imag) / root)
            return images + shift * vectors

        def is_within(tolerance: float, solutions: Array, residuals: Array) -> Array:
            """No eigenvalue of the operator is smaller than 1, so the residual bounds the error."""
            squares = residuals.real**2 + residuals.imag**2
            return squares.sum(axis=1) <= tolerance**2 * (solutions.real**2).sum(axis=1)

        tolerance = eps**TOLERANCE_EXPONENT
        solutions = conjugate_gradients(
            apply,
            targets,
            1 / (jnp.maximum(eigenvalues, 0) / root + shift),
            functools.partial(is_within, tolerance / 2),
            _MAX_STEPS,
        )
        variance = covariances.variances.sum(axis=1)
        varies = variance > covariances.least_variance + eps**0.5 * covariances.mean_square
        is_accurate = is_within(tolerance, solutions, targets - apply(solutions))
        return solutions.real * (size / root), varies & is_accurate
