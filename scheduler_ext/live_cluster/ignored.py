"""The settings of a cluster that shape its schedule, and that the replay does not model."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from policies.replay.cluster import Cluster, Priority
from scheduler_ext.live_cluster.precedence import RESOURCE_OF_TRES, TRES_LIMITS
from scheduler_ext.slurm.accounting import Accounting, QosRecord
from scheduler_ext.slurm.queue import tres_amounts
from scheduler_ext.slurm.site import Site

_SCHEDULER_PARAMETERS = (
    "assoc_limit_stop", "default_queue_depth", "defer", "defer_batch", "pack_serial_at_end",
    "partition_job_depth", "reduce_completing_frag", "sched_max_job_start",
)  # fmt: skip
_BACKFILL_PARAMETERS = (
    "bf_busy_nodes", "bf_hetjob_immediate", "bf_hetjob_prio", "bf_job_part_count_reserve",
    "bf_max_job_assoc", "bf_max_job_part", "bf_max_job_user_part", "bf_max_time",
    "bf_min_age_reserve", "bf_min_prio_reserve", "bf_node_space_size", "bf_topopt_enable",
    "bf_window_linear",
)  # fmt: skip
_DEFAULT_PARAMETERS = {"default_queue_depth": "100"}  # the others are off at 0
# For each field of a partition, the values that the replay does not model.
_PARTITION_SETTINGS = {
    "OverSubscribe": "(FORCE|YES).*",
    "ExclusiveUser": "YES",
    "ExclusiveTopo": "YES",
    "Exclusive": "USER|TOPO",
    "LLN": "YES",
    "MaxCPUsPerNode": r"\d+",
    "OverTimeLimit": r"[1-9]\d*|UNLIMITED",
}
_LIMITS = (
    "GrpTRESMins", "GrpTRESRunMins", "GrpWall", "MaxTRESRunMinsPerUser", "MaxTRESRunMinsPerAccount",
)  # fmt: skip
_ACCRUE_LIMITS = (
    "GrpJobsAccrue", "MaxJobsAccrue", "MaxJobsAccruePerUser", "MaxJobsAccruePerAccount",
)  # fmt: skip


def ignored_settings(
    site: Site, partitions: Sequence[Mapping[str, str]], accounting: Accounting, cluster: Cluster
) -> list[str]:
    """`partitions` are those of `scontrol show`, and `cluster` is all that is modelled."""
    priority = cluster.priority
    of_partitions = [name for fields in partitions for name in _of_partition(fields, priority)]
    of_qos = [name for qos in accounting.qos for name in _of_qos(qos, site, priority)]
    of_associations = [
        name for one in accounting.associations for name in _of_limits(one.settings, site, priority)
    ]
    if priority.weight_fairshare:
        # Slurm ranks each of a user's associations with an account, and the replay their sum.
        owners = Counter((one.account, one.user) for one in accounting.associations)
        for one in accounting.associations:
            if one.partition and owners[one.account, one.user] > 1:
                of_associations.append("Fairshare by partition")
    return [
        *_of_controller(site),
        *_of_priority(site, priority),
        *_of_scheduler(site, backfills=cluster.backfill.bf_max_job_test > 0),
        *_counted(of_partitions, "partition", "partitions"),
        *_counted(of_qos, "QOS", "QOSes"),
        *_counted(of_associations, "association", "associations"),
    ]


def _counted(names: Sequence[str], one: str, several: str) -> Iterator[str]:
    for name, count in Counter(names).items():
        yield f"{name} of {count:,} {one if count == 1 else several}"


def _is_set(site: Site, name: str) -> bool:
    """Each version has its own way to show that a setting is off."""
    value = site.settings.get(name, "").lower().rpartition("/")[2]
    return value not in ("", "0", "0 min", "none", "default", "flat")


def _of_controller(site: Site) -> Iterator[str]:
    for name in ("PreemptType", "TopologyPlugin"):
        if _is_set(site, name):
            yield f"{name}={site.settings[name]}"
    if site.has("PreemptMode", "gang"):
        yield "PreemptMode=GANG"
    if site.has("SelectTypeParameters", "lln"):
        yield "SelectTypeParameters=CR_LLN"
    for name in ("Licenses", "OverTimeLimit", "SuspendProgram"):
        if _is_set(site, name):
            yield name
    if count := len(site.reservations):
        yield "1 reservation" if count == 1 else f"{count:,} reservations"


def _of_priority(site: Site, priority: Priority) -> Iterator[str]:
    if not site.has("PriorityType", "multifactor"):
        return
    for name in ("PriorityWeightAssoc", "PriorityWeightTRES"):
        if re.search(r"(?:^|=)[1-9]", site.settings.get(name, "")):
            yield name
    if _is_set(site, "PrioritySiteFactorPlugin"):
        yield "PrioritySiteFactorPlugin"
    if priority.weight_fairshare and _is_set(site, "PriorityUsageResetPeriod"):
        yield "PriorityUsageResetPeriod"
    # A flag changes nothing where its factor has no weight.
    for flag, weight in (
        ("ACCRUE_ALWAYS", priority.weight_age),
        ("SMALL_RELATIVE_TO_TIME", priority.weight_job_size),
        ("DEPTH_OBLIVIOUS", priority.weight_fairshare),
        ("NO_FAIR_TREE", priority.weight_fairshare),
        ("INCR_ONLY", priority.weight_fairshare),
    ):
        if weight and site.has("PriorityFlags", flag.lower()):
            yield f"PriorityFlags={flag}"


def _of_scheduler(site: Site, backfills: bool) -> Iterator[str]:
    for option in site.settings["SchedulerParameters"].lower().split(","):
        name, _, value = option.strip().partition("=")
        matters = name in _SCHEDULER_PARAMETERS or (backfills and name in _BACKFILL_PARAMETERS)
        if matters and value != _DEFAULT_PARAMETERS.get(name, "0"):
            yield name


def _of_partition(fields: Mapping[str, str], priority: Priority) -> Iterator[str]:
    for name, values in _PARTITION_SETTINGS.items():
        if re.fullmatch(values, fields.get(name, "")):
            yield name
    if priority.weight_fairshare and fields.get("TRESBillingWeights"):
        yield "TRESBillingWeights"


def _of_qos(qos: QosRecord, site: Site, priority: Priority) -> Iterator[str]:
    yield from _of_limits(qos.settings, site, priority)
    if "NoReserve" in qos.flags:
        yield "Flags=NoReserve"
    if priority.weight_fairshare and float(qos.settings.get("UsageFactor", 1)) != 1:
        yield "UsageFactor"
    if "EnforceUsageThreshold" in qos.flags and "UsageThreshold" in qos.settings:
        yield "UsageThreshold"
    if site.enforces_limits:
        if "Relative" in qos.flags:
            yield "Flags=Relative"
        if float(qos.settings.get("LimitFactor", 1)) != 1:
            yield "LimitFactor"


def _of_limits(settings: Mapping[str, str], site: Site, priority: Priority) -> Iterator[str]:
    if not site.enforces_limits:
        return
    for name, text in settings.items():
        if name in _LIMITS or (name in _ACCRUE_LIMITS and priority.weight_age):
            yield name
        elif name in TRES_LIMITS:
            others = (tres for tres in tres_amounts(text) if tres not in RESOURCE_OF_TRES)
            yield from (f"{name}={tres}" for tres in others)
