"""Functional linear regression by spectral filters (Cardot, Mas and Sarda)."""

from jaxfda._core.intervals import Interval
from jaxfda.flr.bands import bootstrap_interval, slope_band
from jaxfda.flr.covariates import CovariateTest, test_covariates
from jaxfda.flr.filters import PowerRidge, PowerTikhonov, Ridge, Tikhonov, Truncation
from jaxfda.flr.fitting import Fit, LinearFit, fit
from jaxfda.flr.prediction import interval, predict
from jaxfda.flr.principal import Components, components
from jaxfda.flr.refits import Refits, refit
from jaxfda.flr.resampling import Bootstrap, bootstrap
from jaxfda.flr.resistant import RobustFit, robust_fit
from jaxfda.flr.significance import EffectTest, test
from jaxfda.flr.tuning import Path

__all__ = [
    "Bootstrap",
    "Components",
    "CovariateTest",
    "EffectTest",
    "Fit",
    "Interval",
    "LinearFit",
    "Path",
    "PowerRidge",
    "PowerTikhonov",
    "Refits",
    "Ridge",
    "RobustFit",
    "Tikhonov",
    "Truncation",
    "bootstrap",
    "bootstrap_interval",
    "components",
    "fit",
    "interval",
    "predict",
    "refit",
    "robust_fit",
    "slope_band",
    "test",
    "test_covariates",
]
