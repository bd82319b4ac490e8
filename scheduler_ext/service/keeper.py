"""One refresh of the queue: read it, raise limits, decide for the waiting jobs, log, and send."""

import logging
import math
import time
from collections.abc import Callable, Sequence

from policies import Policy
from scheduler_ext.config import LONGEST_GUARDED_PERIOD_S, Config, Stage
from scheduler_ext.journal.decisions import LIMIT_RAISED, SUBMIT_LAG_S, DecisionLog, QueueDecision
from scheduler_ext.journal.marks import IN_FLIGHT_S, Marks
from scheduler_ext.live_model import LiveModel
from scheduler_ext.safety.guards import against_boosts, time_min_is_soft
from scheduler_ext.safety.time_min import OwnValues, TimeMinRules, own_values
from scheduler_ext.service.hard_limits import Raise, auto_raises, cuts_by_slurm
from scheduler_ext.service.metrics import Metrics
from scheduler_ext.service.pauses import Pause
from scheduler_ext.service.planner import Plan, Planner, Wanted
from scheduler_ext.service.recorder import Recorder
from scheduler_ext.service.sender import Sender
from scheduler_ext.service.steps import Steps
from scheduler_ext.service.updater import Chosen, Updater
from scheduler_ext.service.view import View, look
from scheduler_ext.slurm.limits import Limits, read_limits
from scheduler_ext.slurm.priorities import priority_scale
from scheduler_ext.slurm.queue import CommandQueue, Queue, QueuedJob
from scheduler_ext.slurm.recorded_limits import RecordedLimits
from scheduler_ext.slurm.site import read_site
from scheduler_ext.slurm.submit_lines import SubmitLines
from scheduler_ext.state import State

_LIMITS_S = 600  # how long QOS limits may be trusted while nothing that we do depends on them
_log = logging.getLogger("walltime")


