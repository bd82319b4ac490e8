"""From the queue and its forecasts to the values that the stage and the guards allow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policies import Policy, QueueDecisions, decide_queue
from scheduler_ext.config import Config, Stage
from scheduler_ext.journal.actions import BOOST_NOT_SET, SOFT_LIMIT_NOT_SET
from scheduler_ext.journal.marks import SITE_FACTOR, Marks
from scheduler_ext.safety.time_min import TimeMinRules
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.slurm.site import Site

# Reasons that a job waits for its turn. With any other, no boost or guard could help it.
_IN_LINE = ("Priority", "Resources", "None", "Nodes required")
_LOWEST_PRIORITY = 1  # Slurm gives no job less, unless it is held


@dataclass(frozen=True, slots=True)
class Wanted:
    """The values that a waiting job should have."""

    job: QueuedJob
    boost: int | None  # None: no boost of ours
    time_min: int
    is_soft_limit: bool = False  # otherwise `time_min` is its owner's, or none


@dataclass(frozen=True, slots=True)
class Plan:
    wanted: Wanted
    stage: Stage
    boost: int  # what the policy decided, whether or not the stage applies it
    soft_s: int
    notes: tuple[str, ...]  # the guards' objections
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
    marks: Marks
    time_min: TimeMinRules
    against_boosts: str  # what stands against them for every job, or ""
    against_soft_limits: str

    def plan(
        self, waiting: Sequence[QueuedJob], outlooks: NDArray[np.float32], now: float
    ) -> Iterator[Plan]:
        pool_of = self.site.pools()
        pools: dict[str, list[int]] = {}
        for row, job in enumerate(waiting):
            pools.setdefault(pool_of.get(job.partition.partition(",")[0], ""), []).append(row)
        for rows in pools.values():
            yield from self._plan_pool([waiting[row] for row in rows], outlooks[rows], now)

    def _plan_pool(
        self, jobs: Sequence[QueuedJob], outlooks: NDArray[np.float32], now: float
    ) -> Iterator[Plan]:
        """For jobs that compete for the same nodes."""
        stages = {names: self.config.stage_of(names) for names in {job.partition for job in jobs}}
        acts = {names: stage.includes(Stage.ORDER) for names, stage in stages.items()}
        objections = [self._against_boost(job) for job in jobs]
        boostable = np.array(
            [acts[job.partition] and not why for job, why in zip(jobs, objections, strict=True)]
        )
        table = pd.DataFrame([self._standing(job, now) for job in jobs], columns=_COLUMNS)
        would = does = decide_queue(table, outlooks, self.policy)
        if boostable.any() and not boostable.all():
            does = decide_queue(table, outlooks, self.policy, boostable)

        for row, job in enumerate(jobs):
            decisions = does if boostable[row] else would
            stage = stages[job.partition]
            boost = int(decisions.boost[row])
            soft_s = int(decisions.soft_limit_s[row])
            notes = []
            if objections[row]:
                notes.append(f"{BOOST_NOT_SET}: {objections[row]}")
            no_soft = soft_s and (self.time_min.against_ours(job) or self.against_soft_limits)
            if no_soft:
                notes.append(f"{SOFT_LIMIT_NOT_SET}: {no_soft}")
            is_soft_limit = stage is Stage.SOFT and soft_s > 0 and not no_soft
            time_min = soft_s // 60 if is_soft_limit else self.time_min.without_ours(job)
            wanted = Wanted(job, boost if boostable[row] else None, time_min, is_soft_limit)
            yield Plan(wanted, stage, boost, soft_s, tuple(notes), decisions, row)

    def _standing(self, job: QueuedJob, now: float) -> tuple:
        own_priority = job.priority
        if job.site_factor and self.marks.is_ours(job.family, SITE_FACTOR, job.site_factor):
            # With all weights at 0 this would leave 0, and a new job's 1 would seem to outrank it.
            own_priority = max(job.priority - job.site_factor, _LOWEST_PRIORITY)
        in_line = job.priority > 0 and job.reason.startswith(_IN_LINE)
        # As with Slurm's own age, a job that an accrue limit holds back gains nothing by waiting.
        waited_s = now - job.accrue if in_line else 0
        return (
            job.user, job.account, job.partition, job.qos, job.comment, job.limit_s,
            job.tres.get("cpu", math.nan), job.tres.get("node", math.nan), own_priority, waited_s,
        )  # fmt: skip

    def _against_boost(self, job: QueuedJob) -> str:
        if self.marks.owners_value(job.family, SITE_FACTOR, job.site_factor or 0):
            return "the site has given it a SiteFactor of its own"
        return self.against_boosts


_COLUMNS = (
    "user", "account", "partition", "qos", "comment", "limit_s", "cpus", "nodes", "priority",
    "waited_s",
)  # fmt: skip
