"""The guards and the updater, on cases that the sandbox's versions cannot show."""

import math
import time
from dataclasses import replace

import pytest

from ingest import WalltimeError
from scheduler_ext.config import ServiceConfig
from scheduler_ext.service.guards import SoftLimitGuard, against_boosts
from scheduler_ext.service.marks import Marks
from scheduler_ext.service.updater import Updater
from scheduler_ext.slurm.limits import Limit, Limits
from scheduler_ext.slurm.queue import Change, QueuedJob
from scheduler_ext.slurm.site import Partition, Reservation, Site

JOB = QueuedJob(
    "1", 1, user="al", account="lab", partition="main", qos="normal", limit_s=7200, tres={"cpu": 2}
)
NO_LIMITS = Limits()


def objection(job=JOB, version="24.11.5", reservations=(), limits=NO_LIMITS, others=()):
    settings = {"SLURM_VERSION": version, "SchedulerParameters": "a,Time_Min_As_Soft_Limit"}
    site = Site(settings, {"main": Partition("main", frozenset({"n1"}))}, reservations)
    return SoftLimitGuard(site, limits, [job, *others], now=0).objection(job)


@pytest.mark.parametrize(
    ("version", "job_id", "words"),
    [
        ("23.02.8", "1", "need Slurm 23.11"),
        ("23.11.0", "1", ""),
        ("24.05.4", "1_[0-9]", "overwrite an array's limit"),
        ("24.05.4", "1_3", "overwrite an array's limit"),
        ("24.05.5", "1_[0-9]", ""),
    ],
)
def test_each_version_gets_only_the_soft_limits_that_are_safe_on_it(version, job_id, words):
    found = objection(replace(JOB, job_id=job_id), version)
    assert words in found if words else not found


@pytest.mark.parametrize("limit_s", [math.inf, math.nan])
def test_a_job_without_a_finite_limit_gets_none(limit_s):
    assert "no time limit" in objection(replace(JOB, limit_s=limit_s))


@pytest.mark.parametrize(
    ("reservation", "objects"),
    [
        (Reservation("r", 10_000, frozenset({"n1"})), True),
        (Reservation("r", 11_000, frozenset({"n1"})), False),
        (Reservation("r", 100, frozenset({"n2"})), False),
        (Reservation("r", -80_000, frozenset({"n1"}), repeat_s=86_400), True),
        (Reservation("r", 100, frozenset()), True),
    ],
)
def test_a_reservation_counts_if_the_whole_limit_could_reach_it(reservation, objects):
    assert bool(objection(reservations=(reservation,))) == objects


def test_a_shared_limit_must_hold_for_all_waiting_jobs_of_every_child_account():
    limits = Limits((Limit("account top", "GrpTRESRunMins", "cpu", 1000),), {"lab": "top"})
    assert not objection(limits=limits, others=[replace(JOB, job_id="2_[1-3]")])
    assert "account top" in objection(limits=limits, others=[replace(JOB, job_id="2_[1-4]")])


def test_no_boost_is_set_where_slurm_ignores_it_or_a_plugin_owns_it():
    multifactor = {"PriorityType": "priority/multifactor"}
    assert not against_boosts(Site(multifactor, {}))
    assert against_boosts(Site({"PriorityType": "priority/basic"}, {}))
    assert against_boosts(Site(multifactor | {"PrioritySiteFactorPlugin": "site_factor/x"}, {}))


class Recorder(list):
    def update(self, changes):
        self.append(changes)


def test_updates_are_written_down_first_limited_in_rate_and_guards_come_first(
    tmp_path, monkeypatch
):
    marks, queue, pauses = Marks(tmp_path / "marks.json"), Recorder(), []
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    wanted = [(QueuedJob(str(n), n, site_factor=0), Change(str(n), n)) for n in range(1, 100)]
    wanted += [(QueuedJob("0", 0, time_min=5), Change("0", time_min=0)), (JOB, Change("1"))]
    config, updater = ServiceConfig(updates_per_second=10, poll_seconds=3), Updater(queue, marks)
    changes = updater.choose(wanted, config, now=0)
    assert [change.job_id for change in changes] == ["0", *map(str, range(99, 70, -1))]
    assert Marks(tmp_path / "marks.json").owners_value(99, "site_factor", 99) == 0
    updater.send(changes, config, pauses.append)
    assert ([len(batch) for batch in queue], pauses) == ([10, 10, 10], [0, 1, 2])


def test_damaged_marks_name_the_way_out(tmp_path):
    (tmp_path / "marks.json").write_bytes(b"{\xff")
    with pytest.raises(WalltimeError, match="walltime off --all"):
        Marks(tmp_path / "marks.json")
