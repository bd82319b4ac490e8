"""The policy's arithmetic, compiled: the service and the replay both decide through it.

`rate` reads a forecast, and runs only when there is a new one. `note_waiting` and `settle` bring
in the waiting time and the queue, and cost a few nanoseconds a job.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from forecast import outlook as columns
from forecast.outlook import SHORTEST_S

type Record = Any  # one row of a structured array, whose fields numba reads as attributes
type Records = NDArray[Any]

NO_COLUMN = -1  # to rank by: the whole curve; for a soft limit: none
LONGEST_S = 7 * 86_400.0  # with WIDEST, the job that earns no boost until it has waited
WIDEST = 100_000.0
YEAR_S = 365 * 86_400  # what Slurm plans with for a job without a limit
AGE_STEPS = 200  # boosts grow in steps, since each change is an update sent to slurmctld
STARVING = AGE_STEPS + 1
MOST_OVER_STARVING = 1.25  # the wait that one job's overrun may bring a wide job to
UNGUARDED = 1 << 40  # above every priority

RULES = np.dtype(
    [
        ("rank_column", "i8"),
        ("soft_column", "i8"),
        ("max_boost", "i8"),
        ("size_weight", "f8"),
        ("soft_margin", "f8"),
        ("ageing_s", "f8"),
        ("starving_s", "f8"),
        ("keep_site_order", "i8"),
    ]
)
STANDING_FIELDS = [
    ("limit_s", "f8"),
    ("size", "f8"),  # CPUs
    ("since", "i8"),  # when it became eligible
    ("priority", "i8"),  # Slurm's own, without our boost
    ("merit", "f8"),  # from `rate`: 0 to 1
    ("wished_s", "i8"),  # from `rate`: the soft limit unless the guard objects; 0 for none
    ("boost", "i8"),  # from `settle`
    ("soft_s", "i8"),  # from `settle`
    ("rules", "i4"),  # row of the rules array
    ("excluded", "?"),  # by the site: its forecast counts for nothing
    ("declined", "?"),  # by its owner: it is ranked like any other job, but gets no soft limit
]
STANDING = np.dtype(STANDING_FIELDS, align=True)
SUMMARY = np.dtype(
    [
        ("starving_wait_s", "i8"),  # the longest wait of a starving job; 0 when none is starving
        ("ceiling", "i8"),  # the lowest priority of a starving job, our boost included
        ("first_starving", "i8"),  # the highest priority of one, without our boost
        ("wide_wait_s", "i8"),  # the three wide_*: of the job with the most wait times size
        ("wide_size", "f8"),
        ("wide_priority", "i8"),
        ("rated_jobs", "i8"),  # those that are not excluded
        ("total_merit", "f8"),  # of those
        # By age step: the lowest priority, without our boost, among jobs at least that old.
        ("last_of_age", "i8", (STARVING + 1,)),
    ]
)


@njit(cache=True, nogil=True)
def rate(job: Record, outlook: NDArray[np.float32], rules: Record) -> None:
    """Set the job's merit and wished soft limit from its held curve.

    Smith's rule for mean slowdown serves the largest E[1/T] / (E[T] * size) first. The merit is
    the logarithm of that, scaled to 0..1, with size counted as much as the rules say.
    """
    if rules.rank_column == NO_COLUMN and outlook[columns.RECORD]:
        squared_s = min(max(outlook[columns.RECORD], SHORTEST_S), YEAR_S) ** 2
    elif rules.rank_column == NO_COLUMN:
        total = urgency = 0.0
        for column in range(columns.PERCENTILES):
            held_s = min(max(outlook[column], SHORTEST_S), YEAR_S)
            total += held_s
            urgency += 1 / held_s
        squared_s = total / urgency
    else:
        squared_s = max(outlook[rules.rank_column], SHORTEST_S) ** 2
    cost = math.log(squared_s / SHORTEST_S**2) + rules.size_weight * math.log(max(job.size, 1))
    dearest = 2 * math.log(LONGEST_S / SHORTEST_S) + rules.size_weight * math.log(WIDEST)
    job.merit = 1 - cost / dearest if cost < dearest else 0.0

    job.wished_s = 0
    # TimeMin on a job without a limit can hang slurmctld.
    if rules.soft_column != NO_COLUMN and math.isfinite(job.limit_s):
        soft_s = np.ceil(outlook[rules.soft_column] * rules.soft_margin / 60) * 60
        if soft_s <= 0.9 * job.limit_s:
            job.wished_s = int(soft_s)


@njit(cache=True, nogil=True)
def clear_summary(summary: Record) -> None:
    summary.starving_wait_s, summary.ceiling, summary.first_starving = 0, UNGUARDED, -UNGUARDED
    summary.wide_wait_s = summary.wide_size = summary.wide_priority = 0
    summary.rated_jobs = 0
    summary.total_merit = 0
    last_of_age = summary.last_of_age
    for age in range(STARVING + 1):
        last_of_age[age] = UNGUARDED


@njit(cache=True, nogil=True)
def own_age(job: Record, now: int, rules: Record) -> int:
    """Its wait in steps, of which AGE_STEPS are worth the whole boost; or STARVING."""
    if now - job.since >= rules.starving_s:
        return STARVING
    return int(min((now - job.since) / rules.ageing_s, 1.0) * AGE_STEPS)


@njit(cache=True, nogil=True)
def note_waiting(job: Record, now: int, rules: Record, summary: Record) -> None:
    """Add a job to its queue's summary."""
    age, last_of_age = own_age(job, now, rules), summary.last_of_age
    largest = rules.max_boost
    if not job.excluded:
        summary.rated_jobs += 1
        summary.total_merit += job.merit
    if (now - job.since) * job.size > summary.wide_wait_s * summary.wide_size:
        summary.wide_wait_s, summary.wide_size = now - job.since, job.size
        summary.wide_priority = job.priority
    if age == STARVING:
        summary.starving_wait_s = max(summary.starving_wait_s, now - job.since)
        summary.ceiling = min(summary.ceiling, job.priority + largest)
        summary.first_starving = max(summary.first_starving, job.priority)
    while largest and age >= 0 and last_of_age[age] > job.priority:
        last_of_age[age] = job.priority
        age -= 1


