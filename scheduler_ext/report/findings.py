"""All that the report says, as values. The costly parts look at the newest jobs only."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

import forecast
import policies
from forecast import Evaluation, Model, Scores, Settings
from forecast.training import Progress
from ingest import WalltimeError
from policies import Cluster, Comparison, ToFit, Tuning
from policies.comparison import SHAKES
from scheduler_ext.background import in_background
from scheduler_ext.live_record import LiveRecord
from scheduler_ext.nightly.versions import Version
from scheduler_ext.report.waste import WasteFindings, find_waste
from scheduler_ext.state import State

NEWEST_JOBS = 100_000
# Replays are a third of a large site's night, and each shake is another of every one.
_MANY_JOBS = 50_000
_SHAKES_OF_MANY_JOBS = 2
_STRETCHES = 12
_FEWEST_TESTED = 20  # for a share to be worth a point on a chart
_DAY_S = 86_400


@dataclass(frozen=True, slots=True)
class Stretch:
    middle: float
    scores: Scores


@dataclass(frozen=True, slots=True)
class Findings:
    cluster: str
    jobs: int
    first: float
    last: float
    promised_risk: float
    waste: WasteFindings
    examined: int  # the newest jobs, which all below is about
    refit_days: float
    evaluation: Evaluation
    stretches: Sequence[Stretch]
    comparison: Comparison | None = None
    why_no_replay: str = ""
    tuning: Tuning | None = None
    versions: Sequence[Version] = ()
    live: LiveRecord | None = None


class Examination:
    """Starts the replays at once, in the background. `finish` works out the rest beside them.

    It reads the state's settings, policy and last tuning, and writes nothing.

    Args:
        cluster: By default, a twin that is fitted to the newest jobs.
    """

    def __init__(
        self,
        jobs: pd.DataFrame,
        state: State,
        cluster: Cluster | ToFit = ToFit(),  # noqa: B008 (frozen)
        newest: int = NEWEST_JOBS,
        progress: Progress = lambda done, total: None,
    ) -> None:
        if jobs.empty:
            raise WalltimeError("there are no jobs to report on")
        self._jobs = jobs
        self._state = state
        self._recent = jobs.tail(newest).reset_index(drop=True)
        self._refit_days = _refit_days(float(np.ptp(self._recent.submit)) / _DAY_S)
        self._evaluation_progress, replay_progress = _halves(progress)
        compare = partial(
            policies.compare,
            self._recent,
            cluster,
            state.policy(),
            state.settings,
            shakes=SHAKES if len(self._recent) <= _MANY_JOBS else _SHAKES_OF_MANY_JOBS,
            refit_days=self._refit_days,
            progress=replay_progress,
        )
        self._wait_for_comparison = in_background(compare, state.settings.workers)

    def finish(
        self,
        model: Model | None = None,
        versions: Sequence[Version] = (),
    ) -> Findings:
        """`model` gives the lines to paste. Without one, a model is trained on the jobs."""
        jobs = self._jobs
        recent = self._recent
        settings = self._state.settings
        evaluation = forecast.evaluate(
            recent, settings, self._refit_days, progress=self._evaluation_progress
        )
        findings = Findings(
            cluster=", ".join(jobs.cluster.dropna().unique()).strip(),
            jobs=len(jobs),
            first=float(jobs.submit.min()),
            last=forecast.last_moment(jobs),
            promised_risk=settings.risk,
            waste=find_waste(jobs, model or _trained(recent, settings), settings),
            examined=len(recent),
            refit_days=self._refit_days,
            evaluation=evaluation,
            stretches=_stretches(recent, evaluation.forecasts),
            tuning=_last_tuning(self._state),
            versions=versions,
        )
        try:
            return replace(findings, comparison=self._wait_for_comparison())
        except WalltimeError as error:
            return replace(findings, why_no_replay=str(error))


def _halves(progress: Progress) -> tuple[Progress, Progress]:
    """Split one progress bar between two pieces of work that run side by side."""
    shares_done = [0.0, 0.0]

    def tell(half: int, done: int, total: int) -> None:
        shares_done[half] = done / total
        progress(round(50 * sum(shares_done)), 100)

    return partial(tell, 0), partial(tell, 1)


def _refit_days(days: float) -> float:
    """Weekly, but 8 to 16 times in all; and at most nightly, if that makes 4 times."""
    weekly = float(np.clip(7, days / 16, days / 8))
    return max(weekly, min(1, days / 4), 0.01)


def _stretches(jobs: pd.DataFrame, forecasts: pd.DataFrame) -> list[Stretch]:
    stretches = forecasts.groupby(pd.cut(jobs.submit, _STRETCHES, labels=False))
    found = (
        Stretch(float(jobs.submit[rows.index].mean()), forecast.score_forecasts(jobs, rows))
        for _, rows in stretches
    )
    return [stretch for stretch in found if stretch.scores.tested >= _FEWEST_TESTED]


def _trained(jobs: pd.DataFrame, settings: Settings) -> Model | None:
    with suppress(WalltimeError):  # no job has ended
        return forecast.train(jobs, settings)
    return None


def _last_tuning(state: State) -> Tuning | None:
    with suppress(FileNotFoundError, WalltimeError):
        return Tuning.load(state.cluster_folder / "tuning.json")
    return None
