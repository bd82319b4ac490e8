"""Forecasts for past jobs, each made with only what was known when the job was submitted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from abrsf.attention import new_attended
from forecast import advice, calibration, outlook
from forecast.bulk import decide_limits, forecast_jobs
from forecast.ceilings import asked
from forecast.kernel import ModelArrays, blank_model_arrays
from forecast.model import Model
from forecast.settings import Settings
from forecast.training import Progress, fit_model
from forecast.usage import forecast_usage
from ingest import History
from ingest.history import events, keys

PERCENTS = (10, 30, 50, 70, 90, 95, 99)
HELD_COLUMNS = [f"held_q{percent}" for percent in PERCENTS]
_KEPT = [*(percent - 1 for percent in PERCENTS), outlook.ARFWT, outlook.ARFBE]
_RECALIBRATE_S = 2 * 3600


@dataclass(frozen=True, slots=True)
class Period:
    """The jobs submitted while one model served, which was fitted at `now`."""

    jobs: slice
    now: float
    history: History


class _Walk:
    def __init__(self, jobs: pd.DataFrame, settings: Settings) -> None:
        self.history, self._jobs, self._settings = History(jobs, keep_features=True), jobs, settings
        self._events = self.history.unrecorded_events(jobs, np.arange(len(jobs)))
        self._moments, self._recorded = self._events["moment"].copy(), 0
        self.submits = jobs.submit.to_numpy()
        self._limits_s = self.history.arrays.requests[: len(jobs), keys.LIMIT].copy()
        self._trials = calibration.no_trials(len(jobs))
        self._outlooks = np.empty((len(jobs), len(_KEPT)), np.float32)
        self._usage = np.full((len(jobs), 2), np.nan)
        self._verdicts = np.full(len(jobs), advice.THIN_HISTORY)
        self._suggested_s = self._limits_s.copy()

    def advance(self, moment: float) -> None:
        """Record all that happened before `moment`."""
        stop = int(np.searchsorted(self._moments, moment))
        events.record_events(self.history.arrays, self._events[self._recorded : stop])
        self._recorded = max(stop, self._recorded)

    def serve(self, model: Model | None, start: int, stop: int) -> None:
        """Forecast these jobs in batches, calibrating before each as the service does."""
        if model:
            calibration.adopt(self._trials, self.history.arrays.runs[:start], *model.trials)
        batches = np.flatnonzero(np.diff(self.submits[start:stop] // _RECALIBRATE_S)) + 1
        for first, last in pairwise([start, *(start + batches), stop]):
            self.advance(self.submits[first])
            runs = self.history.arrays.runs[:first]
            known = calibration.calibrate(runs, self._trials, self.submits[first])
            self.advance(np.nextafter(self.submits[last - 1], np.inf))
            self._forecast(model, slice(first, last), known)

    def _forecast(self, model: Model | None, rows: slice, known: calibration.Calibration) -> None:
        features, limits_s = self.history.arrays.at_submit[rows], self._limits_s[rows]
        arrays = model.arrays if model else blank_model_arrays()
        workers = self._settings.workers
        outlooks, offers = forecast_jobs(arrays, features, limits_s, workers, model is not None)
        self._outlooks[rows] = outlooks[:, _KEPT]
        if model is None:
            return
        requests = self.history.arrays.requests[rows]
        longest_s, most_mb = model.ceilings.of(requests)
        rungs, self._trials[rows] = calibration.try_offers(
            known, self._settings.risk, self.history.arrays, rows, offers["offers_s"]
        )
        self._verdicts[rows], self._suggested_s[rows] = decide_limits(
            offers, rungs, limits_s, longest_s
        )
        work = new_attended(model.usage.forest)
        self._usage[rows] = forecast_usage(
            model.usage, features, asked(requests)[1], most_mb, self._settings.risk, work
        )

    def table(self, first: int = 0) -> pd.DataFrame:
        found = pd.DataFrame(self._outlooks, columns=[*HELD_COLUMNS, "arfwt_s", "arfbe_s"])
        found.insert(0, "job_id", self._jobs.job_id.array)
        found.insert(1, "suggested_s", self._suggested_s)
        names = pd.Index([*map(str, advice.VERDICTS)])
        found["verdict"] = pd.Categorical.from_codes(self._verdicts, names)
        found[["cpu_efficiency", "suggested_mem_mb"]] = self._usage
        return found.set_axis(self._jobs.index).iloc[first:]


def walk_forward(
    jobs: pd.DataFrame,
    settings: Settings,
    refit_days: float = 7,
    progress: Progress | None = None,
    after_period: Callable[[Period, ModelArrays], None] | None = None,
) -> pd.DataFrame:
    """One row for each row of the job table. Before the first model, the request stands.

    Columns: job_id, suggested_s, held_q10 to held_q99, arfwt_s, arfbe_s, verdict, cpu_efficiency
    and suggested_mem_mb.
    """
    walk, model = _Walk(jobs, settings), None
    for start, stop in periods_of(walk.submits, refit_days):
        now = float(walk.submits[start])
        walk.advance(now)
        model = fit_model(walk.history, now, settings, model, advise=True) or model
        walk.serve(model, start, stop)
        if after_period:
            arrays = model.arrays if model else blank_model_arrays()
            after_period(Period(slice(start, stop), now, walk.history), arrays)
        if progress:
            progress(stop, len(jobs))
    return walk.table()


def forecast_since(
    model: Model, jobs: pd.DataFrame, since: float, settings: Settings
) -> pd.DataFrame:
    """As `walk_forward`, by one model, for the jobs submitted at or after `since`."""
    walk = _Walk(jobs, settings)
    first = int(np.searchsorted(walk.submits, since))
    if first < len(jobs):
        walk.serve(model, first, len(jobs))
    return walk.table(first)


def periods_of(submits: NDArray[np.float64], refit_days: float) -> Iterator[tuple[int, int]]:
    if len(submits):
        numbers = (submits - submits[0]) // (refit_days * 86_400)
        yield from pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(submits)])
