"""The service's model and history, kept up with promotions, the store and the queue."""

import logging
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from forecast import Forecaster, Model, RiskRecord, Settings, training_window
from ingest import Request, Store
from scheduler_ext.config import ModelConfig
from scheduler_ext.journal.decisions import DecisionLog
from scheduler_ext.journal.requested import as_requested
from scheduler_ext.live_queue import LiveQueue, as_job_table
from scheduler_ext.slurm.arrays import first_task
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.slurm.site import Site
from scheduler_ext.state import State

HISTORY_JOBS = 250_000  # about 1 kB each; features read only the last few of each kind
_DAY_S = 86_400
_REBUILD_S = 7 * _DAY_S  # the history only grows, so it is read afresh this often
_MOST_APPENDED = 50_000  # new jobs at once
_log = logging.getLogger("walltime")


@dataclass(frozen=True, slots=True)
class ModelSnapshot:
    """What an answer is made from, and whether to give one."""

    config: ModelConfig
    forecaster: Forecaster | None = None  # None until there is a model, and the store is read
    trained_at: float = math.nan
    record: RiskRecord = field(default_factory=RiskRecord)  # of recent advice
    numbers: Mapping[str, int] = field(default_factory=dict)  # of waiting jobs, by id in the queue

    def unusable(self, now: float) -> str:
        """Why every job must be left unchanged, or ""."""
        if self.forecaster is None:
            return "there is no model yet"
        if now - self.trained_at > self.config.max_age_days * _DAY_S:
            return f"the model is more than {self.config.max_age_days:g} days old"
        return ""

    def withheld(self, now: float) -> str:
        """Why no limit may be advised, or "". The queue's order promises no risk, and goes on."""
        if why := self.unusable(now):
            return why
        promised = self.config.risk
        if self.record.misses(promised):
            measured = self.record.risk
            return f"recent advice was too short for {measured:.1%} of jobs, not {promised:.1%}"
        return ""


