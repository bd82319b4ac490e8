"""Tells jobs from steps by their ids, which a spreadsheet or fixed-width sacct may have changed."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.records.cells import Cells, Mask, as_mask
from ingest.records.steps import Owners

CUT_SHORT = r"^\d[\d_+]*\+$"  # sacct ends in + what does not fit its column
ROUNDED = r"^\d[.,]\d+[eE]\+?\d+$"  # 1.23457E+07
_STEP = r"^[^.\[]+\.[^.]"
_DECIMAL_ZEROS = r"[.,]0{1,2}$"
_BLANK_ON_STEPS = ("User", "UID", "Partition", "QOS", "ReqMem")
_LIMITS = ("Timelimit", "TimelimitRaw")  # blank on steps too, unless srun was given one


def are_steps(records: Cells) -> Mask:
    is_step = records.matches("JobID", _STEP)
    return is_step & ~records.matches("JobID", ROUNDED)


def with_whole_ids(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Give each batch a JobID, and undo what programs do to ids that look like numbers.

    pandas writes job 101 as `101.0`, which is the id of its first step, and a spreadsheet writes
    that step as `101`. The fields that sacct leaves blank on steps tell which of the two a record
    is, together with whether there is a job 101 in its batch or just before it.
    """
    last_job = pa.array([], pa.string())
    for batch in batches:
        if "JobID" not in batch.column_names:
            batch = batch.rename_columns({"JobIDRaw": "JobID"})
        records = Cells(batch)
        ids = records.text("JobID")
        is_plain = as_mask(pc.ascii_is_decimal(ids))
        is_decimal = records.matches("JobID", rf"^\d+{_DECIMAL_ZEROS}")
        is_filled = _have_fields_of_jobs(records)
        if is_filled is None:  # an export with steps has other ids too: those of its jobs
            is_filled = is_plain | is_decimal.all()
        job_ids = pa.concat_arrays([last_job, ids.filter(is_plain & is_filled)])
        last_job = job_ids[-1:]
        may_be_job = is_decimal & is_filled
        may_be_step = is_plain & ~is_filled
        if (may_be_job | may_be_step).any():
            whole_ids = pc.replace_substring_regex(ids, _DECIMAL_ZEROS, "")
            has_job = as_mask(pc.is_in(whole_ids, job_ids))
            step_ids = pc.binary_join_element_wise(ids, "0", ".")
            ids = pc.if_else(may_be_job & ~has_job, whole_ids, ids)
            ids = pc.if_else(may_be_step & has_job, step_ids, ids)
            batch = batch.set_column(batch.column_names.index("JobID"), "JobID", ids)
        yield batch


def _have_fields_of_jobs(records: Cells) -> Mask | None:
    """None if the export has no field that tells."""
    for names in (_BLANK_ON_STEPS, _LIMITS):
        if present := [name for name in names if name in records]:
            return np.any([as_mask(records.text(name).is_valid()) for name in present], axis=0)
    return None


def owners_of_steps(ids: pa.Array, is_step: Mask) -> Owners:
    """Each step's job: the one above it; in a sorted file, the last of that id; else -1."""
    job_ids = ids.filter(~is_step)
    wanted = pc.list_element(pc.split_pattern(ids.filter(is_step), ".", max_splits=1), 0)
    above = np.cumsum(~is_step)[is_step] - 1
    is_above = as_mask(pc.equal(job_ids.take(pa.array(above, mask=above < 0)), wanted))
    if is_above.all():
        return above
    from_end = pc.index_in(wanted, job_ids[::-1]).fill_null(len(job_ids)).to_numpy()
    return np.where(is_above, above, len(job_ids) - 1 - from_end)
