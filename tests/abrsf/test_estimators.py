import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import lognorm
from sklearn.base import clone
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from sksurv.ensemble import RandomSurvivalForest
from sksurv.util import Surv

from abrsf import AsymmetricForestRegressor, AttentionSurvivalForest, armse
from abrsf.trees import LEAF
from tests.abrsf.samples import survival_sample


def curves(model, X):
    return model.predict_survival_function(X, return_array=True)


def hazards(model, X):
    return model.predict_cumulative_hazard_function(X, return_array=True)


@pytest.mark.parametrize(("tied", "missing"), [(False, 0), (True, 0), (True, 0.1)])
@pytest.mark.parametrize("bootstrap", [False, True])
def test_uniform_attention_reproduces_a_scikit_survival_forest(tied, missing, bootstrap):
    X, y = survival_sample(200, 0, missing, tied)
    theirs = RandomSurvivalForest(8, min_samples_leaf=5, bootstrap=bootstrap, random_state=0)
    ours = AttentionSurvivalForest(forest=theirs.fit(X, y), attention="uniform").fit(X, y)
    queries = survival_sample(50, 1, missing)[0]
    np.testing.assert_array_equal(ours.unique_times_, theirs.unique_times_)
    np.testing.assert_allclose(curves(ours, queries), curves(theirs, queries), atol=1e-5)
    np.testing.assert_allclose(hazards(ours, queries), hazards(theirs, queries), atol=1e-5)


def test_an_unfitted_forest_is_fitted_first_even_on_read_only_rows():
    X, y = survival_sample(200, missing=0.1)
    theirs = RandomSurvivalForest(3, random_state=0)
    expected = curves(clone(theirs).fit(X, y), X)
    X.flags.writeable = False
    ours = AttentionSurvivalForest(forest=theirs, attention="uniform").fit(X, y)
    np.testing.assert_allclose(curves(ours, X), expected, atol=1e-5)


def test_an_adopted_forest_needs_its_own_rows():
    X, y = survival_sample(200)
    theirs = RandomSurvivalForest(3, random_state=0).fit(X, y)
    with pytest.raises(ValueError, match="its own X and y"):
        AttentionSurvivalForest(forest=theirs).fit(X[:100], y[:100])


def test_a_known_distribution_is_recovered_under_censoring_that_biases_a_regression():
    random = np.random.default_rng(0)
    X = np.c_[random.integers(0, 3, 6000), random.normal(size=6000)]
    needed = np.exp(3 + X[:, 0] + 0.5 * random.normal(size=6000))
    cut = np.exp(2.6 + X[:, 0] + random.normal(size=6000))
    y = Surv.from_arrays(needed <= cut, np.minimum(needed, cut))
    assert y["event"].mean() < 0.4

    queries, levels = np.c_[np.arange(3), np.zeros(3)], [0.25, 0.5, 0.75]
    truth = lognorm(0.5, scale=np.exp(3 + queries[:, :1]))
    model = AttentionSurvivalForest(40, min_samples_leaf=300, random_state=0).fit(X, y)
    regression = RandomForestRegressor(20, min_samples_leaf=300, random_state=0).fit(X, y["time"])
    np.testing.assert_allclose(model.predict_quantiles(queries, levels), truth.ppf(levels), 0.12)
    # A curve that ends on a censoring stays level, so a far horizon would overstate the mean.
    for query, horizon in zip(queries, truth.ppf(0.95)[:, 0], strict=True):
        mean = np.minimum(needed[X[:, 0] == query[0]], horizon).mean()
        assert model.predict_restricted_mean([query], horizon) == pytest.approx(mean, rel=0.1)
    assert (regression.predict(queries) < 0.7 * truth.mean()[:, 0]).all()
    median = truth.median()[:, 0]
    remaining = truth.ppf(0.75)[:, 0] - median
    np.testing.assert_allclose(model.predict_remaining_time(queries, median), remaining, 0.25)


def test_a_quantile_that_the_curve_never_reaches_is_infinite():
    times = np.arange(1.0, 101)
    y = Surv.from_arrays(times <= 30, times)
    model = AttentionSurvivalForest(5, max_samples=1.0).fit(np.zeros((100, 1)), y)
    assert model.predict_quantiles([[0]], [0.2, 0.5]).tolist() == [[20, np.inf]]
    assert model.predict_remaining_time([[0]], [50]) == np.inf


def test_the_same_seed_gives_the_same_model_on_any_number_of_threads():
    X, y = survival_sample(1500, missing=0.1)
    one, *others = (
        curves(AttentionSurvivalForest(12, n_jobs=jobs, random_state=seed).fit(X, y), X)
        for jobs, seed in [(1, 0), (2, 0), (5, 0), (1, 1)]
    )
    assert [np.array_equal(one, other) for other in others] == [True, True, False]


@given(st.integers(1, 60), st.integers(0, 99), st.sampled_from([0, 0.5, 1]), st.floats(0, 1))
def test_any_sample_gives_falling_curves_and_finite_rising_hazards(rows, seed, missing, censored):
    X, y = survival_sample(rows, seed, missing, tied=True, censored=censored)
    model = AttentionSurvivalForest(3, min_samples_leaf=2, random_state=0).fit(X, y)
    found = curves(model, X)
    assert ((found >= 0) & (found <= 1)).all()
    assert (np.diff(found) <= 0).all()
    assert np.isfinite(hazards(model, X)).all()
    assert (np.diff(hazards(model, X), prepend=0) >= 0).all()


