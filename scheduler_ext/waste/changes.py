"""What one kind of job should ask for of each resource.

The model's advice comes first. But a pasted line stays in its script for months, so it must also
cover the kind's recent runs. Where the model cannot judge, those runs alone may give a line, with
much more room. They never overrule its doubts: on real logs, such lines proved too short for a
fifth of the later jobs.
"""

import math
from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from forecast import Forecast, Reason, Verdict
from forecast.limits import GROWTH
from forecast.own_runs import FEWEST_RUNS
from forecast.promise import WORTH_SHORTENING
from forecast.retries import MEMORY, TIME, Resource
from ingest import Request
from ingest.job_names import Naming, identity_of, is_session
from scheduler_ext.advice_reasons import reason_in_words
from scheduler_ext.advice_text import chance, sentence
from scheduler_ext.time_text import spoken_time
from scheduler_ext.waste.kinds import WELL_USED
from scheduler_ext.waste.measures import Waste

# Times the most that any recent run took: with the model's consent, and without it.
_ROOM_OVER_RUNS = 1.1
_ROOM_BY_RECORD = 3
_ANY_MEMORY = MEMORY._replace(least=0)
_SAMPLED_S = 60  # Slurm samples memory every 30 s by default, so a shorter run may hide its peak
_UNTRIED = "No run has completed with all that its newest job asks for, so its need is not known."
_CANNOT_JUDGE = (Reason.NO_MODEL, Reason.UNKNOWN_SCRIPT, Reason.FEW_RUNS, Reason.MANY_OPEN)
_UNCHECKED = "Check that its partition allows that."


@dataclass(frozen=True)
class Case:
    """All that is known of one kind of job."""

    request: Request  # that of its newest job
    forecast: Forecast
    runs: pd.DataFrame  # its recent jobs that have started, as `KindRuns` gives them
    longest_s: float  # the most that its partition seems to allow; inf if that is not known
    most_node_mb: float
    risk: float  # the site's
    wastes: Set[Waste]  # that were found. Less is advised only of what was unused.

    @property
    def nodes(self) -> float:
        return np.fmax(self.request.nodes, 1)

    @property
    def node_mb(self) -> float:
        return self.request.mem_mb / self.nodes

    @property
    def may_go_by_runs(self) -> bool:
        """Where jobs have no names, one kind mixes many scripts, and its runs say too little."""
        has_names = identity_of(self.request).naming is not Naming.NAMELESS
        return has_names and self.forecast.reason in _CANNOT_JUDGE

    @cached_property
    def completed(self) -> pd.DataFrame:
        """The runs that completed with at least today's request. The others may be trials."""
        runs = self.runs
        had_less = (runs.limit_s < self.request.limit_s) | (runs.mem_mb < self.request.mem_mb)
        return runs[runs.completed & ~had_less]


@dataclass(frozen=True, slots=True)
class Change:
    amount: float | None  # None: keep the request
    why: str  # whole sentences, or nothing
    is_task: bool = False  # `why` tells the owner what to do, though no line can


KEEP = Change(None, "")


def time_change(case: Case) -> Change:
    """The amount is a limit in seconds."""
    forecast = case.forecast
    runs = case.runs
    limit_s = case.request.limit_s
    timeouts = runs.timed_out
    if timeouts.any() and is_session(case.request.name):
        return Change(None, "It is an interactive session, and those are often left to time out.")
    if forecast.verdict is Verdict.EXTEND:
        return _more(forecast.suggested_s, case.longest_s, _models_reason(case))
    if forecast.reason in (Reason.CHAINED, Reason.AT_MAXIMUM):
        return Change(None, _models_reason(case))
    if (timeouts & (runs.limit_s >= limit_s)).mean() > case.risk:
        return _after_kills(limit_s, case.longest_s, TIME, spoken_time(limit_s))
    if Waste.TIME not in case.wastes and limit_s < math.inf:
        return _keep_after_kills(runs.limit_s[timeouts].max() < limit_s, "limit")
    if case.completed.empty:
        return Change(None, _UNTRIED)

    longest_run_s = runs.elapsed_s.max()
    longest = f"Its longest recent run took {spoken_time(longest_run_s)}."
    if advised_s := forecast.new_limit_s:
        covering_s = max(advised_s, _rounded_up(_ROOM_OVER_RUNS * longest_run_s, TIME))
        if covering_s <= WORTH_SHORTENING * limit_s:
            return Change(covering_s, f"{longest} {_at_most('a timeout', forecast.risk)}".strip())
    if timeouts.any():
        return _keep_after_kills(runs.limit_s[timeouts].max() < limit_s, "limit")
    if not (advised_s or case.may_go_by_runs):
        return Change(None, _models_reason(case))
    by_record_s = _rounded_up(_ROOM_BY_RECORD * longest_run_s, TIME)
    if advised_s or by_record_s > WELL_USED * limit_s:
        return Change(None, f"{longest} That leaves no room for a shorter limit.")
    if len(case.completed) < FEWEST_RUNS:
        return Change(None, "Too few runs have completed to tell how long it needs.")
    return Change(by_record_s, f"{longest} The limit goes by its runs alone, so it has much room.")


