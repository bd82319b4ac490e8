"""The service's model and its answers, without Slurm."""

import socket
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import forecast
from ingest import Request, WalltimeError, job_table
from scheduler_ext.config import Config
from scheduler_ext.hook.advisor import Advisor
from scheduler_ext.hook.auto import AutoRules
from scheduler_ext.hook.job_lister import JobLister
from scheduler_ext.hook.protocol import MAX_QUESTION_BYTES, Action, Reply, read_question
from scheduler_ext.hook.recent import RecentAdvice, RecentAutoJobs
from scheduler_ext.journal.decisions import DecisionLog
from scheduler_ext.journal.marks import Marks
from scheduler_ext.journal.spool import Outcome
from scheduler_ext.live_model import LiveModel
from scheduler_ext.safety.guards import JobGuard
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.slurm.site import Partition, Site
from scheduler_ext.state import State
from tests.forecast.histories import as_known_at, cluster

DAY_S = 86_400
SITE = Site(
    {"SLURM_VERSION": "24.11.5"},
    {"main": Partition("main", is_default=True, default_mem_per_cpu=100)},
)
QUESTION = {"event": "submit", "user_name": "sbxalice", "account": "lab", "name": "quick"}
QUESTION |= {"time_limit": "120", "work_dir": "/new"}
AUTO = QUESTION | {"comment": "walltime=auto"}
WAITING = QueuedJob(
    "7", 7, user="sbxalice", account="lab", partition="main", name="quick", limit_s=7200.0,
    work_dir="/new", tres={"cpu": 1, "node": 1, "mem": 100},
)  # fmt: skip


@pytest.fixture
def log(state):
    with closing(DecisionLog(state)) as log:
        yield log


@pytest.fixture
def model(state, log):
    model = LiveModel(state, log)
    model.follow_promotions()
    model.follow_store()
    return model


def advisor_of(state, model, stage="advise", site=SITE):
    guard = JobGuard(site, Limits(), [], time.time())
    auto = AutoRules(guard, RecentAutoJobs(), {}, looked_at=time.time(), poll_s=30)
    marks = Marks(state.marks_file)
    jobs = JobLister(state, [], time.time(), {})
    return Advisor(Config(stage=stage), guard, marks, RecentAdvice(), model.snapshot(), auto, jobs)


def answer(state, model, question, later_s=0, site=SITE):
    return advisor_of(state, model, site=site).answer(question, time.time() + later_s)[:2]


def end_quick_jobs(state, count, elapsed_s, **changes):
    """They were all submitted, and advised, before the first one ended."""
    now = time.time() // 1
    jobs = state.store().jobs(user="sbxalice").query("name == 'quick'").head(count)
    times = {"submit": now + 1, "start": now + 2, "end": now + 2 + elapsed_s}
    state.store().add(
        jobs.assign(job_id="1" + jobs.job_id, elapsed_s=elapsed_s, **times, **changes)
    )


def test_evaluate_and_the_service_give_the_same_advice_on_the_same_history(tmp_path):
    state = State(tmp_path / "state")
    jobs = cluster().jobs[:3900]
    served = []

    def remember(period, model):
        served.append(model)

    evaluated = forecast.walk_forward(jobs, state.settings, 14, after_period=remember)
    models = state.models()
    models.promote(models.save(served[-1]))
    # A job is compared if nothing else happened in the second of its submission.
    moments = pd.concat([jobs.submit, jobs.start[jobs.start > jobs.submit], jobs.end])
    alone = jobs.submit.map(moments.value_counts()) == 1
    compared = jobs[alone & (jobs.submit > served[-1].through)][::15]
    with closing(DecisionLog(state)) as log:
        live = LiveModel(state, log)
        for place, job in compared.iterrows():
            state.store().add(as_known_at(jobs, job.submit - 0.5))
            live.follow_promotions()
            live.follow_store()
            request = Request(**job[list(Request.__slots__)].dropna().to_dict())
            found = live.snapshot().forecaster.forecast(request, job.submit)
            expected = evaluated.loc[place]
            assert found.reason.name.lower() == expected.reason
            names = ["suggested_s", "risk", "timeout_risk", "suggested_mem_mb", "mem_risk"]
            numbers = np.array([getattr(found, name) for name in names], float)
            np.testing.assert_allclose(numbers, expected[names].astype(float), rtol=1e-4)
    assert len(compared) > 20
    assert evaluated.reason[compared.index].nunique() > 2


