"""A model with a history that keeps up with the cluster: what answers a question."""

import math
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import NDArray

from abrsf.attention import new_attended
from forecast import advice, calibration
from forecast.answers import Forecast, PastJob, Verdict
from forecast.bulk import forecast_jobs, forecast_rows
from forecast.ceilings import asked
from forecast.kernel import blank_model_arrays, new_workspace
from forecast.model import Model
from forecast.outlook import OUTLOOK_WIDTH
from forecast.settings import Settings
from forecast.usage import blank_usage, forecast_usage
from forecast.window import last_moment, without_future
from ingest import History, Request, job_table
from ingest.history import events, keys
from ingest.history.arrays import HistoryArrays
from ingest.history.features import FEATURE_COUNT, describe_job
from ingest.history.state import Described, attempts, grown

if TYPE_CHECKING:
    from ingest import Store

_SIMILAR_JOBS = 5
_LOCAL_JOBS = 5000  # of one user; features read only the last few of each kind
_IDLE_EFFICIENCY, _CORE_HEADROOM = 0.4, 1.5
_SHOWN = ["job_id", "name", "state", "elapsed_s", "limit_s"]


class Forecaster:
    """For one thread at a time. Without a model, every request stands."""

    def __init__(self, model: Model | None, jobs: pd.DataFrame, settings: Settings) -> None:
        self._settings, self._history = settings, History(jobs.iloc[:0])
        self._numbers: dict[int, int] = {}
        self._shown = np.empty((0, len(_SHOWN)), object)
        self._trials, self._now = calibration.no_trials(0), 0.0
        self._use(model)
        self.observe(jobs)

    def with_model(self, model: Model | None) -> Self:
        """Swap the model. The history, and the record of the advice given so far, stay."""
        self._use(model)
        self._recalibrate()
        return self

    def observe(self, jobs: pd.DataFrame) -> None:
        """Take in new or changed rows of the job table. Repeating a row does nothing."""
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
        self._trials = grown(self._trials, history.size, np.nan)
        self._shown = grown(self._shown, history.size)
        changing = np.isnan(history.arrays.runs["end"][numbers])
        shown = jobs.loc[changing, _SHOWN].astype({"name": "category", "state": "category"})
        self._shown[numbers[changing]] = shown.to_numpy(object)
        self._record(history.unrecorded_events(jobs, numbers))
        self._now = max(self._now, last_moment(without_future(jobs)))
        self._recalibrate()

    def forecast(self, request: Request, now: float, longest_s: float | None = None) -> Forecast:
        """Changes nothing. `longest_s` is the partition's maximum, if the caller knows it."""
        job = self._history.describe(request, now)
        features, limit_s = job.features[None], float(job.request[keys.LIMIT])
        limited = 0 < request.limit_s < math.inf
        outlook = np.empty((1, OUTLOOK_WIDTH), np.float32)
        offers = np.zeros(1 if self.model else 0, advice.ADVICE)
        forecast_rows(self._arrays, features, np.array([limit_s]), self._work, outlook, offers)
        similar = self._similar(job)
        if self.model is None:
            kept_s = request.limit_s if limited else None
            unknown = (None,) * 6
            return Forecast(outlook[0], Verdict.THIN_HISTORY, kept_s, *unknown, similar)

        seems_longest_s, most_mb = self.model.ceilings.of(job.request[None])
        longest_s = float(seems_longest_s[0] if longest_s is None else longest_s)
        found, rung = offers[0], self._rung_for(job)
        code, suggested_s = advice.decide_limit(found, rung, limit_s, longest_s)
        verdict, thin = advice.VERDICTS[code], code == advice.THIN_HISTORY
        needed_s = float(found["needed_s"][rung]) if rung != advice.NO_RUNG else math.inf
        if not limited and not thin and verdict is not Verdict.RUNS_TO_LIMIT:
            # `limit_s` is then only the user's last, which may have been a trial's.
            record_s = advice.past_record_s(job.features, math.nan)
            needed_s = max(needed_s, math.ceil(record_s / 60) * 60.0)
            verdict, suggested_s = Verdict.UNSUPPORTED, limit_s if limit_s > record_s else math.nan
            if needed_s <= longest_s and math.isfinite(needed_s):
                verdict, suggested_s = Verdict.SET, needed_s
        timeout_risk = None if thin or math.isnan(limit_s) else float(found["timeout_risk"])
        if suggested_s == limit_s and verdict is not Verdict.SET:
            risk = timeout_risk
        else:
            risk = self._settings.risk if needed_s <= suggested_s else None

        asked_mb, promised = asked(job.request[None])[1], self._settings.risk
        usage = forecast_usage(self._usage, features, asked_mb, most_mb, promised, self._attended)
        efficiency, mem_mb = (None, None) if thin else map(_known, usage[0])
        return Forecast(
            outlook=outlook[0],
            verdict=verdict,
            suggested_s=_known(suggested_s),
            risk=risk,
            timeout_risk=timeout_risk if limited else None,
            typical_s=None if thin else _known(found["typical_s"]),
            suggested_mem_mb=mem_mb,
            cpu_efficiency=efficiency,
            suggested_cpus=_fewer_cpus(request.cpus, efficiency),
            similar=similar,
        )

    def outlooks(self, jobs: pd.DataFrame, now: float) -> NDArray[np.float32]:
        """(jobs, OUTLOOK_WIDTH) for waiting jobs, as of now. New ones are observed first."""
        ids = attempts(jobs)
        self.observe(jobs[self._numbers_of(ids) < 0])
        features = _describe_jobs(self._history.arrays, self._numbers_of(ids), float(now))
        limits_s = jobs.limit_s.where(jobs.limit_s > 0).to_numpy()
        return forecast_jobs(self._arrays, features, limits_s, self._settings.workers, False)[0]

    def measured_risk(self) -> tuple[float | None, int]:
        """The share of recent advice that was too short, and of how many jobs."""
        return self._calibration.measured_risk()

    def risk_error(self) -> float:
        """The standard error of that share, given that a user's jobs of one day miss together."""
        return self._calibration.risk_error()

    def _use(self, model: Model | None) -> None:
        self.model = model
        self._arrays = model.arrays if model else blank_model_arrays()
        self._usage = model.usage if model else blank_usage()
        self._work, self._attended = new_workspace(self._arrays), new_attended(self._usage.forest)
        self._adopted = False
        self._calibration = model.calibration if model else calibration.no_record()

    def _recalibrate(self) -> None:
        runs = self._history.arrays.runs[: self._history.size]
        if self.model and len(runs):
            if not self._adopted:
                calibration.adopt(self._trials, runs, *self.model.trials)
                self._adopted = True
            self._calibration = calibration.calibrate(runs, self._trials, self._now)

    def _record(self, happened: NDArray[np.void]) -> None:
        """Jobs that the model has not seen are forecast as they were submitted, to calibrate by."""
        through = self.model.through if self.model else math.inf
        unseen = (happened["kind"] == events.SUBMIT) & (happened["moment"] > through)
        watched = np.flatnonzero(unseen)[-calibration.MEMORY_JOBS :]
        features = events.record_watching(self._history.arrays, happened, watched)
        if len(watched):
            arrays, jobs = self._history.arrays, happened["job"][watched]
            limits_s = arrays.requests[jobs, keys.LIMIT]
            offers = forecast_jobs(self._arrays, features, limits_s, self._settings.workers)[1]
            self._trials[jobs] = calibration.try_offers(
                self._calibration, self._settings.risk, arrays, jobs, offers["offers_s"]
            )[1]

    def _rung_for(self, job: Described) -> int:
        kind = self._history.arrays.groups[job.groups[keys.BY_KIND]]
        if kind["waiting"] + kind["running"] > self._calibration.most_open_siblings():
            return advice.NO_RUNG
        return self._calibration.rungs_for(self._settings.risk, job.request[[keys.ARRAY_SIZE]])[0]

    def _numbers_of(self, ids: NDArray[np.uint64]) -> NDArray[np.int64]:
        return np.array([self._numbers.get(one, -1) for one in ids.tolist()], np.int64)

    def _similar(self, job: Described) -> tuple[PastJob, ...]:
        found: list[int] = []
        for key in (keys.BY_KIND, keys.BY_STEM, keys.BY_USER):
            found = found or self._history.last_ended(job.groups, key, _SIMILAR_JOBS)
        ends = self._history.arrays.runs["end"][found].tolist()
        return tuple(
            PastJob(job_id, name if isinstance(name, str) else "", str(state), end, *seconds)
            for (job_id, name, state, *seconds), end in zip(self._shown[found], ends, strict=True)
        )


