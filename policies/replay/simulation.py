"""One replay, from a workload to each job's start."""

import os
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from forecast.outlook import OUTLOOK_WIDTH
from ingest.history.events import EVENT
from policies.encoding import assign_rules, encode_rules
from policies.kernel import SUMMARY, Records
from policies.policy import Policy
from policies.replay import records
from policies.replay.cluster import Cluster, SoftLimits
from policies.replay.loop import advance
from policies.replay.placement import UNSCHEDULED_MEMORY, membership
from policies.replay.records import NEVER, NONE, FairTree, Machine, Nodes, Plans, Replay
from policies.replay.workload import Workload

SHAKE_S = 60
BOOKINGS_A_NODE = 64
THREADS = min(len(os.sched_getaffinity(0)), 8)


@dataclass(frozen=True, slots=True)
class Schedule:
    """By row of the workload's table."""

    submit: NDArray[np.float64]
    eligible: NDArray[np.float64]
    start: NDArray[np.float64]


def replay_unaided(workload: Workload, shake: int = 0, until: int = NEVER) -> Schedule:
    return _run(prepare(workload, None, records.UNAIDED, shake, until))


def replay_by_requests(workload: Workload, policy: Policy, shake: int = 0) -> Schedule:
    return _run(prepare(workload, policy, records.REQUESTS, shake))


def replay_clairvoyant(workload: Workload, policy: Policy, shake: int = 0) -> Schedule:
    return _run(prepare(workload, policy, records.TRUTH, shake))


def _run(replay: Replay) -> Schedule:
    advance(replay, NEVER)
    return schedule_of(replay)


def schedule_of(replay: Replay) -> Schedule:
    moments = np.empty((3, len(replay.machine.jobs)))
    for row, name in zip(moments, ("submit", "eligible", "start"), strict=True):
        row[replay.machine.jobs["row"]] = replay.machine.jobs[name]
    return Schedule(*moments)


def prepare(
    workload: Workload, policy: Policy | None, sight: int, shake: int = 0, until: int = NEVER
) -> Replay:
    """A replay at its beginning, of the jobs submitted before `until`.

    A `shake` other than 0 seeds a small delay for each user.
    """
    # RandomState, since numpy promises that its streams never change.
    jobs = workload.jobs[: np.searchsorted(workload.jobs["submit"], until)]
    users, count = workload.jobs["user"].max() + 1, len(jobs)
    delay_s = np.random.RandomState(shake).randint(0, SHAKE_S + 1 if shake else 1, users)
    jobs = jobs.take(np.argsort(jobs["submit"] + delay_s[jobs["user"]], kind="stable"))
    jobs["submit"] += delay_s[jobs["user"]]
    jobs["eligible"] += delay_s[jobs["user"]]
    place_of_row = np.argsort(jobs["row"])
    jobs["after"] = np.where(jobs["after"] == NONE, NONE, place_of_row[jobs["after"]])
    rules = encode_rules(policy or Policy())
    if policy:
        fields = [("rules", "i4"), ("excluded", "?"), ("declined", "?")]
        assigned = np.zeros(len(workload.table), fields)
        scaled = policy.at_scale(workload.cluster.priority_scale)
        rules = assign_rules(scaled, workload.table, assigned)
        for name, _ in fields:
            jobs[name] = assigned[name][jobs["row"]]
    arrays = np.zeros(len(workload.throttles), records.ARRAY)
    arrays["room"], arrays["first_held"] = workload.throttles, NONE
    state = _initial_state(workload, policy, sight)
    pools = _idle_pools(workload)
    steps = 0 if workload.cluster.nodes else count + 2
    machine = Machine(
        jobs=jobs,
        state=state,
        planned_end=np.empty(count),
        pools=pools,
        plans=Plans(np.empty(count, np.int32), *np.empty((2, len(pools), steps), np.int64)),
        nodes=_idle_nodes(workload.cluster),
        quotas=workload.quotas._replace(left=workload.quotas.left.copy()),
        tested_of_user=np.zeros(users, records.TALLY),
        # Jobs outside an array count in a last row, which limits nothing.
        reserved_of_array=np.zeros(len(arrays) + 1, records.TALLY),
    )
    return Replay(
        machine=machine,
        queue=np.empty(count, np.int32),
        rank=np.empty(count),
        arrivals=np.argsort(jobs["eligible"], kind="stable").astype(np.int32),
        ending=np.empty(count, np.int32),
        true_end=np.empty(count),
        arrays=arrays,
        changes=workload.changes,
        tree=unused_tree(workload.associations),
        rules=rules,
        summaries=np.zeros(len(pools), SUMMARY),
        ended=np.zeros(jobs["kind"].max(initial=0) + 1, np.int32),
        due=np.empty(count, np.int32),
        outlook=np.empty(OUTLOOK_WIDTH, np.float32),
        events=np.empty(0, EVENT),
    )


