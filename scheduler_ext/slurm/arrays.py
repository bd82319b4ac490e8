"""The ids of array tasks, as squeue shows them and as scontrol takes them."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from ingest import spellings
from scheduler_ext.slurm.commands import squeue


def count_tasks(indices: str) -> int:
    """Of `1-9:2%4`; 1 for a job that is no array."""
    return sum(map(len, spellings.array_tasks(indices)[0])) if indices else 1


def family_of(job_id: str) -> int:
    """Return the id that squeue shows as ArrayJobID: 11 for `11_[4-9]`, and 15 for `14+1`.

    An array's tasks share one id, but each component of a heterogeneous job has its own.
    """
    leader, _, offset = job_id.partition("_")[0].partition("+")
    return int(leader) + int(offset or 0)


def first_task(job_id: str) -> str:
    """`11_4` for `11_[4-9]`. Any other id stays as it is."""
    return re.sub(r"\[(\d+).*", r"\1", job_id) if "[" in job_id else job_id


def task_ranges(job_id: str) -> list[range]:
    """Return the indices of `11_[4-9,12]`, or the one index of `11_4`."""
    indices = job_id.partition("_")[2].strip("[]")
    return spellings.array_tasks(indices)[0]


def tasks_of(job_id: str) -> list[int]:
    return list(itertools.chain(*task_ranges(job_id)))


def as_scontrol_takes_it(job_id: str) -> str:
    """It takes neither a step nor a throttle, as in `11_[1-9:2%4]`."""
    if "[" not in job_id:
        return job_id
    return _range_id(job_id.partition("_")[0], tasks_of(job_id))


def joined_ids(listed_ids: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """One id for each record, given what `squeue --array` listed under each raw id.

    The tasks 11_4, 11_5, 11_6 and 11_9 of one record become `11_[4-6,9]`.
    """
    job_ids = {raw_id: listed[0] for raw_id, listed in listed_ids.items()}
    ranges = {
        raw_id: [int(job_id.partition("_")[2]) for job_id in listed]
        for raw_id, listed in listed_ids.items()
        if len(listed) > 1
    }
    _add_last_tasks(ranges, split_off=set(job_ids.values()))
    return job_ids | {raw_id: _range_id(raw_id, tasks) for raw_id, tasks in ranges.items()}


def _add_last_tasks(ranges: dict[str, list[int]], split_off: set[str]) -> None:
    """`squeue --array` leaves out the last task of a range that has a step, such as 0-20:2.

    An update that missed that task would split every other one off into a record of its own.
    """
    next_tasks = {}
    for array_id, tasks in ranges.items():
        steps = {after - before for before, after in itertools.pairwise(tasks)}
        if len(steps) == 1 and (step := steps.pop()) > 1:
            next_tasks[array_id] = tasks[-1] + step
    for row in squeue(("JobID", "JobArrayID"), "--states=PENDING") if next_tasks else ():
        array_id = row["JobID"]
        task = next_tasks.get(array_id)
        if task and f"{array_id}_{task}" not in split_off and task in tasks_of(row["JobArrayID"]):
            ranges[array_id].append(task)


def _range_id(array_id: str, tasks: Iterable[int]) -> str:
    ranges = []
    for _, pairs in itertools.groupby(enumerate(sorted(tasks)), lambda pair: pair[1] - pair[0]):
        adjacent = [task for _, task in pairs]
        ranges.append(f"{adjacent[0]}-{adjacent[-1]}" if len(adjacent) > 1 else str(adjacent[0]))
    return f"{array_id}_[{','.join(ranges)}]"
