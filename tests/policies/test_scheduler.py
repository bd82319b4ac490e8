"""The compiled scheduler against plain twins, and the rules that every schedule must keep."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest import WalltimeError
from policies import Cluster, Policy
from policies.replay import records
from policies.replay.loop import advance, next_moment
from policies.replay.ordering import sort_by
from policies.replay.simulation import prepare, replay_clairvoyant, replay_unaided, schedule_of
from policies.replay.workload import lay_out
from tests.policies.logs import FIRST_COME, NODES, crowded_log, exact_cluster, seeds, starts, table


def plain_replay(jobs, schedule_pass):
    start, now = {}, -1
    while len(start) < len(jobs):
        ends = [start[j] + jobs[j]["run_s"] for j in start]
        now = min(moment for moment in [*ends, *jobs["submit"]] if moment > now)
        running = [j for j in start if start[j] + jobs[j]["run_s"] > now]
        queue = [j for j in range(len(jobs)) if j not in start and jobs[j]["submit"] <= now]
        planned = {j: start[j] + jobs[j]["hard_s"] for j in running}
        start |= dict.fromkeys(schedule_pass(now, planned, queue), now)
    return [start[j] for j in range(len(jobs))]


def plain_pool(jobs, size, reservations):
    def schedule_pass(now, planned, queue):
        held, left = [(now, end, jobs[j]["cpus"]) for j, end in planned.items()], reservations

        def fits(job, begin):
            moments = [begin] + [b for b, _, _ in held if begin < b < begin + job["hard_s"]]
            return all(
                sum(n for b, e, n in held if b <= t < e) + job["cpus"] <= size for t in moments
            )

        for j in queue:
            begin = next(t for t in sorted({now, *(e for _, e, _ in held)}) if fits(jobs[j], t))
            if begin == now or left > 0:
                held.append((begin, begin + jobs[j]["hard_s"], jobs[j]["cpus"]))
                left -= begin > now
            if begin == now:
                yield j

    return plain_replay(jobs, schedule_pass)


def plain_nodes(workload):
    jobs, placed = workload.jobs, {}
    groups = [group for group in workload.cluster.nodes for _ in range(group.count)]
    shares = np.column_stack([jobs["node_cpus"], jobs["node_memory"], jobs["node_gpus"]])

    def schedule_pass(now, planned, queue):
        booked, closed = [], set()

        def members(j):
            return [n for n, g in enumerate(groups) if workload.table.partition[j] in g.partitions]

        def usable(j, begin):
            return [
                n
                for n in members(j)
                if n not in closed
                and not any(
                    n == m and b < begin + jobs[j]["hard_s"] and begin < e for m, b, e in booked
                )
                and all(
                    shares[[j, *(k for k in planned if n in placed[k] and planned[k] > begin)]].sum(
                        0
                    )
                    <= (groups[n].cpus, groups[n].memory_mb, groups[n].gpus)
                )
            ][: jobs[j]["nodes"]]

        for backfilling in (False, True):
            closed.clear()
            for j in (j for j in queue if j not in planned):
                if len(found := usable(j, now)) == jobs[j]["nodes"]:
                    placed[j], planned[j] = found, now + jobs[j]["hard_s"]
                    yield j
                elif backfilling:
                    moments = sorted({*planned.values(), *(e for _, _, e in booked)})
                    begin = next(t for t in moments if len(usable(j, t)) == jobs[j]["nodes"])
                    booked += [(n, begin, begin + jobs[j]["hard_s"]) for n in usable(j, begin)]
                else:
                    closed.update(members(j))

    return plain_replay(jobs, schedule_pass)


@given(seeds)
def test_easy_agrees_with_a_plain_scheduler_of_one_reservation(seed):
    workload = lay_out(crowded_log(seed, 40), Cluster(size=32), "easy")
    assert replay_unaided(workload).start.tolist() == plain_pool(workload.jobs, 32, 1)


@given(seeds)
def test_backfill_on_a_pool_agrees_with_a_plain_one_that_reserves_for_every_job(seed):
    workload = lay_out(crowded_log(seed, 25), no_recalculation(size=32))
    assert replay_unaided(workload).start.tolist() == plain_pool(workload.jobs, 32, np.inf)


@given(seeds)
def test_backfill_on_nodes_agrees_with_a_plain_one(seed):
    workload = lay_out(crowded_log(seed, 20), no_recalculation(nodes=NODES))
    assert replay_unaided(workload).start.tolist() == plain_nodes(workload)


def no_recalculation(**machine):
    """The twins make no pass when priorities are recalculated."""
    return exact_cluster(priority=FIRST_COME | {"calc_period_s": 10**9}, **machine)


@given(
    seeds,
    st.sampled_from([{"size": 32}, {"nodes": NODES}]),
    st.sampled_from(["slurm", "easy"]),
    st.sampled_from(["off", "waiting", "running"]),
    st.sampled_from([records.UNAIDED, records.REQUESTS, records.TRUTH]),
    st.integers(0, 3),
)
def test_no_schedule_exceeds_a_resource_starts_a_job_early_or_loses_one(
    seed, machine, scheduler, soft_limits, sight, shake
):
    jobs = crowded_log(seed)
    jobs["eligible"] = jobs.submit + 600 * (jobs.index % 3)
    workload = lay_out(jobs, Cluster(soft_limits=soft_limits, **machine), scheduler)
    policy = Policy(soft_margin=0.3, starving_h=1)  # so that jobs outlive soft limits, and starve
    replay = prepare(workload, policy, sight, shake)
    laid, nodes = replay.machine.jobs, replay.machine.nodes
    capacity = nodes.nodes.copy()
    while (now := next_moment(replay)) < records.NEVER:
        advance(replay, now + 1)
        running = (laid["start"] >= 0) & (laid["start"] + laid["run_s"] > now)
        assert laid["cpus"][running].sum() <= 32
        tenants = [
            row[:count] for row, count in zip(nodes.tenants, nodes.nodes["tenants"], strict=True)
        ]
        for node, there in zip(capacity, tenants, strict=True):
            for resource in ("cpus", "memory", "gpus"):
                assert laid[f"node_{resource}"][there].sum() <= node[resource]
        if tenants:
            assert (
                np.bincount(np.concatenate(tenants), minlength=60) == laid["nodes"] * running
            ).all()
            partitions = [set(jobs.partition[laid["row"][there]]) for there in tenants]
            assert "gpu" not in set.union(*partitions[:3]) and "cpu" not in set.union(
                *partitions[3:]
            )
    schedule = schedule_of(replay)
    assert (schedule.start >= (jobs.eligible if scheduler == "slurm" else jobs.submit)).all()
    assert (schedule.start >= schedule.eligible).all()
    again = prepare(workload, policy, sight, shake)
    advance(again, records.NEVER)
    assert (schedule_of(again).start == schedule.start).all()


def test_shakes_differ_and_keep_each_users_jobs_together():
    workload = lay_out(crowded_log(0), Cluster(size=32))
    one, other = (
        replay_unaided(workload, shake).submit - workload.table.submit for shake in (1, 2)
    )
    assert one.between(0, 60).all() and (one != other).any()
    assert (one.groupby(workload.table.user).nunique() == 1).all()


@given(st.lists(st.integers(0, 50), max_size=400))
def test_sorting_is_stable(keys):
    keys = np.array([*keys, *range(200, 0, -1)], float)
    ids = np.arange(len(keys), dtype=np.int32)
    sort_by(ids, keys, 0)
    assert (ids == np.argsort(keys, kind="stable")).all()


def test_an_array_runs_no_more_tasks_at_once_than_its_throttle():
    tasks = table(*[(0, 100, 600, 1)] * 5, job_id=[f"7_{n}" for n in range(5)], array_throttle=2)
    assert starts(tasks, Cluster(size=8)) == [0, 0, 100, 100, 200]


def test_backfill_runs_on_its_interval_and_to_its_depth():
    jobs = table((0, 1000, 1000, 3), (1, 100, 100, 4), (2, 100, 100, 4), (5, 10, 60, 1))
    assert starts(jobs, Cluster(size=4, backfill={"bf_interval": 45}))[3] == 45
    assert starts(jobs, Cluster(size=4, backfill={"bf_max_job_test": 2}))[3] >= 1000


def test_a_start_beyond_the_window_reserves_nothing():
    jobs = table((0, 7200, 7200, 3), (1, 100, 100, 4), (2, 9000, 9000, 1))
    assert starts(jobs, Cluster(size=4, backfill={"bf_window": 60}))[1:] == [9030, 30]
    assert starts(jobs, Cluster(size=4, backfill={"bf_window": 180}))[1:] == [7200, 7300]


def test_resolution_lets_a_job_end_within_the_same_step_as_a_running_one():
    jobs = table((0, 610, 610, 3), (1, 100, 100, 4), (2, 800, 800, 1))
    assert starts(jobs, Cluster(size=4, backfill={"bf_resolution": 900}))[2] == 30
    assert starts(jobs, Cluster(size=4, backfill={"bf_resolution": 1}))[2] == 710


def test_fair_share_puts_the_account_that_has_used_less_first():
    jobs = table((0, 900, 900, 4), (1, 60, 60, 4), (2, 60, 60, 4), account=["big", "big", "small"])
    assert starts(jobs, Cluster(size=4)) == [0, 960, 900]
    assert starts(jobs, Cluster(size=4, priority={"weight_fairshare": 0})) == [0, 900, 960]


def test_more_shares_outweigh_more_usage():
    rows = (0, 900, 900, 3), (0, 900, 900, 1), (1, 60, 60, 4), (2, 60, 60, 4)
    jobs = table(*rows, account=["big", "small", "small", "big"])
    assert starts(jobs, Cluster(size=4))[2:] == [900, 960]
    assert starts(jobs, Cluster(size=4, priority={"shares": {"big": 10}}))[2:] == [960, 900]


def test_age_overtakes_fair_share_in_the_end():
    jobs = table((0, 7200, 7200, 4), (1, 60, 60, 4), (7000, 60, 60, 4), account=["a", "a", "b"])
    assert starts(jobs, Cluster(size=4, priority={"weight_age": 10_000, "max_age_h": 2}))[1] == 7200
    assert starts(jobs, Cluster(size=4))[1] == 7260


def test_a_higher_partition_tier_goes_first():
    jobs = table((0, 90, 90, 4), (1, 60, 60, 4), (2, 60, 60, 4), partition=["low", "low", "high"])
    assert starts(jobs, Cluster(size=4, partitions={"high": {"priority_tier": 2}})) == [0, 150, 90]


def test_a_blocked_partition_does_not_hold_up_another():
    jobs = table(
        (0, 900, 900, 24), (1, 60, 60, 24), (2, 60, 9000, 1), partition=["cpu", "cpu", "gpu"]
    )
    assert starts(jobs, Cluster(nodes=NODES)) == [0, 900, 2]


@pytest.mark.parametrize(
    ("soft_limits", "start"), [("off", 3700), ("waiting", 30), ("running", 30)]
)
def test_a_soft_limit_backfills_a_padded_job_from_the_next_poll(soft_limits, start):
    jobs = table((0, 3600, 3600, 3), (1, 100, 100, 4), (2, 1000, 36_000, 1))
    workload = lay_out(jobs, exact_cluster(size=4, soft_limits=soft_limits))
    assert replay_clairvoyant(workload, Policy(max_boost=0)).start[2] == start


@pytest.mark.parametrize(("soft_limits", "backfilled"), [("waiting", True), ("running", False)])
def test_only_newer_slurm_plans_a_running_job_by_its_soft_limit(soft_limits, backfilled):
    jobs = table((0, 60, 60, 4), (1, 1000, 36_000, 3), (100, 100, 100, 4), (101, 5000, 5000, 1))
    workload = lay_out(jobs, exact_cluster(size=4, soft_limits=soft_limits))
    assert (replay_clairvoyant(workload, Policy(max_boost=0)).start[3] == 101) == backfilled


def test_jobs_without_a_limit_or_larger_than_the_cluster_still_run():
    jobs = table(
        (0, 100, np.inf, 9), (1, 100, np.nan, 4), (2, 0, 60, 1), (3, 500, 60, 4), (4, 1, 60, 1)
    )
    workload = lay_out(jobs, exact_cluster(size=4))
    assert workload.left_out == 1
    assert workload.jobs["hard_s"].tolist() == [365 * 86_400, 100, 60, 60]
    assert replay_unaided(workload).start.tolist() == [0, 100, 200, 260]
    assert replay_clairvoyant(workload, Policy(max_boost=0)).start.min() == 0


def test_a_request_is_spread_over_as_many_nodes_as_it_needs():
    jobs = table(
        *[(0, 9, 60, 20)] * 2, (0, 9, 60, 1), partition=["cpu", "gone", "cpu"], gpus=[0, 0, 1]
    )
    laid = lay_out(jobs, Cluster(nodes=NODES)).jobs
    assert laid[["nodes", "node_cpus", "node_gpus"]].tolist() == [(3, 7, 0), (3, 7, 0), (1, 1, 0)]


def test_a_hopelessly_small_cluster_is_refused_at_once():
    jobs = table(*((second, 100, 600, 1) for second in range(20_000)))
    with pytest.raises(WalltimeError, match="is that the cluster's size"):
        lay_out(jobs, Cluster(size=4))
