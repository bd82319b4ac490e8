"""Notices when our updates change more than we sent, and undoes that.

Every update passes through the site's `slurm_job_modify`, which may set other fields as well.
SchedMD's own example sets the comment whenever an update has none.
"""

import pwd
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from ingest import WalltimeError
from ingest.slurm_command import run_slurm
from scheduler_ext.slurm.arrays import as_scontrol_takes_it, first_task
from scheduler_ext.slurm.commands import duration_s, squeue
from scheduler_ext.slurm.db_index import UnindexedJobs
from scheduler_ext.slurm.queue import UNFINISHED_STATES, Change, Queue
from scheduler_ext.slurm.refusals import Refusal
from scheduler_ext.slurm.site import read_site

# squeue's name for each field that we compare, and scontrol's.
_SETTABLE = {
    "Comment": "Comment",
    "admin_comment": "AdminComment",
    "Name": "JobName",
    "Account": "Account",
    "Partition": "Partition",
    "QOS": "QOS",
    "Reservation": "ReservationName",
    "TimeLimit": "TimeLimit",
    "Nice": "Nice",
    "Feature": "Features",
    "Licenses": "Licenses",
    "WCKey": "WCKey",
}
_RESOURCES = "tres-alloc"  # no one setting can put it back


class CheckedUpdates:
    """Sends updates, and compares one job of each batch before and after its update."""

    def __init__(self, queue: Queue, user: pwd.struct_passwd | None = None) -> None:
        self._queue = queue
        self._user = user
        self._unindexed = UnindexedJobs()
        self.damage = ""  # what an update was seen to do besides, in words

    def send(self, changes: Sequence[Change], is_needed: bool) -> list[Refusal]:
        """Once updates do damage, only needed ones are sent, and each job is mended after it."""
        return self._unindexed.send(changes, partial(self._send, is_needed=is_needed), is_needed)

    def _send(self, changes: Sequence[Change], is_needed: bool) -> list[Refusal]:
        refusals = []
        for place, change in enumerate(changes):
            if self.damage and not is_needed:
                break
            refusals += self._send_and_compare(change)
            if not self.damage:
                return refusals + self._queue.update(changes[place + 1 :])
        return refusals

    def _send_and_compare(self, change: Change) -> list[Refusal]:
        before = _read(change)
        refusals = self._queue.update([change])
        after = _read(change)
        if not (changed := _differences(before, after)):
            return refusals
        self._put(change, {name: before[name] for name in changed})
        if not self.damage and not _differences(before, _read(change)):
            # The owner may have edited the job at that very moment. Only a rule does it twice.
            self._queue.update([change])
            if not _differences(before, _read(change)):
                self._put(change, {name: after[name] for name in changed})
                return refusals
            self._put(change, {name: before[name] for name in changed})
        fields = ", ".join(_SETTABLE.get(name, "resources") for name in changed)
        self.damage = f"an update of job {change.job_id} also changed its {fields}"
        return refusals

    def _put(self, change: Change, values: Mapping[str, str]) -> None:
        # As arguments, not on standard input, where scontrol would split and unquote the text.
        settings = [
            f"{_SETTABLE[name]}={'' if value == '(null)' else value}"
            for name, value in values.items()
            if name in _SETTABLE
        ]
        if settings:
            job_id = as_scontrol_takes_it(change.job_id)
            run_slurm("scontrol", "update", f"JobId={job_id}", *settings, user=self._user)


def _read(change: Change) -> dict[str, str]:
    """The fields that this change must leave alone. Empty for a job that has ended or gone.

    An ended job can come to no harm, and a restart of slurmctld rewrites its resources.
    """
    fields = ["JobArrayID", "State", _RESOURCES, *_SETTABLE]
    if change.limit_s is not None:
        fields.remove("TimeLimit")
    job_id = first_task(change.job_id)
    with suppress(WalltimeError):
        # For one part of a heterogeneous job, squeue lists the others too.
        for row in squeue(fields, "--array", f"--jobs={job_id}"):
            if row["JobArrayID"] == job_id and row["State"] in UNFINISHED_STATES:
                return row
    return {}


def _differences(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """None for a job that has started or ended meanwhile, since that changes its fields too."""
    if before.get("State") != after.get("State"):
        return []
    changed = [name for name in before if before[name] != after[name]]
    if "TimeLimit" in changed and _may_have_no_limit(before, after):
        changed.remove("TimeLimit")
    return changed


def _may_have_no_limit(before: Mapping[str, str], after: Mapping[str, str]) -> bool:
    """A waiting job without a limit shows the MaxTime of the partition that Slurm tried last.

    That changes by itself. Putting it back would give the job a limit that its owner never set.
    """
    if before["State"] != "PENDING":
        return False
    site = read_site()
    return all(site.is_max_time(duration_s(row["TimeLimit"])) for row in (before, after))
