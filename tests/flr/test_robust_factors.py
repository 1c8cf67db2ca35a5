"""The robust regression with factors, and its summary."""

import numpy as np
import pandas as pd
import pytest

from jaxfda import FitError, flr
from tests import samples
from tests.oracles import assert_close
from tests.samples import N, P

LEVELS = np.arange(N) % 8
DUMMIES = pd.DataFrame(np.eye(8)[LEVELS, 1:], columns=list("bcdefgh"))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("shift", [0, 3])
def test_a_balanced_factor_gives_a_fit_near_least_squares(seed, shift):
    x, y = samples.curves(seed)
    y = y + LEVELS
    fit = flr.robust_fit(x, y + shift * (np.arange(N) < 10), covariates=DUMMIES)
    clean = flr.fit(x, y, covariates=DUMMIES)
    gaps = flr.predict(fit, x, covariates=DUMMIES) - flr.predict(clean, x, covariates=DUMMIES)
    assert np.sqrt(np.mean(gaps**2)) < clean.sigma
    assert not shift or fit.outlying_responses[:10].all()


def test_a_level_whose_curves_are_all_outlying_is_named():
    x, y = samples.curves()
    x[LEVELS == 3] += 5 * np.sin(np.arange(P))
    with pytest.raises(
        FitError, match=r"covariates 'd' .* without the outlying curves, at rows 3,"
    ):
        flr.robust_fit(x, y, covariates=DUMMIES)


def test_the_summary_says_which_rows_each_error_is_for():
    x, y = samples.curves()
    y[:8] += 2
    fit = flr.robust_fit(x, y, covariates=DUMMIES)
    assert_close(fit.rmse, np.sqrt(np.mean((y - flr.predict(fit, x, covariates=DUMMIES)) ** 2)))
    lines = [line for line in str(fit).splitlines() if "RMSE" in line or " sd " in line]
    assert len(lines) == 3 and all(" rows" in line for line in lines)
    assert f"{float(fit.rmse):.4g}, of all rows" in str(fit)


def test_a_continuous_covariate_keeps_the_breakdown_point():
    (x, y), covariate = samples.curves(), samples.rows(q=1)
    is_outlier = np.arange(samples.N) < 0.35 * samples.N
    fit = flr.robust_fit(
        x, y + covariate[:, 0] + 2 * is_outlier, covariates=covariate, n_components=3
    )
    assert np.all(fit.outlying_responses[is_outlier])
    assert abs(fit.covariate_coef[0] - 1) < 0.03


def test_screening_rejects_a_large_tight_cluster_of_curves():
    x, is_outlier = samples.curves(n=200)[0], np.arange(200) < 80
    x[is_outlier] = x[is_outlier] / 3 + 30
    outliers = flr.components(x, 3, robust=True).outliers
    assert np.all(outliers[is_outlier]) and np.mean(outliers[~is_outlier]) < 0.1
