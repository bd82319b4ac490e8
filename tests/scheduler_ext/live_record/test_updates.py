"""From what the service decided and sent, through its recorder, to the counts."""

import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler_ext.config import Config, Stage
from scheduler_ext.journal.actions import CUT_BY_SLURM, GETTING_NEAR, decided_effects
from scheduler_ext.journal.decisions import QueueDecision
from scheduler_ext.live_record import parts
from scheduler_ext.live_record.record import ReasonCount, Updates
from scheduler_ext.service.hard_limits import Raise
from scheduler_ext.service.planner import Wanted
from scheduler_ext.service.recorder import Recorder
from scheduler_ext.slurm.queue import Change, QueuedJob
from scheduler_ext.slurm.refusals import Refusal
from tests.scheduler_ext.live_record.synthetic_site import DAY, NOW

DENIED = "access denied, by Slurm or the site's slurm_job_modify"


@pytest.fixture
def recorder(site):
    with closing(Recorder(site.state)) as recorder:
        yield recorder


def job(job_id, **fields):
    return QueuedJob(str(job_id), int(str(job_id).partition("_")[0]), **{"submit": 5} | fields)


def decide(recorder, job, stage="order", boost=9, soft_s=0, notes=()):
    reasons = "\n".join([f"boost {boost} of 10: 90%", *notes])
    decision = QueueDecision(NOW - 10, job.family, job.job_id, stage, boost, soft_s, reasons)
    recorder.note_decision(job, decision)


def send(recorder, *jobs, refused=()):
    recorder.note_wanted([Wanted(one, 9, 0) for one in jobs])
    refusals = [Refusal(str(job_id), "Access/permission denied") for job_id in refused]
    recorder.note_sent([Change(one.job_id, 9) for one in jobs], refusals)
    recorder.write(Config(stage="order"), NOW - 5)


def test_only_what_was_sent_and_not_refused_is_applied(site, recorder):
    for job_id in range(1, 5):
        decide(recorder, job(job_id))
    decide(recorder, job(5), notes=["boost not set: the site has given it a SiteFactor of its own"])
    decide(recorder, job(6), boost=0)
    decide(recorder, job(7), stage="shadow")
    send(recorder, job(1), job(2), job(3), refused=[3])
    record = site.read()
    assert record.boosts == Updates(
        applied=2,
        decided=1,
        withheld=(ReasonCount("the site sets SiteFactor itself", 1),),
        refused=(ReasonCount(DENIED, 1),),
        would_apply=1,
    )
    assert record.soft_limits == Updates()
    assert "refusals" in [concern.name for concern in record.attention]


def test_a_job_counts_once_through_revisions_requeues_and_tasks_but_a_reused_id_twice(
    site, recorder
):
    send(recorder, job(1), job("2_1"), job("2_[2-9]"), job(3), refused=[3])
    decide(recorder, job(1), boost=5)
    send(recorder, job(1, submit=900, was_requeued=True), job("2_2"), job(3), refused=["2_2"])
    assert site.read().boosts == Updates(applied=3)
    send(recorder, job(1, submit=90 * DAY))
    assert site.read().boosts == Updates(applied=4)


def test_soft_limits_are_grouped_by_reason_and_an_owners_time_min_is_not_ours(site, recorder):
    for job_id, why in enumerate(["reservation a", "reservation b"]):
        note = f"soft limit not set: the job could run into {why}"
        decide(recorder, job(job_id), "soft", soft_s=60, notes=[note])
    decide(recorder, job(2), "order", soft_s=60)
    recorder.note_wanted([Wanted(job(3), None, 5, is_soft_limit=True), Wanted(job(4), None, 5)])
    recorder.note_sent([Change("3", time_min=5), Change("4", time_min=5)], [])
    recorder.write(Config(stage="soft"), NOW)
    reservations = ReasonCount("the job could run into or outlive a reservation", 2)
    assert site.read().soft_limits == Updates(applied=1, withheld=(reservations,), would_apply=1)


def test_the_three_kinds_of_raise_are_told_apart(site, recorder):
    running = job(1, state="RUNNING", limit_s=300)
    raises = [Raise(running, limit_s, GETTING_NEAR) for limit_s in (600, 1200)]
    raises.append(Raise(job(2), 7200, "the job was requeued"))
    raises.append(Raise(job(3), 7200, "the job has a deadline"))
    raises.append(Raise(replace(running, job_id="4", family=4), 7200, CUT_BY_SLURM))
    raises.append(Raise(job(5, state="TIMEOUT"), 7200, CUT_BY_SLURM))
    recorder.note_raises(raises, [Refusal("3", "Access/permission denied")])
    recorder.write(Config(), NOW)
    record = site.read()
    assert record.raised_when_near == Updates(applied=1)
    assert record.whole_requests == Updates(applied=1, refused=(ReasonCount(DENIED, 1),))
    assert record.cuts_restored == Updates(applied=1, decided=1)
    assert "Slurm cut the time limit of 2 jobs" in str(parts(record))


def test_a_locked_log_hardly_delays_the_service_and_loses_nothing(site, recorder):
    with closing(sqlite3.connect(site.state.folder / "decisions.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        began = time.monotonic()
        with pytest.raises(OSError, match="locked"):
            send(recorder, job(1))
        assert time.monotonic() - began < 10
    send(recorder, job(2))
    assert site.read().boosts == Updates(applied=2)


@given(st.text(), st.sampled_from(["reservation", "the MaxTime of partition", "job"]))
@settings(max_examples=100, derandomize=True)
def test_no_reason_holds_any_of_the_text_that_it_came_from(text, words):
    objection = f"{words} secret17{text}"
    reasons = f"boost 1\nboost not set: {objection}\nsoft limit not set: {objection}"
    effects = list(decided_effects(Stage.SOFT, True, True, reasons))
    assert [effect.result for effect in effects] == ["withheld", "withheld"]
    assert not any("secret" in one.reason or "17" in one.reason for one in effects)
