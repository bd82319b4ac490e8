"""`service.lock`: one service to a state folder, and the way for `walltime off` to stop it.

These locks, unlike flock's, are not shared with the service's forks, and they work over NFS.
"""

import fcntl
import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from ingest import WalltimeError
from scheduler_ext.state import State

_FILE_NAME = "service.lock"
# Each signal, and how many seconds to wait after it. SIGHUP ends the service at once, like SIGKILL,
# but systemd does not count that as a failure after which to start it again.
_WAYS_TO_STOP = {signal.SIGTERM: 20, signal.SIGHUP: 2, signal.SIGKILL: 20}


class ServiceLock:
    def __init__(self, state: State) -> None:
        self._state = state
        self._file = self._take()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._file.truncate(0)
        self._file.close()

    def keep(self) -> None:
        """Take the lock again if its file was deleted, or `walltime off` could not find us."""
        path = Path(self._file.name)
        if not (path.exists() and os.path.samestat(path.stat(), os.fstat(self._file.fileno()))):
            self._file.close()
            self._file = self._take()

    def _take(self) -> IO[bytes]:
        file = self._state.private_file(_FILE_NAME).open("r+b", buffering=0)
        if not _try_lock(file, fcntl.LOCK_EX):
            file.close()
            raise WalltimeError(f"a service, or `walltime off`, is running on {self._state.folder}")
        file.truncate(file.write(f"{os.getpid():10d}\n{socket.gethostname()}\n".encode()))
        return file


@contextmanager
def service_stopped(state: State) -> Iterator[bool]:
    """Stop the service and keep it from starting, without writing. Gives whether it was running.

    A service left running would put its values back at the next poll.
    """
    path = state.folder / _FILE_NAME
    if not path.exists():
        if _is_answering(state):
            raise WalltimeError(
                f"a service is running, but {path} was deleted. "
                "Try again after its next poll, or run `systemctl stop walltime`"
            )
        yield False
        return
    with path.open("rb") as file:
        yield _stop_service(file)


def _stop_service(file: IO[bytes]) -> bool:
    if _try_lock(file, fcntl.LOCK_SH):
        return False
    for number, wait_s in _WAYS_TO_STOP.items():
        time.sleep(0.05)  # a service writes its id just after it takes the lock
        pid, _, host = os.pread(file.fileno(), 300, 0).decode(errors="replace").partition("\n")
        if host.strip() not in ("", socket.gethostname()):
            raise WalltimeError(f"the service runs on {host.strip()}; run `walltime off` there")
        with suppress(ProcessLookupError):
            if pid.strip().isdecimal() and int(pid):
                os.kill(int(pid), number)
        deadline = time.monotonic() + wait_s
        while time.monotonic() < deadline:
            if _try_lock(file, fcntl.LOCK_SH):
                return True
            time.sleep(0.05)
    raise WalltimeError("the service does not stop; try `systemctl stop walltime`")


def _is_answering(state: State) -> bool:
    with suppress(OSError, WalltimeError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(1)
        connection.connect(str(state.socket))
        return True
    return False


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.lockf(file, kind | fcntl.LOCK_NB, 1)
    except BlockingIOError, PermissionError:
        return False
    return True
