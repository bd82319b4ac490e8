"""What the policy would have done to a cluster, beside the alternatives, and a verdict."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from forecast import Settings
from policies.policy import Policy
from policies.replay import simulation
from policies.replay.cluster import Cluster, Scheduler
from policies.replay.figures import (
    HOUR_S,
    NEGLIGIBLE_H,
    WAIT_LIMITS,
    Figures,
    real_schedule,
    score,
    waits_s,
    width_bands,
)
from policies.replay.simulation import Schedule
from policies.replay.workload import Workload, lay_out, peak_use

LABELS = {
    "actual": "Really happened",
    "off": "Without walltime",
    "requests": "Order by request",
    "policy": "The policy",
    "clairvoyant": "Clairvoyant",
}
SHAKES = 4
LEAST_GAIN = 1.1  # of slowdown, to count as help
FAR = 2.0  # a replay whose mean wait is off by this factor does not describe the real cluster
WAIT_NAMES = {
    "mean_wait_h": "mean wait",
    "p99_wait_h": "p99 wait",
    "max_wait_h": "longest wait",
    "area_wait_h": "area-weighted wait",
}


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
    soft_limits: str
    replays: int  # each figure is a mean over this many
    runs: dict[str, Figures]  # by the keys of LABELS, in that order; some may be absent
    widths: tuple[Group, ...]
    grouped_by: str  # "account", or "user" in a log with one account
    winners: tuple[Group, ...]  # by hours of waiting saved in all
    losers: tuple[Group, ...]
    gain: float | None  # slowdown without us over slowdown with the policy
    helps: bool
    verdict: str
    warnings: tuple[str, ...]
    # job_id, and wait_s from its submission, in the unshaken replay of the policy (or without one)
    waits: pd.DataFrame = field(repr=False, compare=False)


def compare(
    jobs: pd.DataFrame,
    cluster: Cluster | None = None,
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
        cluster: None: one pool, as large as the most that was in use at once.
        policy: None: only the replay without us.
        shakes: More replays with each user's jobs up to a minute later. They reuse the models.
        newest: Replay only so many jobs. The model starts from those before them.
        progress: Called with the work done, and the work in all.
    """
    first = max(len(jobs) - newest, 0) if newest else 0
    workload = lay_out(jobs[first:], cluster or Cluster(size=peak_use(jobs)), scheduler)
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
    return _summarise(workload, schedules, size_guessed=cluster is None)


def _summarise(
    workload: Workload, schedules: dict[str, list[Schedule]], size_guessed: bool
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
    owners = _groups(waits_h, table[grouped_by].fillna("(none)")) if "policy" in runs else []
    owners.sort(key=_hours_saved, reverse=True)
    counts_cpus = workload.cluster.nodes or table[["cpus", "allocated_cpus"]].count().any()
    unit = "CPUs" if counts_cpus else "nodes"
    helps, verdict = _verdict(runs)
    warnings = _warnings(runs)
    if size_guessed:
        warnings.append(
            f"The cluster is taken to be one pool of {workload.cluster.cpus:,} {unit}, "
            "the most that were in use at once."
        )
    chosen = schedules.get("policy", schedules["off"])[0]
    return Comparison(
        jobs=len(table),
        left_out=workload.left_out,
        days=float(np.ptp(table.submit) / 86_400),
        scheduler=workload.scheduler,
        cpus=workload.cluster.cpus,
        unit=unit,
        soft_limits=workload.cluster.soft_limits,
        replays=len(schedules["off"]),
        runs=runs,
        widths=tuple(_groups(waits_h, width_bands(workload))),
        grouped_by=grouped_by,
        winners=tuple(one for one in owners[:5] if _hours_saved(one) > 0),
        losers=tuple(one for one in owners[::-1][:5] if _hours_saved(one) < 0),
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


def _verdict(runs: dict[str, Figures]) -> tuple[bool, str]:
    off, ours = runs["off"], runs.get("policy")
    if not ours:
        return False, f"Without walltime, mean slowdown is {off.slowdown:.1f}."
    if off.mean_wait_h < NEGLIGIBLE_H:
        return False, "The policy would not help this cluster: its jobs hardly wait."
    gain = off.slowdown / ours.slowdown
    change = f"mean slowdown goes from {off.slowdown:.1f} to {ours.slowdown:.1f}"
    change += f" and mean wait from {off.mean_wait_h:.2f} h to {ours.mean_wait_h:.2f} h"
    if gain < LEAST_GAIN:
        return False, f"The policy would not help this cluster: {change}."
    harms = []
    for name, limit in ({"mean_wait_h": LEAST_GAIN} | WAIT_LIMITS).items():
        before, after = getattr(off, name), getattr(ours, name)
        if after > limit * before + NEGLIGIBLE_H:
            harms.append(f"the {WAIT_NAMES[name]} grows from {before:.2f} h to {after:.2f} h")
    if harms:
        return False, f"The policy would help at a price: {change}, but {' and '.join(harms)}."
    return True, f"The policy would help this cluster: {change}."


def _warnings(runs: dict[str, Figures]) -> list[str]:
    warnings = []
    off, real = runs["off"], runs.get("actual")
    if not real:
        warnings.append("The log has no start times, so the replay cannot be checked against it.")
    else:
        less, more = sorted((off.mean_wait_h, real.mean_wait_h))
        if more > FAR * less + NEGLIGIBLE_H:
            warnings.append(
                f"The replay is far from the real waits: a mean of {off.mean_wait_h:.2f} h "
                f"without walltime, against {real.mean_wait_h:.2f} h in the log. Limits, "
                "reservations, down time or a wrong description of the cluster can cause that. "
                "Take the gains as a guide only."
            )
    if "policy" in runs and runs["requests"].slowdown * LEAST_GAIN < off.slowdown:
        added = runs["requests"].slowdown / runs["policy"].slowdown
        if added < LEAST_GAIN:
            warnings.append(
                "The model adds little here: ordering by request alone does about as well."
            )
    return warnings
