"""Coordinates in which the bulk of the data is near the origin and of unit size.

Moments cancel badly anywhere else. A frame is a constant to autodiff: fits are equivariant, so
their derivatives don't depend on it.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxfda._core.numerics import epsilon
from jaxfda.linalg.cholesky import cholesky_pair, is_singular
from jaxfda.linalg.sweep import invert_lanes


class Frame(NamedTuple):
    """z = (x − origin) / units @ whitener."""

    origin: Array
    units: Array
    whitener: Array
    colouring: Array
    """The whitener's inverse."""

    def enter(self, x: Array) -> tuple[Array, Array]:
        """The rows in this frame, and the shrinkage of `standardise`."""
        z, shrinkage = standardise(x, self.origin, self.units)
        return z @ self.whitener, shrinkage

    def leave(self, location: Array, scatter: Array) -> tuple[Array, Array]:
        """Locations (B, q) and scatters (B, q, q) in the data's own coordinates."""
        back = self.colouring * self.units[None]
        scatter = jnp.einsum("bij,ik,jl->bkl", scatter, back, back)
        return self.origin[None] + location @ back, (scatter + scatter.mT) / 2

    def is_flat(self) -> Array:
        """Whether the frame's ellipsoid is singular, to rounding, in any units."""
        return is_singular(self.colouring.T, self.whitener.T)


def standardise(x: Array, origin: Array, units: Array) -> tuple[Array, Array]:
    """Standardised rows, and the factor by which each was drawn in to keep its square finite."""
    centred = x - origin[None]
    reach = units[None] / epsilon(x)
    shrinkage = (reach / jnp.abs(lax.stop_gradient(centred))).min(axis=1)
    shrinkage = jnp.clip(shrinkage, np.finfo(x.dtype).tiny, 1)
    return centred * shrinkage[:, None] / units[None], shrinkage


def frame_of_form(origin: Array, units: Array, form: Array) -> Frame:
    """The frame that makes a unit ball of a form (d, d, 1) in standardised coordinates."""
    root, inverse_root = cholesky_pair(form[1:, 1:, 0])
    centre = -(inverse_root @ form[1:, 0, 0]) @ inverse_root
    return Frame(origin + centre * units, units, root, inverse_root)


def frame_of_scatter(location: Array, scatter: Array) -> Frame:
    """The frame in which this location is 0 and this scatter is the identity."""
    location, scatter = lax.stop_gradient((location, scatter))
    units = jnp.sqrt(jnp.diag(scatter))
    root, inverse_root = cholesky_pair(scatter / units[:, None] / units[None])
    return Frame(location, units, inverse_root.T, root.T)


def ellipsoids_of(forms: Array) -> tuple[Array, Array, Array]:
    """For forms (d, d, L) equal to (z − m)ᵀS⁻¹(z − m): m (L, q), S (L, q, q) and log det S."""
    spread, log_det = invert_lanes(forms[1:, 1:], jnp.zeros_like(forms[0, 0]))
    return -(spread * forms[None, 1:, 0]).sum(axis=1).T, jnp.moveaxis(spread, -1, 0), -log_det


def unit_ball(q: int, dtype: jnp.dtype) -> Array:
    """The form (d, d, 1) of ‖z‖²."""
    return jnp.diag(jnp.arange(q + 1) > 0).astype(dtype)[..., None]
