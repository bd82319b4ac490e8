"""Forecasts for past jobs, each made with only what was known when the job was submitted."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast import outlook
from forecast.advice import Advice, advise
from forecast.answers import VERDICTS, Reason
from forecast.batches import arrange
from forecast.limits import OPTION_RISKS
from forecast.model import Model
from forecast.settings import Settings
from forecast.training import Progress, fit_model, train_on
from forecast.waits.curve import WAIT_PERCENTS, blank_waits, wait_quantiles
from ingest import History
from ingest.history import events, keys

PERCENTS = (10, 30, 50, 70, 90, 95, 99)
HELD_COLUMNS = [f"held_q{percent}" for percent in PERCENTS]
WAIT_COLUMNS = [f"wait_q{percent}" for percent in WAIT_PERCENTS]
OFFER_COLUMNS = {0.1: "offer_10_s", 0.2: "offer_20_s"}  # by risk
_REASON_NAMES = {reason: reason.name.lower() for reason in Reason}


@dataclass(frozen=True, slots=True)
class Period:
    """The jobs submitted while one model served, which was fitted at `now`."""

    jobs: slice
    now: float
    history: History


class Walk:
    """Goes through a job table once, so that each job is described once for all its models."""

    def __init__(self, jobs: pd.DataFrame, settings: Settings) -> None:
        self.history = History(jobs, keep_features=True)
        self.submits = jobs.submit.to_numpy()
        self.jobs = jobs
        self.settings = settings
        self._events = self.history.unrecorded_events(jobs, np.arange(len(jobs)))
        self._moments = self._events["moment"].copy()
        self._recorded = 0

    def advance(self, moment: float) -> None:
        """Record all that happened before `moment`."""
        stop = int(np.searchsorted(self._moments, moment))
        events.record_events(self.history.arrays, self._events[self._recorded : stop])
        self._recorded = max(stop, self._recorded)

    def train(self, now: float, previous: Model | None) -> Model:
        """As `forecast.train`. `now` must not lie before any job that was served."""
        self.advance(np.nextafter(now, np.inf))
        return train_on(self.history, now, self.settings, previous)

    def serve_after(self, models: Sequence[Model], moment: float) -> list[pd.DataFrame]:
        """As `walk_forward`, one table for each model, of the jobs submitted after a moment."""
        first = int(np.searchsorted(self.submits, moment, "right"))
        return self.serve(models, slice(first, len(self.submits)))

    def serve(self, models: Sequence[Model | None], rows: slice) -> list[pd.DataFrame]:
        """Let each model advise these jobs, by the features that they had at their submission."""
        submits = self.submits[rows]
        last = submits.max(initial=-np.inf)
        self.advance(np.nextafter(last, np.inf))
        numbers = np.arange(len(self.submits))[rows]
        of_queue = self.history.queue.catch_up(self.history.arrays, last, numbers, submits)
        return [self._forecasts(model, rows, of_queue) for model in models]

    def _forecasts(
        self, model: Model | None, rows: slice, of_queue: NDArray[np.float32]
    ) -> pd.DataFrame:
        requests = self.history.arrays.requests[rows]
        features = self.history.arrays.at_submit[rows]
        outlooks, time, usage = _advise_arranged(model, features, requests, self.settings)
        table = {"job_id": self.jobs.job_id.array[rows], "suggested_s": time["suggested_s"]}
        for name, percent in zip(HELD_COLUMNS, PERCENTS, strict=True):
            table[name] = outlooks[:, percent - 1].copy()
        reasons = pd.Series(time["reason"])
        table |= {
            "arfwt_s": outlooks[:, outlook.ARFWT].copy(),
            "arfbe_s": outlooks[:, outlook.ARFBE].copy(),
            "verdict": reasons.map(VERDICTS).astype(str).array,
            "cpu_efficiency": usage["cpu_efficiency"],
            "suggested_mem_mb": usage["mem_mb"],
            "mem_risk": usage["mem_risk"],
            "reason": reasons.map(_REASON_NAMES).astype(str).array,
            "risk": time["risk"],
            "timeout_risk": time["timeout_risk"],
        }
        for risk, name in OFFER_COLUMNS.items():
            offers_s = time["options_s"][:, OPTION_RISKS.index(risk)]
            table[name] = np.where(np.isnan(offers_s), requests[:, keys.LIMIT], offers_s)
        waits = model.waits if model else blank_waits()
        waits_s = np.nan_to_num(wait_quantiles(waits, of_queue, self.settings.workers))
        table |= zip(WAIT_COLUMNS, waits_s.T, strict=True)
        return pd.DataFrame(table, self.jobs.index[rows])


def _advise_arranged(
    model: Model | None,
    features: NDArray[np.float32],
    requests: NDArray[np.float64],
    settings: Settings,
) -> Advice:
    """As `advise`, but quicker on a long batch."""
    rows, places = arrange(features, requests)
    advice = advise(model, features[rows], requests[rows], settings)
    return Advice._make(part[places] for part in advice)


def walk_forward(
    jobs: pd.DataFrame,
    settings: Settings,
    refit_days: float = 7,
    progress: Progress | None = None,
    after_period: Callable[[Period, Model | None], None] | None = None,
) -> pd.DataFrame:
    """One row for each row of the job table.

    Before the first model, the request stands. Until one forecasts waits, every wait is 0.
    The columns are those of `walltime evaluate --forecasts`, which docs/library.md lists.
    """
    walk = Walk(jobs, settings)
    model = None
    tables = []
    for start, stop in periods_of(walk.submits, refit_days):
        now = float(walk.submits[start])
        walk.advance(now)
        model = fit_model(walk.history, now, settings, model, advise=True) or model
        tables += walk.serve([model], slice(start, stop))
        if after_period:
            after_period(Period(slice(start, stop), now, walk.history), model)
        if progress:
            progress(stop, len(jobs))
    return pd.concat(tables or walk.serve([None], slice(0)))


def periods_of(submits: NDArray[np.float64], refit_days: float) -> Iterator[tuple[int, int]]:
    if len(submits):
        numbers = (submits - submits[0]) // (refit_days * 86_400)
        yield from pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(submits)])
