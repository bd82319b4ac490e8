"""`sample_weight` in AttentionSurvivalForest."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sksurv.ensemble import RandomSurvivalForest
from sksurv.tree import SurvivalTree
from sksurv.util import Surv

from abrsf import AttentionSurvivalForest
from tests.abrsf.samples import survival_sample


def curves(model, X):
    return model.predict_survival_function(X, return_array=True)


def small_forest(**options):
    return AttentionSurvivalForest(5, random_state=0, **options)


@pytest.mark.parametrize("max_samples", [1.0, 0.5, 120])
def test_a_leafs_curve_is_scikit_survivals_weighted_one(max_samples):
    y = survival_sample(200, tied=True)[1]
    X = np.zeros((200, 1))
    weights = np.where(y["time"] > 8, 5.0, 1.0)
    theirs = curves(SurvivalTree().fit(X, y, weights), X[:1])
    model = AttentionSurvivalForest(200, max_samples=max_samples, random_state=0)
    np.testing.assert_allclose(curves(model.fit(X, y, weights), X[:1]), theirs, atol=0.02)
    assert np.abs(curves(model.fit(X, y), X[:1]) - theirs).max() > 0.2


def test_splits_and_attention_follow_the_heavy_rows():
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 2))
    cause = random.integers(2, size=2000)
    y = Surv.from_arrays(np.ones(2000, bool), np.exp(X[np.arange(2000), cause]))
    for heavy in 0, 1:
        model = small_forest(max_depth=1, max_features=None, max_samples=1.0)
        trees = model.fit(X, y, np.where(cause == heavy, 20, 1))._forest.trees
        assert (trees.nodes["feature"][trees.roots] == heavy).all()
        assert model.key_weights_.argmax() == heavy


def test_rows_of_weight_zero_count_for_nothing():
    X, y = survival_sample()
    weights = np.random.default_rng(0).integers(0, 3, 400)
    weights[-100:] = 0
    kept = np.flatnonzero(weights)
    whole = small_forest().fit(X, y, weights, characteristics=X)
    part = small_forest().fit(X[kept], y[kept], weights[kept], characteristics=X[kept])
    np.testing.assert_array_equal(curves(whole, X), curves(part, X))
    np.testing.assert_array_equal(whole.predict_asymmetric(X), part.predict_asymmetric(X))
    np.testing.assert_array_equal(whole.predict_characteristics(X), part.predict_characteristics(X))
    np.testing.assert_array_equal(whole.most_attended(X)[0], kept[part.most_attended(X)[0]])


@pytest.mark.parametrize("weight", [0.001, 1, 1e6])
def test_equal_weights_change_nothing(weight):
    X, y = survival_sample()
    weighted = small_forest().fit(X, y, np.full(400, weight))
    np.testing.assert_array_equal(curves(weighted, X), curves(small_forest().fit(X, y), X))


@pytest.mark.parametrize("fitted", [False, True])
def test_an_adopted_forest_keeps_its_weights(fitted):
    X, y = survival_sample(200)
    weights = np.random.default_rng(0).integers(0, 4, 200)
    theirs = RandomSurvivalForest(5, random_state=0).fit(X, y, weights)
    ours = small_forest(forest=theirs if fitted else clone(theirs), attention="uniform")
    ours.fit(X, y, weights)
    shared = np.isin(theirs.unique_times_, ours.unique_times_)
    np.testing.assert_allclose(curves(ours, X), curves(theirs, X)[:, shared], atol=1e-5)


def test_weights_that_an_adopted_forest_would_lose_are_refused():
    X, y = survival_sample(100)
    weights = np.arange(100)
    with pytest.raises(ValueError, match="same weights"):
        small_forest(forest=RandomSurvivalForest(2).fit(X, y)).fit(X, y, weights)
    with pytest.raises(ValueError, match="bootstrap=True"):
        small_forest(forest=RandomSurvivalForest(2, bootstrap=False)).fit(X, y, weights)


def concordance(pipeline, X, y):
    """With routing on, `Pipeline.score` fails for any estimator with scikit-survival's `score`."""
    return pipeline["forest"].score(X, y)


@pytest.mark.parametrize("routing", [False, True])
def test_pipelines_and_searches_pass_on_weights_and_characteristics(routing):
    X, y = survival_sample()
    given = {"sample_weight": np.arange(400.0), "characteristics": X[:, :2]}
    expected = small_forest(max_depth=2).fit(X, y, **given)
    with sklearn.config_context(enable_metadata_routing=routing):
        forest = small_forest()
        if routing:
            forest.set_fit_request(sample_weight=True, characteristics=True)
        else:
            given = {f"forest__{name}": value for name, value in given.items()}
        pipeline = Pipeline([("same", FunctionTransformer()), ("forest", forest)])
        search = GridSearchCV(pipeline, {"forest__max_depth": [2]}, cv=2, scoring=concordance)
        found = search.fit(X, y, **given).best_estimator_["forest"]
    np.testing.assert_array_equal(
        found.predict_characteristics(X), expected.predict_characteristics(X)
    )


@pytest.mark.parametrize(
    "third",
    [
        np.ones((50, 2)),
        np.ones((50, 1)),
        pd.DataFrame({"memory": np.ones(50)}),
        np.r_[np.nan, np.ones(49)],
        np.r_[-1, np.ones(49)],
    ],
)
def test_characteristics_in_the_place_of_weights_are_refused_with_the_remedy(third):
    with pytest.raises(ValueError, match="characteristics="):
        small_forest().fit(*survival_sample(50), third)


@pytest.mark.parametrize("weights", [np.zeros(50), np.ones(49)])
def test_unusable_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weight"):
        small_forest().fit(*survival_sample(50), weights)
