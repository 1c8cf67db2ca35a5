"""Influence functions, in closed form and by autodiff."""

from jaxfda.influence.derivatives import autodiff
from jaxfda.influence.formulas import closed_form
from jaxfda.influence.laws import Law, gaussian, radial, student_t
from jaxfda.influence.points import Cubature, cubature
from jaxfda.influence.result import Influence
from jaxfda.influence.slopes import RegressionInfluence, regression
from jaxfda.influence.statistics import (
    Comparison,
    Profile,
    compare,
    empirical,
    function,
    gross_error_sensitivity,
)

__all__ = [
    "Comparison",
    "Cubature",
    "Influence",
    "Law",
    "Profile",
    "RegressionInfluence",
    "autodiff",
    "closed_form",
    "compare",
    "cubature",
    "empirical",
    "function",
    "gaussian",
    "gross_error_sensitivity",
    "radial",
    "regression",
    "student_t",
]
