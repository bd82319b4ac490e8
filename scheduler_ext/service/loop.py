"""The main loop. Each poll reads Slurm, decides, renews the answerer, then updates jobs."""

import logging
import math
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from ingest import WalltimeError
from scheduler_ext.config import Config, Stage
from scheduler_ext.hook.advisor import DAY_S, Advisor, RecentAdvice
from scheduler_ext.hook.answerer import Answerers, listening
from scheduler_ext.service.decisions import DecisionLog
from scheduler_ext.service.keeper import QueueKeeper
from scheduler_ext.service.live_model import LiveModel
from scheduler_ext.service.marks import Marks
from scheduler_ext.service.metrics import Metrics
from scheduler_ext.service.withdrawal import only_service, withdraw
from scheduler_ext.slurm.queue import CommandQueue
from scheduler_ext.state import State

Errors = type[Exception] | tuple[type[Exception], ...]
_UNGUARDED_S = 900  # our values come off when the guards have not run for this long
_log = logging.getLogger("walltime")


def serve(state: State) -> None:
    """Run until SIGTERM or SIGINT. However it ends, our values come off the queue."""
    pause = StopSignal().pause
    with only_service(state):
        try:
            with ExitStack() as resources:
                service = Service(state, resources, pause)
                while True:
                    started = time.monotonic()
                    service.poll()
                    _tell_watchdog()
                    period_s = state.config.service.poll_seconds
                    pause(max(started + period_s - time.monotonic(), period_s / 10))
        except sqlite3.Error as error:
            raise WalltimeError(f"the decision log in {state.folder}: {error}") from None
        finally:
            cleared = withdraw(CommandQueue(), Marks(state.marks_file))
            _log.info("stopped, and took our values off %d waiting jobs", cleared)


class StopSignal:
    """Ends the service at its next pause. An exit from the handler itself can be lost in a fork."""

    def __init__(self) -> None:
        self._received = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._receive)

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self._received and (left := end - time.monotonic()) > 0:
            time.sleep(min(left, 0.2))
        if self._received:
            sys.exit(0)

    def _receive(self, *_: object) -> None:
        self._received = True
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C does not wait


