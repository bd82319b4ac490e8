"""Whether fair share still holds: who gets the machine while many want it.

Over a whole replay every job runs, so each account's share is the same under any policy. Order
shows only in who is served at the busy times.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from policies.replay.real_use import Use
from policies.replay.simulation import Schedule
from policies.replay.workload import Workload

BUSIEST_SHARE = 0.25  # of the time: that in which the most CPUs were waited for without walltime
_MOMENTS = 20_000


@dataclass(frozen=True, slots=True)
class MachineShare:
    """An account's part of all CPU time that was used at the busiest times, from 0 to 1."""

    name: str
    off: float
    policy: float


def machine_shares(
    workload: Workload, owners: pd.Series, off: Sequence[Schedule], policy: Sequence[Schedule]
) -> list[MachineShare]:
    """`owners` has each job's account. The largest share comes first."""
    cpus = workload.jobs["cpus"]
    run_s = workload.jobs["run_s"]
    moments = np.linspace(off[0].submit.min(), (off[0].start + run_s).max(), _MOMENTS)
    wanted = sum(Use.of(one.eligible, one.start, cpus).at(moments) for one in off)
    busiest = moments[wanted >= np.quantile(wanted, 1 - BUSIEST_SHARE)]

    def shares(schedules: Sequence[Schedule]) -> pd.Series:
        seen_running = sum(
            np.searchsorted(busiest, one.start + run_s) - np.searchsorted(busiest, one.start)
            for one in schedules
        )
        used = pd.Series(seen_running * cpus.astype(float)).groupby(owners).sum()
        return used / max(used.sum(), 1)

    without = shares(off).sort_values(ascending=False, kind="stable")
    with_policy = shares(policy).to_dict()
    return [MachineShare(str(name), share, with_policy[name]) for name, share in without.items()]
