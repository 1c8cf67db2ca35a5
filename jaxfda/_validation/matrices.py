"""Conversion of square and scatter matrices."""

import numpy as np
from jax import Array

from jaxfda._core.text import listing
from jaxfda._runtime.tracing import is_traced
from jaxfda._validation.arrays import as_array
from jaxfda._validation.frames import Data
from jaxfda.status import FitError, Status


def as_square(a: Data, name: str = "a") -> Array:
    matrices = as_array(a, name)
    if matrices.ndim < 2 or not matrices.shape[-1] == matrices.shape[-2] > 0:
        raise ValueError(f"{name} must have shape (..., q, q) with q ≥ 1, not {matrices.shape}")
    return matrices


def as_scatter(scatter: Data) -> Array:
    """One symmetric positive definite matrix. A traced one that isn't gives NaN later."""
    matrix = as_square(scatter, "scatter")
    if matrix.ndim != 2:
        raise ValueError(
            f"scatter must be one matrix, not {matrix.shape}; use jax.vmap for several"
        )
    if not is_traced(matrix):
        _check_positive_definite(np.asarray(matrix))
    return matrix


def _check_positive_definite(matrix: np.ndarray) -> None:
    if not np.isfinite(matrix).all():
        raise FitError("scatter holds non-finite values", Status.NON_FINITE)
    if (flat := np.flatnonzero(np.diag(matrix) <= 0)).size:
        message = f"scatter must be positive definite, but columns {listing(flat)} have no variance"
        raise FitError(message, Status.EXACT_FIT)
    scales = np.sqrt(np.diag(matrix))
    correlation = matrix / scales[:, None] / scales[None]
    if np.abs(correlation - correlation.T).max() > np.finfo(matrix.dtype).eps ** 0.25:
        raise ValueError("scatter must be symmetric")
    values, vectors = np.linalg.eigh(correlation)
    if values[0] <= np.finfo(matrix.dtype).eps * len(matrix):
        involved = listing(np.flatnonzero(np.abs(vectors[:, 0]) > 1e-3))
        message = (
            f"scatter must be positive definite, but is singular or negative in columns {involved}"
        )
        raise FitError(message, Status.EXACT_FIT)
