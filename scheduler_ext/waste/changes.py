"""How much time and memory one kind of job should ask for.

The model's advice comes first. But a pasted line stays in its script for months, so it must also
cover the kind's recent runs. Where the model cannot judge, those runs alone may give a line, with
much more room. They never overrule its doubts: on real logs, such lines proved too short for a
fifth of the later jobs.
"""

import math

import numpy as np

from forecast import Reason, Verdict
from forecast.limits import GROWTH
from forecast.own_runs import FEWEST_RUNS
from forecast.promise import WORTH_SHORTENING
from forecast.retries import MEMORY, TIME, Resource
from ingest.job_names import is_session
from scheduler_ext.advice_reasons import reason_in_words
from scheduler_ext.advice_text import chance, sentence
from scheduler_ext.memory_text import spoken_memory
from scheduler_ext.time_text import spoken_time
from scheduler_ext.waste.case import KEEP, Case, Change, rounded_up
from scheduler_ext.waste.kinds import WELL_USED
from scheduler_ext.waste.measures import Waste

# Times the most that any recent run took: with the model's consent, and without it.
_ROOM_OVER_RUNS = 1.1
_ROOM_BY_RECORD = 3
_ANY_MEMORY = MEMORY._replace(least=0)
_SAMPLED_S = 60  # Slurm samples memory every 30 s by default, so a shorter run may hide its peak
_UNTRIED = "No run has completed with all that its newest job asks for, so its need is not known."
_UNCHECKED = "Check that its partition allows that."


def time_change(case: Case) -> Change:
    """The amount is a limit in seconds."""
    forecast = case.forecast
    runs = case.runs
    limit_s = case.request.limit_s
    timeouts = runs.timed_out
    if timeouts.any() and is_session(case.request.name):
        return Change(None, "It is an interactive session, and those are often left to time out.")
    is_groundless = case.is_site_new and not timeouts.any()
    if forecast.verdict is Verdict.EXTEND and not is_groundless:
        return _more(forecast.suggested_s, case.longest_s, _models_reason(case))
    if forecast.reason in (Reason.CHAINED, Reason.AT_MAXIMUM) and not is_groundless:
        return Change(None, _models_reason(case))
    if (timeouts & (runs.limit_s >= limit_s)).mean() > case.risk:
        return _after_kills(limit_s, case.longest_s, TIME, spoken_time(limit_s))
    if Waste.TIME not in case.wastes and limit_s < math.inf:
        return _keep_after_kills(runs.limit_s[timeouts].max() < limit_s, "limit")
    if case.completed.empty:
        return Change(None, _UNTRIED)

    longest_run_s = runs.elapsed_s.max()
    longest = f"Its longest recent run took {spoken_time(longest_run_s)}."
    by_runs_s = _limit_by_runs_s(case)
    if advised_s := forecast.new_limit_s:
        covering_s = max(advised_s, rounded_up(_ROOM_OVER_RUNS * longest_run_s, TIME))
        if covering_s <= min(WORTH_SHORTENING * limit_s, by_runs_s or math.inf):
            return Change(covering_s, f"{longest} {_at_most('a timeout', forecast.risk)}".strip())
    if by_runs_s:
        return Change(
            by_runs_s, f"{longest} The limit goes by its runs alone, so it has much room."
        )
    if timeouts.any():
        return _keep_after_kills(runs.limit_s[timeouts].max() < limit_s, "limit")
    if not (advised_s or case.may_go_by_runs):
        return Change(None, _models_reason(case))
    if len(case.completed) < FEWEST_RUNS:
        return Change(None, "Too few runs have completed to tell how long it needs.")
    return Change(None, f"{longest} That leaves no room for a shorter limit.")


def _limit_by_runs_s(case: Case) -> float | None:
    runs = case.runs
    if not case.may_go_by_runs or runs.timed_out.any() or len(case.completed) < FEWEST_RUNS:
        return None
    limit_s = rounded_up(_ROOM_BY_RECORD * runs.elapsed_s.max(), TIME)
    return limit_s if limit_s <= WELL_USED * case.request.limit_s else None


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
        covering_mb = max(advised_mb, rounded_up(_ROOM_OVER_RUNS * largest_mb, _ANY_MEMORY))
        if covering_mb <= WORTH_SHORTENING * case.node_mb:
            risk = _at_most("running out of memory", forecast.mem_risk)
            return Change(covering_mb, f"{largest} {risk}".strip())
    if killed_at_mb.notna().any():
        return _keep_after_kills(killed_at_mb.max() < case.node_mb, "memory")
    sampled = case.completed[case.completed.elapsed_s >= _SAMPLED_S]
    if sampled.peak_mem_mb.count() < FEWEST_RUNS:
        return Change(None, "Too few runs were measured to tell how much memory it needs.")
    by_record_mb = rounded_up(_ROOM_BY_RECORD * largest_mb, MEMORY)
    if not case.may_go_by_runs or by_record_mb > WELL_USED * case.node_mb:
        return Change(None, f"{largest} The next may need more, so keep its memory.")
    return Change(
        by_record_mb, f"{largest} The memory goes by its runs alone, so it has much room."
    )


def _models_reason(case: Case) -> str:
    return sentence(reason_in_words(case.request, case.forecast))


def _at_most(mishap: str, risk: float | None) -> str:
    """The line is at least what the model advised, so its risk is no higher."""
    if risk is None:
        return ""
    return f"Chance of {mishap}: {'at most ' if risk >= 0.01 else ''}{chance(risk)}."


def _after_kills(killed_at: float, most: float, resource: Resource, in_words: str) -> Change:
    amount = min(rounded_up(GROWTH * killed_at, resource._replace(slack=0)), most)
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
