"""What counts as outrunning advice, and how that corrects the forest's figures."""

import numpy as np
import pytest
from scipy.special import expit, logit

from forecast import RiskRecord, train
from forecast.calibration import EVIDENCE, INPUTS, calibrate, uncalibrated
from forecast.outcomes import Outcomes, measure_risk
from ingest import History
from tests.forecast.histories import DAY, END, HOUR, SETTINGS, as_known_at, cluster, runs


def records_of(jobs):
    history = History(jobs)
    history.record(jobs)
    return history.arrays.runs[: len(jobs)]


def test_a_limit_is_tested_once_it_has_run_out_unless_the_job_failed_before():
    states = ["COMPLETED", "COMPLETED", "FAILED", "FAILED", "COMPLETED", "COMPLETED"]
    jobs = runs([100, 700, 100, 700, 9000, 100], state=states)
    jobs.loc[5, ["submit", "start", "end"]] = jobs.start[4] + np.array([500, 500, 600])
    now = jobs.start[4] + 700
    jobs = as_known_at(jobs, now)
    for outcomes in Outcomes.of_jobs(jobs, now), Outcomes.of_runs(records_of(jobs), now):
        tested, outran = outcomes.put_to_test(np.full(6, 600.0))
        assert tested.tolist() == [True, True, False, True, True, False]
        assert outran.tolist() == [False, True, False, True, True, False]


def test_advice_to_a_job_without_a_limit_is_measured_too():
    jobs = runs([100, 700, 700])
    outcomes = Outcomes.of_jobs(jobs, END + DAY)
    record = measure_risk(outcomes, np.full(3, 600.0), np.array([np.nan, np.inf, 610]))
    assert record == RiskRecord(tested=2, risk=0.5)


@pytest.mark.parametrize(("gap_s", "misses"), [(1, False), (DAY, True)])
def test_one_users_bad_day_does_not_show_that_the_promise_is_missed(gap_s, misses):
    jobs = runs([600] * 60 + [60] * 60, gap_s=gap_s)
    jobs.loc[60:, "user"] = [f"user{place}" for place in range(60)]
    outcomes = Outcomes.of_jobs(jobs, jobs.end.max() + HOUR)
    record = measure_risk(outcomes, np.full(120, 300.0), jobs.limit_s.to_numpy())
    assert (record.risk, record.misses(0.05)) == (0.5, misses)


@pytest.mark.parametrize("too_low_by", [-1.0, 0.0, 1.0])
def test_calibration_finds_by_how_much_the_forest_is_wrong(too_low_by):
    random = np.random.default_rng(0)
    log_odds = logit(random.uniform(0.01, 0.4, 20_000))
    missed = random.random(len(log_odds)) < expit(log_odds + too_low_by)
    jobs = runs(np.where(missed, 70, 10), gap_s=1)
    evidence = np.zeros(len(jobs), EVIDENCE)
    evidence["request_s"] = 12 * HOUR
    evidence["limits_s"] = np.inf
    evidence["limits_s"][:, 0] = 60
    evidence["inputs"][:, 0, INPUTS.names.index("base")] = 1
    evidence["inputs"][:, 0, INPUTS.names.index("curve")] = log_odds
    weights = calibrate(evidence, records_of(jobs), jobs.end.max() + HOUR).shorter
    found = dict(zip(INPUTS.names, weights, strict=True))
    assert (found["base"], found["curve"]) == pytest.approx((too_low_by, 1), abs=0.2)


def test_a_model_builds_on_the_evidence_of_the_one_before():
    jobs = cluster().jobs
    first = train(jobs, SETTINGS, END - 20 * DAY)
    second = train(jobs, SETTINGS, END, previous=first)
    kept = len(first.evidence)
    np.testing.assert_array_equal(second.evidence[:kept], first.evidence)
    assert len(np.unique(second.evidence["attempt"])) == len(second.evidence) > 2 * kept
    assert not np.allclose(second.calibration.shorter, uncalibrated().shorter)


def test_a_later_model_lends_nothing_to_an_earlier_one():
    jobs, moment = cluster().jobs, END - 30 * DAY
    borrowing = train(jobs, SETTINGS, moment, previous=train(jobs, SETTINGS, END - 20 * DAY))
    np.testing.assert_equal(borrowing.calibration, train(jobs, SETTINGS, moment).calibration)
