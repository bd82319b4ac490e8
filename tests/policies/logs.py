"""Small job tables and clusters for the replay's tests, and what the replay makes of them."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
from hypothesis import strategies as st

from ingest import job_table
from policies import Cluster
from policies.replay.priority import share_out
from policies.replay.records import UNAIDED
from policies.replay.simulation import prepare, replay_unaided
from policies.replay.workload import lay_out

FIRST_COME = {"weight_age": 0, "weight_fairshare": 0}
EXACT_BACKFILL = {"bf_interval": 1, "bf_resolution": 1, "bf_window": 43_200}
NODES = (
    {"count": 3, "cpus": 8, "memory_mb": 8000, "partitions": ("cpu", "all")},
    {"count": 2, "cpus": 4, "memory_mb": 16_000, "gpus": 2, "partitions": ("gpu", "all")},
)
seeds = st.integers(0, 2**32 - 1)


def exact_cluster(**machine):
    """First come, first served, with a backfill pass at every event."""
    return Cluster(**{"priority": FIRST_COME, "backfill": EXACT_BACKFILL} | machine)


def outage(start, end, **settings):
    """Between two moments in seconds."""
    moments = {"start": datetime.fromtimestamp(start, UTC), "end": datetime.fromtimestamp(end, UTC)}
    return moments | settings


def starts(jobs, cluster, scheduler="slurm"):
    return replay_unaided(lay_out(jobs, cluster, scheduler)).start.tolist()


def fair_share_factors(priority, usage):
    """Both `usage` and the result are by account and user."""
    accounts, users = zip(*usage, strict=True)
    jobs = table(*[(0, 1, 60, 1)] * len(usage), account=accounts, user=users)
    replay = prepare(lay_out(jobs, Cluster(size=1, priority=priority)), None, UNAIDED)
    places = replay.machine.jobs["association"]
    replay.tree.associations["usage"][places] = list(usage.values())
    share_out(replay.tree, replay.machine.state[0])
    return dict(zip(usage, replay.tree.associations["factor"][places].tolist(), strict=True))


def table(*rows, **columns):
    """From (submit, elapsed_s, limit_s, cpus) rows."""
    jobs = pd.DataFrame(rows, columns=["submit", "elapsed_s", "limit_s", "cpus"])
    return job_table(jobs.assign(**{"job_id": jobs.index.astype(str), "user": "ann"} | columns))


def crowded_log(seed, count=60):
    """Bursts of jobs of every shape, far more than NODES or 32 CPUs can run at once."""
    random = np.random.default_rng(seed)
    submit = 60 * random.integers(0, 2 * count, count)
    limit_s = 60 * random.choice([1, 5, 30, 120], count)
    nodes, partition = (
        random.choice([1, 1, 1, 2, 5], count),
        random.choice(["cpu", "gpu", "all"], count),
    )
    user = random.choice(list("abcd"), count)
    return table(
        *zip(
            submit,
            np.ceil(limit_s * random.beta(0.5, 1, count)),
            limit_s,
            nodes * random.integers(1, 9, count),
            strict=True,
        ),
        nodes=nodes,
        partition=partition,
        mem_mb=nodes * random.choice([100, 3000, 9000], count),
        gpus=(partition == "gpu") * random.integers(0, 4, count),
        user=user,
        account=np.where(user < "c", "lab", "works"),
    )
