"""Replays of a twin without walltime, set beside the log."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pandas as pd

from policies.replay.agreement import Agreement, measure_agreement
from policies.replay.cluster import Cluster
from policies.replay.figures import size_unit
from policies.replay.records import NONE
from policies.replay.simulation import THREADS, replay_unaided
from policies.replay.workload import lay_out

REPLAYS = 2


@dataclass(frozen=True, slots=True)
class TwinCheck:
    jobs: int
    chained_jobs: int
    unit: str  # of the cluster's sizes
    agreement: Agreement | None


def check_twin(jobs: pd.DataFrame, cluster: Cluster) -> TwinCheck:
    workload = lay_out(jobs, cluster)
    with ThreadPoolExecutor(THREADS) as threads:
        replays = list(threads.map(lambda seed: replay_unaided(workload, seed), range(REPLAYS)))
    return TwinCheck(
        jobs=len(workload.jobs),
        chained_jobs=int((workload.jobs["after"] != NONE).sum()),
        unit=size_unit(workload),
        agreement=measure_agreement(workload, replays),
    )
