"""The job table: the one DataFrame schema that crosses packages.

One row is one attempt of one job: a requeued job has several, and steps are folded in. Rows are
in submit order, ties in the order of their source, on a RangeIndex. Missing is NaN, never zero.
"""

import numpy as np
import pandas as pd

TEXT_COLUMNS = (
    "cluster",
    "job_id",  # as sacct's JobID shows it: 17, 11_3, 14+1
    "user",
    "account",
    "partition",
    "qos",
    "name",
    "work_dir",
    "comment",
    "state",  # Slurm's word alone (COMPLETED, TIMEOUT, RUNNING, ...), inferred where not recorded
)
NUMBER_COLUMNS = (
    "submit",  # the four moments are seconds since the epoch
    "eligible",
    "start",  # NaN: has not started, or never did
    "end",  # NaN: still waiting or running
    "elapsed_s",  # without suspended time; so far, for a running job; NaN without a start
    "limit_s",  # inf: UNLIMITED; NaN: not known (Partition_Limit, INVALID)
    "cpus",  # cpus, nodes, gpus and mem_mb are the request, for the whole job
    "nodes",
    "gpus",
    "mem_mb",
    "array_size",  # tasks in the job's array as submitted; 1 outside an array
    "array_throttle",  # the N of --array=...%N, where recorded
    "allocated_cpus",
    "cpu_s",  # CPU time over all steps
    "peak_mem_mb",  # the most that one node held at once: what --mem must cover
    "peak_gpu_utilisation",  # 0 to 1, at the busiest sample: Slurm keeps no mean
    "energy_j",
    "run",  # 1, 2, ... for further runs under one id and submit time, by start; NaN for the first
    "window_end",  # for a run that `sacct -T` cut into windows, where the last one read ends
)
COLUMNS = TEXT_COLUMNS + NUMBER_COLUMNS
ARRAY_COLUMNS = ["array_size", "array_throttle"]  # these come from the other tasks too
USAGE_COLUMNS = ["cpu_s", "peak_mem_mb", "peak_gpu_utilisation", "energy_j"]


def job_table(columns: pd.DataFrame) -> pd.DataFrame:
    """Give any subset of the columns the table's full set, types and order."""
    types = dict.fromkeys(TEXT_COLUMNS, "str") | dict.fromkeys(NUMBER_COLUMNS, np.float64)
    jobs = columns.reindex(columns=list(COLUMNS)).astype(types)
    return jobs.sort_values("submit", kind="stable", ignore_index=True)
