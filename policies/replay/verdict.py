"""What a comparison of replays says, in words."""

import pandas as pd

from policies.replay.agreement import NO_WAITS, Agreement
from policies.replay.cluster import Cluster
from policies.replay.figures import NEGLIGIBLE_H, WAIT_LIMITS, Figures
from policies.replay.limits import owners_of
from policies.toml_model import unknown_name

LEAST_GAIN = 1.1  # of slowdown, to count as help
WAIT_NAMES = {
    "mean_wait_h": "mean wait",
    "p99_wait_h": "p99 wait",
    "max_wait_h": "longest wait",
    "area_wait_h": "area-weighted wait",
}


def judge(runs: dict[str, Figures], doubt: str) -> tuple[bool, str]:
    """Return whether the policy would help, and the verdict."""
    off, ours = runs["off"], runs.get("policy")
    if not ours:
        return False, f"Without walltime, mean slowdown is {off.slowdown:.1f}."
    if doubt:
        return False, f"The replay cannot tell whether the policy would help: {doubt}."
    if off.mean_wait_h < NEGLIGIBLE_H:
        return False, "The policy would not help this cluster: its jobs hardly wait."
    gain = off.slowdown / ours.slowdown
    change = f"mean slowdown goes from {off.slowdown:.1f} to {ours.slowdown:.1f}"
    change += f" and mean wait from {off.mean_wait_h:.2f} h to {ours.mean_wait_h:.2f} h"
    if gain < LEAST_GAIN:
        return False, f"The policy would not help this cluster: {change}."
    harms = []
    for name, limit in ({"mean_wait_h": LEAST_GAIN} | WAIT_LIMITS).items():
        before, after = getattr(off, name), getattr(ours, name)
        if after > limit * before + NEGLIGIBLE_H:
            harms.append(f"the {WAIT_NAMES[name]} grows from {before:.2f} h to {after:.2f} h")
    if harms:
        return False, f"The policy would help at a price: {change}, but {' and '.join(harms)}."
    return True, f"The policy would help this cluster: {change}."


def unmatched_names(cluster: Cluster, jobs: pd.DataFrame) -> list[str]:
    """Return a warning for each partition or QOS that a cluster file names and no job has."""
    owners = owners_of(jobs)
    partitions = [name for pool in cluster.pools for name in pool.partitions]
    partitions += [name for limit in cluster.limits for name in limit.partitions]
    partitions += [outage.partition for outage in cluster.outages if outage.partition]
    qos = [name.lower() for limit in cluster.limits for name in limit.qos]
    return [
        f"No job has this name from the cluster file: {unknown_name(kind, name, known)}"
        for kind, names, known in (
            ("partition", partitions, set(owners.partition.cat.categories)),
            ("QOS", qos, set(owners.qos.cat.categories.str.lower())),
        )
        for name in sorted(set(names) - known)
    ]


def caveats(runs: dict[str, Figures], agreement: Agreement | None, cluster: Cluster) -> list[str]:
    warnings = []
    if not agreement:
        warnings.append(NO_WAITS)
    elif agreement.doubt:
        warnings.append(
            "The replay is far from the real waits, so its figures do not describe this cluster. "
            "Holds, reservations, licences or a wrong description of the cluster can cause that."
        )
    if cluster.ignored:
        warnings.append(f"The replay ignores these settings: {'; '.join(cluster.ignored)}.")
    if "policy" in runs and runs["requests"].slowdown * LEAST_GAIN < runs["off"].slowdown:
        added = runs["requests"].slowdown / runs["policy"].slowdown
        if added < LEAST_GAIN:
            warnings.append(
                "The model adds little here: ordering by request alone does about as well."
            )
    return warnings
