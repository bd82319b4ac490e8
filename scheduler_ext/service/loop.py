"""The main loop. Each poll reads Slurm, decides, renews the answerer, then updates jobs."""

import logging
import math
import os
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial

from ingest import WalltimeError
from scheduler_ext.config import Config
from scheduler_ext.hook.advisor import Advisor
from scheduler_ext.hook.answerer import Answerers
from scheduler_ext.hook.auto import AutoRules
from scheduler_ext.hook.job_lister import JobLister, Prepared
from scheduler_ext.hook.option_file import OptionFile
from scheduler_ext.hook.recent import DAY_S, RecentAdvice, RecentAutoJobs
from scheduler_ext.jobs.accounted import RecentJobs
from scheduler_ext.journal.decisions import DecisionLog
from scheduler_ext.journal.marks import Marks
from scheduler_ext.live_model import LiveModel, ModelSnapshot
from scheduler_ext.service.ingest_process import IngestProcess
from scheduler_ext.service.keeper import QueueKeeper
from scheduler_ext.service.lock import ServiceLock
from scheduler_ext.service.metrics import Metrics
from scheduler_ext.service.recorder import Recorder
from scheduler_ext.service.steps import Steps
from scheduler_ext.service.stop_signal import StopSignal
from scheduler_ext.service.updater import Chosen
from scheduler_ext.service.view import View
from scheduler_ext.service.withdrawal import Withdrawal, give_back_limits, withdraw
from scheduler_ext.state import State

_UNGUARDED_S = 900  # our values come off when the guards have not run for this long
_log = logging.getLogger("walltime")


def serve(state: State) -> None:
    """Run until SIGTERM or SIGINT. However it ends, our values come off the queue."""
    pause = StopSignal().pause
    with ServiceLock(state) as lock, closing(Recorder(state)) as recorder:
        marks = Marks(state.marks_file)
        try:
            if marks.loss == "damaged":
                raise WalltimeError(marks.loss_in_words())
            with ExitStack() as resources:
                service = Service(state, marks, recorder, resources, pause)
                service.guard_what_was_left()
                while True:
                    started = time.monotonic()
                    lock.keep()
                    service.poll()
                    _tell_watchdog()
                    period_s = state.config.period_s
                    pause(max(started + period_s - time.monotonic(), period_s / 10))
        except Exception:
            try:
                _withdraw_at_stop(state, marks, recorder)
            except (WalltimeError, OSError) as error:  # it must not hide why the service failed
                _log.error("could not take our values off: %s", error)
            raise
        except SystemExit, KeyboardInterrupt:
            _withdraw_at_stop(state, marks, recorder)
            raise


def _withdraw_at_stop(state: State, marks: Marks, recorder: Recorder) -> None:
    done = withdraw(state, marks)
    for cut in done.restored.values():
        _log.error("%s", cut.as_cut())
    _log.info(
        "stopped: took our values off %d waiting jobs, and gave %d their whole request",
        len(done.cleared),
        len(done.given_back),
    )
    _record_last_poll(state, recorder, done)


def _record_last_poll(state: State, recorder: Recorder, done: Withdrawal) -> None:
    """A stop can come in the middle of a poll, before that has written its record."""
    if raises := [*done.whole_requests.values(), *done.restored.values()]:
        recorder.note_raises(raises, refusals=())
    try:
        if recorder.has_notes:
            recorder.write(state.config, time.time())
    except (WalltimeError, OSError) as error:
        _log.warning("could not record the last poll: %s", error)


