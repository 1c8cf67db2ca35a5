"""Samplers, resampling weights, and the runner for simulation studies."""

from jaxfda.simulate.replicates import replicate
from jaxfda.simulate.resampling import bootstrap_weights
from jaxfda.simulate.runner import Interrupted
from jaxfda.simulate.samplers import (
    RegressionSample,
    contaminate,
    cosine_basis,
    curves,
    elliptical,
    exponential_spectrum,
    polynomial_spectrum,
    regression,
)
from jaxfda.simulate.studies import run_study
from jaxfda.simulate.study_result import StudyResult
from jaxfda.simulate.summaries import Summary, summarize

__all__ = [
    "Interrupted",
    "RegressionSample",
    "StudyResult",
    "Summary",
    "bootstrap_weights",
    "contaminate",
    "cosine_basis",
    "curves",
    "elliptical",
    "exponential_spectrum",
    "polynomial_spectrum",
    "regression",
    "replicate",
    "run_study",
    "summarize",
]
