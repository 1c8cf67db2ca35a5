"""The check that a cubature's directions are enough for a statistic.

An elliptical law is the same after a rotation of its whitened coordinates. So a result that
changes under that rotation comes from the cubature, and not from the law.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxfda._core.numerics import epsilon
from jaxfda._core.results import first_failure
from jaxfda._runtime.compiling import kernel
from jaxfda.linalg.cholesky import cholesky_pair
from jaxfda.status import Status

TOO_COARSE = (
    "the cubature is too coarse for this statistic: a rotated copy of it gives another result. "
    "It is exact only for polynomials of degree 5 in the direction. Pass a large sample from "
    "simulate.elliptical as data; or, if only the variance needs more, use influence.function"
)
_TOLERANCE_EXPONENT = 1 / 3
"""Of the machine epsilon: well above the error of an iterated fit's derivative."""


@kernel()
def rotate_cubature(points: Array, weights: Array) -> Array:
    """The same rule, in a generic orientation. Its own moments give the law's centre and shape."""
    shares, q = weights / weights.sum(), points.shape[1]
    centre = shares @ points
    centred = points - centre[None]
    root, inverse_root = cholesky_pair((centred.T * shares[None]) @ centred)
    rotation, _ = np.linalg.qr(np.sin(np.arange(1.0, q * q + 1) ** 2).reshape(q, q))
    return centre[None] + centred @ (inverse_root.T @ rotation.astype(points.dtype) @ root.T)


def compare_rotations(first: tuple[Any, Any], second: tuple[Any, Any]) -> Array:
    """`IMPRECISE` if two pairs of a value and a figure in the value's units differ, else `OK`."""

    def measure(value: Array, figure: Array, other_value: Array, other_figure: Array) -> Array:
        change = _find_largest(value - other_value) + _find_largest(figure - other_figure)
        return jnp.stack([change, _find_largest(value) + _find_largest(figure)])

    changes, sizes = jnp.stack(jax.tree.leaves(jax.tree.map(measure, *first, *second))).T
    tolerance = epsilon(sizes) ** _TOLERANCE_EXPONENT
    # An output that is zero but for rounding has no size of its own.
    differs = changes > tolerance * (sizes + tolerance * sizes.max())
    return first_failure((differs.any(), Status.IMPRECISE))


def _find_largest(values: Array) -> Array:
    return jnp.nanmax(jnp.abs(values), initial=0)