def test_a_model_that_is_too_old_changes_no_job(state, model):
    assert answer(state, model, AUTO)[0].action is Action.SET_LIMIT
    reply, logged = answer(state, model, AUTO, later_s=15 * DAY_S)
    assert (reply.action, logged.outcome) == (Action.KEEP, Outcome.WITHHELD)
    assert "left the time limit as it is: the model is more than 14 days old" in reply.text
    assert "14 days old" in model.snapshot().unusable(time.time() + 15 * DAY_S)


@pytest.mark.parametrize(("elapsed_s", "withheld"), [(20, False), (3000, True)])
def test_advice_is_withheld_once_its_measured_risk_drifts(state, model, elapsed_s, withheld):
    users = [f"user{number}" for number in range(110)]
    past = state.store().jobs(user="sbxalice").query("name == 'quick'").tail(20)
    state.store().add(pd.concat(past.assign(user=u, job_id=past.job_id + u[4:]) for u in users))
    end_quick_jobs(state, len(users), elapsed_s, user=users)
    state.store().add(state.store().jobs(newest=1).assign(job_id="5", end=time.time() + 4000))
    model.follow_store()
    snapshot = model.snapshot()
    assert snapshot.record.tested >= 100
    assert ("too short for 100.0%" in snapshot.withheld(time.time())) == withheld
    assert not snapshot.unusable(time.time())
    assert (answer(state, model, AUTO)[1].outcome is Outcome.WITHHELD) == withheld


def test_a_promotion_is_followed_and_a_damaged_one_is_not(state, model):
    models = state.models()
    models.promote(models.save(replace(models.load(), trained_at=5.0)))
    model.follow_promotions()
    assert (model.version, model.snapshot().trained_at) == (2, 5.0)
    models.promote(1)
    (models.folder / "000001.npz").write_bytes(b"PK")
    with pytest.raises(WalltimeError, match="damaged"):
        model.follow_promotions()
    assert model.version == 2


def test_a_waiting_job_is_forecast_again_only_when_a_like_job_has_ended(state, model):
    now = time.time() // 1
    queue = [
        replace(WAITING, submit=now),
        replace(WAITING, job_id="8_[0-4]", family=8, name="slow", submit=now),
    ]
    first = model.outlooks(queue, SITE, now, refresh_s=60)
    assert first[0, 49] < 60 < 6000 < first[1, 49]
    np.testing.assert_equal(model.outlooks(queue, SITE, now + 4000, 60), first)
    end_quick_jobs(state, 15, 3000)
    model.follow_store()
    np.testing.assert_equal(model.outlooks(queue, SITE, now + 4010, 60), first)
    again = model.outlooks(queue, SITE, now + 4060, 60)
    assert again[0, 49] > 10 * first[0, 49]
    np.testing.assert_equal(again[1], first[1])


def test_the_history_learns_of_each_waiting_job_and_of_its_release(model, monkeypatch):
    now = time.time() // 1
    held = replace(WAITING, submit=now, qos="normal")
    array = replace(WAITING, job_id="8_[0-4]", family=8, submit=now, eligible=now + 50)
    forecaster = model.snapshot().forecaster
    observe = forecaster.observe
    told = []

    def listen(jobs):
        told.extend(jobs[["job_id", "qos", "eligible"]].fillna({"eligible": 0}).values.tolist())
        observe(jobs)

    monkeypatch.setattr(forecaster, "observe", listen)
    model.follow_queue([held, array], SITE, now)
    model.follow_queue([held, array], SITE, now + 30)
    assert told == [["7", "normal", 0], ["8_0", "", 0]]
    numbers = model.snapshot().numbers
    assert numbers["8_[0-4]"] == numbers["7"] + 1

    model.follow_queue([replace(held, eligible=now + 40), array], SITE, now + 60)
    assert told[2:] == [["7", "normal", now + 40], ["8_0", "", now + 50]]
    assert model.snapshot().numbers == numbers


def waiting_in_history(model):
    return model.snapshot().forecaster._history.queue.arrays.counts["waiting"][0]


