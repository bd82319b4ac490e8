"""Running limits and QOS priority in the replay."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from policies import Cluster, Policy
from policies.replay.cluster import Limit
from policies.replay.simulation import replay_clairvoyant, replay_unaided
from policies.replay.workload import lay_out
from tests.policies.logs import NODES, crowded_log, exact_cluster, seeds, starts, table

ROOMY_NODES = [{"count": 9, "cpus": 8, "memory_mb": 9000, "gpus": 4}]


@pytest.mark.parametrize("machine", [{"size": 72}, {"nodes": ROOMY_NODES}])
@pytest.mark.parametrize(
    "most", [{"jobs": 2}, {"cpus": 8}, {"nodes": 5}, {"gpus": 17}, {"memory_mb": 2000}]
)
def test_a_limit_on_each_resource_holds_a_job_until_another_ends(machine, most):
    jobs = table(*[(0, 100, 600, 4)] * 5, nodes=2, gpus=6, mem_mb=1000)
    assert starts(jobs, exact_cluster(limits=[most], **machine)) == [0, 0, 100, 100, 200]


@pytest.mark.parametrize(
    ("per", "expected"),
    [
        ("all", [0, 100, 200, 300]),
        ("user", [0, 100, 0, 200]),
        ("account", [0, 0, 100, 200]),
        ("association", [0, 0, 0, 100]),
    ],
)
def test_each_holder_has_the_whole_of_a_limit(per, expected):
    jobs = table(
        *[(0, 100, 600, 1)] * 4,
        user=["ann", "ann", "bob", "ann"],
        account=["lab", "works", "lab", "lab"],
    )
    assert starts(jobs, exact_cluster(size=8, limits=[{"jobs": 1, "per": per}])) == expected


@pytest.mark.parametrize("column", ["partition", "qos", "account", "user"])
def test_a_limit_counts_only_the_jobs_that_are_in_all_of_its_lists(column):
    names = dict.fromkeys(["partition", "qos", "account", "user"], "x")
    jobs = table(*[(0, 100, 600, 1)] * 3, **names | {column: ["y", "x", "x"]})
    limit = Limit(partitions=["x"], qos=["x"], accounts=["x"], users=["x"], jobs=1)
    assert starts(jobs, exact_cluster(size=8, limits=[limit])) == [0, 0, 100]


@pytest.mark.parametrize(
    ("column", "key", "second_start"),
    [("qos", "qos", 100), ("account", "accounts", 100), ("user", "users", 0)],
)
def test_only_account_and_qos_names_match_in_any_case(column, key, second_start):
    jobs = table(*[(0, 100, 600, 1)] * 2, **{column: "Abc"})
    cluster = exact_cluster(size=8, limits=[{key: ["aBC"], "jobs": 1}])
    assert starts(jobs, cluster) == [0, second_start]


@pytest.mark.parametrize("machine", [{"size": 4}, {"nodes": [{"count": 1, "cpus": 4}]}])
def test_a_held_job_does_not_block_the_main_scheduler(machine):
    jobs = table((0, 1000, 1000, 1), (1, 100, 100, 4), (2, 10, 60, 1), user=["ann", "ann", "bob"])
    settings = {"backfill": {"bf_max_job_test": 0}, **machine}
    assert starts(jobs, exact_cluster(**settings))[2] == 1100
    assert starts(jobs, exact_cluster(limits=[{"per": "user", "jobs": 1}], **settings))[2] == 2


@pytest.mark.parametrize("machine", [{"size": 4}, {"nodes": [{"count": 4, "cpus": 1}]}])
def test_a_held_job_gets_no_reservation(machine):
    # Bob's job blocks the main scheduler, and leaves room for Cy's. Ann's second would not.
    rows = (0, 1000, 1000, 2), (1, 100, 100, 4), (2, 100, 100, 3), (3, 5000, 5000, 1)
    jobs = table(*rows, user=["ann", "ann", "bob", "cy"])
    assert starts(jobs, exact_cluster(**machine))[3] == 1100
    assert starts(jobs, exact_cluster(limits=[{"per": "user", "jobs": 1}], **machine))[3] == 3


def test_a_job_that_is_larger_than_a_limit_runs_alone():
    jobs = table((0, 100, 600, 1), (1, 100, 600, 6), (150, 100, 600, 1))
    assert starts(jobs, exact_cluster(size=8, limits=[{"cpus": 4}])) == [0, 100, 200]


def some_of(*names):
    return st.lists(st.sampled_from(names), unique=True, max_size=2)


limits = st.builds(
    Limit,
    partitions=some_of("cpu", "gpu", "all"),
    accounts=some_of("lab", "works"),
    users=some_of(*"abcd"),
    per=st.sampled_from(["all", "user", "account", "association"]),
    jobs=st.none() | st.integers(1, 3),
    cpus=st.none() | st.integers(2, 16),
    nodes=st.none() | st.integers(1, 4),
    gpus=st.none() | st.integers(1, 3),
    memory_mb=st.none() | st.integers(1000, 20_000),
)


@given(
    seeds,
    st.lists(limits, min_size=1, max_size=3),
    st.sampled_from([{"size": 32}, {"nodes": NODES}]),
    st.sampled_from(["slurm", "easy"]),
    st.booleans(),
)
def test_no_jobs_together_ever_exceed_a_limit(seed, limits, machine, scheduler, with_policy):
    jobs = crowded_log(seed).assign(account=np.resize(["lab", "works"], 60))
    workload = lay_out(jobs, Cluster(limits=limits, **machine), scheduler)
    schedule = replay_clairvoyant(workload, Policy()) if with_policy else replay_unaided(workload)
    start = schedule.start
    assert (start >= schedule.submit).all()
    # By moment and job. Use grows only when a job starts.
    running = (start <= start[:, None]) & (start[:, None] < start + workload.jobs["run_s"])
    for limit in limits:
        counted = jobs
        for column in ("partition", "account", "user"):
            if names := getattr(limit, f"{column}s"):
                counted = counted[counted[column].isin(names)]
        holders = {"all": lambda row: 0, "association": ["account", "user"]}
        for _, own in counted.groupby(holders.get(limit.per, limit.per)):
            together = running[:, own.index]
            together = together[together.sum(axis=1) > 1]
            for resource in ("jobs", "cpus", "nodes", "gpus", "memory_mb"):
                sizes = 1 if resource == "jobs" else workload.jobs[resource][own.index]
                most = getattr(limit, resource) or np.inf
                assert ((together * sizes).sum(axis=1) <= most).all()


def test_a_qos_adds_its_points_to_a_jobs_priority():
    # Ann's use puts her 5,000 points of fair share behind Bob.
    rows = (0, 900, 900, 4), (1, 60, 60, 4), (1, 60, 60, 4)
    jobs = table(*rows, user=["ann", "ann", "bob"], qos=["normal", "HIGH", "unknown"])
    assert starts(jobs, Cluster(size=4, qos={"High": {"priority": 4999}})) == [0, 960, 900]
    assert starts(jobs, Cluster(size=4, qos={"High": {"priority": 5001}})) == [0, 900, 960]


def test_the_default_boost_takes_no_job_past_a_higher_qos():
    rows = (0, 900, 900, 4), (1, 10, 60, 4), (2, 90_000, 90_000, 4)
    jobs = table(*rows, qos=["low", "low", "high"])
    cluster = exact_cluster(size=4, qos={"low": {"priority": 0}, "high": {"priority": 100}})
    workload = lay_out(jobs, cluster)
    assert replay_clairvoyant(workload, Policy()).start[2] == 900
    assert replay_clairvoyant(workload, Policy(max_boost=10_000)).start[2] == 910
