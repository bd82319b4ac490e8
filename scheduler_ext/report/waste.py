"""All that the report says about waste."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from forecast import Model, Settings, last_moment
from scheduler_ext.report.time_use import TimeUse, measure_time_use
from scheduler_ext.waste.fixes import Fix, FixFinder
from scheduler_ext.waste.gaps import Gap, find_gaps
from scheduler_ext.waste.kinds import Ranking
from scheduler_ext.waste.measures import Waste, measure_jobs
from scheduler_ext.waste.runs import with_kinds
from scheduler_ext.waste.totals import Breakdown, Total, breakdowns, totals_of

_GROUPS = 6  # users, accounts and so on
_KINDS = 16
_KINDS_A_RESOURCE = 2


@dataclass(frozen=True, slots=True)
class WasteFindings:
    ended_jobs: int
    units: Mapping[Waste, str]
    totals: Mapping[Waste, Total]
    time_use: TimeUse | None
    breakdowns: Sequence[Breakdown]
    gaps: Sequence[Gap]
    fixes: Sequence[Fix]  # for the most wasteful of the recent kinds, worst first


def find_waste(jobs: pd.DataFrame, model: Model | None, settings: Settings) -> WasteFindings:
    measured = measure_jobs(jobs)
    recent = with_kinds(jobs, last_moment(jobs))
    kinds = Ranking(measured, recent.kind).worst(_KINDS, _KINDS_A_RESOURCE)
    users = [kind.newest.user for kind in kinds]
    finder = FixFinder(recent, model, settings, users)
    return WasteFindings(
        ended_jobs=len(measured.jobs),
        units=measured.units,
        totals=totals_of(measured),
        time_use=measure_time_use(measured.jobs),
        breakdowns=breakdowns(measured, _GROUPS),
        gaps=find_gaps(measured),
        fixes=[finder.fix(kind) for kind in kinds],
    )
