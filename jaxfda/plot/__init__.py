"""Pictures of results. They need the `plot` extra.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from jaxfda.plot.canonical import directions
from jaxfda.plot.distributions import qq
from jaxfda.plot.influence import influence_surface
from jaxfda.plot.outliers import distances
from jaxfda.plot.regression import predictions, slope, tuning
from jaxfda.plot.studies import study

__all__ = [
    "directions",
    "distances",
    "influence_surface",
    "predictions",
    "qq",
    "slope",
    "study",
    "tuning",
]
