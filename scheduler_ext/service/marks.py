"""Which SiteFactor and TimeMin values are ours. Slurm cannot tell, so we write them down first."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Final

from ingest import WalltimeError
from scheduler_ext.slurm.commands import TIMEOUT_S
from scheduler_ext.slurm.queue import QueuedJob

SITE_FACTOR: Final = "site_factor"
TIME_MIN: Final = "time_min"
IN_FLIGHT_S = 10 * TIMEOUT_S  # an update may wait for its turn, and for a busy controller
_FIELDS = (SITE_FACTOR, TIME_MIN)
_FORMAT = 1
_EMPTY = json.dumps({"format": _FORMAT, "marks": []})


class Marks:
    """A mark says: where this job's field has this value, we put it there in place of that one.

    Marks are by family, since the tasks that Slurm splits off an array inherit its values.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            saved = json.loads(path.read_text() if path.exists() else _EMPTY)
            if saved["format"] != _FORMAT:
                raise WalltimeError(f"{path} is from a later release of walltime")
            self._marks: dict[tuple[int, str, int], tuple[int, float]] = {
                (family, field, value): (replaced, at)
                for family, field, value, replaced, at in saved["marks"]
            }
        except (ValueError, KeyError, TypeError):
            raise WalltimeError(
                f"{path} is damaged, so we cannot tell our values from others'. "
                "`walltime off --all` clears every waiting job's TimeMin and SiteFactor"
            ) from None
        self._saved = dict(self._marks)

    def __len__(self) -> int:
        return len(self._marks)

    def owners_value(self, family: int, field: str, value: int) -> int:
        """What the field would hold without us."""
        return self._marks.get((family, field, value), (value,))[0]

    def families(self, field: str) -> set[int]:
        return {family for family, marked, _ in self._marks if marked == field}

    def add(self, family: int, field: str, value: int, replaced: int, now: float) -> None:
        if value != replaced:
            self._marks[family, field, value] = replaced, now

    def prune(self, jobs: Iterable[QueuedJob], before: float) -> None:
        """Forget old marks that no job bears. A job that has started may yet be requeued."""
        borne = {(job.family, name, getattr(job, name)) for job in jobs for name in _FIELDS}
        self._marks = {
            key: mark
            for key, mark in self._marks.items()
            if mark[1] >= before or key in borne or (*key[:2], None) in borne
        }

    def save(self) -> None:
        if self._marks == self._saved:
            return
        rows = [(*key, *mark) for key, mark in self._marks.items()]
        draft = self._path.with_suffix(".new")
        with open(draft, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(json.dumps({"format": _FORMAT, "marks": rows}))
            file.flush()
            os.fsync(file.fileno())
            if os.geteuid() == 0:  # after root's `walltime off`, the service must still read it
                os.fchown(file.fileno(), self._path.parent.stat().st_uid, -1)
        draft.replace(self._path)
        self._saved = dict(self._marks)
