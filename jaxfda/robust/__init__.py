"""Robust location and scatter: the biweight S- and MM-estimators."""

from jaxfda.robust.loss import Biweight, biweight
from jaxfda.robust.refits import ScatterRefits, refit
from jaxfda.robust.scatter import ScatterFit, classical_estimate, mm_estimate, s_estimate

__all__ = [
    "Biweight",
    "ScatterFit",
    "ScatterRefits",
    "biweight",
    "classical_estimate",
    "mm_estimate",
    "refit",
    "s_estimate",
]
