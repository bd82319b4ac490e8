"""Which updates are sent, and how many."""

import time
from dataclasses import replace

import numpy as np
import pytest

from forecast.outlook import OUTLOOK_WIDTH
from ingest.slurm_command import NoAnswerError
from policies import Policy
from scheduler_ext.config import Config
from scheduler_ext.journal.marks import IN_FLIGHT_S, Marks
from scheduler_ext.safety.guards import JobGuard
from scheduler_ext.safety.time_min import OwnValues, TimeMinRules
from scheduler_ext.service.planner import Planner, Wanted
from scheduler_ext.service.updater import Updater
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.queue import Change, QueuedJob
from scheduler_ext.slurm.site import Partition, Site


@pytest.fixture
def marks(tmp_path):
    return Marks(tmp_path / "marks.json")


def test_gains_are_written_down_first_and_limited_in_rate_but_removals_are_not(
    marks, tmp_path, monkeypatch
):
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    wanted = [Wanted(QueuedJob(str(n), n, site_factor=0), n, 0) for n in range(1, 100)]
    wanted += [
        Wanted(QueuedJob(str(n), n, time_min=5, priority=n), None, 0) for n in range(100, 200)
    ]
    updater, batches, pauses = Updater(marks), [], []
    chosen = updater.choose(wanted, most_gains=30, now=0)
    assert chosen.removals == [Change(str(n), time_min=0) for n in range(199, 99, -1)]
    assert chosen.gains == [Change(str(n), n) for n in range(99, 69, -1)]
    assert Marks(tmp_path / "marks.json").owners_value(99, "site_factor", 99) == 0
    updater.send_gains(chosen.gains, lambda batch: batches.append(batch) or [], 10, pauses.append)
    assert ([len(batch) for batch in batches], pauses) == ([10, 10, 10], [0, 1, 2])


def test_a_batch_that_gets_no_answer_keeps_its_marks_and_makes_way_for_the_next(marks):
    def no_answer(batch):
        raise NoAnswerError("scontrol gave no answer")

    def gains_at(now):
        return updater.choose(wanted, most_gains=4, now=now).gains

    jobs = [QueuedJob(str(n), n, site_factor=0, limit_s=3600) for n in range(1, 5)]
    wanted = [Wanted(job, 100, 5, is_soft_limit=True) for job in jobs]
    updater = Updater(marks)
    with pytest.raises(NoAnswerError):
        updater.send_gains(gains_at(0), no_answer, 2, lambda seconds: None)
    assert marks.is_ours(1, "site_factor", 100)
    assert gains_at(30) == [Change("3", 100, 5), Change("4", 100, 5)]
    assert Change("1", 100, 5) in gains_at(IN_FLIGHT_S)


def test_a_held_jobs_boost_is_taken_off_once_and_again_only_if_it_shows(marks):
    marks.add(7, "site_factor", 900, 0, now=0)
    updater, held = Updater(marks), QueuedJob("7", 7)
    sent = [updater.choose([Wanted(held, None, 0)], 9, now).removals for now in (0, 30, 9000)]
    assert sent == [[Change("7", 0)], [], []]
    released = Wanted(replace(held, site_factor=900), None, 0)
    assert updater.choose([released], 9, 9030).removals == [Change("7", 0)]


def test_a_steady_queue_of_50_000_jobs_costs_under_two_updates_a_second(marks):
    settings = {"SLURM_VERSION": "24.11.5", "SchedulerParameters": "time_min_as_soft_limit"}
    settings |= {"PrologSlurmctld": "/bin/true", "PrEpPlugins": "prep/script"}
    site = Site(settings, {"main": Partition("main")})
    rules = TimeMinRules(JobGuard(site, Limits(), [], 0), marks, OwnValues.REPLACED)
    planner = Planner(Config(stage="soft"), Policy(), site, marks, rules, "", "")
    random, updater, day_s = np.random.default_rng(0), Updater(marks), 86_400
    outlooks = np.exp(random.uniform(6, 11, (50_000, 1))).repeat(OUTLOOK_WIDTH, 1).astype("f4")
    job = QueuedJob("", 0, partition="main", limit_s=day_s, priority=1, site_factor=0)
    jobs = {
        str(n): replace(job, job_id=str(n), family=n, accrue=accrue, tres={"cpu": 8})
        for n, accrue in enumerate(random.uniform(0, day_s, 50_000))
    }

    def poll(now):
        wanted = [plan.wanted for plan in planner.plan(list(jobs.values()), outlooks, now)]
        chosen = updater.choose(wanted, most_gains=50_000, now=now)
        for change in (*chosen.removals, *chosen.gains):
            jobs[change.job_id] = replace(
                jobs[change.job_id],
                site_factor=change.site_factor,
                priority=1 + change.site_factor,
                time_min=change.time_min or 0,
            )
        return len(chosen.removals) + len(chosen.gains)

    assert poll(day_s) == 50_000
    assert 0 < sum(poll(day_s + 30 * n) for n in (1, 2, 3)) < 2 * 90
    updater.start_afresh()
    assert poll(day_s + 120) > 1000  # so many were due, and a new policy is not held back
