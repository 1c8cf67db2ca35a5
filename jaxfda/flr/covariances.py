"""The covariance operators of many resamples, never formed.

All resamples share the rows, so applying every operator to a vector of its own is two matrix
products for the whole chunk.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxfda._runtime.xla_workarounds import add_optimization_barrier, transposed
from jaxfda.flr.design import Embedded, whiten
from jaxfda.flr.spectrum import noise_floor

TOLERANCE_EXPONENT = 0.55
"""A slope from these operators is trusted if its relative error is below eps to this power."""


class SharedRows(NamedTuple):
    """The rows, laid out once for all chunks."""

    fixed: Array
    """The constant, if any, and the covariates (n, c)."""
    whole: Array
    """The curves, then those (n, d + c)."""
    columns: Array
    """`whole`, transposed."""
    squares: Array
    """Those of the curves (d, n)."""
    y: Array
    magnitudes: Array

    @classmethod
    def of(cls, rows: Embedded, intercept: bool) -> Self:
        fixed = jnp.column_stack([jnp.ones_like(rows.y)] * intercept + [rows.covariates])
        whole = jnp.hstack([rows.z, fixed])
        columns = transposed(whole)
        squares = columns[: rows.z.shape[1]] ** 2
        return cls(fixed, whole, columns, squares, rows.y, rows.magnitudes[:, 0])


class Covariances:
    """Γ and Δ − offset for shares (L, n), of what the fixed columns leave of the rows."""

    def __init__(self, rows: SharedRows, shares: Array, offset: Array | None) -> None:
        self._rows, self._shares = rows, transposed(shares)
        whitener, self.fixed_status = jax.vmap(whiten, (None, 0))(rows.fixed, shares)
        weighted = jnp.einsum("lcw,nc->lwn", whitener, rows.fixed) * shares[:, None]
        loadings = add_optimization_barrier(weighted @ rows.whole)[..., : len(rows.squares)]
        # The curves and the response, regressed on the fixed columns.
        self._curve_effects = whitener @ loadings
        self._effects = jnp.einsum("lcw,lw->lc", whitener, weighted @ rows.y)

        cross = self._weigh(rows.y[:, None] - rows.fixed @ self._effects.T)
        self.cross = cross if offset is None else cross - offset[None]
        second_moments = transposed(_product(rows.squares, self._shares))
        self.variances = second_moments - jnp.einsum("lwd,lwd->ld", loadings, loadings)
        self.mean_square = second_moments.sum(axis=1)
        self.least_variance = 100 * noise_floor(shares @ rows.magnitudes, self.mean_square)

    def apply(self, vectors: Array) -> Array:
        """Γv for vectors (L, d)."""
        coefficients = jnp.hstack([vectors, -self._explained(vectors)])
        return self._weigh(_product(self._rows.whole, transposed(coefficients)))

    def fixed_coefficients(self, slope: Array) -> Array:
        """Those (L, c) of the fits with these slopes (L, d)."""
        return self._effects - self._explained(slope)

    def _explained(self, vectors: Array) -> Array:
        return jnp.einsum("lcd,ld->lc", self._curve_effects, vectors)

    def _weigh(self, values: Array) -> Array:
        """The mean product (L, d) of the curves and of values (n, L)."""
        products = transposed(_product(self._rows.columns, self._shares * values))
        with_curves, with_fixed = jnp.split(products, self._curve_effects.shape[2:], axis=1)
        # Zero but for rounding. Projecting both sides leaves its error at second order.
        return with_curves - jnp.einsum("lcd,lc->ld", self._curve_effects, with_fixed)


def _product(large: Array, lanes: Array) -> Array:
    """XLA is quickest with the large factor first, and nothing fused into the product."""
    product: Array = add_optimization_barrier(large @ add_optimization_barrier(lanes))
    return product
