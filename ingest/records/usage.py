"""A job's usage figures, from its own record and those of its steps."""

import numpy as np

from ingest.impossible_usage import UNMEASURED
from ingest.records import steps as used
from ingest.records.cells import Cells, Numbers, first_known, positive
from ingest.records.clock import Clock
from ingest.records.nodes_measured import exceeds_one_node, steps_cover_nodes
from ingest.records.steps import Granted, Owners


def usage_figures(
    records: Cells, steps: Cells, owners: Owners, granted: Granted, clock: Clock
) -> dict[str, Numbers]:
    """The job table's usage columns. Those that cover only some nodes are not given."""
    jobs = records.size
    figures = _as_recorded(records, steps, owners, granted, clock)
    has_steps = np.bincount(owners, minlength=jobs) > 0
    is_spread = granted.nodes > 1
    is_whole = ~is_spread | ~has_steps & exceeds_one_node(figures["cpu_s"], granted)
    if (of_spread := is_spread[owners]).any():
        is_whole |= steps_cover_nodes(steps.where(of_spread), owners[of_spread], granted, clock)
    for values in figures.values():
        is_partial = ~is_whole & ~np.isnan(values)
        # Without steps we only doubt a figure, so another record of the job may still give it.
        values[is_partial] = np.where(has_steps[is_partial], UNMEASURED, np.nan)
    # The job's own energy is that of all its nodes, whatever ran on them.
    of_steps = used.most_by_job(used.energy_joules(steps), owners, jobs)
    energy_j = first_known(used.energy_joules(records), np.where(is_whole, of_steps, np.nan))
    return figures | {"energy_j": energy_j}


def _as_recorded(
    records: Cells, steps: Cells, owners: Owners, granted: Granted, clock: Clock
) -> dict[str, Numbers]:
    jobs = records.size
    peak_mb = used.peak_memory_mb(steps, owners, granted, clock)
    if records.text("MaxRSS").null_count < jobs:
        # Some sites' exports have the steps' MaxRSS on the job's own row.
        own_mb = used.peak_memory_mb(records, np.arange(jobs), granted, clock)
        peak_mb = first_known(peak_mb, own_mb)
    percent = used.most_by_job(used.peak_gpu_percent(steps), owners, jobs)
    return {
        "cpu_s": used.cpu_seconds_by_job(records, steps, owners),
        "peak_mem_mb": peak_mb,
        "peak_gpu_utilisation": np.minimum(percent / 100 / positive(granted.gpus), 1),
    }
