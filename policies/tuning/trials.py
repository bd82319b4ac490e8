"""Replays of candidate policies with the same models, several at a time."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast import Model, Models, Settings
from ingest import History
from policies.policy import Policy
from policies.replay.closed_loop import Progress, replay_learning, replay_with_models
from policies.replay.cluster import Cluster, Scheduler
from policies.replay.figures import Figures, score
from policies.replay.records import NEVER
from policies.replay.simulation import THREADS, Schedule
from policies.replay.workload import Workload, lay_out


@dataclass(frozen=True, slots=True)
class Bench:
    """All that a trial needs. It is kept in a folder, for a resumed search and for other nodes."""

    folder: Path
    workload: Workload
    history: History  # with nothing recorded
    models: tuple[Model, ...]
    starts: NDArray[np.float64]  # in the replay that fitted the models

    @staticmethod
    def build(
        folder: Path,
        jobs: pd.DataFrame,
        workload: Workload,
        policy: Policy,
        settings: Settings,
        refit_days: float,
        progress: Progress | None = None,
    ) -> None:
        """Fit the models in one replay under `policy` of the `workload` made from `jobs`."""
        folder.mkdir(mode=0o700)
        save = Models(folder / "models").save
        [schedule] = replay_learning(
            workload, policy, settings, [0], refit_days, progress=progress, keep=save
        )
        np.save(folder / "starts.npy", schedule.start)
        jobs.to_parquet(folder / "jobs.parquet")
        (folder / "cluster.toml").write_text(workload.cluster.to_toml(), encoding="utf-8")
        (folder / "complete").touch()

    @classmethod
    def load(cls, folder: Path, scheduler: Scheduler) -> Self:
        jobs, models = pd.read_parquet(folder / "jobs.parquet"), Models(folder / "models")
        workload = lay_out(jobs, Cluster.load(folder / "cluster.toml"), scheduler)
        loaded, starts = tuple(map(models.load, models.numbers())), np.load(folder / "starts.npy")
        return cls(folder, workload, History(workload.table), loaded, starts)

    def replay(self, policy: Policy, seed: int, until: int = NEVER) -> Schedule:
        return replay_with_models(
            self.workload, policy, self.history, self.models, self.starts, seed, until
        )

    def try_out(self, policy: Policy, seeds: Sequence[int], until: int) -> Figures:
        schedules = (self.replay(policy, seed, until) for seed in seeds)
        return Figures.mean([score(self.workload, schedule) for schedule in schedules])


@dataclass(frozen=True, slots=True)
class Workers:
    """Runs trials on local cores. A subclass may run them elsewhere."""

    count: int = THREADS  # trials at a time

    def try_out(
        self, bench: Bench, policies: Sequence[Policy], seeds: Sequence[int], until: int
    ) -> Iterator[Figures]:
        with ThreadPoolExecutor(self.count) as threads:
            yield from threads.map(lambda policy: bench.try_out(policy, seeds, until), policies)
