"""The replay gives no soft limit that the service's guards would withhold."""

import pytest

from policies import Policy
from policies.policy import RESERVATION_MARGIN_S
from policies.replay.simulation import replay_clairvoyant
from policies.replay.workload import lay_out
from tests.policies.logs import exact_cluster, outage, table

LIMIT_MINUTES = 600
FIRST_POLL_S = 30
LATEST_END_S = FIRST_POLL_S + 60 * LIMIT_MINUTES + RESERVATION_MARGIN_S


def gets_soft_limit(job_id="3", array_size=1, **settings):
    """The last job fits in the gap before the wide one only by a soft limit."""
    rows = (0, 3600, 3600, 3), (1, 100, 100, 4), (2, 1000, 60 * LIMIT_MINUTES, 1)
    jobs = table(
        *rows,
        job_id=["1", "2", job_id],
        array_size=[1, 1, array_size],
        partition="main",
        qos="normal",
    )
    workload = lay_out(jobs, exact_cluster(size=4, **settings))
    start = replay_clairvoyant(workload, Policy(max_boost=0)).start[2]
    assert start in (FIRST_POLL_S, 3700)
    return start == FIRST_POLL_S


def test_an_arrays_task_gets_none():
    assert gets_soft_limit()
    assert not gets_soft_limit("3_1")
    assert not gets_soft_limit(array_size=5)


def test_a_heterogeneous_component_gets_none():
    assert not gets_soft_limit("3+0")


@pytest.mark.parametrize(("minutes", "gets"), [(LIMIT_MINUTES, True), (LIMIT_MINUTES - 1, False)])
def test_a_job_over_max_time_gets_none(minutes, gets):
    assert gets_soft_limit(partitions={"main": {"max_time_minutes": minutes}}) == gets


@pytest.mark.parametrize(
    ("qos", "minutes", "gets"),
    [
        ("normal", LIMIT_MINUTES + 1, True),
        ("normal", LIMIT_MINUTES, False),
        ("normal", LIMIT_MINUTES - 1, False),
        ("other", LIMIT_MINUTES, True),
    ],
)
def test_a_job_at_or_over_its_max_wall_gets_none(qos, minutes, gets):
    assert gets_soft_limit(limits=[{"qos": [qos], "max_wall_minutes": minutes}]) == gets


@pytest.mark.parametrize(("begins", "gets"), [(LATEST_END_S, True), (LATEST_END_S - 1, False)])
def test_a_job_that_could_run_into_an_outage_gets_none(begins, gets):
    assert gets_soft_limit(outages=[outage(begins, begins + 60)]) == gets


def test_an_outage_that_is_over_or_in_another_pool_does_not_count():
    assert gets_soft_limit(outages=[outage(-600, -60)])
    pools = [{"size": 2, "partitions": ["gpu"]}]
    assert gets_soft_limit(pools=pools, outages=[outage(9000, 9060, partition="gpu")])
