"""`walltime=auto`: which time limit to set at submit, and when to raise it again.

A job starts with the limit that the forecast advises. Before it gets there the limit is doubled,
again and again, up to the whole request. So a forecast that was too short costs the job nothing.
"""

import math
from dataclasses import dataclass

from forecast import Forecast, Verdict

# Like jobs tend to outrun a forecast together, and would all hold nodes longer than was planned.
MOST_OPEN_SIBLINGS = 5
NOT_ADVISED = "no other limit is advised"
_GROWTH = 2
_LONGEST_STEP_S = 365 * 86_400  # Slurm shows no longer limit
_RAISE_AT_SHARE_LEFT = 0.25  # a long job's --signal should not fire at a limit that will be raised
_BUSY_CONTROLLER_S = 60  # how much later than planned a poll may be before we count it as missed
_TIME_TO_GIVE_BACK_S = 90  # after that, for another process to give the whole request back


@dataclass(frozen=True, slots=True)
class AutoLimit:
    """The limit to set, or the reason to leave the job's own."""

    limit_s: int | None = None
    why_not: str = ""


def longest_silence_s(poll_s: float) -> float:
    """How long a working service may go between two looks at the queue."""
    return 2 * poll_s + _BUSY_CONTROLLER_S


def first_limit(
    forecast: Forecast,
    whole_s: float,
    shortest_s: float,
    longest_s: float,
    open_siblings: int,
    poll_s: float,
) -> AutoLimit:
    """The limit for a job that is being submitted.

    `whole_s` is the limit that the job would have without us. Slurm accepts a limit between
    `shortest_s` and `longest_s`. `open_siblings` counts the like jobs that wait or run.
    """
    if open_siblings >= MOST_OPEN_SIBLINGS:
        return AutoLimit(why_not=f"{open_siblings} like jobs are still waiting or running")
    if forecast.new_limit_s is None:
        return AutoLimit(why_not=NOT_ADVISED)

    # A job must not be able to start and reach its limit between two looks at the queue.
    wanted_s = max(forecast.new_limit_s, shortest_s, _shortest_notice_s(poll_s))
    limit_s = min(math.ceil(wanted_s / 60) * 60, longest_s)
    if limit_s == whole_s and forecast.verdict is Verdict.EXTEND:
        return AutoLimit(why_not="the job may need more, and auto never goes above your request")
    if limit_s == whole_s or limit_s < shortest_s:
        return AutoLimit(why_not="a shorter one would save nothing")
    if limit_s < min(whole_s, forecast.new_limit_s):
        return AutoLimit(why_not="the job may need more than its partition allows")
    return AutoLimit(int(limit_s))


def raised_limit_s(limit_s: float, whole_s: float, left_s: float, poll_s: float) -> float:
    """The limit that a running job should have now, given how much of its present one is left."""
    elapsed_s = limit_s - left_s
    for step_s in steps_s(limit_s, whole_s):
        notice_s = max(_shortest_notice_s(poll_s), _RAISE_AT_SHARE_LEFT * step_s)
        if step_s - elapsed_s > notice_s:
            return step_s
    return whole_s


def steps_s(first_s: float, whole_s: float) -> list[float]:
    """Every limit of ours that a job can have, from the first up to the last below `whole_s`."""
    steps = [first_s]
    while 0 < steps[-1] * _GROWTH < min(whole_s, _LONGEST_STEP_S):
        steps.append(steps[-1] * _GROWTH)
    return steps


def _shortest_notice_s(poll_s: float) -> float:
    return longest_silence_s(poll_s) + _TIME_TO_GIVE_BACK_S
