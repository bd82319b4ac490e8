"""What the policy decides for a job, or for a whole queue, and why."""

import math
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast import Forecast
from ingest import Request
from policies import kernel
from policies.encoding import assign_rules
from policies.kernel import STANDING, STARVING, SUMMARY, Record, Records
from policies.policy import Policy


@dataclass(frozen=True, slots=True)
class QueueSummary:
    """What the policy knows of the jobs that compete for the same nodes, from `decide_queue`."""

    _records: Records  # one SUMMARY

    @property
    def starving_wait_s(self) -> int:
        """The longest wait of a starving job; 0 when none is starving."""
        return int(self._records["starving_wait_s"][0])


@dataclass(frozen=True, slots=True)
class Decision:
    suggested_s: float | None  # the advice on the time limit
    soft_limit_s: int | None  # for TimeMin: whole minutes, below a finite limit
    boost: int  # for SiteFactor: 0 to max_boost
    reasons: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class QueueDecisions:
    """Decisions for many jobs, by position in the table that was given."""

    boost: NDArray[np.int64]
    soft_limit_s: NDArray[np.int64]  # 0: none
    summary: QueueSummary
    _standing: Records
    _rules: Records

    def reasons(self, row: int) -> tuple[str, ...]:
        job = self._standing[row]
        return _reasons(job, self._rules[job["rules"]], self.summary)


def decide(
    forecast: Forecast,
    request: Request,
    policy: Policy,
    *,
    waited_s: float = 0,
    queue: QueueSummary | None = None,
    qos: str = "",
    priority: int = 0,
) -> Decision:
    """`decide_queue` for a queue of one. `priority` is Slurm's own for it, without our boost."""
    job = asdict(request) | {"qos": qos, "priority": priority, "waited_s": waited_s}
    one = decide_queue(pd.DataFrame([job]), forecast.outlook[None], policy, among=queue)
    soft_limit_s = int(one.soft_limit_s[0]) or None
    return Decision(forecast.suggested_s, soft_limit_s, int(one.boost[0]), one.reasons(0))


def decide_queue(
    jobs: pd.DataFrame,
    outlooks: NDArray[np.float32],
    policy: Policy,
    boostable: NDArray[np.bool_] | None = None,
    among: QueueSummary | None = None,
) -> QueueDecisions:
    """Decide for waiting jobs that compete for the same nodes, given an outlook row for each.

    `jobs` has the job table's columns and two more: `priority`, without our boost, and `waited_s`,
    the time for which it has accrued age. Give 0 there for a job that is held up by something other
    than the queue (a hold, a dependency, a limit): no guard could help it.

    `boostable` is False for a job whose boost would not be applied. It gets none, so that the
    starvation guard does not count on one. `among` sums up further jobs that they compete with.
    """
    if len(outlooks) != len(jobs):
        raise ValueError(f"{len(jobs)} jobs need as many outlooks, not {len(outlooks)}")
    standing = np.zeros(len(jobs), STANDING)
    standing["limit_s"] = jobs["limit_s"]
    standing["size"] = jobs["cpus"].fillna(jobs["nodes"]).fillna(1)
    standing["since"] = -jobs["waited_s"].fillna(0).clip(lower=0)
    standing["priority"] = jobs["priority"].fillna(0)
    rules = assign_rules(policy, jobs, standing)
    if boostable is not None:
        without_boost = rules.copy()
        without_boost["max_boost"] = 0
        standing["rules"][~boostable] += len(rules)
        rules = np.concatenate([rules, without_boost])
    summaries = among._records.copy() if among else np.empty(1, SUMMARY)
    if not among:
        kernel.clear_summary(summaries[0])
    kernel.decide_all(standing, np.ascontiguousarray(outlooks, np.float32), rules, summaries)
    summary = QueueSummary(summaries)
    return QueueDecisions(standing["boost"], standing["soft_s"], summary, standing, rules)


def _reasons(job: Record, rules: Record, queue: QueueSummary) -> tuple[str, ...]:
    waited_h = -job["since"] / 3600
    starving = f"a job that has waited {queue.starving_wait_s / 3600:.1f} h"
    boost = f"boost {job['boost']} of {rules['max_boost']}"
    summary = queue._records[0]
    own_age, age = kernel.own_age(job, 0, rules), kernel.counted_age(job, 0, rules, summary)
    if own_age == STARVING:
        boost += f": it has waited {waited_h:.1f} h, which counts as starving"
    elif age == STARVING:
        boost += ": this keeps its place ahead of a starving job that Slurm ranks lower"
    elif job["boost"] < kernel.earned_boost(job, age, rules):
        boost += f": more would take it past {starving}"
    else:
        if job["excluded"]:
            boost += f": {job['merit']:.0%} as the queue's average, since the policy excludes it"
        else:
            boost += f": {job['merit']:.0%} for its expected run time and size"
        if age > own_age:
            boost += ", the rest to keep its place ahead of an older job that Slurm ranks lower"
        elif age:
            boost += f", the rest for {waited_h:.1f} h of waiting"

    if job["soft_s"]:
        soft = f"soft limit {job['soft_s'] // 60} min: planned with, never enforced"
    elif job["excluded"]:
        soft = "no soft limit: the policy excludes it"
    elif job["declined"]:
        soft = "no soft limit: its comment says walltime=off"
    elif job["wished_s"] and kernel.overtakes_starving(job, 0, rules, summary):
        soft = f"no soft limit: outliving one could delay {starving}"
    elif job["wished_s"]:
        wide = f"a wide job that has waited {summary['wide_wait_s'] / 3600:.1f} h"
        soft = f"no soft limit: running to its request could starve {wide}"
    elif rules["soft_column"] < 0:
        soft = "no soft limit: the policy sets none"
    elif not math.isfinite(job["limit_s"]):
        soft = "no soft limit: the job has no finite time limit"
    else:
        soft = "no soft limit: it may well need most of its request"
    return boost, soft