class Service:
    def __init__(
        self,
        state: State,
        marks: Marks,
        recorder: Recorder,
        resources: ExitStack,
        pause: Callable[[float], None],
    ) -> None:
        self._state = state
        self._marks = marks
        self._pause = pause
        self._policy = state.policy()
        self._metrics = Metrics()
        self._step = Steps(self._metrics).step
        self._decisions = resources.enter_context(closing(DecisionLog(state)))
        self._decisions.take_in_spools()
        self._recent_advice = RecentAdvice()
        for request, at in self._decisions.advised_since(time.time() - DAY_S):
            self._recent_advice.add(request, at)
        self._recent_auto_jobs = RecentAutoJobs()
        self._model = LiveModel(state, self._decisions)
        self._recent_jobs = RecentJobs(state)
        self._prepared: dict[str, Prepared] = {}
        self._recorder = recorder
        self._keeper = QueueKeeper(
            state, marks, self._model, self._decisions, self._metrics, self._recorder
        )
        self._ingest = resources.enter_context(closing(IngestProcess(state)))
        self._answerers = resources.enter_context(closing(Answerers(state.socket)))
        self._option_file = OptionFile(state.socket)
        self._stages = ""
        self._unusable = ""
        self._pruned_at = -math.inf
        self._guarded_at = time.monotonic()

    def guard_what_was_left(self) -> None:
        """Jobs that a killed service left our values on cannot wait until the model has loaded."""
        self._marks.take_in_spools(self._state.spool_folder)
        if self._marks:
            with self._step("queue", WalltimeError):
                self._keeper.send(self._keeper.refresh(self._policy), self._pause)

    def poll(self) -> None:
        """A step that fails is tried again at the next poll; the others go on without it."""
        started = time.monotonic()
        state = self._state
        chosen = Chosen()
        with self._step("configuration"):
            state.config = Config.read(state.config_file)
            self._policy = state.policy()
        self._log_stages()
        with self._step("model"):
            self._model.follow_promotions()
        if self._ingest.has_finished():
            with self._step("ingest"):
                self._ingest.check()
        with self._step("store"):
            self._model.follow_store()
        with self._step("recent jobs", Exception):  # only listings need them
            self._recent_jobs.follow_store(time.time())
        self._log_fitness_of_model()
        # A service that cannot write down what it does must stop, so OSError is not caught here.
        with self._step("queue", WalltimeError):
            chosen = self._keeper.refresh(self._policy)
            self._metrics.last_poll.set_to_current_time()
            self._guarded_at = started
        if started - self._guarded_at > _UNGUARDED_S:
            with self._step("withdrawal"):
                withdraw(state, self._marks)
        self._metrics.poll_seconds.set(time.monotonic() - started)
        # Before the updates, so that the answerer knows which values are ours.
        if self._keeper.view:
            self._renew_answerer(self._keeper.view)
        with self._step("updates"):
            self._keeper.send(chosen, self._pause)
        self._record()
        self._ingest.start_if_due()
        with self._step("metrics"):
            self._write_metrics()
        if time.monotonic() - self._pruned_at > DAY_S:
            self._pruned_at = time.monotonic()
            days = state.config.service.keep_decisions_days, state.config.model.window_days
            self._decisions.prune(time.time(), *days)

    def _record(self) -> None:
        """The record is only information, so it comes last and any error in it is survived."""
        if view := self._keeper.view:
            with self._step("start forecasts", Exception):
                self._recorder.forecast_starts(view, self._model.snapshot())
        with self._step("record", Exception):
            self._recorder.write(self._state.config, time.time())

    def _log_stages(self) -> None:
        stages = self._state.config.stages_in_words()
        if stages != self._stages:
            _log.info("%s%s", stages, f", after {self._stages}" if self._stages else "")
            self._stages = stages

    def _log_fitness_of_model(self) -> None:
        why = self._model.snapshot().unusable(time.time())
        if why != self._unusable:
            _log.info(f"no boosts or soft limits: {why}" if why else "the model is fit for use")
            self._unusable = why

    def _renew_answerer(self, view: View) -> None:
        state = self._state
        spool_folder = state.private_folder(state.spool_folder.name)
        # In this order, so that no spool is deleted before the marks have all of it.
        spools_in_use = self._answerers.spools_in_use()
        self._marks.take_in_spools(spool_folder)
        self._marks.save()
        calls = self._decisions.take_in_spools(spools_in_use)
        self._metrics.count_calls(calls)
        self._recorder.note_calls(calls)

        auto = AutoRules(
            guard=view.guard,
            recent=self._recent_auto_jobs,
            open_jobs=self._model.count_open_jobs(view.jobs, view.site),
            looked_at=view.at,
            poll_s=state.config.service.poll_seconds,
            against_all=self._keeper.sender.against_auto,
        )
        model = self._model.snapshot()
        jobs = self._job_lister(view, model)
        advisor = Advisor(
            state.config, view.guard, self._marks, self._recent_advice, model, auto, jobs
        )
        self._option_file.update(state.config, view.site, view.guard.limits)
        self._answerers.replace(
            advisor, spool_folder, partial(give_back_limits, state, self._marks)
        )

    def _job_lister(self, view: View, model: ModelSnapshot) -> JobLister | None:
        """No listing is worth stopping the service and its guards, so any error is survived."""
        recent = self._recent_jobs
        jobs = None
        with self._step("listings", Exception):
            jobs = JobLister(self._state, view.jobs, view.at, recent.by_user)
            jobs.forecast_ahead(self._prepared, recent.revisions, model, view.guard, self._marks)
        return jobs

    def _write_metrics(self) -> None:
        metrics, snapshot, now = self._metrics, self._model.snapshot(), time.time()
        record = snapshot.record
        metrics.model_version.set(self._model.version or math.nan)
        metrics.model_age.set(now - snapshot.trained_at)
        metrics.measured_risk.set(math.nan if record.risk is None else record.risk)
        metrics.promised_risk.set(self._state.config.model.risk)
        metrics.tested_jobs.set(record.tested)
        metrics.withheld.set(bool(snapshot.withheld(now)))
        metrics.ingest_lag.set(now - (self._ingest.read_through or self._ingest.began))
        metrics.write(self._state.metrics_file, self._state.folder)


def _tell_watchdog() -> None:
    """systemd stops a service that hangs, and then runs `walltime off`."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier:
            notifier.sendto(b"WATCHDOG=1", "\0" + address[1:] if address[0] == "@" else address)
