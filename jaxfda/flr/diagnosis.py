"""Words for a regression that failed. This runs on the host, and only after a failure."""

import numpy as np
from jax import Array

from jaxfda._core.text import name_columns
from jaxfda._validation.weights import NO_DF, explain_input
from jaxfda.flr.data import Layout, Observations
from jaxfda.flr.regulariser import Regulariser
from jaxfda.robust.diagnosis import related_columns
from jaxfda.status import Status


def explain(
    status: Status, data: Observations, layout: Layout, regulariser: Regulariser, eigenvalues: Array
) -> str:
    weights = np.ones(len(data.x)) if data.weights is None else np.asarray(data.weights)
    if status == Status.RANK_DEFICIENT:
        spectrum = np.asarray(eigenvalues)
        covariates = np.asarray(data.covariates, float)[weights > 0]
        rounding = np.finfo(spectrum.dtype).eps ** 0.35
        if covariates.size and (related := related_columns(covariates, rounding)).size:
            names = name_columns(related, layout.covariates)
            return f"covariates {names} are constant or collinear; remove one"
        return _too_few_components(regulariser, spectrum)
    if status == Status.TOO_FEW_ROWS:
        if data.weights is not None and weights.sum() < np.count_nonzero(weights):
            return NO_DF
        return (
            f"too few rows: {np.count_nonzero(weights)} leave no degrees of freedom for this fit "
            "(a robust one needs twice as many as coefficients); use fewer components or covariates"
        )
    if status == Status.INVALID_OPTION:
        return "filter gave values that aren't finite at the kept eigenvalues"
    if status == Status.EXACT_FIT:
        return (
            "exact fit: most curves are identical, or most responses have no residual, "
            "so there is no scale to find outliers by; use the fit that isn't robust"
        )
    return explain_input(
        status,
        data.weights,
        data.row_labels,
        x=(data.x, layout.all_columns),
        y=(data.y, None),
        covariates=(data.covariates, layout.covariates),
    )


def _too_few_components(regulariser: Regulariser, spectrum: np.ndarray) -> str:
    rank = np.count_nonzero(spectrum)
    if not rank:
        return "the curves have rank 0: they don't vary, beyond the intercept and the covariates"
    if regulariser.threshold is not None:
        return (
            f"threshold {regulariser.threshold:.3g} keeps no component; "
            f"the largest eigenvalue is {spectrum[0]:.3g}"
        )
    advice = ", or use float64" if spectrum.dtype == np.float32 else ""
    return (
        f"{regulariser.n_components} components were asked for, but the curves have rank {rank}, "
        f"to the precision of {spectrum.dtype}; ask for at most {rank}{advice}"
    )
