"""Sorts one user's jobs into lines, and picks the few that are shown and forecast."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from scheduler_ext.jobs.accounted import AccountedJob
from scheduler_ext.jobs.array_tasks import ArrayTasks, NamedTasks
from scheduler_ext.jobs.ids import leading_id
from scheduler_ext.jobs.listing import Phase
from scheduler_ext.jobs.obstacles import Starts, obstacle_of
from scheduler_ext.slurm.arrays import first_task
from scheduler_ext.slurm.queue import QueuedJob

# Each line costs a forecast, and all must be made within the hook's deadline.
MOST_LINES = {Phase.WAITING: 20, Phase.RUNNING: 10, Phase.ENDED: 8}
_MOST_REASONS = 10


class Line(NamedTuple):
    """A job, or the task that stands for an array."""

    job_id: str
    phase: Phase
    job: QueuedJob
    tasks: dict[str, int] | None = None  # an array's, counted by state
    stuck_tasks: int | None = None  # where the line is about tasks that can never start
    remedy_for: NamedTasks | None = None  # the array's tasks that wait for the same reason


class UserJobs:
    """Making one takes time for each job. Asking it takes next to none.

    Args:
        queued: The user's jobs in the queue. They alone say what waits and what runs.
        accounted: The user's jobs in the store, by id.
    """

    def __init__(self, queued: Iterable[QueuedJob], accounted: Mapping[str, AccountedJob]) -> None:
        self._accounted = accounted
        self._jobs = _merged(queued, accounted)
        self._parts = defaultdict[str, list[Line]](list)  # of arrays and heterogeneous jobs
        self._waiting_components = defaultdict[str, list[QueuedJob]](list)
        self._arrays: dict[str, ArrayTasks] = {}
        by_phase = self._sort_into_lines()
        self.counts = {str(phase): len(lines) for phase, lines in by_phase.items()}
        reasons = Counter(line.job.reason for line in by_phase[Phase.WAITING])
        self.waiting_reasons = dict(reasons.most_common(_MOST_REASONS))
        self.shown = [
            *_first_waiting(by_phase[Phase.WAITING]),
            *heapq.nlargest(MOST_LINES[Phase.RUNNING], by_phase[Phase.RUNNING], _elapsed_s),
            *heapq.nlargest(MOST_LINES[Phase.ENDED], by_phase[Phase.ENDED], attrgetter("job.end")),
        ]

    def find(self, job_id: str) -> list[Line]:
        """Return a job's line, all of an array's lines, or a line for each component."""
        if job_id in self._parts:
            return self._parts[job_id][: MOST_LINES[Phase.RUNNING]]
        job = self._jobs.get(job_id) or self._range_with(job_id)
        return [Line(job_id, _phase_of(job), job)] if job else []

    def starting_with(self, job: QueuedJob) -> Sequence[QueuedJob]:
        """Return a waiting job, or all components of the heterogeneous job that it is part of."""
        if job.is_heterogeneous:
            return self._waiting_components.get(leading_id(job.job_id), [job])
        return [job]

    def as_accounted(self, job: QueuedJob) -> AccountedJob | None:
        """Return accounting's record of this attempt, if it has come in."""
        if isinstance(job, AccountedJob):
            return job
        record = self._accounted.get(job.job_id)
        return record if record and record.submit == job.submit else None

    def _sort_into_lines(self) -> dict[Phase, list[Line]]:
        by_phase: dict[Phase, list[Line]] = {phase: [] for phase in Phase}
        arrays = defaultdict[str, list[QueuedJob]](list)
        for job in self._jobs.values():
            if job.is_array:
                arrays[leading_id(job.job_id)].append(job)
                continue
            line = Line(job.job_id, _phase_of(job), job)
            by_phase[line.phase].append(line)
            if job.is_heterogeneous:
                self._parts[leading_id(job.job_id)].append(line)
            if job.is_heterogeneous and job.waiting:
                self._waiting_components[leading_id(job.job_id)].append(job)
        for array_id, tasks in arrays.items():
            self._arrays[array_id] = ArrayTasks(array_id, tasks)
            self._parts[array_id] = _array_lines(self._arrays[array_id])
            first, *others = self._parts[array_id]
            by_phase[first.phase].append(first)
            by_phase[Phase.WAITING] += (line for line in others if line.stuck_tasks)
        return by_phase

    def _range_with(self, task_id: str) -> QueuedJob | None:
        array_id, _, index = task_id.partition("_")
        array = self._arrays.get(array_id)
        return array.record_with(int(index)) if array else None


