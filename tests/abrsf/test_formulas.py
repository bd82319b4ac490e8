"""The papers' formulas in plain numpy, beside the kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sksurv.compare import compare_survival

from abrsf import AttentionSurvivalForest, armse
from abrsf.asymmetric import asymmetric_estimate, split_means
from abrsf.attention import new_attended
from abrsf.attention_fit import Validation, brier_costs, brier_gradient, fit_attention
from abrsf.binning import bin_features
from abrsf.grower import Shape, draw_exactly, draw_rows, grow_forest
from abrsf.logrank import logrank_scores
from abrsf.trees import LEAF, MISSING_GOES_RIGHT
from tests.abrsf.samples import survival_sample

TEMPERATURE = 3.0


def leaf_rows(trees, root, query):
    node = trees.nodes[root]
    while node["feature"] != LEAF:
        value = query[node["feature"]]
        right = node["size"] == MISSING_GOES_RIGHT if np.isnan(value) else value > node["threshold"]
        node = trees.nodes[node["first"] + right]
    return trees.rows[node["first"] : node["first"] + node["size"]]


def softmax(logits):
    return np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()


def differences(rows, query):
    """A missing value differs by 1 from a known one, and not at all from another missing one."""
    return np.where(np.isnan(rows) & np.isnan(query), 0, np.nan_to_num(rows - query, nan=1))


def beran(times, events, weights, grid):
    curve, surviving = [], 1.0
    for moment in grid:
        if at_risk := weights[times >= moment].sum():
            surviving *= 1 - weights[(times == moment) & events].sum() / at_risk
        curve.append(surviving)
    return np.array(curve)


def attention(model, X, query):
    """Each tree's rows of X and their weights, and the trees' weights."""
    trees, (centre, scale) = model._forest.trees, (np.nanmean(X, 0), np.nanstd(X, 0))
    leaves, misfits = [], []
    for root in trees.roots:
        rows = model._order[leaf_rows(trees, root, query)]
        gaps = differences((X[rows] - centre) / scale, (query - centre) / scale)
        weights = softmax(-(gaps**2).sum(axis=1) / TEMPERATURE)
        leaves.append((rows, weights))
        misfits.append(weights @ gaps)
    return leaves, softmax(-(np.array(misfits) ** 2).sum(axis=1) / TEMPERATURE)


@pytest.fixture(scope="module", params=[(False, 0), (True, 0), (True, 0.15)], ids=str)
def case(request):
    tied, missing = request.param
    X, y = survival_sample(300, 1, missing, tied)
    random = np.random.default_rng(2)
    values = np.where(random.random((300, 2)) < 0.3, np.nan, random.normal(size=(300, 2)))
    model = AttentionSurvivalForest(7, min_samples_leaf=8, attention=TEMPERATURE, random_state=0)
    return model.fit(X, y, characteristics=values), X, y, values, survival_sample(12, 3, missing)[0]


def tree_curves(model, X, y, query):
    leaves, shares = attention(model, X, query)
    grid = model.unique_times_
    return np.array([beran(y["time"][r], y["event"][r], w, grid) for r, w in leaves]), shares


def test_curves_are_berans_on_both_layers_of_attention(case):
    model, X, y, _, queries = case
    found = model.predict_survival_function(queries, return_array=True)
    for query, curve in zip(queries, found, strict=True):
        curves, shares = tree_curves(model, X, y, query)
        np.testing.assert_allclose(curve, shares @ curves, atol=1e-5)


def test_hazards_are_nelson_aalens_on_both_layers_of_attention(case):
    model, X, y, _, queries = case
    found = model.predict_cumulative_hazard_function(queries, return_array=True)
    for query, hazard in zip(queries, found, strict=True):
        expected = np.zeros(len(hazard))
        for (rows, weights), share in zip(*attention(model, X, query), strict=True):
            times, events = y["time"][rows], y["event"][rows]
            for moment in np.unique(times[events]):
                step = weights[(times == moment) & events].sum() / weights[times >= moment].sum()
                expected[model.unique_times_ >= moment] += share * step
        np.testing.assert_allclose(hazard, expected, atol=1e-4)


def test_restricted_means_and_asymmetric_estimates_come_from_each_trees_area(case):
    model, X, y, _, queries = case
    widths = np.diff(model.unique_times_)
    for query in queries[:, None]:
        curves, shares = tree_curves(model, X, y, query[0])
        areas = model.unique_times_[0] + curves[:, :-1] @ widths
        mean = shares @ areas
        raised = shares @ np.where(areas > mean, 1.2 * areas, areas)
        assert model.predict_restricted_mean(query) == pytest.approx(mean, rel=1e-4)
        assert model.predict_asymmetric(query, "arfwt", 1.2) == pytest.approx(raised, rel=1e-4)
        assert model.predict_asymmetric(query, "arfbe", 1.2) == pytest.approx(1.2 * mean, rel=1e-4)


def nadaraya_watson(leaves, shares, values):
    known = [(rows[~np.isnan(values[rows])], w[~np.isnan(values[rows])]) for rows, w in leaves]
    means = [np.average(values[rows], weights=w) for rows, w in known if len(rows)]
    weights = shares[[len(rows) > 0 for rows, _ in known]]
    return np.average(means, weights=weights) if means else np.nan


def test_characteristics_and_reconstructions_use_the_same_weights(case):
    model, X, _, values, queries = case
    for found, truth in (model.predict_characteristics, values), (model.reconstruct, X):
        expected = [
            [nadaraya_watson(*attention(model, X, query), column) for column in truth.T]
            for query in queries
        ]
        np.testing.assert_allclose(found(queries), expected, atol=1e-4)


def test_most_attended_rows_carry_the_most_weight(case):
    model, X, _, _, queries = case
    for query, rows, weights in zip(queries, *model.most_attended(queries, 3), strict=True):
        total = np.zeros(len(X))
        for (leaf, in_leaf), share in zip(*attention(model, X, query), strict=True):
            total[leaf] += share * in_leaf
        np.testing.assert_allclose(weights, np.sort(total)[:-4:-1], atol=1e-5)
        np.testing.assert_allclose(weights, total[rows], atol=1e-5)


@given(st.lists(st.lists(st.integers(1, 9), min_size=4, max_size=4), min_size=1, max_size=5))
def test_arfwt_raises_only_the_trees_above_their_mean(trees):
    estimates = np.array(trees, float)
    mean = estimates.mean(axis=1)
    raised = np.where(estimates > mean[:, None], 1.15 * estimates, estimates).mean(axis=1)
    np.testing.assert_allclose(asymmetric_estimate(split_means(estimates), "arfwt", 1.15), raised)
    np.testing.assert_allclose(asymmetric_estimate(split_means(estimates), "arfbe", 2), 2 * mean)


def test_armse_weighs_an_underestimate_tenfold_and_a_censored_overestimate_not_at_all():
    assert armse([10, 10], [8, 13]) == pytest.approx(np.sqrt((10 * 4 + 9) / 2))
    assert armse([10, 10], [8, 13], events=[False, False]) == pytest.approx(np.sqrt(10 * 4 / 2))


@pytest.mark.parametrize("tied", [False, True])
def test_scores_sum_to_the_log_rank_tests_observed_minus_expected(tied):
    X, y = survival_sample(200, tied=tied)
    left = X[:, 0] < 0
    table = compare_survival(y, left, return_stats=True)[2]
    found = logrank_scores(y["time"], y["event"])[left].sum()
    assert found == pytest.approx(table.observed.iloc[1] - table.expected.iloc[1])


def test_a_weighted_row_scores_like_a_repeated_one():
    y = survival_sample(100, tied=True)[1]
    counts = np.random.default_rng(0).integers(1, 5, 100)
    weighted = logrank_scores(y["time"], y["event"], row_weights=counts)
    repeated = np.repeat(y, counts)
    expected = logrank_scores(repeated["time"], repeated["event"])
    np.testing.assert_allclose(np.repeat(weighted, counts), expected)


@pytest.mark.parametrize("draw", [draw_rows, draw_exactly])
def test_rows_are_drawn_as_often_as_asked_on_average(draw):
    draws = np.array([0, 0.2, 2.3, 1, 0.5, 0])
    random = np.random.default_rng(0)
    counts = np.array([np.bincount(draw(draws, random), minlength=6) for _ in range(2000)])
    np.testing.assert_allclose(counts.mean(axis=0), draws, atol=0.04)
    assert (np.abs(counts - draws) < 1).all()


@given(st.integers(0, 1000), st.integers(1, 3))
def test_every_split_is_the_best_that_a_plain_search_finds(seed, score_count):
    random, least = np.random.default_rng(seed), 6
    X = random.integers(0, 9, (80, 3)).astype(np.float32)
    X[random.random(X.shape) < 0.1] = np.nan
    scores = random.normal(size=(80, score_count))
    trees = grow_forest(bin_features(X), scores, np.ones(80), Shape(least, 80, 3), [seed], 1)

    def statistic(rows, left):
        if min(left.sum(), (~left).sum()) < least:
            return 0
        centred = scores[rows] - scores[rows].mean(axis=0)
        return (centred[left].sum(axis=0) ** 2).sum() / (left.sum() * (~left).sum())

    pending = [(trees.nodes[0], np.arange(80))]
    while pending:
        node, rows = pending.pop()
        best = max(statistic(rows, ~(x > cut)) for x in X[rows].T for cut in range(-1, 9))
        if node["feature"] == LEAF:
            assert best == 0
            assert trees.rows[node["first"] :][: node["size"]].tolist() == rows.tolist()
            continue
        left = ~(X[rows, node["feature"]] > node["threshold"])
        assert statistic(rows, left) == pytest.approx(best, rel=1e-3)
        children = trees.nodes[node["first"] :]
        pending += [(children[0], rows[left]), (children[1], rows[~left])]


def validation_of(model, X, y):
    grid = np.quantile(model._times, np.linspace(0.1, 0.9, 9))
    return Validation(
        X,
        *brier_costs(np.searchsorted(grid, y["time"]), y["event"], np.ones(len(grid))),
        row_bins=np.searchsorted(grid, model._times).astype(np.float32),
        row_anchors=np.zeros(len(model._times), np.uint8),
        shifts=np.zeros((len(X), 1), np.float32),
    )


def score_and_gradient(forest, validation):
    queries = np.arange(len(validation.features))
    return brier_gradient(forest, validation, queries, new_attended(forest))


def test_the_gradient_of_the_brier_score_matches_finite_differences(case):
    forest, validation = case[0]._forest, validation_of(case[0], *survival_sample(60, 4, 0.1))
    point, step = np.r_[forest.leaf_sharpness, forest.tree_sharpness], 0.01

    def score(moved):
        leaf, tree = moved.astype(np.float32).reshape(2, -1)
        changed = forest._replace(leaf_sharpness=leaf, tree_sharpness=tree)
        return score_and_gradient(changed, validation)[0]

    slopes = [(score(point + d) - score(point - d)) / (2 * step) for d in step * np.eye(len(point))]
    np.testing.assert_allclose(score_and_gradient(forest, validation)[1:], slopes, 0.02, 0.01)


def test_fitting_gives_the_weight_to_the_keys_that_matter():
    X, y = survival_sample(1000)
    model = AttentionSurvivalForest(10, min_samples_leaf=150, random_state=0).fit(X, y)
    assert model.key_weights_[2:].max() < 0.2 * model.key_weights_[:2].min()


def test_fitting_falls_back_on_uniform_weights_where_attention_only_harms():
    X, y = survival_sample(300)
    noise = np.random.default_rng(0).normal(size=X.shape).astype(np.float32)
    model = AttentionSurvivalForest(5, attention=0.05, random_state=0).fit(noise, y)
    validation = validation_of(model, *survival_sample(300, 1))
    assert not fit_attention(model._forest, validation, 1, caution=1e6).leaf_sharpness.any()
