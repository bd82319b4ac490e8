"""How many cores and GPUs one kind of job should ask for."""

import math

from forecast.limits import GROWTH
from forecast.own_runs import FEWEST_RUNS
from forecast.retries import TIME
from scheduler_ext.waste.case import Case, Change, rounded_up


def cores_change(case: Case) -> Change:
    """The amount is the job's CPUs."""
    runs = case.completed[case.completed.elapsed_s > 0]
    asked = case.request.cpus
    given = runs.allocated_cpus.median()
    busy = runs.cpu_s / runs.elapsed_s
    if given > 2 * asked:  # twice is just a core with two threads
        return Change(
            None,
            f"Slurm gave it {given:.0f} CPUs for the {asked:.0f} that it asks for. Leave out "
            "`--exclusive`, or use a partition that shares its nodes, and ask for the cores that "
            "it uses.",
            is_task=True,
        )
    if busy.count() < FEWEST_RUNS:
        return Change(None, "Too few runs were measured to tell how many cores it needs.")
    enough = max(case.forecast.suggested_cpus or 1, math.ceil(GROWTH * busy.max()))
    evidence = f"Its busiest run kept {busy.max():.1f} of {asked:.0f} cores busy."
    if not enough < asked:
        return Change(None, evidence)
    if case.nodes > 1:  # fewer nodes would each need more memory
        return Change(None, f"{evidence} Try it on fewer nodes.", is_task=True)
    return Change(enough, evidence)


def gpus_change(case: Case) -> Change:
    """The amount is the job's GPUs."""
    peaks = case.completed.peak_gpu_utilisation
    asked = case.request.gpus
    if peaks.count() < FEWEST_RUNS:
        return Change(None, "Too few runs were measured to tell how many GPUs it needs.")
    if not peaks.max():
        return Change(
            None,
            "No run was seen to use a GPU. Check that the program finds one, or take `--gres` and "
            "`--gpus` out and use a partition without GPUs.",
            is_task=True,
        )
    enough = math.ceil(peaks.max() * asked)
    evidence = f"Its GPUs were never seen more than {peaks.max():.0%} busy."
    if enough >= asked or case.nodes > 1:
        return Change(None, f"{evidence} Larger batches or faster input may help.")
    return Change(enough, f"{evidence} Its data must also fit the memory of fewer GPUs.")


def slowest_run_s(case: Case, cpus: float | None, gpus: float | None) -> float:
    """Return a limit that covers every recent run on fewer cores or GPUs.

    It holds however the work is spread over the run, and over the GPUs.
    """
    runs = case.runs[~case.runs.timed_out]
    slowest_s = runs.elapsed_s
    if gpus:
        slowest_s = slowest_s * case.request.gpus / gpus
    if cpus:
        slowest_s = slowest_s + runs.cpu_s.fillna(0) / cpus
    return rounded_up(slowest_s.max(), TIME)
