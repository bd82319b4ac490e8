"""A model with a history that keeps up with the cluster: what answers a question."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import NDArray

from forecast.advice import Advice, advise
from forecast.answers import Forecast, Option, PastJob, Reason, Wait
from forecast.bulk import held_outlooks
from forecast.kernel import blank_model_arrays
from forecast.model import Model
from forecast.outcomes import Outcomes, measure_risk
from forecast.promise import RiskRecord
from forecast.settings import Settings
from forecast.wait_advice import past_waits_s, waits_of_jobs, with_waits
from forecast.window import last_moment, without_future
from ingest import History, Request
from ingest.history import events, keys
from ingest.history.arrays import HistoryArrays, grown
from ingest.history.features import FEATURE_COUNT, describe_job
from ingest.history.state import Described, attempts
from ingest.workflow_steps import shown_name

_SIMILAR_JOBS = 5
_WATCHED_JOBS = 30_000  # the newest, whose advice is compared with what became of them
_SHOWN = ["job_id", "name", "state", "elapsed_s", "limit_s", "comment"]


class Forecaster:
    """For one thread at a time. Without a model, every request stands."""

    def __init__(self, model: Model | None, jobs: pd.DataFrame, settings: Settings) -> None:
        self.model = model
        self._settings = settings
        self._history = History(jobs.iloc[:0])
        self._numbers: dict[int, int] = {}  # by attempt
        self._shown = np.empty((0, len(_SHOWN)), object)
        self._suggested_s = np.empty(0)  # NaN where a job was not watched
        self._now = 0.0
        self.observe(jobs)

    @classmethod
    def of_few_jobs(cls, model: Model, jobs: pd.DataFrame, settings: Settings, now: float) -> Self:
        """Return one that is ready to answer from a part of the site's history."""
        forecaster = cls(None, jobs, settings).with_model(model)
        # A few jobs cannot tell what the whole site's accounting lacks.
        forecaster._history.never_recorded = model.never_recorded
        forecaster.catch_up(now)
        return forecaster

    def with_model(self, model: Model | None) -> Self:
        """Swap the model. The history, and the record of the advice given so far, stay."""
        self.model = model
        return self

    def observe(self, jobs: pd.DataFrame) -> None:
        """Take in new or changed rows of the job table, in any order.

        Forecasts are then those of a fresh load. Repeating a row does nothing, and a row from
        before a job's end does not undo that end.
        """
        if not len(jobs):
            return
        history = self._history
        ids = pd.Index(attempts(jobs))
        latest = ~ids.duplicated(keep="last")
        jobs, ids = jobs[latest], ids[latest]
        numbers = self._numbers_of(ids.to_numpy())
        new = numbers < 0
        numbers[new] = history.admit(jobs[new])
        self._numbers.update(zip(ids[new].tolist(), numbers[new].tolist(), strict=True))
        self._suggested_s = grown(self._suggested_s, history.size, np.nan)
        self._shown = grown(self._shown, history.size)

        current = np.isnan(history.arrays.runs["end"][numbers]) | jobs.end.notna().to_numpy()
        jobs, numbers, new = jobs[current], numbers[current], new[current]
        shown = jobs[_SHOWN].fillna({"name": "", "comment": ""})
        # Jobs that have the same text then share one string.
        shown = shown.astype(dict.fromkeys(("name", "state", "comment"), "category"))
        self._shown[numbers] = shown.to_numpy(object)
        revised = history.revise(jobs[~new], numbers[~new])
        happened = history.events_to_record(jobs, numbers, from_scratch=len(revised) > 0)
        self._record(happened, np.concatenate([numbers[new], revised]))
        self._now = max(self._now, last_moment(without_future(jobs)))

    def forecast(self, request: Request, now: float, longest_s: float | None = None) -> Forecast:
        """Changes nothing. `longest_s` is the partition's maximum, if the caller knows it."""
        job = self._history.describe(request, now)
        batch = advise(self.model, job.features[None], job.request[None], self._settings, longest_s)
        forecast = _as_forecast(batch, 0, request)
        if forecast.reason is Reason.UNKNOWN_SCRIPT:
            return forecast
        return replace(forecast, similar=self._similar(job))

    def forecasts(
        self, requests: Sequence[Request], now: float, longest_s: float | None = None
    ) -> list[Forecast]:
        """As `forecast` for each request, but faster, and without the similar jobs."""
        jobs = [self._history.describe(request, now) for request in requests]
        features = np.array([job.features for job in jobs])
        encoded = np.array([job.request for job in jobs])
        batch = advise(self.model, features, encoded, self._settings, longest_s)
        return [_as_forecast(batch, row, request) for row, request in enumerate(requests)]

    def with_waits(
        self, forecast: Forecast, request: Request, now: float, is_deferred: bool = False
    ) -> Forecast:
        """Add the waits to a request's forecast, in the queue of the last `catch_up`.

        This is a call of its own, so that a submission which is shown no advice does not pay.
        """
        encoded = self._history.describe(request, now).request
        return with_waits(forecast, self.model, self._history, encoded, now, is_deferred)

    def numbers(self, jobs: pd.DataFrame) -> NDArray[np.int64]:
        """Return each job's number in the history. New ones are observed first."""
        ids = attempts(jobs)
        self.observe(jobs[self._numbers_of(ids) < 0])
        return self._numbers_of(ids)

    def catch_up(self, now: float, is_in_line: Callable[[str], bool] | None = None) -> None:
        """Bring the state of the queue up to what has been observed. Too slow for the hook.

        Args:
            is_in_line: Says by its id whether a job that has not started still competes for nodes.
                Records do not show that a job was held again, or has vanished.
        """
        history = self._history
        if is_in_line:
            runs = history.arrays.runs[: history.size]
            waiting = np.flatnonzero(np.isnan(runs["start"]) & np.isnan(runs["end"]))
            job_ids = self._shown[waiting, _SHOWN.index("job_id")]
            history.queue.out_of_line = waiting[~np.fromiter(map(is_in_line, job_ids), bool)]
        history.queue.catch_up(history.arrays, now)

    def waits(self, numbers: Sequence[int], now: float) -> list[Wait | None]:
        """Return how much longer each job will wait, in the queue of the last `catch_up`."""
        return waits_of_jobs(self.model, self._history, np.array(numbers, np.int64), now)

    def past_waits_s(self, jobs: pd.DataFrame, moments: pd.Series) -> NDArray[np.float64]:
        """Return the typical wait of each row of a job table, had it been submitted at its moment.

        They are NaN without a model that forecasts waits.
        """
        if not (self.model and self.model.forecasts_waits):
            return np.full(len(jobs), np.nan)
        return past_waits_s(self.model, self._history, keys.encode_jobs(jobs), moments.to_numpy())

    def outlooks(self, jobs: pd.DataFrame, now: float) -> NDArray[np.float32]:
        """(jobs, OUTLOOK_WIDTH) for waiting jobs, as of now. New ones are observed first."""
        numbers = self.numbers(jobs)
        features = _describe_jobs(self._history.arrays, numbers, float(now))
        limits_s = jobs.limit_s.where(jobs.limit_s > 0).to_numpy()
        arrays = self.model.arrays if self.model else blank_model_arrays()
        return held_outlooks(arrays, features, limits_s, self._settings.workers)

    def kinds(self, jobs: pd.DataFrame) -> NDArray[np.int64]:
        """Each job's kind. A job that was observed goes by that record, and not by this row."""
        numbers = self._numbers_of(attempts(jobs))
        requests = keys.encode_jobs(jobs)
        requests[numbers >= 0] = self._history.arrays.requests[numbers[numbers >= 0]]
        return keys.kinds(requests)

    def risk_record(self) -> RiskRecord:
        """How the advice has fared for the jobs that its model had not seen."""
        arrays = self._history.arrays
        jobs = np.flatnonzero(~np.isnan(self._suggested_s))[-_WATCHED_JOBS:]
        outcomes = Outcomes.of_runs(arrays.runs[jobs], self._now)
        return measure_risk(outcomes, self._suggested_s[jobs], arrays.requests[jobs, keys.LIMIT])

    def _record(self, happened: NDArray[np.void], unadvised: NDArray[np.int64]) -> None:
        """Record the events, and advise those of `unadvised` that the model has not seen."""
        through = self.model.through if self.model else math.inf
        unseen = np.flatnonzero(
            (happened["kind"] == events.SUBMIT) & (happened["moment"] > through)
        )
        watched = unseen[np.isin(happened["job"][unseen], unadvised)][-_WATCHED_JOBS:]
        features = events.record_watching(self._history.arrays, happened, watched)
        if len(watched):
            jobs = happened["job"][watched]
            advice = advise(
                self.model, features, self._history.arrays.requests[jobs], self._settings
            )
            self._suggested_s[jobs] = advice.time["suggested_s"]

    def _numbers_of(self, ids: NDArray[np.uint64]) -> NDArray[np.int64]:
        return np.array([self._numbers.get(one, -1) for one in ids.tolist()], np.int64)

    def _similar(self, job: Described) -> tuple[PastJob, ...]:
        found = self._history.last_ended(job.groups, keys.BY_KIND, _SIMILAR_JOBS)
        found = found or self._history.last_ended(job.groups, keys.BY_STEM, _SIMILAR_JOBS)
        ends = self._history.arrays.runs["end"][found].tolist()
        rows = self._shown[found]
        return tuple(
            PastJob(job_id, shown_name(name, comment), str(state), end, *seconds)
            for (job_id, name, state, *seconds, comment), end in zip(rows, ends, strict=True)
        )


