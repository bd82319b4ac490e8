"""From the queue and its forecasts to the changes that the stage and the guards allow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policies import Policy, QueueDecisions, decide_queue
from scheduler_ext.config import Config, Stage
from scheduler_ext.service.guards import SoftLimitGuard, against_boosts, against_touching_time_min
from scheduler_ext.service.marks import SITE_FACTOR, TIME_MIN, Marks
from scheduler_ext.service.withdrawal import restoration
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.queue import Change, QueuedJob
from scheduler_ext.slurm.site import Site

# Reasons that a job waits for its turn. With any other, no boost or guard could help it.
_IN_LINE = ("Priority", "Resources", "None", "Nodes required")


@dataclass(frozen=True, slots=True)
class Plan:
    job: QueuedJob
    stage: Stage
    boost: int  # what the policy decided, whether or not the stage applies it
    soft_s: int
    notes: tuple[str, ...]  # the guards' objections
    change: Change
    decisions: QueueDecisions
    row: int

    @property
    def reasons(self) -> tuple[str, ...]:
        return *self.decisions.reasons(self.row), *self.notes


@dataclass(frozen=True, slots=True)
class Planner:
    config: Config
    policy: Policy
    site: Site
    limits: Limits
    marks: Marks

    def plan(
        self, waiting: Sequence[QueuedJob], outlooks: NDArray[np.float32], now: float
    ) -> Iterator[Plan]:
        guard = SoftLimitGuard(self.site, self.limits, waiting, now)
        boosted, no_boosts = self.marks.families(SITE_FACTOR), against_boosts(self.site)
        stages = {names: self.config.stage_of(names) for names in {j.partition for j in waiting}}
        pool_of, pools = self.site.pools(), dict[str, list[int]]()
        for row, job in enumerate(waiting):
            pools.setdefault(pool_of.get(job.partition.partition(",")[0], ""), []).append(row)

        for rows in pools.values():
            jobs = [waiting[row] for row in rows]
            table = pd.DataFrame([self._standing(job, now) for job in jobs], columns=_COLUMNS)
            acting = np.array([stages[job.partition].includes(Stage.ORDER) for job in jobs])
            would = does = decide_queue(table, outlooks[rows], self.policy)
            if acting.any() and not acting.all():
                # The starvation guard must not count on boosts that are only logged.
                table.loc[~acting, "comment"] = "walltime=off"
                does = decide_queue(table, outlooks[rows], self.policy)
            for row, job in enumerate(jobs):
                decisions, stage = does if acting[row] else would, stages[job.partition]
                boost, soft_s = int(decisions.boost[row]), int(decisions.soft_limit_s[row])
                no_boost = no_boosts or self._against_boost(job)
                no_soft = self._against_soft_limit(job, guard)
                change = restoration(job, self.marks, boosted)
                if acting[row] and not no_boost:
                    known = job.site_factor not in (None, boost)
                    change = replace(change, site_factor=boost if known else None)
                if stage is Stage.SOFT and self._may_set_time_min(job, guard):
                    minutes = 0 if no_soft else soft_s // 60
                    change = replace(change, time_min=None if minutes == job.time_min else minutes)
                notes = (f"boost not set: {no_boost}",) * bool(no_boost and boost)
                notes += (f"soft limit not set: {no_soft}",) * bool(no_soft and soft_s)
                yield Plan(job, stage, boost, soft_s, notes, change, decisions, row)

    def _standing(self, job: QueuedJob, now: float) -> tuple:
        ours = job.site_factor and not self._against_boost(job)
        in_line = job.priority > 0 and job.reason.startswith(_IN_LINE)
        return (
            job.user, job.account, job.partition, job.qos, job.comment, job.limit_s,
            job.tres.get("cpu", math.nan), job.tres.get("node", math.nan),
            job.priority - (job.site_factor or 0) * bool(ours),
            now - job.eligible if in_line else 0,
        )  # fmt: skip

    def _against_boost(self, job: QueuedJob) -> str:
        if self.marks.owners_value(job.family, SITE_FACTOR, job.site_factor or 0):
            return "the site has given it a SiteFactor of its own"
        return ""

    def _against_soft_limit(self, job: QueuedJob, guard: SoftLimitGuard) -> str:
        if self._keeps_owners_time_min(job):
            return "its owner's --time-min is kept"
        return guard.objection(job)

    def _may_set_time_min(self, job: QueuedJob, guard: SoftLimitGuard) -> bool:
        """Otherwise the job gets back what its owner gave it."""
        return not (
            guard.general or against_touching_time_min(job) or self._keeps_owners_time_min(job)
        )

    def _keeps_owners_time_min(self, job: QueuedJob) -> bool:
        owners = self.marks.owners_value(job.family, TIME_MIN, job.time_min)
        return owners < 0 or (owners > 0 and self.config.service.user_time_min == "keep")


_COLUMNS = (
    "user", "account", "partition", "qos", "comment", "limit_s", "cpus", "nodes", "priority",
    "waited_s",
)  # fmt: skip
