"""One refresh of the queue: read it, decide for the waiting jobs, log, and choose what to send."""

import logging
import math
from collections.abc import Callable, Sequence

from policies import Policy
from scheduler_ext.config import Stage
from scheduler_ext.service.decisions import SUBMIT_LAG_S, DecisionLog, QueueDecision
from scheduler_ext.service.live_model import LiveModel
from scheduler_ext.service.marks import IN_FLIGHT_S, SITE_FACTOR, Marks
from scheduler_ext.service.metrics import Metrics
from scheduler_ext.service.planner import Plan, Planner
from scheduler_ext.service.updater import Updater
from scheduler_ext.service.withdrawal import restoration
from scheduler_ext.slurm.limits import Limits, read_limits
from scheduler_ext.slurm.queue import Change, CommandQueue, Queue, QueuedJob
from scheduler_ext.slurm.site import Site, read_site
from scheduler_ext.state import State

_LIMITS_S = 600  # how long QOS limits may be trusted while no soft limit depends on them
_log = logging.getLogger("walltime")


class QueueKeeper:
    def __init__(self, state: State, model: LiveModel, log: DecisionLog, metrics: Metrics) -> None:
        self._state, self._model, self._decisions, self._metrics = state, model, log, metrics
        self._queue: Queue = CommandQueue()
        if state.config.service.backend == "pyslurm":
            from scheduler_ext.slurm.binding import PyslurmQueue

            self._queue = PyslurmQueue()
        self.marks = Marks(state.marks_file)
        self.site: Site | None = None
        self.limits = Limits()
        self._limits_read_at = -math.inf
        self._updater = Updater(self._queue, self.marks)
        self._families: set[int] = set()
        self._logged: dict[str, tuple] = {}
        self._unusable = ""

    def refresh(self, policy: Policy, now: float) -> list[Change]:
        config = self._state.config
        self.site, jobs = read_site(), self._queue.jobs()
        if config.uses(Stage.SOFT) or abs(now - self._limits_read_at) > _LIMITS_S:
            self.limits, self._limits_read_at = read_limits(), now
        self._match_answers(jobs, now)
        self.marks.prune(jobs, before=now - IN_FLIGHT_S)
        waiting = [job for job in jobs if job.waiting]
        self._metrics.waiting.set(len(waiting))

        if (why := self._model.snapshot().unusable(now)) != self._unusable:
            _log.info(f"leaving jobs unchanged: {why}" if why else "the model is fit for use")
            self._unusable = why
        if why or not waiting:
            boosted = self.marks.families(SITE_FACTOR)
            wanted = [(job, restoration(job, self.marks, boosted)) for job in waiting]
        else:
            outlooks = self._model.outlooks(jobs, self.site, now, policy.refresh_s)
            planner = Planner(config, policy, self.site, self.limits, self.marks)
            plans = list(planner.plan(waiting, outlooks, now))
            self._log_changed(plans, now)
            wanted = [(plan.job, plan.change) for plan in plans]
        return self._updater.choose(wanted, config.service, now)

    def send(self, changes: list[Change], pause: Callable[[float], None]) -> None:
        self._updater.send(changes, self._state.config.service, pause)
        for field in ("site_factor", "time_min"):
            count = sum(getattr(change, field) is not None for change in changes)
            self._metrics.updates.labels(field).inc(count)

    def _match_answers(self, jobs: Sequence[QueuedJob], now: float) -> None:
        self._decisions.take_in_spools()
        self._decisions.match(
            {j.family: j for j in jobs if j.family not in self._families}.values()
        )
        # A job can be in the queue before its answer is in the log.
        self._families = {job.family for job in jobs if job.submit < now - SUBMIT_LAG_S}

    def _log_changed(self, plans: Sequence[Plan], now: float) -> None:
        logged, changed = {}, []
        for plan in plans:
            job_id = plan.job.job_id.partition("[")[0]
            logged[job_id] = decided = plan.stage, plan.boost, plan.soft_s, plan.notes
            if self._logged.get(job_id) != decided:
                reasons = "\n".join(plan.reasons)
                changed.append(QueueDecision(now, plan.job.family, job_id, *decided[:3], reasons))
        self._decisions.add(changed)
        self._logged = logged
        self._metrics.decisions.labels("boost").inc(sum(one.boost > 0 for one in changed))
        self._metrics.decisions.labels("soft_limit").inc(sum(one.soft_s > 0 for one in changed))
