"""Multiple-set linear canonical analysis, on a robust or the classical scatter."""

from jaxfda.mslca.dimensions import DimensionTest, test_dimensions
from jaxfda.mslca.fitting import Analysis, fit, from_scatter, scores
from jaxfda.mslca.resampling import Bootstrap, bootstrap
from jaxfda.mslca.significance import CorrelationTest, PairTests, test
from jaxfda.mslca.uncertainty import StandardErrors, bootstrap_interval, standard_errors

__all__ = [
    "Analysis",
    "Bootstrap",
    "CorrelationTest",
    "DimensionTest",
    "PairTests",
    "StandardErrors",
    "bootstrap",
    "bootstrap_interval",
    "fit",
    "from_scatter",
    "scores",
    "standard_errors",
    "test",
    "test_dimensions",
]
