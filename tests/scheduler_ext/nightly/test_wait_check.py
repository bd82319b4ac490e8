"""The nightly check of waits, on made-up forecasts whose quality is known."""

import numpy as np
import pandas as pd
import pytest

from forecast.waits.curve import LEVELS
from forecast.walk import WAIT_COLUMNS
from scheduler_ext.nightly.check import Check
from scheduler_ext.nightly.wait_check import judge_waits
from tests.forecast.histories import HOUR, queued

CHECKED = slice(-400, None)
PASSED = Check(7, jobs=400, user_days=40, loss=0.2, rival_loss=0.2)


@pytest.fixture
def jobs():
    return queued(np.random.default_rng(0).exponential(HOUR, 1500))


def forecasts(jobs, off_by=1.0):
    quantiles_s = -HOUR * off_by * np.log(1 - LEVELS)
    return pd.DataFrame([quantiles_s] * len(jobs), jobs.index, WAIT_COLUMNS)[CHECKED]


def test_somewhat_worse_waits_pass_and_both_losses_are_told(jobs):
    check = judge_waits(PASSED, jobs, forecasts(jobs, 1.5), forecasts(jobs))
    assert check.refusal is None
    assert check.wait_loss > check.wait_rival_loss
    assert f"on waits is {check.wait_loss:.3f}, against" in check.summary


def test_clearly_worse_waits_are_refused(jobs):
    check = judge_waits(PASSED, jobs, forecasts(jobs, 0.05), forecasts(jobs))
    assert "forecasts of waits are clearly worse than model 7" in check.refusal


def test_without_a_rival_the_candidate_faces_the_recent_waits(jobs):
    assert judge_waits(PASSED, jobs, forecasts(jobs), None).refusal is None
    check = judge_waits(PASSED, jobs, forecasts(jobs, 30), None)
    assert "clearly worse than recent waits" in check.refusal


def test_where_no_job_waits_a_few_seconds_refuse_nothing():
    jobs = queued(np.zeros(1500))
    check = judge_waits(PASSED, jobs, forecasts(jobs, 0.001), None)
    assert check.wait_loss > check.wait_rival_loss == 0
    assert check.refusal is None


def test_few_jobs_refuse_nothing(jobs):
    assert judge_waits(PASSED, jobs, forecasts(jobs, 30)[-50:], None) == PASSED
