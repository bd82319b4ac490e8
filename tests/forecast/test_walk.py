from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from forecast import Walk, evaluate, last_moment, score_forecasts, train, walk_forward
from forecast.walk import HELD_COLUMNS
from tests.forecast.histories import DAY, END, HOUR, SETTINGS, as_known_at, cluster, runs


@pytest.fixture(scope="module")
def evaluation():
    return evaluate(cluster().jobs, SETTINGS, 14)


def with_other_outcomes(jobs, moment):
    jobs, random = jobs.copy(), np.random.default_rng(0)
    later = jobs.end > moment
    waiting = jobs.start > moment
    jobs.loc[waiting, "start"] += random.integers(0, HOUR, waiting.sum())
    jobs.loc[later, "end"] = np.fmax(jobs.start[later], moment) + random.integers(
        1, DAY, later.sum()
    )
    jobs.loc[later, "elapsed_s"] = jobs.end - jobs.start
    jobs.loc[later, "state"] = random.choice(["TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL"], later.sum())
    jobs.loc[later, ["peak_mem_mb", "cpu_s"]] = 7.0
    return jobs


@pytest.mark.parametrize("days_in", [14.05, 30.6])
def test_outcomes_after_a_moment_change_no_forecast_before_it(evaluation, days_in):
    jobs = cluster().jobs
    moment = jobs.submit[jobs.submit > jobs.submit[0] + days_in * DAY].iloc[0]
    altered = with_other_outcomes(jobs, moment)[jobs.submit < moment + 2 * DAY]
    found, before = walk_forward(altered, SETTINGS, 14), (jobs.submit <= moment).sum()
    pd.testing.assert_frame_equal(found[:before], evaluation.forecasts[:before], check_exact=True)
    assert not found.equals(evaluation.forecasts[: len(found)])


def test_a_model_is_the_same_on_any_number_of_threads_and_whatever_came_later():
    moment = END - 30 * DAY
    one = train(cluster().jobs, replace(SETTINGS, threads=1), moment)
    other = train(as_known_at(cluster().jobs, moment), replace(SETTINGS, threads=3), moment)
    for part in "arrays", "usage", "waits", "calibration":
        np.testing.assert_equal(getattr(one, part), getattr(other, part))


def test_forecasts_since_a_moment_are_those_of_the_whole_walk():
    jobs = cluster().jobs
    served = []
    whole = walk_forward(jobs, SETTINGS, 14, after_period=lambda *both: served.append(both))
    periods, models = zip(*served[1:3], strict=True)
    tables = Walk(jobs, SETTINGS).serve_after(models, periods[0].now - 0.5)
    for period, table in zip(periods, tables, strict=True):
        expected = whole[period.jobs]
        assert table.index[0] == periods[0].jobs.start
        pd.testing.assert_frame_equal(table.loc[expected.index], expected, check_exact=True)


def test_a_walk_trains_the_models_that_training_afresh_would():
    jobs = cluster().jobs
    walk = Walk(jobs, SETTINGS)
    previous = None
    for moment in (END - 9 * DAY, last_moment(jobs)):
        afresh = train(as_known_at(jobs, moment), SETTINGS, moment, previous=previous)
        previous = walk.train(moment, previous)
        for part in "arrays", "usage", "waits", "calibration", "ceilings":
            np.testing.assert_equal(getattr(previous, part), getattr(afresh, part))
        walk.serve_after([previous], moment)


def test_the_request_stands_before_the_first_model(evaluation):
    jobs = cluster().jobs
    first = jobs.submit < jobs.submit[0] + 14 * DAY
    found = evaluation.forecasts.loc[first, ["suggested_s", *HELD_COLUMNS]]
    assert found.eq(jobs.limit_s[first], axis=0).all(axis=None)


def test_advice_keeps_its_risk_and_forecasts_beat_the_rules_of_thumb(evaluation):
    assert evaluation.scores.tested > 2000
    assert evaluation.scores.cut_short <= 0.06
    assert evaluation.scores.reclaimed > 0.3
    by_name = {row.method: row for row in evaluation.methods}
    for rule in "request", "last two", "max of 15":
        assert by_name["walltime"].pinball < by_name[rule].pinball
        assert by_name["walltime ARFBE"].armse_s < by_name[rule].armse_s
    ours, last_job = evaluation.efficiency
    assert ours.mean_absolute_error < last_job.mean_absolute_error


def test_memory_advice_is_rarely_below_the_known_truth(evaluation):
    advised_mb = evaluation.forecasts.suggested_mem_mb.dropna()
    assert len(advised_mb) > 2000
    assert (advised_mb < cluster().truth.needed_mb[advised_mb.index]).mean() <= 0.06


def test_scores_on_a_table_worked_by_hand():
    states = ["COMPLETED", "COMPLETED", "FAILED", "COMPLETED"]
    jobs = runs([100, 700, 50, 400], limit_s=1000, state=states)
    forecasts = pd.DataFrame({"suggested_s": [300, 600, 300, 950]})
    forecasts[HELD_COLUMNS] = np.outer(jobs.elapsed_s / np.e, np.ones(7))
    scores = score_forecasts(jobs, forecasts)
    assert (scores.advised, scores.tested, scores.cut_short) == (3, 2, 0.5)
    assert scores.reclaimed == pytest.approx((700 + 700) / (900 + 300 + 950 + 600))
    assert scores.pinball == pytest.approx(np.mean([0.1, 0.3, 0.5, 0.7, 0.9, 0.95, 0.99]))
    assert scores.accuracy == pytest.approx(1 / np.e)


def test_advice_to_jobs_without_a_limit_is_calibrated_and_scored():
    jobs = cluster().jobs
    jobs = jobs[jobs.state != "TIMEOUT"].assign(limit_s=np.inf).reset_index(drop=True)
    found = walk_forward(jobs, SETTINGS, 14)[len(jobs) // 4 :]
    scores = score_forecasts(jobs, found)
    assert scores.tested > 2000
    assert 0.01 < scores.cut_short <= 0.06


def test_stated_risks_are_not_exceeded_nor_far_too_high(evaluation):
    jobs, found = cluster().jobs, evaluation.forecasts
    outran = jobs.elapsed_s > found.suggested_s
    tested = (found.verdict == "shorten") & (outran | (jobs.state == "COMPLETED"))
    assert found.risk[tested].nunique() > 1000
    assert outran[tested].mean() / found.risk[tested].mean() == pytest.approx(0.8, abs=0.4)

    outran = found.suggested_mem_mb < cluster().truth.needed_mb
    stated = found.mem_risk.notna()
    assert outran[stated].mean() <= found.mem_risk[stated].mean() + 0.01
