"""Chooses which users get a digest, and which of their kinds of job it is about."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, partial
from itertools import islice

import pandas as pd

from forecast import Model, Settings, last_moment
from ingest import Wishes
from scheduler_ext.config import Config
from scheduler_ext.digest.ledger import Memory
from scheduler_ext.digest.topics import topic_of
from scheduler_ext.waste.fixes import Fix, FixFinder
from scheduler_ext.waste.kinds import Ranking, WastefulKind
from scheduler_ext.waste.measures import Measured, Waste, measure_jobs
from scheduler_ext.waste.runs import RECENT_DAYS, with_kinds

_MOST_TRIED = 4  # times `max_kinds`: how far down a user's kinds we look for some with a fix


class Silence(StrEnum):
    """Why a user gets no mail."""

    EXCLUDED = "excluded in walltime.toml"
    OPTED_OUT = "opted out"
    MAILED = "mailed in the last week"
    LITTLE_WASTE = "below the thresholds of [digest]"
    TOLD = "told the same before"
    NO_FIX = "with nothing to change"
    STALE = "with jobs only from before the period, by today's date"


@dataclass(frozen=True, slots=True)
class Summary:
    user: str
    fixes: Sequence[Fix]  # the most wasteful first
    topics: frozenset[str]  # by which the ledger knows this advice again


class Selection:
    """The last `days` of one cluster's jobs, up to the last moment that they tell of.

    `get_model` is called only if somebody needs a fix.
    """

    def __init__(
        self,
        jobs: pd.DataFrame,
        days: float,
        config: Config,
        settings: Settings,
        get_model: Callable[[], Model | None],
    ) -> None:
        self._config = config
        self._settings = settings
        self._get_model = get_model
        self.last = last_moment(jobs)
        self.first = max(self.last - days * 86_400, float(jobs.submit.min()))
        self.recent = with_kinds(jobs, self.last, max(days, RECENT_DAYS))
        ended = self.recent[self.recent.end >= self.first]
        self.users = sorted(ended.user.dropna().unique())
        self.measured = _without_auto_limits(measure_jobs(ended[_are_counted(ended, config)]))
        self._ranking = Ranking(self.measured, ended.kind)
        self._above_thresholds = self._ranking.by_user(self._thresholds)

    @cached_property
    def finder(self) -> FixFinder:
        queue = self.recent[~(self.recent.end < self.first)]
        return FixFinder(self.recent, self._get_model(), self._settings, queue=queue)

    def for_mail(self, user: str, memory: Memory) -> Summary | Silence:
        if user in self._config.digest.exclude_users | self._config.advice.quiet_users:
            return Silence.EXCLUDED
        if (wish := memory.wishes.get(user)) and not wish.wants_mail:
            return Silence.OPTED_OUT
        if user in memory.mailed_this_week:
            return Silence.MAILED
        kinds = list(
            islice(self._above_thresholds(user), _MOST_TRIED * self._config.digest.max_kinds)
        )
        if not kinds:
            return Silence.LITTLE_WASTE
        told = partial(_is_told, user, memory)
        news = [_without(kind, told) for kind in kinds]
        fixes = (self.finder.fix(kind) for kind in news if kind.amounts)
        summary = self._summary(user, (fix for fix in fixes if not all(map(told, _topics(fix)))))
        if any(fix.is_actionable for fix in summary.fixes):
            return summary
        was_told = any(new.amounts != kind.amounts for new, kind in zip(news, kinds, strict=True))
        return Silence.TOLD if was_told else Silence.NO_FIX

    def regardless(self, user: str) -> Summary:
        """Return a user's summary without thresholds, for somebody who asks to see it."""
        return self._summary(user, map(self.finder.fix, self._ranking.by_user(None)(user)))

    @property
    def _thresholds(self) -> dict[Waste, float]:
        digest = self._config.digest
        return {
            Waste.TIME: digest.min_time_hours,
            Waste.MEMORY: digest.min_memory_hours,
            Waste.CORES: digest.min_core_hours,
            Waste.GPUS: digest.min_gpu_hours,
            Waste.TIMEOUTS: digest.min_lost_hours,
            Waste.OUT_OF_MEMORY: digest.min_lost_hours,
        }

    def _summary(self, user: str, fixes: Iterable[Fix]) -> Summary:
        """Kinds with something to do come before the others, if there is no room for all."""
        most = self._config.digest.max_kinds
        tried = []
        for fix in fixes:
            tried.append(fix)
            if sum(one.is_actionable for one in tried) == most:
                break
        chosen = sorted(tried, key=lambda fix: not fix.is_actionable)[:most]
        chosen.sort(key=lambda fix: -fix.kind.share)
        return Summary(user, chosen, frozenset().union(*map(_topics, chosen)))


def _are_counted(jobs: pd.DataFrame, config: Config) -> pd.Series:
    digest = config.digest
    # Slurm folds account and QOS names to lower case.
    accounts = [name.lower() for name in digest.exclude_accounts | config.advice.quiet_accounts]
    return ~(
        jobs.account.str.lower().isin(accounts)
        | jobs.qos.str.lower().isin([name.lower() for name in digest.exclude_qos])
        | jobs.partition.isin(digest.exclude_partitions)
        | _have_wish(jobs, "off")
    )


def _without_auto_limits(measured: Measured) -> Measured:
    """A job with walltime=auto is meant to ask for plenty: Slurm plans with less."""
    is_auto = _have_wish(measured.jobs, "auto")
    asked = measured.asked.copy()
    wasted = measured.wasted.copy()
    for table in (asked, wasted):
        table[Waste.TIME] = table[Waste.TIME].mask(is_auto)
    return replace(measured, asked=asked, wasted=wasted)


def _have_wish(jobs: pd.DataFrame, wish: str) -> pd.Series:
    comments = jobs.comment[jobs.comment.str.contains("walltime=", case=False, na=False)].unique()
    return jobs.comment.isin([one for one in comments if getattr(Wishes.from_comment(one), wish)])


def _is_told(user: str, memory: Memory, topic: str) -> bool:
    return (user, topic) in memory.told


def _without(kind: WastefulKind, is_told: Callable[[str], bool]) -> WastefulKind:
    amounts = kind.amounts.items()
    news = {waste: one for waste, one in amounts if not is_told(topic_of(kind, waste))}
    return replace(kind, amounts=news)


def _topics(fix: Fix) -> set[str]:
    """A waste that was only mentioned is worth another mail once there is something to do."""
    ending = "" if fix.is_actionable else " mentioned"
    return {topic_of(fix.kind, waste) + ending for waste in fix.kind.amounts}
