"""The process that answers the hook.

It is a fork of the service, replaced after every poll. So it reads an unchanging copy of the model
and history at no cost in memory, and shares no lock, the interpreter's included, with the work of
polling, forecasting the queue or loading a model. Forks take turns on one listening socket.

A fork also outlives a service that is killed, and goes on beside one that hangs. It then gives the
`walltime=auto` jobs their whole requests, since nothing would raise their limits any more.
"""

import gc
import logging
import os
import select
import signal
import socket
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ingest import WalltimeError
from scheduler_ext.hook.advisor import Advisor
from scheduler_ext.hook.job_probe import probe_question
from scheduler_ext.hook.protocol import Action, Question, Reply, read_question
from scheduler_ext.journal.spool import Entry, Spool, as_row

STALE_S = 3600  # after this long without a replacement, what a fork knows is of no use
_CLIENT_TIMEOUT_S = 0.05
_LAST_ANSWER_S = 1
_RETIRE = b"."
_NOTHING_TO_NOTE = Entry(None, None, 0)  # as after a question from `doctor` or `status`
_log = logging.getLogger("walltime")

GiveBack = Callable[[], int]


class Answerers:
    """Each fork lives until it is retired through its lifeline, a pipe, or until that closes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._listener: socket.socket | None = None
        self._bound: os.stat_result | None = None
        self._lifeline: int | None = None
        self._spools: dict[int, Path] = {}  # by process id, oldest first

    def replace(self, advisor: Advisor, spool_folder: Path, give_back: GiveBack) -> None:
        """Start a fork, which retires the one before it as soon as it is ready to answer.

        Returns once that one has gone. Our own updates pass through the hook, and the earlier fork
        would judge them by an earlier stage and earlier marks.
        """
        listener = self._listening()
        for pid in list(self._spools)[:-2]:
            os.kill(pid, signal.SIGKILL)  # long since retired, so it is stuck
        watched, held = os.pipe()
        with Spool(spool_folder) as spool, warnings.catch_warnings():
            # The libraries' thread pools are idle now, and the fork uses none of them.
            warnings.simplefilter("ignore", DeprecationWarning)
            if not (pid := os.fork()):
                try:
                    os.close(held)
                    _prepare_fork(advisor)
                    self._retire()
                    _serve(listener, watched, advisor, spool, give_back)
                except BaseException:
                    _log.exception("the hook's answerer failed")
                finally:
                    os._exit(0)
        os.close(watched)
        if self._lifeline is not None:
            os.close(self._lifeline)
        self._lifeline = held
        self._spools[pid] = spool.path
        self._wait_for_forks(down_to=1)

    def spools_in_use(self) -> set[Path]:
        for pid in list(self._spools):
            if os.waitpid(pid, os.WNOHANG)[0]:
                del self._spools[pid]
        return set(self._spools.values())

    def close(self) -> None:
        """Afterwards no job is shortened that is not in a spool."""
        if self._listener:
            with suppress(OSError):
                self._path.unlink()
            self._listener.close()
        self._retire()
        self._wait_for_forks(down_to=0)
        for pid in self._spools:
            os.kill(pid, signal.SIGKILL)

    def _wait_for_forks(self, down_to: int) -> None:
        deadline = time.monotonic() + _LAST_ANSWER_S
        while len(self.spools_in_use()) > down_to and time.monotonic() < deadline:
            time.sleep(0.01)

    def _retire(self) -> None:
        if self._lifeline is not None:
            with suppress(BrokenPipeError):
                os.write(self._lifeline, _RETIRE)
            os.close(self._lifeline)
            self._lifeline = None

    def _listening(self) -> socket.socket:
        """A socket that only this user and root can open. It is made anew if it was deleted."""
        path = self._path
        if self._listener and self._bound:
            if path.exists() and os.path.samestat(path.stat(), self._bound):
                return self._listener
            _log.warning("%s was deleted, so the hook could not reach us", path)
            self._listener.close()
        self._listener = listener = socket.socket(socket.AF_UNIX)
        if path.is_socket():
            path.unlink()
        try:
            listener.bind(str(path))
        except OSError as error:
            self._listener = None  # what is there is not ours to delete
            raise WalltimeError(f"cannot listen at {path}: {error}; set service.socket") from None
        path.chmod(0o600)  # nobody can connect before `listen`
        listener.listen(16)
        listener.setblocking(False)
        self._bound = path.stat()
        _log.info("listening at %s", path)
        return listener


def _prepare_fork(advisor: Advisor) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_DFL)
    gc.freeze()  # a collection over the service's objects would take tens of milliseconds
    # Take the page faults of a first answer while the last fork is still on duty.
    question = {"event": "submit", "user_name": "?", "name": "?", "comment": "walltime=explain"}
    question["partition"] = next(iter(advisor.guard.site.partitions), "")
    for _ in range(2):
        advisor.answer(question, time.time()).reply.encode()
    if not advisor.jobs:
        return
    question = probe_question(advisor.jobs.busiest_user)
    with suppress(Exception):  # it is logged if that user asks, and must not stop other answers
        advisor.answer(question, time.time()).reply.encode()


def _serve(
    listener: socket.socket, lifeline: int, advisor: Advisor, spool: Spool, give_back: GiveBack
) -> None:
    born = time.monotonic()
    is_overdue = False
    while True:
        wait_s = None if is_overdue else max(advisor.auto.overdue_at - time.time(), 0)
        ready = select.select([listener.fileno(), lifeline], [], [], wait_s)[0]
        if lifeline in ready:
            listener.close()
            if os.read(lifeline, 1) != _RETIRE:
                _give_back(give_back, "the service has died")
            return
        if not is_overdue and time.time() >= advisor.auto.overdue_at:
            is_overdue = True
            _give_back(give_back, "the service has not read the queue in time")
        with suppress(OSError, ValueError), listener.accept()[0] as connection:
            connection.settimeout(_CLIENT_TIMEOUT_S)
            question = read_question(connection)
            if time.monotonic() - born > STALE_S:
                _send(connection, Reply(Action.UNKNOWN))
            else:
                _send(connection, _reply(advisor, spool, question, partial(_send, connection)))


def _give_back(give_back: GiveBack, why: str) -> None:
    try:
        if count := give_back():
            _log.warning("%s, so %d walltime=auto jobs got their whole request", why, count)
    except (WalltimeError, OSError) as error:
        _log.error("%s, and walltime=auto jobs could not get their whole request: %s", why, error)


def _send(connection: socket.socket, reply: Reply) -> None:
    """Only a connection's first reply goes out. The hook may have given up by now."""
    with suppress(OSError), connection:
        connection.sendall(reply.encode())


def _reply(
    advisor: Advisor, spool: Spool, question: Question, release: Callable[[Reply], None]
) -> Reply:
    try:
        response = advisor.answer(question, time.time(), release)
        reply = response.reply
        # A limit is never set before the request that it replaces is on record.
        if reply.action is not Action.SET_LIMIT and not response.limit_edit:
            release(reply)
        last_call_s = float(question["last_call_s"]) if "last_call_s" in question else None
        failures = int(float(question.get("failures", 0)))
        entry = Entry(
            answer=as_row(response.answer) if response.answer else None,
            last_call_s=last_call_s,
            failures=failures,
            auto_job=response.auto_job,
            limit_edit=response.limit_edit,
            figures=response.figures,
            starts=response.starts,
        )
        if entry != _NOTHING_TO_NOTE:
            spool.write(entry)
    except Exception:
        _log.exception("could not answer the hook; the job is left unchanged")
        return Reply(Action.UNKNOWN)
    return reply