def test_tasks_that_are_held_again_or_vanish_leave_the_line(state, model):
    now = time.time() // 1
    tasks = pd.DataFrame({"job_id": [f"8_{task}" for task in range(50)], "cluster": "synthetic"})
    state.store().add(job_table(tasks.assign(submit=now, eligible=now, state="PENDING")))
    model.follow_store()
    array = replace(WAITING, job_id="8_[0-49]", family=8, submit=now, eligible=now)
    held = replace(array, job_id="8_[0-48]", eligible=np.nan)
    for queue, count in ([array], 50), ([held, replace(array, job_id="8_49")], 1), ([], 0):
        model.follow_queue(queue, SITE, now)
        assert waiting_in_history(model) == count
    model.follow_queue([array], SITE, now)
    assert waiting_in_history(model) == 50


def test_the_history_learns_that_a_waiting_job_was_updated(model):
    now = time.time() // 1
    job = replace(WAITING, submit=now, eligible=now)
    for limit_s in 7200, 600:
        model.follow_queue([replace(job, limit_s=limit_s)], SITE, now)
        snapshot = model.snapshot()
        known = snapshot.forecaster._history.queue.arrays.jobs[snapshot.numbers["7"]]
        assert (known["limit_s"], waiting_in_history(model)) == (limit_s, 1)


def test_old_jobs_that_arrive_late_do_not_count_as_the_latest(state, model):
    old = state.store().jobs(user="sbxalice").query("name == 'quick'").head(20)
    earlier = {moment: old[moment] - 99 * DAY_S for moment in ("submit", "start", "end")}
    explain = QUESTION | {"comment": "walltime=explain"}
    before = answer(state, model, explain)[0].text.partition("last runs")[2]
    state.store().add(old.assign(job_id="1" + old.job_id, **earlier))
    model.follow_store()
    assert answer(state, model, explain)[0].text.partition("last runs")[2] == before != ""


def test_auto_never_cuts_a_job_to_fit_a_partition(state, model):
    site = Site(SITE.settings, {"main": replace(SITE.partitions["main"], max_s=120)})
    secret = AUTO | {"user_name": "sbxbob", "name": "secret"}
    assert answer(state, model, secret)[0].amount in range(6, 16)
    reply, _ = answer(state, model, secret, site=site)
    assert (reply.action, "MaxTime of partition main" in reply.text) == (Action.KEEP, True)


def test_auto_shortens_nothing_once_the_service_has_stopped_looking_at_the_queue(state, model):
    assert answer(state, model, AUTO, later_s=100)[0].action is Action.SET_LIMIT
    reply, _ = answer(state, model, AUTO, later_s=125)
    assert (reply.action, "not following the queue" in reply.text) == (Action.KEEP, True)


def test_requests_that_differ_get_limits_that_differ(state, model):
    advisor = advisor_of(state, model)
    first, twin, other = (
        advisor.answer(AUTO | {"time_limit": minutes}, time.time()).reply.amount
        for minutes in ("120", "120", "121")
    )
    assert first == twin == other - 1


@pytest.mark.parametrize("stage", ["shadow", "advise"])
@pytest.mark.parametrize("wish", ["", "auto", "explain"])
def test_slurm_waits_for_a_forecast_only_if_it_may_be_told_something(state, model, stage, wish):
    advisor = advisor_of(state, model, stage)
    question = QUESTION | {"script": "#!/bin/sh", "comment": f"walltime={wish}"}
    for _ in range(2):
        released = []
        reply, logged, *_ = advisor.answer(question, time.time(), released.append)
        assert released == ([reply] if reply == Reply() else [])
        assert "min" in logged.detail
    assert bool(released) == (wish == "")


def test_questions_change_no_later_answer(state, model):
    explain = QUESTION | {"comment": "walltime=explain"}
    assert len({answer(state, model, explain)[0] for _ in range(20)}) == 1


@pytest.mark.parametrize(
    "message", [b"WT1 %7d\n" % (MAX_QUESTION_BYTES + 1), b"GET / HTTP/1.1\n", b"WT1       9\na\0"]
)
def test_a_message_too_large_or_malformed_is_refused_without_waiting_for_more(message):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(60)
        theirs.sendall(message)
        if message.endswith(b"\0"):
            theirs.close()
        with pytest.raises(ValueError, match="question"):
            read_question(ours)
