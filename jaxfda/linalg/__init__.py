"""Batched symmetric eigendecomposition and matrix functions, differentiable at ties."""

from jaxfda.linalg.eigen import eigh
from jaxfda.linalg.functions import matrix_function

__all__ = ["eigh", "matrix_function"]
