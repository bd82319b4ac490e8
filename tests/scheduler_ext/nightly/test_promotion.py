"""The rule that promotes or refuses, on made-up forecasts whose quality is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

import forecast
from forecast.scores import LEVELS
from forecast.walk import HELD_COLUMNS
from ingest import job_table
from scheduler_ext.nightly.promotion import check_candidate, judge

LIMIT_S, TYPICAL_S, SPREAD = 86_400.0, 1000.0, 0.5


def finished_jobs(random, users=20, each=30):
    """Three days in which each user's jobs of a day run about equally long."""
    user, day = np.repeat(np.arange(users), each), random.integers(3, size=users * each)
    together = random.normal(size=(users, 3))[user, day]
    noise = SPREAD * (0.8 * together + 0.6 * random.normal(size=len(user)))
    submit, elapsed_s = day * 86_400 + 60.0, TYPICAL_S * np.exp(noise)
    columns = {"user": user.astype(str), "submit": submit, "start": submit, "elapsed_s": elapsed_s}
    columns |= {"end": submit + elapsed_s, "limit_s": LIMIT_S, "state": "COMPLETED"}
    return job_table(pd.DataFrame(columns))


def forecasts(jobs, off_by=1.0, risk=0.05):
    quantiles_s = TYPICAL_S * np.outer(off_by * np.ones(len(jobs)), np.exp(SPREAD * ndtri(LEVELS)))
    table = pd.DataFrame(quantiles_s, jobs.index, HELD_COLUMNS)
    return table.assign(suggested_s=TYPICAL_S * np.exp(SPREAD * ndtri(1 - risk)))


@pytest.fixture
def jobs():
    return finished_jobs(np.random.default_rng(0))


def test_noise_between_equally_good_models_refuses_none_of_a_hundred_nights():
    random, worse = np.random.default_rng(1), 0
    for _ in range(100):
        jobs = finished_jobs(random)
        ours, theirs = (
            forecasts(jobs, random.lognormal(0, 0.3, 20)[jobs.user.astype(int)]) for _ in range(2)
        )
        check = judge(jobs, ours, theirs, 1, 0.05)
        assert check.refusal is None
        worse += check.loss > check.rival_loss
    assert worse > 30


def test_a_clearly_worse_candidate_is_refused_with_both_losses(jobs):
    check = judge(jobs, forecasts(jobs, off_by=3), forecasts(jobs), 7, 0.05)
    assert "clearly worse than model 7" in check.refusal
    assert f"{check.loss:.3f} against {check.rival_loss:.3f}" in check.refusal


def test_a_clearly_untrue_risk_is_refused(jobs):
    check = judge(jobs, forecasts(jobs, risk=0.4), forecasts(jobs), 1, 0.05)
    assert "risk is clearly untrue" in check.refusal
    assert check.risk == pytest.approx(0.4, abs=0.1)


@pytest.mark.parametrize(("users", "each"), [(20, 4), (2, 2000)])
def test_few_jobs_or_few_users_refuse_nothing(users, each):
    jobs = finished_jobs(np.random.default_rng(0), users, each)
    check = judge(jobs, forecasts(jobs, off_by=9, risk=0.6), forecasts(jobs), 1, 0.05)
    assert check.refusal is None
    assert check.summary.startswith("Too few recent jobs")


def test_one_vast_array_that_goes_wrong_refuses_nothing(jobs):
    array = pd.concat([jobs[:1]] * 5000).assign(elapsed_s=20 * TYPICAL_S, end=20 * TYPICAL_S + 60)
    jobs = job_table(pd.concat([jobs, array]))
    theirs = forecasts(jobs, np.where(jobs.elapsed_s == 20 * TYPICAL_S, 20, 1))
    check = judge(jobs, forecasts(jobs), theirs, 1, 0.05)
    assert check.risk > 0.8
    assert check.refusal is None


def test_the_first_model_faces_the_requests(jobs):
    assert judge(jobs, forecasts(jobs), None, None, 0.05).refusal is None
    exact = jobs.assign(limit_s=jobs.elapsed_s * 1.01)
    check = judge(exact, forecasts(jobs, off_by=0.2), None, None, 0.05)
    assert "clearly worse than users' requests" in check.refusal


def test_a_running_job_counts_only_for_what_it_has_outrun(jobs):
    begun = jobs.assign(end=np.nan, state="RUNNING", elapsed_s=5.0)
    assert judge(begun, forecasts(jobs), forecasts(jobs, 0.005), 1, 0.05).loss == 0
    overdue = begun.assign(elapsed_s=20 * TYPICAL_S)
    check = judge(overdue, forecasts(jobs), forecasts(jobs), 1, 0.05)
    assert (check.risk, check.tested) == (1, len(jobs))


def test_neither_model_has_seen_the_jobs_that_judge_it(yesterday, exports):
    jobs, settings = exports.jobs, yesterday.state.settings
    current = yesterday.state.models().load()
    check, candidate = check_candidate(forecast.Walk(jobs, settings), 1, current)
    assert check.against == 1
    assert current.through <= candidate.through < forecast.last_moment(jobs)
    assert check.jobs == ((jobs.submit > candidate.through) & (jobs.elapsed_s > 0)).sum()

    all_knowing = forecast.train(jobs, settings)
    assert check_candidate(forecast.Walk(jobs, settings), 2, all_knowing)[0].against is None