def _merged(
    queued: Iterable[QueuedJob], accounted: Mapping[str, AccountedJob]
) -> dict[str, QueuedJob]:
    """Return each job once, by id. For one that has ended, accounting knows more than the queue."""
    jobs: dict[str, QueuedJob] = {
        job_id: job for job_id, job in accounted.items() if not math.isnan(job.end)
    }
    for job in queued:
        job_id = first_task(job.job_id)
        ended = jobs.get(job_id)
        if not ended or job.waiting or job.running or ended.submit < job.submit:
            jobs[job_id] = job
    return jobs


def _phase_of(job: QueuedJob) -> Phase:
    if job.waiting:
        return Phase.WAITING
    return Phase.RUNNING if job.running else Phase.ENDED


def _elapsed_s(line: Line) -> float:
    return _has_run_s(line.job)


def _has_run_s(job: QueuedJob) -> float:
    return job.elapsed_s if job.elapsed_s > 0 else 0


def _first_waiting(lines: Sequence[Line]) -> list[Line]:
    """Those that need their owner come first, but leave room for those that are next in turn."""
    stuck: list[Line] = []
    others: list[Line] = []
    for line in lines:
        (stuck if _is_stuck(line.job) else others).append(line)
    most = MOST_LINES[Phase.WAITING]
    stuck = stuck[: max(most // 2, most - len(others))]
    return stuck + heapq.nsmallest(most - len(stuck), others, lambda line: _turn(line.job))


def _is_stuck(job: QueuedJob) -> bool:
    return obstacle_of(job.reason).starts is Starts.NEVER


def _turn(job: QueuedJob) -> tuple[bool, int, float]:
    return math.isnan(job.eligible), -job.priority, job.submit


def _array_lines(array: ArrayTasks) -> list[Line]:
    """Return a line for the running tasks, the waiting and the ended, as far as there are any."""
    counts = Counter[str]()
    by_phase = defaultdict[Phase, list[QueuedJob]](list)
    for task in array.records:
        counts[task.state] += array.count(task)
        by_phase[_phase_of(task)].append(task)
    tasks = dict(counts)
    lines = []
    if running := by_phase[Phase.RUNNING]:
        nearest_to_limit = max(running, key=_has_run_s)
        lines.append(Line(array.array_id, Phase.RUNNING, nearest_to_limit, tasks))
    lines += _waiting_lines(array, by_phase[Phase.WAITING], tasks)
    if ended := by_phase[Phase.ENDED]:
        lines.append(Line(array.array_id, Phase.ENDED, _most_demanding(ended), tasks))
    return lines


def _waiting_lines(
    array: ArrayTasks, waiting: Sequence[QueuedJob], tasks: dict[str, int]
) -> list[Line]:
    """Return a line for the next task to start, and one for each reason that others never will."""
    by_reason = defaultdict[str, list[QueuedJob]](list)
    for task in sorted(waiting, key=_turn):
        by_reason[task.reason].append(task)
    stuck = [alike for alike in by_reason.values() if _is_stuck(alike[0])]
    can_start = [alike for alike in by_reason.values() if not _is_stuck(alike[0])]
    lines = []
    for alike in can_start[:1] + stuck:
        first = alike[0]
        stuck_tasks = sum(map(array.count, alike)) if _is_stuck(first) else None
        remedy_for = array.named(alike) if obstacle_of(first.reason).remedy else None
        lines.append(Line(array.array_id, Phase.WAITING, first, tasks, stuck_tasks, remedy_for))
    return lines


def _most_demanding(ended: Sequence[QueuedJob]) -> QueuedJob:
    """Return the longest task, with the array's last end and its highest peak of memory."""
    accounted = [task for task in ended if isinstance(task, AccountedJob)]
    last_end = max(task.end for task in ended)
    if not accounted:
        return replace(max(ended, key=_has_run_s), end=last_end)
    peaks_mb = [task.peak_mem_mb for task in accounted if task.peak_mem_mb > 0]
    longest = max(accounted, key=_has_run_s)
    return replace(longest, end=last_end, peak_mem_mb=max(peaks_mb, default=math.nan))
