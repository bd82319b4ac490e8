"""`walltime off`. It needs neither the service nor a model nor a readable configuration."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from ingest import WalltimeError
from scheduler_ext.service.marks import SITE_FACTOR, TIME_MIN, Marks
from scheduler_ext.slurm.queue import Change, CommandQueue, Queue, QueuedJob
from scheduler_ext.state import State

_GRACE_S = 20  # for the service to stop by itself
_ROUNDS = 3
_BATCH = 2000
# Bytes of the lock file. These locks, unlike flock's, are not shared with the service's forks.
_SERVICE, _OFF = 0, 1


def restoration(job: QueuedJob, marks: Marks, boosted: set[int]) -> Change:
    """The change that takes our values off a waiting job. `boosted`: families that we boosted."""
    time_min = marks.owners_value(job.family, TIME_MIN, job.time_min)
    if job.site_factor is None:
        has_boost = job.family in boosted
    else:
        has_boost = marks.owners_value(job.family, SITE_FACTOR, job.site_factor) != job.site_factor
    return Change(
        job.job_id,
        site_factor=0 if has_boost else None,
        time_min=None if time_min == job.time_min else int(min(time_min, job.limit_s / 60)),
    )


def withdraw(queue: Queue, marks: Marks) -> int:
    """Take our values off waiting jobs, and check that they are gone. Returns how many had one."""
    changed: set[str] = set()
    for attempt in range(_ROUNDS + 1) if marks else ():
        jobs = queue.jobs()
        # The boost of a held job cannot be read back, so clear it once and trust that.
        boosted = set() if attempt else marks.families(SITE_FACTOR)
        changes = [restoration(job, marks, boosted) for job in jobs if job.waiting]
        changes = [change for change in changes if change != Change(change.job_id)]
        if not changes:
            marks.prune(jobs, before=time.time())
            with suppress(OSError):  # a full disk: the marks that remain do no harm
                marks.save()
            break
        if attempt == _ROUNDS:
            raise WalltimeError(
                f"Slurm refused to clear {len(changes)} jobs, such as {changes[0].job_id}. "
                "Run `walltime off` as root or as Slurm's user"
            )
        _send(queue, changes)
        changed.update(change.job_id for change in changes)
    return len(changed)


def turn_off(state: State, everything: bool = False) -> tuple[bool, int]:
    """Stop the service and withdraw. Returns whether it was running, and the jobs cleared here."""
    if not state.folder.is_dir():
        raise WalltimeError(f"there is no state folder at {state.folder}; name it with --state")
    with state.private_file("service.lock").open("r+") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX, 1, _OFF)
        was_running = _stop_service(lock)
        if not everything:
            return was_running, withdraw(CommandQueue(), Marks(state.marks_file))
        waiting = [job for job in CommandQueue().jobs() if job.waiting]
        _send(CommandQueue(), [Change(job.job_id, 0, 0) for job in waiting])
        state.marks_file.unlink(missing_ok=True)
        return was_running, len(waiting)


@contextmanager
def only_service(state: State) -> Iterator[None]:
    with state.private_file("service.lock").open("r+") as lock:
        if not _try_lock(lock):
            raise WalltimeError(f"a service, or `walltime off`, is running on {state.folder}")
        os.pwrite(lock.fileno(), b"%10d\n" % os.getpid(), 0)
        try:
            yield
        finally:
            lock.truncate(0)


def _stop_service(lock: IO[str]) -> bool:
    """A service left running would put its values back at the next poll."""
    if _try_lock(lock):
        return False
    for number in (signal.SIGTERM, signal.SIGKILL):
        time.sleep(0.05)  # a service writes its id just after it takes the lock
        with suppress(ProcessLookupError, ValueError):
            os.kill(int(os.pread(lock.fileno(), 11, 0)), number)
        deadline = time.monotonic() + _GRACE_S
        while time.monotonic() < deadline:
            if _try_lock(lock):
                return True
            time.sleep(0.05)
    raise WalltimeError("the service does not stop; try `systemctl stop walltime`")


def _try_lock(lock: IO[str]) -> bool:
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _SERVICE)
    except BlockingIOError:
        return False
    return True


def _send(queue: Queue, changes: list[Change]) -> None:
    changes.sort(key=lambda change: change.time_min is None)  # TimeMin is the one that can kill
    for first in range(0, len(changes), _BATCH):
        queue.update(changes[first : first + _BATCH])