def memory_change(case: Case) -> Change:
    """The amount is in MB on each node."""
    forecast = case.forecast
    runs = case.runs
    if not case.node_mb > 0:
        return KEEP
    advised_mb = forecast.suggested_mem_mb
    killed_at_mb = (runs.mem_mb / runs.nodes.fillna(1)).where(runs.out_of_memory)
    if advised_mb and advised_mb > case.node_mb:
        return _more(advised_mb, case.most_node_mb, "How much memory it needs is not known.")
    if (killed_at_mb >= case.node_mb).mean() > case.risk:
        return _after_kills(case.node_mb, case.most_node_mb, MEMORY, spoken_memory(case.node_mb))
    if Waste.MEMORY not in case.wastes:
        return _keep_after_kills(killed_at_mb.max() < case.node_mb, "memory")
    if case.completed.empty:
        return Change(None, _UNTRIED)

    largest_mb = np.fmax(runs.peak_mem_mb.max(), killed_at_mb.max())
    largest = f"A recent run needed {spoken_memory(largest_mb)} on a node."
    if advised_mb and largest_mb > 0:
        covering_mb = max(advised_mb, _rounded_up(_ROOM_OVER_RUNS * largest_mb, _ANY_MEMORY))
        if covering_mb <= WORTH_SHORTENING * case.node_mb:
            risk = _at_most("running out of memory", forecast.mem_risk)
            return Change(covering_mb, f"{largest} {risk}".strip())
    if killed_at_mb.notna().any():
        return _keep_after_kills(killed_at_mb.max() < case.node_mb, "memory")
    sampled = case.completed[case.completed.elapsed_s >= _SAMPLED_S]
    if sampled.peak_mem_mb.count() < FEWEST_RUNS:
        return Change(None, "Too few runs were measured to tell how much memory it needs.")
    by_record_mb = _rounded_up(_ROOM_BY_RECORD * largest_mb, MEMORY)
    if not case.may_go_by_runs or by_record_mb > WELL_USED * case.node_mb:
        return Change(None, f"{largest} The next may need more, so keep its memory.")
    return Change(
        by_record_mb, f"{largest} The memory goes by its runs alone, so it has much room."
    )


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
            "`--exclusive`, or use a partition that shares its nodes.",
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
    return _rounded_up(slowest_s.max(), TIME)


def spoken_memory(megabytes: float) -> str:
    if megabytes < 1024:
        return f"{megabytes:.0f} MB"
    return f"{megabytes / 1024:,.1f} GB".replace(".0", "")


def _models_reason(case: Case) -> str:
    return sentence(reason_in_words(case.request, case.forecast))


def _at_most(mishap: str, risk: float | None) -> str:
    """The line is at least what the model advised, so its risk is no higher."""
    if risk is None:
        return ""
    return f"Chance of {mishap}: {'at most ' if risk >= 0.01 else ''}{chance(risk)}."


def _after_kills(killed_at: float, most: float, resource: Resource, in_words: str) -> Change:
    amount = min(_rounded_up(GROWTH * killed_at, resource._replace(slack=0)), most)
    if amount <= killed_at:
        return Change(
            None, f"It needs more than {in_words}, which its partition seems not to allow."
        )
    return _more(amount, most, f"It needs more than {in_words}, and how much is not known.")


def _keep_after_kills(was_raised: bool, what: str) -> Change:
    if was_raised:
        return Change(None, f"Its {what} has been raised since the last kill, so keep that.")
    return Change(None, f"Few of its runs were killed. Keep its {what}, and give only those more.")


def _more(amount: float | None, most: float, why: str) -> Change:
    return Change(amount, why if most < math.inf else f"{why} {_UNCHECKED}")


def _rounded_up(amount: float, resource: Resource) -> float:
    wanted = max(amount + resource.slack, resource.least)
    return math.ceil(wanted / resource.unit) * resource.unit
