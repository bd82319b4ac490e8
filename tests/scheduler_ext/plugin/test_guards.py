"""The guards, on cases that the sandbox's versions cannot show."""

import math
from dataclasses import replace

import pytest

from scheduler_ext.safety.guards import JobGuard, against_boosts
from scheduler_ext.slurm.limits import Limit, Limits
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.slurm.site import Partition, Reservation, Site

JOB = QueuedJob(
    "1", 1, user="al", account="lab", partition="main", qos="normal", limit_s=7200, tres={"cpu": 2}
)
NO_LIMITS = Limits()


def objection(job=JOB, version="24.11.5", reservations=(), limits=NO_LIMITS, others=()):
    settings = {"SLURM_VERSION": version, "SchedulerParameters": "a,Time_Min_As_Soft_Limit"}
    settings |= {"PrologSlurmctld": "/bin/true", "PrEpPlugins": "prep/script"}
    site = Site(settings, {"main": Partition("main", frozenset({"n1"}))}, reservations)
    return JobGuard(site, limits, [job, *others], now=0).against_soft_limit(job)


@pytest.mark.parametrize(
    ("version", "job_id", "words"),
    [
        ("23.02.8", "1", "need Slurm 23.11"),
        ("23.11.0", "1", ""),
        ("26.05.5", "1_[0-9]", "an array's tasks"),
        ("26.05.5", "1_3", "an array's tasks"),
    ],
)
def test_each_version_gets_only_the_soft_limits_that_are_safe_on_it(version, job_id, words):
    found = objection(replace(JOB, job_id=job_id), version)
    assert words in found if words else not found


@pytest.mark.parametrize("limit_s", [math.inf, math.nan])
def test_a_job_without_a_finite_limit_gets_none(limit_s):
    assert "no finite time limit" in objection(replace(JOB, limit_s=limit_s))


@pytest.mark.parametrize(
    ("reservation", "objects"),
    [
        (Reservation("r", 10_000, frozenset({"n1"})), True),
        (Reservation("r", 11_000, frozenset({"n1"})), False),
        (Reservation("r", 100, frozenset({"n2"})), False),
        (Reservation("r", -80_000, frozenset({"n1"}), repeat_s=86_400), True),
        (Reservation("r", 100, frozenset()), True),
        (Reservation("r", -100, frozenset({"n1"})), False),
        (Reservation("r", -100, frozenset({"n1"}), is_magnetic=True), True),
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
