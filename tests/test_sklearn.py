import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxfda import flr, mslca, robust
from jaxfda.sklearn import CanonicalAnalysis, FunctionalRegression, RobustScatter
from tests import samples
from tests.oracles import assert_close


@parametrize_with_checks([FunctionalRegression(), RobustScatter(), CanonicalAnalysis()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_the_regression_in_a_grid_search():
    x, y = samples.curves()
    pipeline = make_pipeline(StandardScaler(with_std=False), FunctionalRegression())
    search = GridSearchCV(pipeline, {"functionalregression__n_components": [1, 5]}, cv=2).fit(x, y)
    assert_close(search.predict(x), flr.predict(flr.fit(x, y, n_components=5), x))
    model = search.best_estimator_[-1]
    assert_close(x @ model.coef_ + model.intercept_, model.predict(x))
    assert np.all(np.diff(model.predict_interval(x)) > 0)
    with pytest.raises(ValueError, match="robust=True needs"):
        FunctionalRegression(filter="ridge", robust=True).fit(x, y)


def test_named_blocks_in_a_pipeline():
    frame = pd.DataFrame(samples.rows(n_outliers=5), columns=list("abcd"))
    blocks = {"first": ["d", "a"], "second": ["b", "c"]}
    pipeline = make_pipeline(CanonicalAnalysis(blocks), LinearRegression()).fit(frame, frame.a)
    assert_close(
        pipeline[0].transform(frame), mslca.scores(mslca.fit(frame, blocks), frame)[..., 0]
    )
    assert pipeline[0].score(frame) > 0.3
    scatter = RobustScatter().fit(frame)
    assert_close(scatter.mahalanobis(frame), robust.s_estimate(frame).distances ** 2)
    np.testing.assert_array_equal(scatter.predict(frame) == -1, scatter.outliers_)


@pytest.mark.parametrize("total", [1e-3, 1, 10])
def test_sample_weights_of_any_sum_give_a_fit(total):
    (x, y), weights = samples.curves(), samples.counts() + 0.5
    model = FunctionalRegression().fit(x, y, total * weights / weights.sum())
    expected = flr.fit(x, y, weights=weights / weights.mean())
    assert_close(model.predict(x), flr.predict(expected, x))
    assert_close(model.result_.sigma, expected.sigma)
    assert FunctionalRegression().fit(x, y, weights).result_.n == weights.sum()


def test_prediction_intervals_cover_new_responses():
    def compute_coverage(seed, **options):
        model = FunctionalRegression().fit(*samples.curves(seed))
        x, y = samples.curves(100 + seed)
        lower, upper = model.predict_interval(x, **options).T
        return np.mean((lower <= y) & (y <= upper))

    assert 0.925 <= np.mean([compute_coverage(seed) for seed in range(40)]) <= 0.975
    assert compute_coverage(0, kind="mean") < 0.8


@pytest.mark.parametrize("estimator", [RobustScatter, CanonicalAnalysis])
def test_minimum_reaches_the_fit_and_is_global_in_an_older_pickle(estimator):
    for minimum in ("majority", "global"):
        result = estimator(minimum=minimum).fit(samples.rows()).result_
        assert getattr(result, "estimate", result).estimator.minimum == minimum
    stored = estimator()
    del stored.minimum
    assert stored.get_params()["minimum"] == "global"
