"""Waste summed up: for the whole cluster, and by user, account, partition and QOS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from scheduler_ext.waste.measures import Amount, Measured, Waste

GROUPINGS = ("user", "account", "partition", "qos")


@dataclass(frozen=True, slots=True)
class Total:
    amount: Amount
    measured_share: float  # of all that was asked for
    wasteful_jobs: int  # those that wasted anything, such as those that timed out


@dataclass(frozen=True, slots=True)
class Group:
    """The jobs of one user, account, partition or QOS."""

    name: str  # empty for the jobs whose record has none
    jobs: int
    amounts: Mapping[Waste, Amount]


@dataclass(frozen=True, slots=True)
class Breakdown:
    grouping: str  # one of GROUPINGS
    worst: Sequence[Group]
    other_groups: int
    others: Group | None  # all of those as one


@dataclass(frozen=True, slots=True)
class Sums:
    """The tables of `Measured`, with a row for each group of jobs."""

    jobs: pd.Series
    asked: pd.DataFrame
    wasted: pd.DataFrame
    asked_in_all: pd.Series  # by all groups together

    @classmethod
    def by(cls, groups: pd.Series, measured: Measured) -> Sums:
        asked = measured.asked.groupby(groups)
        wasted = measured.wasted.groupby(groups)
        return cls(asked.size(), asked.sum(), wasted.sum(), measured.asked_in_all.sum())

    @property
    def shares(self) -> pd.DataFrame:
        """Each group's waste as a share of what all groups asked for.

        This lets hours of time, memory, cores and GPUs be ranked together, without any prices.
        """
        return (self.wasted / self.asked_in_all).fillna(0)

    def amounts(self, *groups: object) -> dict[Waste, Amount]:
        """Return the amounts of these groups together, without the resources never measured."""
        rows = self.jobs.index.get_indexer(pd.Index(groups))
        asked = self.asked.to_numpy()[rows].sum(axis=0).tolist()
        wasted = self.wasted.to_numpy()[rows].sum(axis=0).tolist()
        amounts = zip(Waste, map(Amount, asked, wasted, strict=True), strict=True)
        return {waste: amount for waste, amount in amounts if amount.asked > 0}


def totals_of(measured: Measured) -> dict[Waste, Total]:
    """Resources that were measured for no job are left out."""
    totals = {}
    for waste in Waste:
        asked = measured.asked[waste]
        wasted = measured.wasted[waste]
        if asked.sum() > 0:
            amount = Amount(float(asked.sum()), float(wasted.sum()))
            measured_share = amount.asked / measured.asked_in_all[waste].sum()
            totals[waste] = Total(amount, measured_share, int((wasted > 0).sum()))
    return totals


def breakdowns(measured: Measured, most_groups: int) -> list[Breakdown]:
    """Return one for each of the GROUPINGS that the records have."""
    found = []
    for grouping in GROUPINGS:
        names = measured.jobs[grouping].fillna("")
        if (names == "").all():
            continue
        sums = Sums.by(names, measured)
        worst = most_wasteful(sums.shares, most_groups)
        rest = sums.jobs.index.difference(worst)
        groups = [Group(name, int(sums.jobs[name]), sums.amounts(name)) for name in worst]
        others = Group("", int(sums.jobs[rest].sum()), sums.amounts(*rest)) if len(rest) else None
        found.append(Breakdown(grouping, groups, len(rest), others))
    return found


def most_wasteful(shares: pd.DataFrame, count: int, of_each: int = 1) -> pd.Index:
    """Return up to `count` rows, by their largest share, worst first.

    The worst `of_each` in each column always have a place. Otherwise unused time, of which there
    is most, would crowd out idle GPUs and lost work.
    """
    ranked = shares.loc[shares.max(axis=1).sort_values(ascending=False, kind="stable").index]
    places = ranked.where(ranked > 0).rank(method="first", ascending=False)
    is_leader = (places <= of_each).any(axis=1)
    has_room = (~is_leader).cumsum() <= count - is_leader.sum()
    return ranked.index[is_leader | has_room]