def test_one_trees_survival_is_the_product_over_its_hazards_steps():
    X, y = survival_sample(tied=True)
    model = AttentionSurvivalForest(1, attention=2.0, random_state=0).fit(X, y)
    steps = np.diff(hazards(model, X), prepend=0)
    np.testing.assert_allclose(np.cumprod(1 - steps, axis=1), curves(model, X), atol=1e-5)
    function = model.predict_cumulative_hazard_function(X[:1])[0]
    np.testing.assert_array_equal(function(model.unique_times_), hazards(model, X)[0])


@pytest.mark.parametrize("depth", [1, 3])
def test_depth_is_counted_as_scikit_survival_counts_it(depth):
    X, y = survival_sample(1000)
    shape = {"max_depth": depth, "min_samples_leaf": 3, "max_features": None, "random_state": 0}
    nodes = AttentionSurvivalForest(1, **shape).fit(X, y)._forest.trees.nodes
    theirs = RandomSurvivalForest(1, **shape).fit(X, y).estimators_[0].tree_

    def height(node):
        if node["feature"] == LEAF:
            return 0
        return 1 + max(height(child) for child in nodes[node["first"] :][:2])

    assert height(nodes[0]) == theirs.max_depth == depth


@pytest.mark.parametrize(
    ("max_samples", "rows"), [(1, 1), (np.int64(30), 30), (100, 100), (1.0, 100), (150, 150)]
)
def test_an_integer_max_samples_counts_rows_and_a_float_is_a_share(max_samples, rows):
    model = AttentionSurvivalForest(20, min_samples_leaf=200, max_samples=max_samples)
    trees = model.fit(*survival_sample(100))._forest.trees
    assert trees.nodes["size"].tolist() == [rows] * 20
    assert len(np.unique(trees.rows[:rows])) == min(rows, 100)


def test_a_tree_draws_a_bounded_sample():
    model = AttentionSurvivalForest(10, max_tree_rows=200, random_state=0)
    assert len(model.fit(*survival_sample(3000))._forest.trees.rows) == pytest.approx(2000, rel=0.1)


def test_identical_rows_are_thinned_but_keep_their_spread():
    y = Surv.from_arrays(np.ones(5000, bool), np.arange(1.0, 5001))
    model = AttentionSurvivalForest(4, max_leaf_rows=50, random_state=0).fit(np.ones((5000, 2)), y)
    assert model._forest.trees.largest_leaf == 50
    np.testing.assert_allclose(model.predict_quantiles([[1, 1]], [0.2, 0.8]), [[1000, 4000]], 0.1)


def test_the_survival_forest_works_in_pipelines_searches_and_pickles():
    X, y = survival_sample()
    frame = pd.DataFrame(X, columns=list("abcde"))
    pipeline = make_pipeline(StandardScaler(), AttentionSurvivalForest(10, random_state=0))
    grid = {"attentionsurvivalforest__min_samples_leaf": [10, 1000]}
    search = GridSearchCV(clone(pipeline), grid, cv=2).fit(frame, y)
    assert search.best_score_ > 0.8
    restored = pickle.loads(pickle.dumps(search.best_estimator_))
    function = restored.predict_survival_function(frame[:1])[0]
    np.testing.assert_array_equal(function(function.x), curves(search.best_estimator_, frame)[0])


def test_wrong_calls_say_what_is_wrong():
    X, y = survival_sample(50)
    with pytest.raises(NotFittedError):
        AttentionSurvivalForest().predict(X)
    with pytest.raises(ValueError, match="n_estimators"):
        AttentionSurvivalForest(0).fit(X, y)
    model = AttentionSurvivalForest(2).fit(X, y)
    with pytest.raises(ValueError, match="5 features"):
        model.predict(X[:, :2])
    with pytest.raises(ValueError, match="level"):
        model.predict_quantiles(X, [95])
    with pytest.raises(ValueError, match="characteristics="):
        model.predict_characteristics(X)


@pytest.mark.parametrize("method", ["arfwt", "arfbe"])
def test_a_fitted_weight_lowers_armse_on_new_rows(method):
    (X, y), (new_X, new_y) = survival_sample(1000), survival_sample(1000, 1)
    model = AsymmetricForestRegressor(20, method=method, random_state=0).fit(X, y["time"])
    plain = model.forest_.predict(new_X)
    np.testing.assert_allclose(model.predict(new_X, weight=1), plain)
    assert armse(new_y["time"], model.predict(new_X)) < armse(new_y["time"], plain)


def test_the_regressor_takes_a_data_frame_with_gaps():
    X, y = survival_sample(missing=0.1)
    model = AsymmetricForestRegressor(5, random_state=0)
    from_frame = clone(model).fit(pd.DataFrame(X), y["time"]).predict(pd.DataFrame(X))
    np.testing.assert_array_equal(from_frame, model.fit(X, y["time"]).predict(X))


def test_the_regressor_can_be_searched_by_armse():
    X, y = survival_sample()
    model = AsymmetricForestRegressor(10, method="arfbe", random_state=0)
    scoring = AsymmetricForestRegressor.negative_armse
    search = GridSearchCV(model, {"weight": [1.0, 1.3, 9.0]}, scoring=scoring, cv=2)
    assert search.fit(X, y["time"]).best_params_ == {"weight": 1.3}


@parametrize_with_checks([AsymmetricForestRegressor(5)])
def test_the_regressor_passes_scikit_learns_checks(estimator, check):
    check(estimator)
