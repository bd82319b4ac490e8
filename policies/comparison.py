"""What the policy would have done to a cluster, beside the alternatives, and a verdict."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from forecast import Settings
from policies.policy import Policy
from policies.replay import simulation
from policies.replay.agreement import Agreement, doubt_about, measure_agreement
from policies.replay.cluster import Cluster, Scheduler
from policies.replay.figures import (
    DAY_S,
    HOUR_S,
    Figures,
    real_schedule,
    score,
    size_unit,
    waits_s,
    width_bands,
)
from policies.replay.machine_shares import MachineShare, machine_shares
from policies.replay.simulation import Schedule
from policies.replay.verdict import caveats, judge, unmatched_names
from policies.replay.workload import Workload, lay_out
from policies.twin.fit import ToFit, cluster_for

LABELS = {
    "actual": "Really happened",
    "off": "Without walltime",
    "requests": "Order by request",
    "policy": "The policy",
    "clairvoyant": "Clairvoyant",
}
SHAKES = 4


@dataclass(frozen=True, slots=True)
class Group:
    """Some of the jobs: those of one width, or of one account."""

    name: str
    jobs: int
    mean_wait_h: dict[str, float]  # by the keys of LABELS


@dataclass(frozen=True, slots=True)
class Comparison:
    jobs: int
    left_out: int
    days: float
    scheduler: Scheduler
    cpus: int
    unit: str  # of `cpus` and the widths: "CPUs", or "nodes" for a pool and a log without CPUs
    is_twin: bool  # the cluster was fitted to the jobs, wholly or in part
    agreement: Agreement | None  # None: the log records no waits
    doubt: str  # why the replay cannot tell what the policy would gain, or ""
    soft_limits: str
    replays: int  # each figure is a mean over this many
    runs: dict[str, Figures]  # by the keys of LABELS, in that order; some may be absent
    widths: tuple[Group, ...]
    grouped_by: str  # "account", or "user" in a log with one account
    winners: tuple[Group, ...]  # by hours of waiting saved in all
    losers: tuple[Group, ...]
    shares: tuple[MachineShare, ...]  # of every account, the largest first
    gain: float | None  # slowdown without us over slowdown with the policy
    helps: bool
    verdict: str
    warnings: tuple[str, ...]
    # job_id, and wait_s from its submission, in the unshaken replay of the policy (or without one)
    waits: pd.DataFrame = field(repr=False, compare=False)


def compare(
    jobs: pd.DataFrame,
    cluster: Cluster | ToFit = ToFit(),  # noqa: B008 (frozen)
    policy: Policy | None = Policy(),  # noqa: B008 (frozen)
    settings: Settings = Settings(),  # noqa: B008 (frozen)
    *,
    scheduler: Scheduler = "slurm",
    shakes: int = SHAKES,
    refit_days: float = 7,
    newest: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Comparison:
    """Replay a job table. Raises WalltimeError where there is nothing to replay.

    Args:
        cluster: By default, a twin that is fitted to the replayed jobs.
        policy: None: only the replay without us.
        shakes: More replays with each user's jobs up to a minute later. They reuse the models.
        newest: Replay only so many jobs. The model starts from those before them.
        progress: Called with the work done, and the work in all.
    """
    first = max(len(jobs) - newest, 0) if newest else 0
    workload = lay_out(jobs[first:], cluster_for(jobs[first:], cluster, scheduler), scheduler)
    seeds = range(shakes + 1)
    with ThreadPoolExecutor(simulation.THREADS) as threads:
        started = {
            "off": threads.map(lambda seed: simulation.replay_unaided(workload, seed), seeds)
        }
        if policy:
            from policies.replay.closed_loop import replay_learning

            started["requests"] = threads.map(
                lambda seed: simulation.replay_by_requests(workload, policy, seed), seeds
            )
            started["clairvoyant"] = threads.map(
                lambda seed: simulation.replay_clairvoyant(workload, policy, seed), seeds
            )
            earlier = jobs[:first] if first else None
            ours = replay_learning(workload, policy, settings, seeds, refit_days, earlier, progress)
            started["policy"] = iter(ours)
        if real := real_schedule(workload):
            started["actual"] = iter([real])
        schedules = {name: list(started[name]) for name in LABELS if name in started}
    return _summarise(workload, schedules, is_twin=isinstance(cluster, ToFit))


def _summarise(
    workload: Workload, schedules: dict[str, list[Schedule]], is_twin: bool
) -> Comparison:
    table = workload.table
    runs = {
        name: Figures.mean([score(workload, one) for one in several])
        for name, several in schedules.items()
    }
    waits_h = pd.DataFrame(
        {
            name: np.mean([*map(waits_s, several)], axis=0) / HOUR_S
            for name, several in schedules.items()
        }
    )
    grouped_by = "account" if table.account.nunique() > 1 else "user"
    owner_names = table[grouped_by].fillna("(none)")
    owners = []
    shares = []
    if "policy" in runs:
        owners = _groups(waits_h, owner_names)
        shares = machine_shares(workload, owner_names, schedules["off"], schedules["policy"])
    owners.sort(key=_hours_saved, reverse=True)
    agreement = measure_agreement(workload, schedules["off"])
    doubt = doubt_about(agreement, is_twin)
    helps, verdict = judge(runs, doubt)
    warnings = caveats(runs, agreement, workload.cluster)
    if not is_twin:
        warnings += unmatched_names(workload.cluster, table)
    chosen = schedules.get("policy", schedules["off"])[0]
    return Comparison(
        jobs=len(table),
        left_out=workload.left_out,
        days=float(np.ptp(table.submit) / DAY_S),
        scheduler=workload.scheduler,
        cpus=workload.cluster.cpus,
        unit=size_unit(workload),
        is_twin=is_twin,
        agreement=agreement,
        doubt=doubt,
        soft_limits=workload.cluster.soft_limits,
        replays=len(schedules["off"]),
        runs=runs,
        widths=tuple(_groups(waits_h, width_bands(workload))),
        grouped_by=grouped_by,
        winners=tuple(one for one in owners[:5] if _hours_saved(one) > 0),
        losers=tuple(one for one in owners[::-1][:5] if _hours_saved(one) < 0),
        shares=tuple(shares),
        gain=runs["off"].slowdown / runs["policy"].slowdown if "policy" in runs else None,
        helps=helps,
        verdict=verdict,
        warnings=tuple(warnings),
        waits=table[["job_id"]].assign(wait_s=(chosen.start - chosen.submit).astype(np.int64)),
    )


def _groups(waits_h: pd.DataFrame, by: pd.Series) -> list[Group]:
    grouped = waits_h.groupby(by, observed=True)
    means = grouped.mean()
    rows = zip(means.index, grouped.size(), means.to_numpy().tolist(), strict=True)
    return [
        Group(name, jobs, dict(zip(waits_h.columns, row, strict=True))) for name, jobs, row in rows
    ]


def _hours_saved(group: Group) -> float:
    return group.jobs * (group.mean_wait_h["off"] - group.mean_wait_h["policy"])