def local_forecast(store: "Store", model: Model, request: Request, settings: Settings) -> Forecast:
    """Answer one question as of the store's last news, from that user's and account's jobs."""
    jobs = store.jobs(user=request.user, newest=_LOCAL_JOBS)
    if account := request.account or next(iter(jobs.account.dropna()[-1:]), ""):
        jobs = job_table(pd.concat([jobs, store.jobs(account=account, newest=_LOCAL_JOBS)]))
    jobs = without_future(jobs)
    forecaster = Forecaster(None, jobs, settings)
    # These few jobs cannot tell what the whole site's record and accounting are like.
    forecaster._use(model)
    forecaster._history.never_recorded = model.never_recorded
    return forecaster.forecast(request, max(model.through, last_moment(jobs)) + 1)


@njit(cache=True, nogil=True)
def _describe_jobs(
    history: HistoryArrays, jobs: NDArray[np.int64], now: float
) -> NDArray[np.float32]:
    features = np.empty((len(jobs), FEATURE_COUNT), np.float32)
    for row, job in enumerate(jobs):
        describe_job(history, job, now, features[row])
    return features


def _known(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _fewer_cpus(cpus: float, efficiency: float | None) -> int | None:
    if efficiency is None or efficiency > _IDLE_EFFICIENCY or not cpus > 1:
        return None
    enough = max(math.ceil(cpus * efficiency * _CORE_HEADROOM), 1)
    return enough if enough < cpus else None
