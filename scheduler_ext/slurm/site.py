"""How the cluster is set up now: its configuration, partitions and reservations."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from scheduler_ext.slurm.commands import duration_s, number, run, show

_REPEAT_S = {"HOURLY": 3600, "WEEKLY": 7 * 86_400} | dict.fromkeys(
    ("DAILY", "WEEKDAY", "WEEKEND"), 86_400
)


@dataclass(frozen=True, slots=True)
class Partition:
    """Memory is in MB. A setting that is not made is NaN."""

    name: str
    nodes: frozenset[str] = frozenset()
    is_default: bool = False
    default_s: float = math.nan
    max_s: float = math.inf
    qos: str = ""
    node_mem: float = math.nan
    default_mem_per_cpu: float = math.nan
    default_mem_per_node: float = math.nan
    default_mem_per_gpu: float = math.nan
    max_mem_per_cpu: float = math.nan
    max_mem_per_node: float = math.nan
    priority_factor: int = 1
    priority_tier: int = 1
    has_alternate: bool = False


@dataclass(frozen=True, slots=True)
class Reservation:
    name: str
    start: float
    nodes: frozenset[str]  # empty: it reserves only licences or the like
    repeat_s: float = math.inf
    is_magnetic: bool = False

    def next_start(self, now: float) -> float:
        """When a job that has not asked for it can next run into it."""
        if self.is_magnetic:  # it draws in any job that fits, and ends that job when it ends
            return max(self.start, now)
        return self.start if self.start > now else self.start + self.repeat_s


@dataclass(frozen=True, slots=True)
class Site:
    settings: Mapping[str, str]  # `scontrol show config`; "" for a setting that is not made
    partitions: Mapping[str, Partition]
    reservations: tuple[Reservation, ...] = ()

    @property
    def version(self) -> tuple[int, ...]:
        """The controller's, which may differ from that of the commands."""
        return tuple(map(int, re.findall(r"\d+", self.settings["SLURM_VERSION"])[:3]))

    @property
    def default_partition(self) -> str:
        return next((name for name, one in self.partitions.items() if one.is_default), "")

    @property
    def stores_comments(self) -> bool:
        return self.has("AccountingStoreFlags", "job_comment")

    @property
    def stores_gpus(self) -> bool:
        return self.has("AccountingStorageTRES", "gres/gpu")

    @property
    def enforces_limits(self) -> bool:
        """Those of QOSes and associations. Slurm also shows `limits` where `safe` implies it."""
        return self.has("AccountingStorageEnforce", "limits")

    @property
    def started_at(self) -> float:
        """When slurmctld last started. From 23.11, `scontrol reconfigure` starts it afresh."""
        return number(self.settings.get("BOOT_TIME", ""))

    @property
    def folder(self) -> Path:
        """Of slurm.conf and job_submit.lua."""
        return Path(self.settings["SLURM_CONF"]).parent

    def partitions_of(self, names: str) -> list[Partition]:
        """Those of a job's partitions that we know."""
        return [self.partitions[name] for name in names.split(",") if name in self.partitions]

    def is_max_time(self, limit_s: float) -> bool:
        """squeue shows a partition's MaxTime for a waiting job that has no limit."""
        return any(limit_s == partition.max_s for partition in self.partitions.values())

    def has(self, setting: str, word: str) -> bool:
        return word in self.settings.get(setting, "").lower()

    def pools(self) -> dict[str, str]:
        """For each partition, one name that it shares with all that compete for its nodes."""
        pools: list[tuple[set[str], set[str]]] = []
        for partition in self.partitions.values():
            names, nodes = {partition.name}, set(partition.nodes)
            for pool in [pool for pool in pools if not nodes.isdisjoint(pool[1])]:
                pools.remove(pool)
                names, nodes = names | pool[0], nodes | pool[1]
            pools.append((names, nodes))
        return {name: min(names) for names, _ in pools for name in names}


def read_settings() -> dict[str, str]:
    """Of a setting with several values, as in `Prolog[0]` and `Prolog[1]`, the first counts."""
    listing = run("scontrol", "show", "config")
    pairs = re.findall(r"^(\w+)(?:\[\d+\])? *= ?(.*)$", listing, re.MULTILINE)
    return {key: "" if text == "(null)" else text.strip() for key, text in reversed(pairs)}


def accounted_clusters() -> list[str]:
    """The names of all clusters that slurmdbd knows."""
    listing = run("sacctmgr", "--noheader", "--parsable2", "show", "clusters", "format=Cluster")
    return listing.split()


def read_site() -> Site:
    settings = read_settings()
    listing = run("sinfo", "--all", "--noheader", "--Node", "--format=%R %m").splitlines()
    node_mem = dict(line.split() for line in reversed(listing))  # each partition's first node
    partitions = {
        fields["PartitionName"]: _partition(fields, settings, node_mem)
        for fields in show("partition", "PartitionName")
    }
    return Site(settings, partitions, read_reservations())


def read_reservations() -> tuple[Reservation, ...]:
    return tuple(map(_reservation, show("reservation", "ReservationName")))


def _partition(
    fields: Mapping[str, str], settings: Mapping[str, str], node_mem: Mapping[str, str]
) -> Partition:
    def memory(kind: str) -> list[float]:
        """Per CPU and per node. A partition that sets neither takes the cluster's."""
        for source in (fields, settings):
            sizes = [number(source.get(f"{kind}MemPer{unit}", "")) for unit in ("CPU", "Node")]
            if any(size > 0 for size in sizes):
                return sizes
        return [math.nan, math.nan]

    job_defaults = f"{fields.get('JobDefaults')} {settings.get('JobDefaults')}"
    per_gpu = re.search(r"DefMemPerGPU=(\d+)", job_defaults)
    return Partition(
        name=fields["PartitionName"],
        nodes=_expand(fields["Nodes"]),
        is_default=fields["Default"] == "YES",
        default_s=duration_s(fields["DefaultTime"]),
        max_s=duration_s(fields["MaxTime"]),
        qos=fields["QoS"].replace("N/A", ""),
        node_mem=number(node_mem.get(fields["PartitionName"], "").rstrip("+")),
        default_mem_per_cpu=memory("Def")[0],
        default_mem_per_node=memory("Def")[1],
        default_mem_per_gpu=float(per_gpu[1]) if per_gpu else math.nan,
        max_mem_per_cpu=memory("Max")[0],
        max_mem_per_node=memory("Max")[1],
        priority_factor=int(fields["PriorityJobFactor"]),
        priority_tier=int(fields["PriorityTier"]),
        has_alternate="Alternate" in fields,
    )


def _reservation(fields: Mapping[str, str]) -> Reservation:
    flags = fields.get("Flags", "").split(",")
    return Reservation(
        name=fields["ReservationName"],
        start=number(fields["StartTime"]),
        nodes=_expand(fields["Nodes"]),
        repeat_s=min(_REPEAT_S.get(flag, math.inf) for flag in flags),
        is_magnetic="MAGNETIC" in flags,
    )


@lru_cache(maxsize=1024)
def _expand(hostlist: str) -> frozenset[str]:
    if hostlist in ("", "(null)"):
        return frozenset()
    return frozenset(run("scontrol", "show", "hostnames", hostlist).split())