class Service:
    def __init__(self, state: State, resources: ExitStack, pause: Callable[[float], None]) -> None:
        self._state, self._resources, self._pause = state, resources, pause
        self._policy = state.policy()
        self._metrics = Metrics()
        self._decisions = resources.enter_context(closing(DecisionLog(state)))
        self._decisions.take_in_spools(in_use=set())
        self._recent = RecentAdvice()
        for user, name, at in self._decisions.advised_since(time.time() - DAY_S):
            self._recent.add(user, name, at)
        self._model = LiveModel(state, self._decisions)
        self._keeper = QueueKeeper(state, self._model, self._decisions, self._metrics)
        self._ingest = resources.enter_context(closing(Ingest(state)))
        self._answerers: Answerers | None = None
        self._problems: dict[str, str] = {}
        self._pruned_at, self._guarded_at = -math.inf, time.monotonic()

    def poll(self) -> None:
        """A step that fails is tried again at the next poll; the others go on without it."""
        started, state, changes = time.monotonic(), self._state, []
        with self._step("configuration"):
            state.config = Config.read(state.config_file)
            self._policy = state.policy()
        with self._step("model"):
            self._model.follow_promotions()
        if self._ingest.has_finished():
            with self._step("ingest"):
                self._ingest.check()
        with self._step("store"):
            self._model.follow_store()
        # A service that cannot write down what it does must stop, so OSError is not caught here.
        with self._step("queue", WalltimeError):
            changes = self._keeper.refresh(self._policy, time.time())
            self._metrics.last_poll.set_to_current_time()
            self._guarded_at = started
        if started - self._guarded_at > _UNGUARDED_S:
            with self._step("withdrawal"):
                withdraw(CommandQueue(), self._keeper.marks)
        self._metrics.poll_seconds.set(time.monotonic() - started)
        # Before the updates, so that the answerer knows which values are ours.
        self._renew_answerer()
        with self._step("updates"):
            self._keeper.send(changes, self._pause)
        self._ingest.start_if_due()
        with self._step("metrics"):
            self._write_metrics()
        if time.monotonic() - self._pruned_at > DAY_S:
            self._pruned_at = time.monotonic()
            days = state.config.service.keep_decisions_days, state.config.model.window_days
            self._decisions.prune(time.time(), *days)

    @contextmanager
    def _step(self, name: str, survived: Errors = (WalltimeError, OSError)) -> Iterator[None]:
        """Logs a problem when it begins and when it ends, not at every poll."""
        try:
            yield
        except survived as error:
            self._metrics.failures.labels(name).inc()
            if self._problems.get(name) != str(error):
                _log.error("%s: %s", name, error)
            self._problems[name] = str(error)
        else:
            if self._problems.pop(name, None):
                _log.info("%s: works again", name)

    def _renew_answerer(self) -> None:
        keeper, model, config = self._keeper, self._model, self._state.config
        if keeper.site is None:
            return  # slurmctld has not answered yet
        if self._answerers is None:
            listener = self._resources.enter_context(listening(self._state.socket))
            self._answerers = Answerers(listener, self._decisions.spool_folder)
            self._resources.callback(self._answerers.retire)
            changing = "" if config.uses(Stage.ADVISE) else ", in shadow: no job will be changed"
            _log.info("listening at %s%s", self._state.socket, changing)
        self._metrics.count_calls(self._decisions.take_in_spools(self._answerers.spools_in_use()))
        facts = keeper.site, keeper.limits, keeper.marks
        self._answerers.replace(Advisor(config, *facts, self._recent, model.snapshot()))

    def _write_metrics(self) -> None:
        metrics, snapshot, now = self._metrics, self._model.snapshot(), time.time()
        metrics.model_version.set(self._model.version or math.nan)
        metrics.model_age.set(now - snapshot.trained_at)
        metrics.measured_risk.set(math.nan if snapshot.risk is None else snapshot.risk)
        metrics.promised_risk.set(self._state.config.model.risk)
        metrics.tested_jobs.set(snapshot.tested)
        metrics.withheld.set(bool(snapshot.withheld(now)))
        metrics.ingest_lag.set(now - (self._ingest.read_through or self._ingest.began))
        path = self._state.folder / self._state.config.service.metrics_file
        metrics.write(path, self._state.folder)


class Ingest:
    """`walltime ingest` in a process of its own, so that a hung slurmdbd cannot delay a guard."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._process: subprocess.Popen[bytes] | None = None
        self._errors = state.private_file("ingest.log")
        self.began = time.time()
        self._started_at = -math.inf
        self.read_through = 0.0  # when the last run that succeeded began

    def start_if_due(self) -> None:
        if (
            self._process
            or abs(time.time() - self._started_at) < self._state.config.service.ingest_seconds
        ):
            return
        self._started_at = time.time()
        command = "nice", sys.executable, "-P", "-m", "scheduler_ext", "ingest", "--recent"
        with self._errors.open("w") as errors:
            self._process = subprocess.Popen(
                [*command, "--state", self._state.folder],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )

    def has_finished(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def check(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode:
            message = self._errors.read_text(errors="replace").strip().rpartition("\n")[2]
            raise WalltimeError(message.removeprefix("walltime: ") or "it was killed")
        self.read_through = self._started_at

    def close(self) -> None:
        if self._process:
            self._process.kill()  # the store commits whole pages, so nothing is lost
            self._process.wait()


def _tell_watchdog() -> None:
    """systemd stops a service that hangs, and then runs `walltime off`."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifier:
            notifier.sendto(b"WATCHDOG=1", "\0" + address[1:] if address[0] == "@" else address)
