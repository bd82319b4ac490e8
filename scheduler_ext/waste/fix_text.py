"""A fix as lines to paste, in the form that its job's owner uses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ingest.job_names import Naming, identity_of, is_session
from ingest.workflow_steps import Engine
from scheduler_ext.time_text import slurm_time
from scheduler_ext.waste.fixes import Fix
from scheduler_ext.workflow.engine_text import step_lines

_ENGINES_PLACES = {
    Engine.SNAKEMAKE: "In the workflow's Snakemake profile",
    Engine.NEXTFLOW: "In the workflow's nextflow.config",
}


@dataclass(frozen=True, slots=True)
class Paste:
    place: str  # where the lines go
    lines: Sequence[str]
    notes: tuple[str, ...]  # such as other spellings, since accounting does not say which is used


def paste_of(fix: Fix, step_name: str | None = None) -> Paste | None:
    """None if there is nothing to paste. `step_name` stands in for that of a workflow's step."""
    if not fix.has_lines:
        return None
    if fix.step and fix.attempts:
        engine = fix.step.engine
        attempts = replace(fix.attempts, name=step_name or fix.attempts.name)
        note = f"`walltime workflow {engine}` prints this for all steps. A retry asks for more."
        return Paste(_ENGINES_PLACES[engine], step_lines(engine, attempts, fix.cpus), (note,))
    if fix.step:
        return _for_cromwell(fix)

    options, notes = _slurms_options(fix)
    request = fix.request
    if fix.has_task:
        notes.append("If you change its size as well, keep its old time and memory at first.")
    if fix.is_for_this_size:
        notes.append("Do not put this in the script: its jobs of other sizes need more.")
        place = "In the command that submits it at this size"
    elif is_session(request.name):
        place = "In the command or the form that starts it"
    elif identity_of(request).naming in (Naming.UNKNOWN, Naming.BY_FOLDER):  # as with --wrap
        notes.append("Jobs without a `--job-name` may be any command. This fits the last ones.")
        place = "In the command that submits it"
    else:
        lines = [f"#SBATCH {option}" for option in options]
        return Paste("In its script or command, in place of the old values", lines, tuple(notes))
    return Paste(place, [" ".join(options)], tuple(notes))


def _slurms_options(fix: Fix) -> tuple[list[str], list[str]]:
    options = []
    notes = []
    if fix.limit_s:
        options.append(f"--time={slurm_time(fix.limit_s)}")
    if fix.cpus:
        # Either option alone would be multiplied by the script's own value of the other.
        options += ["--ntasks=1", f"--cpus-per-task={fix.cpus:.0f}"]
        if fix.cpus > 1:
            notes.append(
                "If it runs several tasks, as MPI does, swap the numbers of CPUs and tasks."
            )
    if fix.gpus:
        options.append(f"--gres=gpu:{fix.gpus:.0f}")
        notes.append(f"If it has `--gpus`, use `--gpus={fix.gpus:.0f}`. Keep any type of GPU.")
    if not fix.node_mb:
        return options, notes

    per_node = f"--mem={math.ceil(fix.node_mb)}M"
    cpu_mb = _memory_per_cpu_mb(fix)
    nodes = np.fmax(fix.request.nodes, 1)
    on_nodes = "on one node" if nodes == 1 else f"on {nodes:.0f} nodes"
    if fix.asks_memory_per_cpu:
        options.append(f"--mem-per-cpu={cpu_mb}M")
        notes.append(f"That is enough memory as long as it runs {on_nodes}.")
    else:
        options.append(per_node)
    # sbatch refuses a script that has two of the three options for memory.
    if fix.asks_memory_per_cpu is None and cpu_mb:
        unit = "CPU or GPU" if fix.request.gpus > 0 else "CPU"
        notes.append(
            f"If it asks for memory by {unit}, write `--mem-per-cpu={cpu_mb}M` instead, and keep "
            f"it {on_nodes}."
        )
    return options, notes


def _for_cromwell(fix: Fix) -> Paste:
    """Each site names its attributes itself. These are the names in Cromwell's Slurm example."""
    attributes = {
        "runtime_minutes": fix.limit_s and fix.limit_s / 60,
        "cpus": fix.cpus,
        "requested_memory_mb_per_core": _memory_per_cpu_mb(fix),
        "gpus": fix.gpus,
    }
    lines = [f"{name}: {math.ceil(value)}" for name, value in attributes.items() if value]
    note = "Your Cromwell backend may have other names for these."
    return Paste("In the task's runtime section", lines, (note,))


def _memory_per_cpu_mb(fix: Fix) -> int | None:
    cpus = fix.cpus or fix.request.cpus
    if not (fix.node_mb and cpus > 0):
        return None
    return math.ceil(fix.node_mb * np.fmax(fix.request.nodes, 1) / cpus)
