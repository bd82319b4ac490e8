"""What a kind of job wasted, in words."""

import math
from collections.abc import Mapping

import numpy as np

from ingest.workflow_steps import step_of
from scheduler_ext.memory_text import spoken_memory
from scheduler_ext.phrases import counted
from scheduler_ext.time_text import spoken_time
from scheduler_ext.waste.kinds import WastefulKind
from scheduler_ext.waste.measures import Waste

HEADINGS = {
    Waste.TIME: "Time",
    Waste.MEMORY: "Memory",
    Waste.CORES: "Cores",
    Waste.GPUS: "GPUs",
    Waste.TIMEOUTS: "Timeouts",
    Waste.OUT_OF_MEMORY: "Out of memory",
}


def kind_name(kind: WastefulKind) -> str:
    """The name of its newest job, or of its workflow step. This is its owner's text."""
    step = step_of(kind.newest.name, kind.newest.comment)
    return step.name if step else kind.newest.name


def kind_size(kind: WastefulKind) -> str:
    """Such as "40 jobs of 8 CPUs and 1 GPU"."""
    job = kind.newest
    parts = {"CPU": job.cpus} if job.cpus > 0 else {"node": job.nodes}
    parts["GPU"] = job.gpus
    size = " and ".join(counted(count, noun) for noun, count in parts.items() if count > 0)
    jobs = counted(len(kind.jobs), "job")
    return f"{jobs} of {size}" if size else jobs


def hours(amount: float) -> str:
    """An amount that is small is not rounded to nothing."""
    if not math.isfinite(amount):
        return "–"
    if 0 < amount < 0.095:
        return "under 0.1"
    return f"{amount:.1f}".removesuffix(".0") if amount < 10 else f"{amount:,.0f}"


def share_in_words(kind: WastefulKind) -> str:
    """A clause on its largest waste, beside what all of the cluster's jobs asked for."""
    share = f"{kind.share:.0%}" if kind.share >= 0.095 else f"{kind.share:.1%}"
    if kind.share < 0.0005:
        share = "under 0.1%"
    if kind.largest.is_lost_work:
        return f"they lost {share} of all work"
    resource = "GPUs" if kind.largest is Waste.GPUS else kind.largest
    return f"they left {share} of all requested {resource} unused"


def waste_sentences(kind: WastefulKind, units: Mapping[Waste, str]) -> list[str]:
    """Return one for each waste that is worth naming, the largest first."""
    sentences = []
    for waste, amount in kind.amounts.items():
        fate = "lost" if waste.is_lost_work else "unused"
        cost = f"{hours(amount.wasted)} {units[waste]} {fate}"
        sentences.append(f"{HEADINGS[waste]}: {_facts(kind, waste)}. {cost[0].upper()}{cost[1:]}.")
    return sentences


def _facts(kind: WastefulKind, waste: Waste) -> str:
    jobs = kind.jobs
    used = f"{1 - kind.amounts[waste].wasted_share:.0%}"
    match waste:
        case Waste.TIME:
            limits_s = jobs.limit_s.to_numpy()
            has_limit = limits_s < math.inf
            asked = spoken_time(np.quantile(limits_s[has_limit], 0.5, method="higher"))
            ran = spoken_time(np.median(jobs.elapsed_s.to_numpy()[has_limit]))
            return f"asked for {asked}, and typically ran {ran}"
        case Waste.MEMORY:
            asked_mb = jobs.mem_mb.to_numpy() / np.fmax(jobs.nodes.to_numpy(), 1)
            peaks_mb = jobs.peak_mem_mb.to_numpy()
            is_known = ~np.isnan(asked_mb + peaks_mb) & ~jobs.out_of_memory.to_numpy()
            asked = spoken_memory(np.median(asked_mb[is_known]))
            peak = spoken_memory(np.median(peaks_mb[is_known]))
            return f"asked for {asked} a node, and typically needed {peak}"
        case Waste.CORES:
            return f"{used} busy"
        case Waste.GPUS:
            return f"at most {used} busy"
        case Waste.TIMEOUTS:
            return f"{jobs.timed_out.sum():,} of {len(jobs):,} reached the limit"
        case Waste.OUT_OF_MEMORY:
            return f"{jobs.out_of_memory.sum():,} of {len(jobs):,} killed"