class LiveModel:
    def __init__(self, state: State, log: DecisionLog) -> None:
        self._state, self._decisions, self._models = state, log, state.models()
        self.version: int | None = None
        self._promoted_at: float | None = None
        self._model: Model | None = None
        self._forecaster: Forecaster | None = None
        self._store: Store | None = None
        self._built_from: tuple | None = None
        self._built_at = -math.inf
        self._revision = self._count = 0
        self._outlooks: dict[tuple, NDArray[np.float32]] = {}
        self._queue = LiveQueue(log)
        self._kinds: dict[int, int] = {}  # of the jobs in the queue, by family
        self._news: set[int] = set()  # kinds of job of which one has just ended
        self._refreshed_at = -math.inf

    def snapshot(self) -> ModelSnapshot:
        config = self._state.config.model
        if not (self._forecaster and self._model):
            return ModelSnapshot(config)
        record = self._forecaster.risk_record()
        return ModelSnapshot(
            config, self._forecaster, self._model.trained_at, record, self._queue.numbers
        )

    def follow_promotions(self) -> None:
        """One that cannot be loaded raises, and the last good one goes on serving."""
        if (models := self._state.models()).folder != self._models.folder:
            # Another cluster is meant now, and this one's model must not answer for it.
            self._models = models
            self.version = self._promoted_at = self._model = self._forecaster = None
        if (promoted_at := self._state.promoted_at) in (None, self._promoted_at):
            return
        version = self._models.current_version()
        self._model = self._models.load(version)
        self.version, self._promoted_at = version, promoted_at
        if self._forecaster:
            self._forecaster.with_model(self._model)
        self._outlooks.clear()
        _log.info("using model %d", version)

    def follow_store(self) -> None:
        if not self._model:
            return
        config, settings = self._state.config, self._state.settings
        source = config.store_url, self._state.cluster, settings
        due = source != self._built_from or time.monotonic() - self._built_at > _REBUILD_S
        if due or not self._observe_changes():
            self._rebuild(settings)
            self._built_from, self._built_at = source, time.monotonic()

    def follow_queue(self, jobs: Sequence[QueuedJob], site: Site, now: float) -> None:
        if self._forecaster:
            self._queue.follow(self._forecaster, jobs, site, now)

    def outlooks(
        self, jobs: Sequence[QueuedJob], site: Site, now: float, refresh_s: float
    ) -> NDArray[np.float32]:
        """A row for each of `jobs` that waits, of which there must be one.

        As in a replay, a job is forecast when it is new, and again, at most every `refresh_s`,
        once a job like it has ended. Any more often would only send slurmctld noise.
        """
        assert self._forecaster
        news: set[int] = set()
        if abs(now - self._refreshed_at) >= refresh_s:
            news, self._news, self._refreshed_at = self._news, set(), now
        waiting = {(first_task(j.job_id), j.submit, j.limit_s): j for j in jobs if j.waiting}
        known = self._outlooks
        kinds = self._kinds_by_family(jobs, site) if news else {}
        due = {
            key: job
            for key, job in waiting.items()
            if key not in known or kinds.get(job.family) in news
        }
        if due:
            table = as_job_table(list(due.values()), jobs, site, now)
            fresh = self._forecaster.outlooks(as_requested(table, self._decisions), now)
            by_id = dict(zip(table["job_id"], map(np.copy, fresh), strict=True))
            known = known | {key: by_id[key[0]] for key in due}
        self._outlooks = {key: known[key] for key in waiting}
        return np.array(list(self._outlooks.values()))

    def count_open_jobs(self, jobs: Sequence[QueuedJob], site: Site) -> Counter[int]:
        """The jobs that wait or run, by kind. An array counts once."""
        return Counter(self._kinds_by_family(jobs, site).values() if self._forecaster else ())

    def _kinds_by_family(self, jobs: Sequence[QueuedJob], site: Site) -> dict[int, int]:
        """For the jobs that wait or run."""
        assert self._forecaster
        families = {job.family: job for job in jobs if job.waiting or job.running}
        if new := [job for family, job in families.items() if family not in self._kinds]:
            table = as_job_table(new, (), site)
            by_id = dict(zip(table.job_id, self._forecaster.kinds(table).tolist(), strict=True))
            self._kinds |= {job.family: by_id[first_task(job.job_id)] for job in new}
        self._kinds = {family: self._kinds[family] for family in families}
        return self._kinds

    def _observe_changes(self) -> bool:
        """False if the store has changed so much that it is better read afresh."""
        store = self._store
        if not (store and self._forecaster and 0 <= store.count() - self._count <= _MOST_APPENDED):
            return False
        count = store.count()
        jobs, revision = store.changed_since(self._revision)
        if revision < self._revision:
            return False
        self._forecaster.observe(jobs)
        self._revision, self._count = revision, count
        if len(jobs):
            self._news.update(self._forecaster.kinds(jobs[jobs.end.notna()]).tolist())
            # The queue shows what a running job was given. Accounting has now told its request.
            self._kinds.clear()
        return True

    def _rebuild(self, settings: Settings) -> None:
        store = self._state.store()
        revision, count = store.revision(), store.count()
        window = replace(settings, window_jobs=min(settings.window_jobs, HISTORY_JOBS))
        jobs = training_window(store, window)
        forecaster = Forecaster(self._model, jobs, settings)
        del jobs
        pa.default_memory_pool().release_unused()
        now = time.time()
        forecaster.catch_up(now)
        # Without these two answers, every fork would load the kernels itself.
        forecaster.with_waits(forecaster.forecast(Request(), now), Request(), now)
        forecaster.waits([], now)
        self._store, self._forecaster, self._revision = store, forecaster, revision
        self._count = count
        self._kinds.clear()
        self._outlooks.clear()
        self._queue = LiveQueue(self._decisions)
