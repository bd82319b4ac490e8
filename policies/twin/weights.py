"""The priority weights that best explain who started first."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from policies.twin.contests import Contests

HEAVIEST = 10_000  # only the ratios between weights can be told from a log
# The weights for age and fair share that are tried. The first is first come, first served.
MIXES = (
    *((HEAVIEST, fair_share) for fair_share in (0, 300, 1000, 2000, 5000, HEAVIEST)),
    *((age, HEAVIEST) for age in (5000, 2000, 1000, 100)),
)
# What a partition or a QOS may add. Contests are too few to show finer steps.
LEVELS = tuple(HEAVIEST * step for step in (0, 1, -1, 2, -2, 4, -4))
# So large a step decides most contests. It must be right for this share, or it starves jobs that
# in truth were only a little behind.
CLEAR_SHARE = 0.75
# Where age explains less than a coin would, as when many jobs are held, any noise improves on it.
# So other weights must be right for this share.
BETTER_THAN_A_COIN = 0.6
ROUNDS = 2
# A change must win back this many standard deviations of what coin tosses would.
SIGNIFICANCE = 4


@dataclass(frozen=True, slots=True)
class Weights:
    age: int
    fair_share: int
    points: dict[str, dict[str, int]]  # for "partition" and for "qos": what each one adds
    contests: int
    explained: float | None  # the share of contests that the higher priority won


def fit_weights(contests: Contests, owners: pd.DataFrame) -> Weights:
    """Change one factor at a time, wherever that explains clearly more contests.

    `owners` has the partition and the QOS of each run that the contests are among.
    """
    mixes = [age * contests.age_lead + fair * contests.fair_share_lead for age, fair in MIXES]
    # For each partition and QOS: 1 where only the winner has it, -1 where only the loser has.
    sides = {
        (column, name): (codes[contests.winners] == code) * 1 - (codes[contests.losers] == code)
        for column in ("qos", "partition")
        for codes in [owners[column].cat.codes.to_numpy()]
        for code, name in enumerate(owners[column].cat.categories)
    }
    mix = 0
    levels = dict.fromkeys(sides, 0)
    lead = mixes[mix]
    for _ in range(ROUNDS):
        for key, side in sides.items():
            options = [lead + (level - LEVELS[levels[key]]) * side for level in LEVELS]
            level = _best(options, levels[key])
            if level != levels[key] and _wins(options[level][side != 0]).mean() >= CLEAR_SHARE:
                levels[key] = level
                lead = options[level]
        options = [lead - mixes[mix] + other for other in mixes]
        best = _best(options, mix)
        if best != mix and _wins(options[best]).mean() >= BETTER_THAN_A_COIN:
            mix = best
            lead = options[mix]

    points: dict[str, dict[str, int]] = {"qos": {}, "partition": {}}
    for (column, name), level in levels.items():
        lowest = min(LEVELS[other] for (kind, _), other in levels.items() if kind == column)
        points[column][name] = LEVELS[level] - lowest
    explained = float(_wins(lead).mean()) if len(lead) else None
    return Weights(*MIXES[mix], points, len(lead), explained)


def _wins(lead: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return 1 for each contest that the higher priority won, and a half for a tie."""
    return (np.sign(lead.round(6)) + 1) / 2


def _best(leads: list[NDArray[np.float64]], current: int) -> int:
    """Return the option that explains the most, unless chance could account for that."""
    wins = [_wins(lead) for lead in leads]
    best = int(np.argmax([one.sum() for one in wins]))
    changed = wins[best] != wins[current]
    gained = (wins[best] - wins[current]).sum()
    return best if gained > SIGNIFICANCE * math.sqrt(changed.sum()) else current
