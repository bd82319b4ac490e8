"""Whether accounting saw a job's work on all of its nodes.

Slurm measures only what runs in a step. An MPI launcher that starts its ranks by ssh leaves the
figures of the first node alone, which look like those of a job that wastes all the others.
"""

import numpy as np
import pyarrow.compute as pc

from ingest import spellings
from ingest.records import steps as usage
from ingest.records.cells import Cells, Mask, Numbers, as_mask, first_known
from ingest.records.clock import Clock
from ingest.records.steps import Granted, Owners

# Less than this share of a job's run time or CPU time is a chore, such as `srun hostname`.
_CHORE_SHARE = 0.1
_ROUNDING_S = 1  # Slurm records whole seconds


def exceeds_one_node(cpu_s: Numbers, granted: Granted) -> Mask:
    """Without steps, this is the only sign that more than the first node was measured."""
    one_node_s = granted.cpus / granted.nodes * granted.elapsed_s
    return cpu_s > (1 + _CHORE_SHARE) * one_node_s


def nodes_by_batch_step(steps: Cells, owners: Owners, cpus: Numbers) -> Numbers:
    """For exports that count no nodes. The batch step has the CPUs of the first node alone."""
    step_cpus = usage.allocated(steps, "cpu", "AllocCPUS", "NCPUS")
    batch_cpus = np.where(steps.matches("JobID", r"\.batch"), step_cpus, np.nan)
    return np.fmax(np.ceil(cpus / usage.most_by_job(batch_cpus, owners, len(cpus))), 1)


def steps_cover_nodes(steps: Cells, owners: Owners, granted: Granted, clock: Clock) -> Mask:
    """For each job, whether steps that did its work reached as many nodes as it had."""
    jobs = len(granted.nodes)
    cpu_s = usage.cpu_seconds(steps)
    chore_s = _CHORE_SHARE * granted.elapsed_s[owners]
    is_busy = cpu_s > chore_s + _ROUNDING_S
    is_extern = steps.matches("JobID", r"\.[e+]")  # a name that sacct cut off may be this one
    is_script = steps.matches("JobID", r"\.[a-z]") & ~is_extern
    has_figures = (cpu_s > 0) | (usage.largest_task_mb(steps) > 0)
    # The extern step spans every node, but holds work only if pam_slurm_adopt put it there. Even
    # then, that may be the work of one node.
    is_spread = exceeds_one_node(usage.sum_by_job(cpu_s, owners, jobs), granted)[owners]
    is_launched = np.where(is_extern, is_busy & is_spread, has_figures & ~is_script)

    nodes = first_known(usage.node_counts(steps), granted.nodes[owners])
    with np.errstate(divide="ignore"):
        weight = np.fmin((_durations_s(steps, clock) + _ROUNDING_S) / chore_s, 1)
    reached = np.where(is_launched, nodes * weight, 0)
    # mpirun starts a step on the other nodes only, and runs the first one's ranks in the script.
    has_cpu_time = usage.sum_by_job(cpu_s, owners, jobs) > 0
    reached[is_script & (is_busy | has_figures & ~has_cpu_time[owners])] = 1
    reached_by_job = _sum_counting_nodes_once(steps, reached, nodes, is_script, owners, jobs)

    # A step that only watches, beside a script that computes, does not hold the work either.
    script_s = np.bincount(owners, np.where(is_script & is_busy, cpu_s, 0), jobs)
    launched_s = np.bincount(owners, np.where(is_launched, np.nan_to_num(cpu_s), 0), jobs)
    return (np.round(reached_by_job) >= granted.nodes) & (launched_s >= _CHORE_SHARE * script_s)


def _durations_s(steps: Cells, clock: Clock) -> Numbers:
    name = steps.first_of("ElapsedRaw", "Elapsed")
    start = clock.as_written(steps, "Start")[0]
    end = clock.as_written(steps, "End")[0]
    return first_known(steps.counts(name, spellings.duration_s), np.maximum(end - start, 0))


def _sum_counting_nodes_once(
    steps: Cells, reached: Numbers, nodes: Numbers, is_script: Mask, owners: Owners, jobs: int
) -> Numbers:
    """Steps with the same NodeList reach its nodes once, however many they are."""
    node_lists = steps.text("NodeList")
    is_listed = as_mask(node_lists.is_valid())
    listed = pc.dictionary_encode(node_lists).indices.fill_null(0).to_numpy()
    places = np.where(is_listed, listed, steps.size + np.arange(steps.size))
    _, firsts, groups = np.unique(owners << 32 | places, return_index=True, return_inverse=True)
    most = usage.most_by_job(np.where(is_script, 1, nodes), groups, len(firsts))
    return np.bincount(owners[firsts], np.minimum(np.bincount(groups, reached), most), jobs)
