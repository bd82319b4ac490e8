"""The best trial against the current policy, on weeks that the search did not see."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from policies.replay.agreement import doubt_about, measure_agreement
from policies.replay.figures import DAY_S, Figures, score, slowdowns, waits_s
from policies.replay.simulation import Schedule, replay_unaided
from policies.replay.workload import Workload
from policies.tuning.results import Candidate, Goal, Objective, Tuning
from policies.tuning.trials import Bench

RESAMPLES = 400


def conclude(
    bench: Bench,
    goal: Goal,
    off: Figures,
    split: int,
    current: Candidate,
    tried: list[Candidate],
    is_twin: bool,
) -> Tuning:
    """`is_twin` says that the cluster was fitted, not described by the admin."""
    workload, submit = bench.workload, bench.workload.jobs["submit"]
    best = min(tried, key=lambda one: (not one.within_limits, goal.loss(one.figures, off)))
    later = slice(int(np.searchsorted(submit, split)), None)
    seeds = range(goal.replays + 1, 2 * goal.replays + 1)  # not those that it was chosen on

    def mean_later(schedules: Sequence[Schedule]) -> Figures:
        return Figures.mean([score(workload, one, later) for one in schedules])

    unaided = [replay_unaided(workload, seed) for seed in seeds]
    off_later = mean_later(unaided)
    agreement = measure_agreement(workload, unaided)
    doubt = doubt_about(agreement, is_twin)
    old, new = ([bench.replay(one.policy, seed) for seed in seeds] for one in (current, best))
    before, after = mean_later(old), mean_later(new)
    gain = _ratio(getattr(before, goal.objective), getattr(after, goal.objective))
    low, high = _gain_interval(workload, goal.objective, old, new, later)
    safe = best.within_limits and not goal.excess(after, off_later)
    unsafe_now = not current.within_limits and goal.excess(before, off_later) > 0
    better = f"{gain:.2f}× (90% interval {low:.2f} to {high:.2f})"
    is_misfit = is_twin and bool(doubt)
    if is_misfit:
        verdict = f"Keeping the current policy: the replay cannot tell a better one, as {doubt}."
    elif safe and low > 1:
        verdict = f"The best trial beats the current policy on the later weeks by {better}."
    elif safe and unsafe_now:
        verdict = f"Only the best trial keeps the limits. Its gain on the later weeks is {better}."
    elif safe:
        verdict = (
            f"Keeping the current policy: the best trial's gain on the later weeks is {better}."
        )
    else:
        where = (
            "the best trial breaks the limits on the later weeks"
            if best.within_limits
            else "no trial keeps the limits"
        )
        verdict = f"Keeping the current policy: {where}."
    if doubt and not is_twin:
        verdict += (
            f" That holds for the cluster as described, and may not for the real one: {doubt}."
        )
    return Tuning(
        objective=goal.objective,
        limits=dict(goal.limits),
        trials=len(tried),
        tuned_days=(split - submit[0]) / DAY_S,
        later_days=(submit[-1] - split) / DAY_S,
        off=off,
        off_later=off_later,
        current=current.model_copy(update={"later": before}),
        best=best.model_copy(update={"later": after}),
        adopted=not is_misfit and safe and (low > 1 or unsafe_now),
        gain=gain,
        gain_interval=(low, high),
        front=_front(tried, goal.objective),
        verdict=verdict,
    )


def _ratio(before: float, after: float) -> float:
    return (before + 1e-6) / (after + 1e-6)


def _gain_interval(
    workload: Workload, objective: Objective, old: list[Schedule], new: list[Schedule], later: slice
) -> tuple[float, float]:
    """Resample the later weeks (days, where there are under four) and the shaken replays."""
    jobs = workload.jobs[later]
    since_s = jobs["submit"] - jobs["submit"][0]
    block = pd.factorize(since_s // (7 * DAY_S if since_s[-1] >= 28 * DAY_S else DAY_S))[0]
    weights = jobs["cpus"] * jobs["run_s"] if objective == "area_wait_h" else np.ones(len(jobs))
    level = {"p99_wait_h": 0.99, "max_wait_h": 1.0}.get(objective)

    def measurer(schedule: Schedule) -> Callable[[np.ndarray], float]:
        values = (slowdowns(workload, schedule) if objective == "slowdown" else waits_s(schedule))[
            later
        ]
        if level:
            order = np.argsort(values)
            values, blocks = values[order], block[order]
            return lambda counts: values[
                np.searchsorted(seen := counts[blocks].cumsum(), level * seen[-1])
            ]
        sums, totals = np.bincount(block, values * weights), np.bincount(block, weights)
        return lambda counts: counts @ sums / (counts @ totals)

    pairs = [(measurer(one), measurer(other)) for one, other in zip(old, new, strict=True)]
    random, blocks, gains = np.random.default_rng(0), block.max() + 1, []
    for counts in random.multinomial(blocks, np.full(blocks, 1 / blocks), RESAMPLES):
        drawn = [pairs[place] for place in random.integers(len(pairs), size=len(pairs))]
        gains.append(
            _ratio(*np.mean([(one(counts), other(counts)) for one, other in drawn], axis=0))
        )
    low, high = np.quantile(gains, [0.05, 0.95])
    return float(low), float(high)


def _front(tried: list[Candidate], objective: Objective) -> tuple[Candidate, ...]:
    against = "slowdown" if objective == "max_wait_h" else "max_wait_h"
    front: list[Candidate] = []
    for one in sorted(
        tried, key=lambda one: (getattr(one.figures, objective), getattr(one.figures, against))
    ):
        if not front or getattr(one.figures, against) < getattr(front[-1].figures, against):
            front.append(one)
    return tuple(front)