def _initial_state(workload: Workload, policy: Policy | None, sight: int) -> Records:
    cluster = workload.cluster
    values: dict[str, float] = {
        "sight": sight,
        "soft_limits": get_args(SoftLimits).index(cluster.soft_limits),
        "free_cpus": cluster.cpus,
        "refresh_s": policy.refresh_s if policy else NEVER,
        "next_poll": NEVER,
        "next_backfill": NEVER,
        "most_tested": NEVER,
        "most_tested_a_user": NEVER,
        "most_started": NEVER,
        "last_calc": workload.jobs["submit"][0],
        "max_age_s": cluster.priority.max_age_h * 3600,
    }
    if workload.scheduler == "easy":
        values |= {"reservations": 1, "interval_s": 1, "resolution_s": 1}
        values |= {"window_s": NEVER // 2, "next_calc": NEVER}
    else:
        values |= {
            "reservations": NEVER,
            "interval_s": cluster.backfill.bf_interval,
            "resolution_s": cluster.backfill.bf_resolution,
            "most_tested": cluster.backfill.bf_max_job_test,
            "most_tested_a_user": cluster.backfill.bf_max_job_user or NEVER,
            "most_started": cluster.backfill.bf_max_job_start or NEVER,
            # Slurm tests an array's first task whatever this says.
            "most_reserved_an_array": max(cluster.backfill.bf_max_job_array_resv, 1),
            "window_s": 60 * cluster.backfill.bf_window,
            "next_calc": values["last_calc"],
            "calc_period_s": cluster.priority.calc_period_s,
            "weight_age": cluster.priority.weight_age,
            "weight_fairshare": cluster.priority.weight_fairshare,
            "half_life_s": cluster.priority.decay_half_life_h * 3600 or np.inf,
        }
    state = np.zeros(1, records.STATE)
    for name, value in values.items():
        state[name] = value
    return state


def _idle_nodes(cluster: Cluster) -> Nodes:
    counts = np.array([group.count for group in cluster.nodes], int)
    nodes = np.zeros(counts.sum(), records.NODE)
    nodes["cpus"] = np.repeat([group.cpus for group in cluster.nodes], counts)
    nodes["gpus"] = np.repeat([group.gpus for group in cluster.nodes], counts)
    nodes["memory"] = np.repeat([g.memory_mb or UNSCHEDULED_MEMORY for g in cluster.nodes], counts)
    member = membership(cluster).repeat(counts, axis=1)
    tenants, links = np.empty((2, len(nodes), nodes["cpus"].max(initial=1)), np.int32)
    return Nodes(
        nodes=nodes,
        members=member.nonzero()[1].astype(np.int32),
        tenants=tenants,
        next_node=links,
        bookings=np.empty((len(nodes), BOOKINGS_A_NODE + 1, 2), np.int64),
    )


def _idle_pools(workload: Workload) -> Records:
    pools = np.zeros(len(workload.pool_cpus), records.POOL)
    pools["number"] = np.arange(len(pools))
    pools["free_cpus"] = workload.pool_cpus
    pools["next_outage"] = NEVER
    return pools


def unused_tree(associations: Records) -> FairTree:
    count = len(associations)
    return FairTree(associations.copy(), np.arange(count, dtype=np.int32), np.empty(count))
