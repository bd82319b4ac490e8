"""The tasks of one array: counting them, finding one, and naming some for a command."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from operator import attrgetter
from typing import NamedTuple

from scheduler_ext.slurm.arrays import task_ranges
from scheduler_ext.slurm.queue import QueuedJob

_MOST_NAMED_RANGES = 20  # a command must fit the reply, and be short enough to paste
_START = attrgetter("start")


class NamedTasks(NamedTuple):
    """An id that scancel and scontrol take."""

    job_id: str
    left_out: int = 0  # the tasks that the id had no room for


class ArrayTasks:
    """An array's records. An id may list 20,000 tasks one by one, so each is parsed only once."""

    def __init__(self, array_id: str, records: Sequence[QueuedJob]) -> None:
        self.array_id = array_id
        self.records = records
        self._not_split_off = [record for record in records if "[" in record.job_id]
        self._ranges = {
            record.job_id: sorted(task_ranges(record.job_id), key=_START)
            for record in self._not_split_off
        }

    def count(self, record: QueuedJob) -> int:
        """Return how many tasks a record stands for."""
        ranges = self._ranges.get(record.job_id)
        return sum(map(len, ranges)) if ranges else 1

    def record_with(self, index: int) -> QueuedJob | None:
        """Return the record of a task that Slurm has not split off."""
        for record in self._not_split_off:
            ranges = self._ranges[record.job_id]
            after = bisect_right(ranges, index, key=_START)
            if after and index in ranges[after - 1]:
                return record
        return None

    def named(self, records: Sequence[QueuedJob]) -> NamedTasks:
        """Return an id that reaches the tasks of these records, and no others."""
        if len(records) == len(self.records):
            return NamedTasks(self.array_id)
        named = _first_joined(merge(*map(self._without_steps, records), key=_START))
        count = sum(map(len, named))
        indices = ",".join(map(_as_text, named))
        if count > 1:
            indices = f"[{indices}]"
        return NamedTasks(f"{self.array_id}_{indices}", sum(map(self.count, records)) - count)

    def _without_steps(self, record: QueuedJob) -> Iterator[range]:
        """Yield the record's tasks in order. scontrol takes no range that has a step."""
        for indices in self._ranges.get(record.job_id) or task_ranges(record.job_id):
            if indices.step == 1:
                yield indices
            else:
                yield from (range(index, index + 1) for index in indices)


def _first_joined(ranges: Iterable[range]) -> list[range]:
    """Join the ranges that touch, and return as many as can be named."""
    joined: list[range] = []
    for indices in ranges:
        if joined and joined[-1].stop == indices.start:
            joined[-1] = range(joined[-1].start, indices.stop)
        elif len(joined) < _MOST_NAMED_RANGES:
            joined.append(indices)
        else:
            break
    return joined


def _as_text(indices: range) -> str:
    return f"{indices[0]}-{indices[-1]}" if len(indices) > 1 else str(indices[0])