class QueueKeeper:
    def __init__(
        self,
        state: State,
        marks: Marks,
        model: LiveModel,
        log: DecisionLog,
        metrics: Metrics,
        recorder: Recorder,
    ) -> None:
        self._state = state
        self._marks = marks
        self._model = model
        self._decisions = log
        self._metrics = metrics
        self._recorder = recorder
        self._step = Steps(metrics).step
        self._queue: Queue = CommandQueue()
        if state.config.service.backend == "pyslurm":
            from scheduler_ext.slurm.binding import PyslurmQueue

            self._queue = PyslurmQueue()
        self.view: View | None = None  # the last look that succeeded
        self.sender = Sender(state, self._queue, metrics, recorder)
        self._limits = Limits()
        self._limits_read_at = -math.inf
        self._recorded = RecordedLimits()
        self._submit_lines = SubmitLines()
        self._updater = Updater(marks)
        self._decided_under: tuple[Config, Policy] | None = None
        self._families: set[int] = set()
        self._logged: dict[str, tuple] = {}
        self._logged_raises: set[tuple[str, float]] = set()

    def refresh(self, policy: Policy) -> Chosen:
        """Time limits are raised at once. The other changes are returned, for `send`."""
        config = self._state.config
        self.sender.follow_pauses()
        view = self._look(config)
        raises = self._raise_limits(view, config)
        self.view = view
        if config.uses(Stage.ADVISE):
            self.sender.try_if_due(view.site, view.at)
        self._match_answers(view.jobs, view.at)
        self._log_raises(raises, view.at)
        self._marks.prune(view.jobs, before=view.at - IN_FLIGHT_S)
        # Start times are only information, so no error in them may keep the guards from running.
        with self._step("waits", Exception):
            self._model.follow_queue(view.jobs, view.site, view.at)

        policy = policy.at_scale(priority_scale(view.site, view.guard.limits))
        if (config, policy) != self._decided_under:
            self._decided_under = config, policy
            self._updater.start_afresh()
        most_gains = math.ceil(config.service.updates_per_second * config.period_s)
        wanted = self._decide(view, config, policy)
        self._recorder.note_wanted(wanted)
        return self._updater.choose(wanted, most_gains, view.at)

    def send(self, chosen: Chosen, pause: Callable[[float], None]) -> None:
        config, sender = self._state.config, self.sender
        self._updater.send_removals(chosen.removals, sender.send_removals, LONGEST_GUARDED_PERIOD_S)
        rate = config.service.updates_per_second
        self._updater.send_gains(chosen.gains, sender.send_gains, rate, pause)

    def _look(self, config: Config) -> View:
        site = read_site()
        is_needed = config.uses(Stage.ADVISE) or time_min_is_soft(site)
        if is_needed or abs(time.time() - self._limits_read_at) > _LIMITS_S:
            before, self._limits = self._limits, read_limits()
            if before.in_force - self._limits.in_force:
                # Lifting a MaxWall takes away the time limits that it had filled in.
                self._recorded = RecordedLimits()
            self._limits_read_at = time.time()
        recorded = None if own_values(site, config) is OwnValues.HARMLESS else self._recorded
        return look(self._state, self._marks, self._queue, site, self._limits, recorded)

    def _raise_limits(self, view: View, config: Config) -> list[Raise]:
        def against_auto(job: QueuedJob) -> str:
            if not config.stage_of(job.partition).includes(Stage.ADVISE):
                return "its partition is at stage shadow"
            if job.family in signalled:
                return "its --signal would come too early"
            return self.sender.against_auto

        marks = self._marks
        signalled = self._submit_lines.with_signal(marks.shortened.keys())
        cuts = cuts_by_slurm(view.jobs, marks, view.site, view.at)
        poll_s = config.service.poll_seconds
        raises = [*cuts, *auto_raises(view.jobs, marks, view.guard, against_auto, poll_s, view.at)]
        marks.save()
        self.sender.send_raises(raises)
        for cut in cuts:
            if (cut.job.job_id, cut.limit_s) not in self._logged_raises:
                _log.error("%s", cut.as_cut())
                self._metrics.limits_restored.inc()
                self.sender.pause(Pause.SOFT_LIMITS, cut.as_cut())
        return raises

    def _decide(self, view: View, config: Config, policy: Policy) -> list[Wanted]:
        waiting = view.waiting
        self._metrics.waiting.set(len(waiting))
        time_min = TimeMinRules(view.guard, self._marks, own_values(view.site, config))
        if self._model.snapshot().unusable(view.at) or not waiting:
            return [Wanted(job, None, time_min.without_ours(job)) for job in waiting]

        outlooks = self._model.outlooks(view.jobs, view.site, view.at, policy.refresh_s)
        planner = Planner(
            config,
            policy,
            view.site,
            self._marks,
            time_min,
            against_boosts(view.site) or self.sender.against_boosts,
            self.sender.against_soft_limits if config.uses(Stage.ADVISE) else "",
        )
        plans = list(planner.plan(waiting, outlooks, view.at))
        self._log_changed(plans, view.at)
        return [plan.wanted for plan in plans]

    def _match_answers(self, jobs: Sequence[QueuedJob], now: float) -> None:
        self._decisions.take_in_spools()
        self._decisions.match(
            {j.family: j for j in jobs if j.family not in self._families}.values()
        )
        # A job can be in the queue before its answer is in the log.
        self._families = {job.family for job in jobs if job.submit < now - SUBMIT_LAG_S}

    def _log_raises(self, raises: Sequence[Raise], now: float) -> None:
        """A raise that Slurm refuses comes again at every poll, and is logged once."""
        new = [one for one in raises if (one.job.job_id, one.limit_s) not in self._logged_raises]
        self._decisions.add(
            QueueDecision(now, one.job.family, _logged_id(one.job), LIMIT_RAISED, 0, 0, str(one))
            for one in new
        )
        self._logged_raises = {(one.job.job_id, one.limit_s) for one in raises}
        self._metrics.decisions.labels("limit_raised").inc(len(new))

    def _log_changed(self, plans: Sequence[Plan], now: float) -> None:
        logged, changed = {}, []
        for plan in plans:
            job = plan.wanted.job
            job_id = _logged_id(job)
            logged[job_id] = decided = plan.stage, plan.boost, plan.soft_s, plan.notes
            if self._logged.get(job_id) != decided:
                reasons = "\n".join(plan.reasons)
                changed.append(QueueDecision(now, job.family, job_id, *decided[:3], reasons))
                self._recorder.note_decision(job, changed[-1])
        self._decisions.add(changed)
        self._logged = logged
        self._metrics.decisions.labels("boost").inc(sum(one.boost > 0 for one in changed))
        self._metrics.decisions.labels("soft_limit").inc(sum(one.soft_s > 0 for one in changed))


def _logged_id(job: QueuedJob) -> str:
    return job.job_id.partition("[")[0]
