"""The process that answers the hook.

It is a fork of the service, replaced after every poll. So it reads an unchanging copy of the model
and history at no cost in memory, and shares no lock, the interpreter's included, with the work of
polling, forecasting the queue or loading a model. Forks take turns on one listening socket.
"""

import gc
import logging
import os
import select
import signal
import socket
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from ingest import WalltimeError
from scheduler_ext.hook.advisor import Advisor
from scheduler_ext.hook.protocol import Question, Reply, read_question
from scheduler_ext.service.decisions import Spool

STALE_S = 3600  # a fork that nothing has replaced for this long belongs to a hung service
_CLIENT_TIMEOUT_S = 0.05
_log = logging.getLogger("walltime")


@contextmanager
def listening(path: Path) -> Iterator[socket.socket]:
    """A socket that only this user and root can open."""
    with socket.socket(socket.AF_UNIX) as listener:
        if path.is_socket():
            path.unlink()
        try:
            listener.bind(str(path))
        except OSError as error:
            raise WalltimeError(f"cannot listen at {path}: {error}; set service.socket") from None
        path.chmod(0o600)  # nobody can connect before `listen`
        listener.listen(16)
        listener.setblocking(False)
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


class Answerers:
    """Each fork lives until its lifeline, a pipe, closes: so none outlives a killed service."""

    def __init__(self, listener: socket.socket, spool_folder: Path) -> None:
        self._listener = listener
        self._spool_folder = spool_folder
        self._lifeline: int | None = None
        self._spools: dict[int, Path] = {}  # by process id, oldest first

    def replace(self, advisor: Advisor) -> None:
        """Start a fork, which retires the one before it as soon as it is ready to answer."""
        for pid in list(self._spools)[:-2]:
            os.kill(pid, signal.SIGKILL)  # long since retired, so it is stuck
        watched, held = os.pipe()
        with Spool(self._spool_folder) as spool, warnings.catch_warnings():
            # The libraries' thread pools are idle now, and the fork uses none of them.
            warnings.simplefilter("ignore", DeprecationWarning)
            if not (pid := os.fork()):
                try:
                    os.close(held)
                    self._serve(advisor, spool, watched)
                except BaseException:
                    _log.exception("the hook's answerer failed")
                finally:
                    os._exit(0)
        os.close(watched)
        self.retire()
        self._lifeline, self._spools[pid] = held, spool.path

    def retire(self) -> None:
        if self._lifeline is not None:
            os.close(self._lifeline)
            self._lifeline = None

    def spools_in_use(self) -> set[Path]:
        for pid in list(self._spools):
            if os.waitpid(pid, os.WNOHANG)[0]:
                del self._spools[pid]
        return set(self._spools.values())

    def _serve(self, advisor: Advisor, spool: Spool, lifeline: int) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        gc.freeze()  # a collection over the service's objects would take tens of milliseconds
        _warm_up(advisor)
        self.retire()  # our copy of the last fork's lifeline is the only one left
        born = time.monotonic()
        while lifeline not in select.select([self._listener.fileno(), lifeline], [], [])[0]:
            with suppress(OSError, ValueError), self._listener.accept()[0] as connection:
                connection.settimeout(_CLIENT_TIMEOUT_S)
                question = read_question(connection)
                if time.monotonic() - born > STALE_S:
                    _send(connection, Reply())
                else:
                    release = partial(_send, connection, Reply())
                    _send(connection, _reply(advisor, spool, question, release))


def _send(connection: socket.socket, reply: Reply) -> None:
    """Only a connection's first reply goes out. The hook may have given up by now."""
    with suppress(OSError), connection:
        connection.sendall(reply.encode())


def _reply(
    advisor: Advisor, spool: Spool, question: Question, release: Callable[[], None]
) -> Reply:
    try:
        reply, answer = advisor.answer(question, time.time(), release)
        if reply == Reply():
            release()
        # Logged first: a limit must never be set without the request that it replaced on record.
        spool.write(answer, question.get("last_call_s"), question.get("failures"))
    except Exception:
        _log.exception("could not answer the hook; the job is left unchanged")
        return Reply()
    return reply


def _warm_up(advisor: Advisor) -> None:
    """Take the page faults of a first answer while the last fork is still on duty."""
    question = {"event": "submit", "user_name": "?", "name": "?", "comment": "walltime=explain"}
    question["partition"] = next(iter(advisor.site.partitions), "")
    for _ in range(2):
        advisor.answer(question, time.time())[0].encode()
