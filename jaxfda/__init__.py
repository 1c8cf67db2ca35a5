"""Functional linear regression and robust multiple-set canonical analysis in JAX.

Importing this package turns on `jax_enable_x64`, unless the environment sets `JAX_ENABLE_X64`.
"""

import os

import jax

from jaxfda import flr, influence, linalg, mslca, robust, simulate
from jaxfda.status import FitError, Status

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

__all__ = ["FitError", "Status", "flr", "influence", "linalg", "mslca", "robust", "simulate"]
