"""The job model's kernels, beside plain numpy and scikit-survival."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sksurv.nonparametric import kaplan_meier_estimator

from abrsf.attention import Attended
from forecast import anchors, kernel, needed, outlook
from forecast.examples import chances
from forecast.usage import _DEVIATIONS, blank_usage, write_memory_curve
from ingest import History
from ingest.history.arrays import COMPLETED, TIMED_OUT
from tests.forecast.histories import cluster, model

GRID_STEP = 1 / 32  # in log time


def recorded(jobs):
    history = History(jobs, keep_features=True)
    history.record(jobs)
    return history.arrays


@pytest.fixture(scope="module")
def spread_jobs():
    arrays, limits_s = model().arrays, cluster().jobs.limit_s
    found = []
    for job, features in list(enumerate(recorded(cluster().jobs).at_submit))[3000:8000:100]:
        work, held = kernel.new_workspace(arrays), np.empty(outlook.OUTLOOK_WIDTH, np.float32)
        kernel.forecast_held(arrays, features, limits_s[job], work, held)
        attended = work.attended
        used, shares = (
            attended.starts[-1],
            np.repeat(attended.tree_weights, np.diff(attended.starts)),
        )
        rows = arrays.rows[attended.rows[:used]]
        log_times = rows["log_multiple"] + anchors.anchors_of(features[None])[0, rows["anchor"]]
        weights = shares * attended.masses[:used], shares * attended.weights[:used]
        found.append((work, held, limits_s[job], rows, log_times, *weights))
    return found


def test_held_percentiles_are_weighted_quantiles_of_the_carried_times(spread_jobs):
    for _, held, limit_s, _, log_times, masses, _ in spread_jobs:
        order = log_times.argsort()
        times, reached = np.r_[log_times[order], np.inf], masses[order].cumsum(dtype=float)
        levels = np.arange(1, 100) / 100
        low, high = (times[np.searchsorted(reached, levels + d)] for d in (-1e-4, 1e-4))
        low, high = np.clip([low, high], 0, np.log(limit_s))
        found = np.log(held[: outlook.PERCENTILES])
        assert ((found >= low - GRID_STEP) & (found <= high + GRID_STEP)).all()


def test_the_needed_curve_counts_those_that_outran_a_limit_against_those_that_completed(
    spread_jobs,
):
    edges = np.arange(1, kernel.POINTS + 1) * GRID_STEP
    carried_on = np.exp(-GRID_STEP / needed.SLOWDOWN)
    for work, _, limit_s, rows, log_times, masses, weights in spread_jobs:
        within = log_times[:, None] < edges
        completed = masses @ (within & (rows["outcome"] == COMPLETED)[:, None])
        outran = 1 - masses @ (within & (rows["outcome"] != TIMED_OUT)[:, None]) + needed.UNSEEN
        risks = pd.Series([1, *(outran / (outran + completed))])
        found = needed.read_needed(model().arrays, work, limit_s)
        expected = risks.ewm(alpha=1 - carried_on, adjust=False).mean()[1:]
        np.testing.assert_allclose(found.risks, expected, atol=0.01)
        assert (np.diff(found.risks) <= 1e-5).all()
        too_long = (rows["outcome"] == TIMED_OUT) | (log_times > np.log(limit_s))
        assert found.timeout_risk == pytest.approx(weights @ too_long, abs=0.01)


def test_the_memory_curve_is_kaplan_meiers_with_kills_censored():
    random = np.random.default_rng(0)
    deviations, killed = random.normal(size=400).astype(np.float32), random.random(400) < 0.1
    usage = blank_usage()._replace(deviations=deviations, out_of_memory=killed)
    even, one = np.full(400, 1 / 400, np.float32), np.ones(1, np.float32)
    starts, rows = np.array([0, 400], np.int32), np.arange(400, dtype=np.int32)
    attended = Attended(starts, rows, even, even, one, one[None], one, starts[:1])
    values, surviving = kaplan_meier_estimator(~killed, deviations + 10)
    found = np.empty(len(_DEVIATIONS))
    write_memory_curve(usage, attended, found)
    expected = np.r_[1, surviving][np.searchsorted(values - 10, _DEVIATIONS, "right")]
    np.testing.assert_allclose(found, expected, atol=0.01)


@given(st.lists(st.floats(0.001, 100), min_size=1, max_size=40), st.floats(0.5, 50))
def test_chances_draw_the_wanted_rows_in_proportion_up_to_a_cap(weights, rows):
    weights = np.array(weights)
    found = chances(weights, rows, 0.6)
    assert found.sum() == pytest.approx(min(rows, 0.6 * len(weights)))
    assert found.max() <= 0.6
    ratios = (found / weights)[found < 0.6]
    np.testing.assert_allclose(ratios, ratios.max(initial=0))