@njit(cache=True, nogil=True)
def _describe_jobs(
    history: HistoryArrays, jobs: NDArray[np.int64], now: float
) -> NDArray[np.float32]:
    features = np.empty((len(jobs), FEATURE_COUNT), np.float32)
    for row, job in enumerate(jobs):
        describe_job(history, job, now, features[row])
    return features


def _as_forecast(batch: Advice, row: int, request: Request) -> Forecast:
    time = batch.time[row]
    usage = batch.usage[row]
    reason = Reason(time["reason"])
    has_limit = 0 < request.limit_s < math.inf
    if reason is Reason.PADDED and not has_limit:  # it was weighed against its usual limit
        reason = Reason.NO_LIMIT
    return Forecast(
        outlook=batch.outlooks[row],
        reason=reason,
        suggested_s=_known(time["suggested_s"]),
        risk=_known(time["risk"]),
        timeout_risk=_known(time["timeout_risk"]) if has_limit else None,
        options=_options(time, request.limit_s),
        typical_s=_known(time["typical_s"]),
        longest_run_s=_known(time["longest_run_s"]),
        suggested_mem_mb=_known(usage["mem_mb"]),
        mem_risk=_known(usage["mem_risk"]),
        cpu_efficiency=_known(usage["cpu_efficiency"]),
        suggested_cpus=int(usage["cpus"]) if usage["cpus"] < request.cpus else None,
        similar=(),
    )


def _options(time: np.void, request_s: float) -> tuple[Option, ...]:
    """Every limit whose risk is known, once."""
    risks = dict(zip(time["options_s"].tolist(), time["option_risks"].tolist(), strict=True))
    risks[float(time["suggested_s"])] = float(time["risk"])
    risks[float(request_s)] = float(time["timeout_risk"])
    known = [pair for pair in risks.items() if math.isfinite(sum(pair))]
    return tuple(Option(limit_s, risk) for limit_s, risk in sorted(known))


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
