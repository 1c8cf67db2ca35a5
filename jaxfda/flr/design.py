"""A weighted sample of embedded curves, reduced to uncorrelated features.

The features are the constant, the whitened covariates, and the principal scores of what those
leave of the curves. Every estimator here is then one gain for each feature.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import safe_divide, safe_sqrt, singular_below
from jaxfda._core.results import Record, first_failure
from jaxfda._runtime.xla_workarounds import add_optimization_barrier, transposed
from jaxfda._validation.weights import centre
from jaxfda.flr.space import split
from jaxfda.flr.spectrum import decompose, noise_floor, null_covariance
from jaxfda.linalg.cholesky import cholesky_pair
from jaxfda.status import Status


class Embedded(NamedTuple):
    """Rows ready for a design."""

    z: Array
    magnitudes: Array
    """See `Space.magnitudes`."""
    covariates: Array
    y: Array


class Transform(Record):
    """The affine map from embedded curves and covariates to features."""

    constant: Array
    """1 with an intercept, else 0."""
    curve_mean: Array
    covariate_mean: Array
    whitener: Array
    loadings: Array
    """The curves regressed on the whitened covariates."""
    projection: Array
    """From embedded curves to scores."""

    @property
    def n_fixed(self) -> int:
        """The number of features that are never shrunk."""
        return 1 + len(self.whitener)

    def features(self, z: Array, covariates: Array) -> Array:
        whitened = (covariates - self.covariate_mean[None]) @ self.whitener
        scores = (z - self.curve_mean[None] - whitened @ self.loadings) @ self.projection
        return jnp.column_stack([jnp.broadcast_to(self.constant, len(z)), whitened, scores])


class Regressors(Record):
    """A sample's features: all that the variance of a prediction needs."""

    transform: Transform
    shares: Array
    features: Array
    eigenvalues: Array
    clusters: Array | None

    def cluster_sums(self, values: Array) -> Array:
        """Rows (n, ...) summed by cluster, in n places of which the last are zero."""
        assert self.clusters is not None
        return jax.ops.segment_sum(values, self.clusters, len(values))

    @property
    def scores(self) -> Array:
        return self.features[:, self.transform.n_fixed :]

    @property
    def rank(self) -> Array:
        return jnp.count_nonzero(self.eigenvalues)

    @property
    def fixed_df(self) -> Array:
        return self.transform.constant + len(self.transform.whitener)

    def with_fixed(self, gains: Array) -> Array:
        """Gains of the components, preceded by a 1 for each fixed feature."""
        return jnp.concatenate([jnp.ones(self.transform.n_fixed, gains.dtype), gains])


class Design(Regressors):
    """Regressors, with their eigenvectors and the response in their terms."""

    coupling: Array
    basis: Array
    """The orthonormal eigenvectors, before `balance` is undone."""
    balance: Array
    fixed: Array
    """The response's coefficients on the fixed features."""
    remainder: Array
    """What they leave of the response."""
    cross: Array
    """⟨Δ, eⱼ⟩."""
    null_cross: Array
    """The part of Δ outside the eigenvectors' span: zero, but not its derivative."""
    null_moment: Array
    """Γ/λ₁ within that null space, times `null_cross`: zero, but not its second derivative."""
    covariate_status: Array


def build_design(
    rows: Embedded,
    shares: Array,
    widths: tuple[int, ...],
    intercept: bool,
    count: int | None = None,
) -> Design:
    """With `count`, only that many components."""
    dtype = rows.z.dtype

    def centred(values: Array) -> tuple[Array, Array]:
        return centre(values, shares) if intercept else (jnp.zeros_like(values[0]), values)

    curve_mean, z = centred(rows.z)
    covariate_mean, covariates = centred(rows.covariates)
    level, y = centred(rows.y[:, None])
    weights = _balance(z, shares, widths, shares @ rows.magnitudes)
    balance = jnp.repeat(weights, np.array(widths))

    whitener, covariate_status = whiten(covariates, shares, covariate_mean)
    whitened = covariates @ whitener
    loadings, effects = (whitened.T * shares[None]) @ z, (shares * y[:, 0]) @ whitened
    z, remainder = (z - whitened @ loadings) * balance[None], y[:, 0] - whitened @ effects

    rounding = lax.stop_gradient(shares @ rows.magnitudes @ weights**2)
    eigenvalues, basis, coupling = decompose(z, shares, rounding, count)
    # Stored by component, as the eigenvectors are and as cross-validation reads them.
    scores = add_optimization_barrier(basis.T @ z.T).T
    constant = jnp.array(intercept, dtype)
    cross = scores.T @ (shares * remainder)
    null_cross = (shares * remainder) @ z - basis @ cross
    # Exactly zero, or the product rule would magnify its rounding.
    null_cross -= lax.stop_gradient(null_cross)
    unitless = z * lax.stop_gradient(safe_divide(1.0, jnp.sqrt(eigenvalues[0])))
    if len(z) < z.shape[1]:
        cross += _cross_correction(scores, shares, remainder, safe_divide(cross, eigenvalues))
    return Design(
        transform=Transform(
            constant,
            curve_mean,
            covariate_mean,
            whitener,
            loadings,
            transposed(basis.T * balance[None]),
        ),
        shares=shares,
        features=jnp.column_stack([jnp.broadcast_to(constant, len(z)), whitened, scores]),
        eigenvalues=eigenvalues,
        clusters=None,
        coupling=coupling,
        basis=basis,
        balance=balance,
        fixed=jnp.concatenate([level, effects]),
        remainder=remainder,
        cross=cross,
        null_cross=null_cross,
        null_moment=null_covariance(unitless, shares, basis, null_cross[:, None])[:, 0],
        covariate_status=covariate_status,
    )


def _cross_correction(scores: Array, shares: Array, y: Array, coordinates: Array) -> Array:
    """One step of iterative refinement, which is zero but for rounding.

    A wide sample's small components hold traces of its large ones, which a strong signal magnifies.
    Each is corrected only for those before it, since a filter may drop the ones after.
    """
    weighted = scores.T * shares[None]
    return lax.stop_gradient(weighted @ y - jnp.tril(weighted @ scores) @ coordinates)


def _balance(z: Array, shares: Array, widths: tuple[int, ...], magnitudes: Array) -> Array:
    """Factors that give each of several curves a total variance of one, whatever its units."""
    if len(widths) == 1:
        return jnp.ones(1, z.dtype)
    variances = jnp.stack([shares @ (curve**2).sum(axis=1) for curve in split(z, widths)])
    varies = variances > noise_floor(magnitudes, variances)
    return safe_divide(1.0, safe_sqrt(jnp.where(varies, variances, 0)))


def whiten(covariates: Array, shares: Array, mean: Array | float = 0.0) -> tuple[Array, Array]:
    """The matrix that makes covariates orthonormal, and a status that says if there is none.

    `mean` is what was subtracted from them, which bounds their precision.
    """
    count = covariates.shape[1]
    if not count:
        return jnp.zeros((0, 0), covariates.dtype), jnp.int32(Status.OK)
    covariance = (covariates.T * shares[None]) @ covariates
    root, inverse_root = cholesky_pair(covariance)
    variances = jnp.diag(covariance)
    lost = singular_below(covariance.dtype) * variances + noise_floor(mean**2, variances)
    return inverse_root.T, first_failure(
        (~jnp.isfinite(lost).all(), Status.IMPRECISE),
        (~jnp.all(jnp.diag(root) ** 2 > lost), Status.RANK_DEFICIENT),
    )