@njit(cache=True, nogil=True)
def counted_age(job: Record, now: int, rules: Record, summary: Record) -> int:
    """To keep the site's order, a job counts as old as any that Slurm itself puts behind it.

    Else ageing would undo fair share: a heavy user's backlog would pass everyone in turn.
    """
    age, above, last_of_age = own_age(job, now, rules), STARVING + 1, summary.last_of_age
    middle = age + 1  # mostly there is no such job, which this first look shows
    while rules.keep_site_order and above - age > 1:
        age, above = (middle, above) if last_of_age[middle] < job.priority else (age, middle)
        middle = (age + above) // 2
    return age


@njit(cache=True, nogil=True)
def earned_boost(job: Record, age: int, rules: Record) -> int:
    """The boost before the starvation guard. Only the guard gives the very largest."""
    return int(min(job.merit + age / AGE_STEPS, 1.0) * max(rules.max_boost - 1, 0))


@njit(cache=True, nogil=True)
def overtakes_starving(job: Record, now: int, rules: Record, summary: Record) -> bool:
    ahead = rules.keep_site_order and job.priority > summary.first_starving
    return now - job.since < summary.starving_wait_s and not ahead


@njit(cache=True, nogil=True)
def could_starve(job: Record, rules: Record, summary: Record) -> bool:
    """Whether running to its request could starve a much wider job: no guard can stop it then."""
    ahead = rules.keep_site_order and job.priority > summary.wide_priority
    worst_s = summary.wide_wait_s + min(job.limit_s, rules.starving_s)
    wider = summary.wide_size >= 2 * job.size
    return wider and worst_s > MOST_OVER_STARVING * rules.starving_s and not ahead


@njit(cache=True, nogil=True)
def settle(job: Record, now: int, rules: Record, summary: Record) -> None:
    """Set the job's boost and soft limit."""
    if job.excluded:
        # With no boost at all it would fall behind every other job. The average is neutral.
        job.merit = summary.total_merit / max(summary.rated_jobs, 1)
    age = counted_age(job, now, rules, summary)
    if age == STARVING:
        job.boost = rules.max_boost
    else:
        room = max(summary.ceiling - 1 - job.priority, 0)
        job.boost = min(earned_boost(job, age, rules), room)
    # A job that outlives its soft limit pushes back the reservations that it was fitted around.
    harmful = overtakes_starving(job, now, rules, summary) or could_starve(job, rules, summary)
    job.soft_s = 0 if harmful or job.excluded or job.declined else job.wished_s


@njit(cache=True, nogil=True)
def decide_all(
    jobs: Records, outlooks: NDArray[np.float32], rules: Records, summaries: Records
) -> None:
    """Decide for one queue at time 0, adding its jobs to `summaries[0]` first."""
    for row in range(len(jobs)):
        job = jobs[row]
        rate(job, outlooks[row], rules[job.rules])
        note_waiting(job, 0, rules[job.rules], summaries[0])
    for job in jobs:
        settle(job, 0, rules[job.rules], summaries[0])
