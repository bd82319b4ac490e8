"""Each wasteful kind's fix: the changes that it needs, made to fit together."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from forecast import Forecast, Forecaster, Model, Settings, last_moment
from forecast.outcomes import user_days
from forecast.promise import is_enough
from ingest import Request
from ingest.history.keys import encode_request
from ingest.workflow_steps import Engine, Step, step_of
from scheduler_ext.waste import changes, size_changes
from scheduler_ext.waste.case import KEEP, Case, Change
from scheduler_ext.waste.kinds import WastefulKind
from scheduler_ext.waste.measures import Waste
from scheduler_ext.waste.other_sizes import OtherSizes
from scheduler_ext.waste.runs import KindRuns
from scheduler_ext.workflow.engine_text import pastable_step
from scheduler_ext.workflow.resources import StepResources, step_resources
from scheduler_ext.workflow.runs import Runs, with_steps

_NEWEST_RUNS = 100  # that a line must cover
RETRYING_ENGINES = (Engine.SNAKEMAKE, Engine.NEXTFLOW)


@dataclass(frozen=True, slots=True)
class Fix:
    """What a kind's next job should ask for. An amount of None leaves that part as it is."""

    kind: WastefulKind
    request: Request  # that of its newest job, which may not have ended
    forecast: Forecast
    step: Step | None
    limit_s: float | None = None
    node_mb: float | None = None
    cpus: float | None = None
    gpus: float | None = None
    attempts: StepResources | None = None  # for an engine that retries, in place of time and memory
    asks_memory_per_cpu: bool | None = None  # None: its jobs do not show how it asks
    is_for_this_size: bool = False  # its script's jobs of other sizes need more
    has_task: bool = False  # the reasons tell its owner to do something that no line can
    reasons: tuple[str, ...] = ()

    @property
    def has_lines(self) -> bool:
        return any((self.limit_s, self.node_mb, self.cpus, self.gpus, self.attempts))

    @property
    def is_actionable(self) -> bool:
        return self.has_lines or self.has_task

    @property
    def first_limit_s(self) -> float | None:
        """The new time limit. For an engine that retries, it is that of the first attempt."""
        if self.attempts and self.attempts.time_s:
            return self.attempts.time_s.amounts[0]
        return self.limit_s


