"""Which values on queued jobs are ours. Slurm cannot tell, so we write them down first."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Final, Literal, NamedTuple

from pydantic import BaseModel, Field

from ingest import WalltimeError, Wishes
from ingest.atomic import Access, write_atomically
from ingest.slurm_command import TIMEOUT_S
from policies.auto_limits import steps_s
from scheduler_ext.journal.spool import (
    AutoJob,
    Count,
    LimitSeconds,
    Moment,
    read_spool,
    spool_files,
)
from scheduler_ext.slurm.queue import QueuedJob

SITE_FACTOR: Final = "site_factor"
TIME_MIN: Final = "time_min"
IN_FLIGHT_S = 10 * TIMEOUT_S  # an update may wait for its turn, and for a busy controller
# A job gets its submit time after the hook has answered, once slurmctld has its write lock.
LONGEST_SUBMIT_LAG_S = TIMEOUT_S
_USUAL_SUBMIT_LAG_S = 2
_FORMAT = 2

MarkedField = Literal["site_factor", "time_min"]
_Value = Annotated[int, Field(ge=-(2**32), le=2**32)]


class Checked(NamedTuple):
    """What a job asked for when its TimeMin was found safe."""

    limit_s: float
    partition: str
    at: Moment


class Shortened(NamedTuple):
    """A job in the queue whose limit `walltime=auto` has lowered."""

    submitted: AutoJob
    raised_s: LimitSeconds  # the highest limit that we have sent for it


class _Saved(BaseModel):
    format: Literal[1, 2]
    # family, field, our value, the value that it replaced, when
    marks: list[tuple[Count, MarkedField, _Value, _Value, Moment]]
    checked: dict[Count, Checked] = {}
    shortened: dict[Count, Shortened] = {}
    auto_jobs: list[AutoJob] = []


class Marks:
    """A mark says: where this job's field has this value, we put it there in place of that one.

    All is by family, since the tasks that Slurm splits off an array inherit its values.
    """

    def __init__(self, path: Path) -> None:
        """A file that is missing or damaged gives no marks, and says so in `loss`."""
        self._path = path
        self.loss: Literal["", "missing", "damaged"] = ""
        saved = _Saved(format=2, marks=[])
        try:
            content = json.loads(path.read_bytes())
            if isinstance(content["format"], int) and content["format"] > _FORMAT:
                raise WalltimeError(f"{path} is from a later release of walltime")
            saved = _Saved.model_validate(content)
        except FileNotFoundError:
            self.loss = "missing"
        except ValueError, KeyError, TypeError, RecursionError:
            self.loss = "damaged"
        self.lacks_limits = bool(self.loss) or saved.format == 1
        self._marks = {
            (family, field, value): (replaced, at)
            for family, field, value, replaced, at in saved.marks
        }
        self.checked = saved.checked
        self.shortened = saved.shortened
        self.auto_jobs = set(saved.auto_jobs)  # they may not be in the queue yet
        self._written: tuple | None = None

    def __bool__(self) -> bool:
        return bool(self._marks or self.shortened or self.auto_jobs)

    def loss_in_words(self) -> str:
        return (
            f"{self._path} is {self.loss}, so we cannot tell our values from others'. "
            "`walltime off --all` clears every waiting job's TimeMin and SiteFactor"
        )

    def owners_value(self, family: int, field: MarkedField, value: int) -> int:
        """What the field would hold without us."""
        return self._marks.get((family, field, value), (value,))[0]

    def is_ours(self, family: int, field: MarkedField, value: int) -> bool:
        """Whether we set this. A value that we only took off is not ours."""
        return bool(value) and (family, field, value) in self._marks

    def families(self, field: MarkedField) -> set[int]:
        return {family for family, marked, value in self._marks if marked == field and value}

    def add(self, family: int, field: MarkedField, value: int, replaced: int, now: float) -> None:
        if value != replaced:
            self._marks[family, field, value] = replaced, now

    def discard(self, family: int, field: MarkedField, value: int) -> None:
        self._marks.pop((family, field, value), None)

    def auto_job_of(self, job: QueuedJob) -> AutoJob | None:
        """How a job was submitted, if its present limit is a shorter one of ours."""
        if not (shortened := self.shortened.get(job.family)):
            return None
        submitted = shortened.submitted
        is_step = job.limit_s in steps_s(submitted.set_s, submitted.whole_s)
        return submitted if is_step and job.limit_s <= shortened.raised_s else None

    def note_raise(self, family: int, limit_s: float) -> None:
        submitted, raised_s = self.shortened[family]
        self.shortened[family] = Shortened(submitted, max(raised_s, limit_s))

    def take_in_spools(self, folder: Path) -> None:
        """Learn of the limits that the hook has set, or has seen edited. Safe to repeat."""
        for path in spool_files(folder):
            for entry in filter(None, read_spool(path)):
                if entry.auto_job:
                    self.auto_jobs.add(entry.auto_job)
                edit = entry.limit_edit
                # Only downwards: the hook also sees raises that Slurm goes on to refuse.
                if edit and (checked := self.checked.get(edit.family)):
                    lower_s = min(checked.limit_s, edit.limit_s)
                    self.checked[edit.family] = checked._replace(limit_s=lower_s)

    def find_auto_jobs(self, jobs: Sequence[QueuedJob], read_at: float) -> None:
        """Find the jobs that the hook shortened, in the queue as it was at `read_at`.

        A user's jobs of about one moment get the same limit only for the same request. So it does
        not matter which is which, nor whether one has been renamed.
        """
        by_limit = defaultdict[tuple[str, float], list[AutoJob]](list)
        for auto_job in self.auto_jobs:
            by_limit[auto_job.user, auto_job.set_s].append(auto_job)
        matches = [
            (job, found)
            for job in (jobs if by_limit else ())
            if (found := _likeliest(job, by_limit.get((job.user, job.limit_s), ())))
        ]
        for job, found in matches:
            if _asks_for_auto(job):
                self._note_shortened(job, found)
        # Where every note has its job, a like job without the wish has asked for that limit itself.
        unclaimed = self._unclaimed(jobs) if matches else Counter()
        for job, found in matches:
            if _alike(found) in unclaimed:
                self._note_shortened(job, found)
        oldest = read_at - LONGEST_SUBMIT_LAG_S
        self.auto_jobs = {auto_job for auto_job in self.auto_jobs if auto_job.at >= oldest}

    def _note_shortened(self, job: QueuedJob, auto_job: AutoJob) -> None:
        if auto_job.set_s < auto_job.whole_s:
            self.shortened.setdefault(job.family, Shortened(auto_job, auto_job.set_s))

    def _unclaimed(self, jobs: Sequence[QueuedJob]) -> Counter[tuple[str, str, float]]:
        """Count the hook's notes for which no job with the wish in its comment has been found."""
        claims = {
            job.family: shortened.submitted
            for job in jobs
            if (shortened := self.shortened.get(job.family)) and _asks_for_auto(job)
        }
        claimed = Counter(_alike(one) for one in claims.values() if one in self.auto_jobs)
        return Counter(map(_alike, self.auto_jobs)) - claimed

    def prune(self, jobs: Sequence[QueuedJob], before: float) -> None:
        """Forget old marks that no job bears. A job that has started may yet be requeued."""
        borne: set[tuple[int, str, int | None]] = set()
        for job in jobs:
            borne.add((job.family, SITE_FACTOR, job.site_factor))
            borne.add((job.family, TIME_MIN, job.time_min))
        self._marks = {
            (family, field, value): (replaced, at)
            for (family, field, value), (replaced, at) in self._marks.items()
            if at >= before or (family, field, value) in borne or (family, field, None) in borne
        }
        with_time_min = self.families(TIME_MIN)
        self.checked = {key: one for key, one in self.checked.items() if key in with_time_min}
        queued = {job.family for job in jobs}
        self.shortened = {key: one for key, one in self.shortened.items() if key in queued}

    def save(self) -> None:
        """Write what has changed. A file that was deleted or overwritten is written again too."""
        if self._written == self._state():
            return
        content = {
            "format": _FORMAT,
            "marks": [(*key, *mark) for key, mark in self._marks.items()],
            "checked": self.checked,
            "shortened": self.shortened,
            "auto_jobs": sorted(self.auto_jobs),
        }
        # After root's `walltime off`, the service must still be able to read the file.
        access = Access.private_to_owner_of(self._path.parent)
        write_atomically(self._path, json.dumps(content), access)
        self._written = self._state()
        self.loss = ""

    def _state(self) -> tuple:
        written_at = self._path.stat().st_mtime_ns if self._path.exists() else None
        parts = self._marks, self.checked, self.shortened, self.auto_jobs
        return written_at, *(part.copy() for part in parts)


def _asks_for_auto(job: QueuedJob) -> bool:
    return Wishes.from_comment(job.comment).auto


def _alike(auto_job: AutoJob) -> tuple[str, str, float]:
    return auto_job.user, auto_job.name, auto_job.set_s


def _likeliest(job: QueuedJob, auto_jobs: Sequence[AutoJob]) -> AutoJob | None:
    def could_be(auto_job: AutoJob) -> bool:
        lag_s = job.submit - auto_job.at // 1  # Slurm counts whole seconds
        if asks_for_auto:
            return -1 <= lag_s <= LONGEST_SUBMIT_LAG_S
        # The site's later rules, or the job itself, may have replaced the comment.
        return job.name == auto_job.name and -1 <= lag_s <= _USUAL_SUBMIT_LAG_S

    def distance(auto_job: AutoJob) -> tuple[bool, float, float]:
        """In a tie the longer request wins: a raise too many kills no job."""
        return auto_job.name != job.name, abs(job.submit - auto_job.at // 1), -auto_job.whole_s

    if not auto_jobs:
        return None
    asks_for_auto = _asks_for_auto(job)
    return min(filter(could_be, auto_jobs), key=distance, default=None)
