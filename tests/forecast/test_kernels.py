"""The job model's kernels, beside plain numpy and scikit-survival."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sksurv.nonparametric import kaplan_meier_estimator

from abrsf.attention import Attended
from forecast import anchors, calibration, kernel, outlook
from forecast.advice import NO_RUNG, RUNG_RISKS, RUNGS
from forecast.examples import chances
from forecast.usage import _upper_deviation, blank_usage
from ingest import History
from ingest.history.arrays import COMPLETED
from tests.forecast.histories import DAY, END, as_known_at, cluster, model, runs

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


def test_needed_times_are_kaplan_meiers_with_only_completions_as_events(spread_jobs):
    risks, found = np.array([0.5, 0.2, 0.05]), np.empty(3, np.float32)
    for work, _, _, rows, log_times, _, weights in spread_jobs:
        points = np.ceil(log_times.clip(1e-6) / GRID_STEP) * GRID_STEP
        completed, moments = rows["outcome"] == COMPLETED, np.unique(points)
        hazards = [
            weights[(points == at) & completed].sum() / (weights[points >= at].sum() + 0.001)
            for at in moments
        ]
        surviving = np.cumprod(1 - np.array(hazards))
        expected = np.r_[moments, np.inf][(surviving[:, None] > risks).sum(axis=0)]
        kernel.read_needed(work, risks, found)
        np.testing.assert_allclose(np.log(found), expected, atol=1.01 * GRID_STEP)


def test_the_memory_quantile_is_kaplan_meiers_with_kills_censored():
    random = np.random.default_rng(0)
    deviations, killed = random.normal(size=400).astype(np.float32), random.random(400) < 0.1
    usage = blank_usage()._replace(deviations=deviations, out_of_memory=killed)
    even, one = np.full(400, 1 / 400, np.float32), np.ones(1, np.float32)
    starts, rows = np.array([0, 400], np.int32), np.arange(400, dtype=np.int32)
    attended = Attended(starts, rows, even, even, one, one[None], one, starts[:1])
    values, surviving = kaplan_meier_estimator(~killed, deviations + 10)
    expected = values[np.argmax(surviving <= 0.05)] - 10
    assert _upper_deviation(usage, attended, 0.05) == pytest.approx(expected, abs=0.11)


def test_calibration_counts_the_jobs_whose_offer_has_run_out():
    now, random = END - 20 * DAY, np.random.default_rng(0)
    jobs = as_known_at(cluster().jobs, now)
    offers_s = 60 * random.integers(1, 2000, (len(jobs), calibration.TRIAL_WIDTH)).astype("f4")
    offers_s[random.random(offers_s.shape) < 0.3] = np.inf
    found = calibration.calibrate(recorded(jobs).runs[: len(jobs)], offers_s, now)

    since_s = (now - jobs.start.where(jobs.start != jobs.end)).to_numpy()[:, None]
    weights = np.where(offers_s < since_s, 0.5 ** (since_s / (30 * DAY)), 0)
    missed = jobs.elapsed_s.to_numpy()[:, None] > offers_s
    tested = missed | (jobs.state == "COMPLETED").to_numpy()[:, None]
    np.testing.assert_allclose(found.missed, (weights * missed).sum(axis=0))
    np.testing.assert_allclose(found.tested, (weights * tested).sum(axis=0))


def record(miss_rates, tested=2000.0):
    tested = np.full(calibration.TRIAL_WIDTH, tested)
    return calibration.Calibration(np.r_[miss_rates, 0] * tested, tested, 0 * tested)


def test_the_rung_follows_the_record_and_there_is_none_where_all_miss():
    def rung(known, array_size=1):
        return known.rungs_for(0.05, np.array([array_size]))[0]

    assert 0.04 < RUNG_RISKS[rung(calibration.no_record())] <= 0.05
    assert 0.02 < RUNG_RISKS[rung(record(2 * RUNG_RISKS))] <= 0.026
    assert 0.13 < RUNG_RISKS[rung(record(np.zeros(RUNGS)))] <= 0.16
    assert rung(record(np.full(RUNGS, 0.2))) == NO_RUNG
    true = record(RUNG_RISKS)
    assert 0.004 < RUNG_RISKS[rung(true, array_size=250)] <= 0.01


def test_jobs_behind_many_open_siblings_are_neither_advised_nor_counted():
    jobs = runs([DAY] * 6, submit=END + np.arange(6), start=END + 9, end=END + 9 + DAY)
    offers_s = np.full((6, RUNGS), 600, np.float32)
    for array_size, advised in (1, 4), (6, 6):
        submitted = jobs.assign(
            array_size=array_size, submit=END if array_size > 1 else jobs.submit
        )
        rungs, trials = calibration.try_offers(
            calibration.no_record(), 0.05, recorded(submitted), slice(6), offers_s
        )
        assert (rungs != NO_RUNG).sum() == np.isfinite(trials).any(axis=1).sum() == advised


def test_one_users_bad_day_is_uncertain_evidence():
    def error(gap_s):
        jobs = runs([600] * 20 + [60] * 20, gap_s=gap_s)
        jobs.loc[20:, "user"] = [f"user{place}" for place in range(20)]
        trials = np.full((40, calibration.TRIAL_WIDTH), 300, np.float32)
        return calibration.calibrate(recorded(jobs).runs, trials, END + 45 * DAY).risk_error()

    assert error(gap_s=1) > 2 * error(gap_s=DAY)


@given(st.lists(st.floats(0.001, 100), min_size=1, max_size=40), st.floats(0.5, 50))
def test_chances_draw_the_wanted_rows_in_proportion_up_to_a_cap(weights, rows):
    weights = np.array(weights)
    found = chances(weights, rows, 0.6)
    assert found.sum() == pytest.approx(min(rows, 0.6 * len(weights)))
    assert found.max() <= 0.6
    ratios = (found / weights)[found < 0.6]
    np.testing.assert_allclose(ratios, ratios.max(initial=0))