class FixFinder:
    """Finds fixes for kinds of job.

    Args:
        jobs: The cluster's recent jobs, as `with_kinds` gives them.
        users: Those who will be asked about, which saves time. None means anyone.
        queue: Those of the jobs that forecasts of waits need in full.
    """

    def __init__(
        self,
        jobs: pd.DataFrame,
        model: Model | None,
        settings: Settings,
        users: Collection[str] | None = None,
        queue: pd.DataFrame | None = None,
    ) -> None:
        self._is_site_new = not is_enough(len(jobs), len(np.unique(user_days(jobs))))
        if users is not None:
            jobs = jobs[jobs.user.fillna("").isin(users)]
        self._by_user = jobs.groupby(jobs.user.fillna(""))
        self._runs = KindRuns(jobs, jobs.kind)
        self._other_sizes = OtherSizes(jobs)
        self._model = model
        self._risk = settings.risk
        self._now = last_moment(jobs) + 1
        history = jobs.groupby([jobs.kind, jobs.end.isna()]).tail(_NEWEST_RUNS)
        if queue is not None:
            history = pd.concat([history.drop(queue.index, errors="ignore"), queue]).sort_index()
        # No model is given at first, or it would also advise each job that it has not seen.
        self.forecaster = Forecaster(None, history, settings).with_model(model)
        self._steps_of = cache(self._find_steps)

    def fix(self, kind: WastefulKind) -> Fix:
        case = self._case(kind)
        request = case.request
        wastes = case.wastes
        cores = size_changes.cores_change(case) if Waste.CORES in wastes else KEEP
        if cores.amount and self._other_sizes.has_fewer_cpus_now(kind.key):
            cores = Change(None, "Its newest job asks for fewer cores already.")
        gpus = size_changes.gpus_change(case) if Waste.GPUS in wastes else KEEP
        step = step_of(request.name, request.comment)
        fix = Fix(kind, request, case.forecast, step, has_task=cores.is_task or gpus.is_task)
        if step and step.engine in RETRYING_ENGINES:
            return self._for_retries(fix, step, cores, gpus)

        is_about_time = wastes & {Waste.TIME, Waste.TIMEOUTS} or request.limit_s == math.inf
        is_about_memory = wastes & {Waste.MEMORY, Waste.OUT_OF_MEMORY}
        time = changes.time_change(case) if is_about_time else KEEP
        memory = changes.memory_change(case) if is_about_memory else KEEP
        time, cores, gpus = _allowing_for_slower_runs(case, time, cores, gpus)
        node_mb = memory.amount
        if (cores.amount or gpus.amount) and not node_mb and case.node_mb > 0:
            # Its memory may be given for each CPU or GPU, if only by a default, and would shrink.
            node_mb = case.node_mb
        return replace(
            fix,
            limit_s=time.amount,
            node_mb=node_mb,
            cpus=cores.amount,
            gpus=gpus.amount,
            asks_memory_per_cpu=self._other_sizes.asks_memory_per_cpu(kind.key),
            is_for_this_size=self._other_sizes.need_more(kind.key, time.amount, node_mb),
            reasons=_reasons(time, memory, cores, gpus),
        )

    def _case(self, kind: WastefulKind) -> Case:
        jobs = self._runs.of(kind.key)
        request = self._runs.newest_request(kind.key)
        longest_s = most_node_mb = math.inf
        if self._model:
            longest_s, most_node_mb = self._model.ceilings.of(encode_request(request))[:, 0]
        return Case(
            request=request,
            forecast=self.forecaster.forecast(request, self._now),
            runs=jobs[jobs.elapsed_s.notna()].tail(_NEWEST_RUNS),
            longest_s=longest_s,
            most_node_mb=most_node_mb,
            risk=self._risk,
            is_site_new=self._is_site_new,
            wastes=kind.amounts.keys(),
        )

    def _for_retries(self, fix: Fix, step: Step, cores: Change, gpus: Change) -> Fix:
        """Time and memory are those of `walltime workflow`. GPUs have no one spelling there."""
        if gpus.amount:
            gpus = Change(None, f"{gpus.why} {gpus.amount:.0f} may do.")
            fix = replace(fix, has_task=True)
        fix = replace(fix, reasons=_reasons(cores, gpus))
        if not (cores.amount or fix.kind.amounts.keys() - {Waste.CORES, Waste.GPUS}):
            return fix
        steps = self._steps_of(fix.request.user, step.engine)
        attempts, _ = pastable_step(step.engine, steps, step.name)
        if not attempts:
            why = f"This step cannot be planned yet. `walltime workflow {step.engine}` says why."
            return replace(fix, reasons=(why, *fix.reasons))
        return replace(fix, attempts=attempts, cpus=cores.amount)

    def _find_steps(self, user: str, engine: Engine) -> list[StepResources]:
        jobs = self._by_user.get_group(user)
        ended = jobs[jobs.start.notna() & jobs.end.notna()]
        return step_resources(Runs(engine, with_steps(ended, engine), is_live=False))


def _allowing_for_slower_runs(
    case: Case, time: Change, cores: Change, gpus: Change
) -> tuple[Change, Change, Change]:
    """A job may run longer on fewer cores or GPUs, and must not time out for that."""
    if not (cores.amount or gpus.amount):
        return time, cores, gpus
    slowest_s = size_changes.slowest_run_s(case, cores.amount, gpus.amount)
    if slowest_s > np.fmax(case.request.limit_s, time.amount or 0):
        return time, _only_in_words(cores), _only_in_words(gpus)
    if time.amount and time.amount < slowest_s:
        return Change(slowest_s, "The limit allows for a slower run on less."), cores, gpus
    return time, cores, gpus


def _only_in_words(change: Change) -> Change:
    if not change.amount:
        return change
    return Change(None, f"{change.why} {change.amount:.0f} may do, but may need a longer limit.")


def _reasons(*several: Change) -> tuple[str, ...]:
    return tuple(change.why for change in several if change.why)
