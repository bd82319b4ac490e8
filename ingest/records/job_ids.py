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
    """Give each batch a JobID, and undo what pandas does to numbers: job 101 becomes `101.0`.

    That is also the id of the job's first step. So a record is taken for a job only if there is no
    job 101 in its batch or just before it, and if it has a field that sacct leaves blank on steps.
    """
    last_job = pa.array([], pa.string())
    for batch in batches:
        if "JobID" not in batch.column_names:
            batch = batch.rename_columns({"JobIDRaw": "JobID"})
        records = Cells(batch)
        ids = records.text("JobID")
        is_job = _are_jobs_with_decimals(records)
        plain_ids = pa.concat_arrays([last_job, ids.filter(pc.ascii_is_decimal(ids))])
        last_job = plain_ids[-1:]
        if is_job.any():
            whole_ids = pc.replace_substring_regex(ids, _DECIMAL_ZEROS, "")
            is_job &= ~as_mask(pc.is_in(whole_ids, plain_ids))
            place = batch.column_names.index("JobID")
            batch = batch.set_column(place, "JobID", pc.if_else(is_job, whole_ids, ids))
        yield batch


def _are_jobs_with_decimals(records: Cells) -> Mask:
    is_decimal = records.matches("JobID", rf"^\d+{_DECIMAL_ZEROS}")
    for names in (_BLANK_ON_STEPS, _LIMITS):
        if present := [name for name in names if name in records]:
            filled = [as_mask(records.text(name).is_valid()) for name in present]
            return is_decimal & np.any(filled, axis=0)
    # An export with steps has other ids too: those of its jobs.
    return is_decimal & is_decimal.all()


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
