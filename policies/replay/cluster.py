"""The machine and the scheduler's settings, as a cluster file gives them."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from policies.boost_scale import PriorityScale
from policies.policy import AnyCase
from policies.toml_model import TomlModel, unknown_name

Scheduler = Literal["slurm", "easy"]
SoftLimits = Literal["off", "waiting", "running"]
MAX_NODES = 100_000
MAX_SIZE = 1_000_000_000
LONGEST_WINDOW_MINUTES = 43_200

Weight = Annotated[int, Field(ge=0, lt=2**32)]


class NodeGroup(TomlModel):
    """Nodes that are all alike."""

    count: int = Field(ge=1)
    cpus: int = Field(ge=1, le=4096)
    memory_mb: int | None = Field(default=None, ge=1, lt=2**31)  # None: memory is not scheduled
    gpus: int = Field(default=0, ge=0, le=4096)
    partitions: tuple[str, ...] = ()


class Partition(TomlModel):
    priority_tier: int = Field(default=1, ge=0, lt=2**16)
    priority: Weight = 0  # what the partition adds to each job's priority
    max_time_minutes: int | None = Field(default=None, ge=1, lt=2**32)


class Priority(TomlModel):
    """priority/multifactor, with Fair Tree over accounts and their users."""

    weight_age: Weight = 1000
    weight_fairshare: Weight = 10_000
    weight_job_size: Weight = 0
    favor_small: bool = False
    max_age_h: float = Field(default=168, gt=0)
    decay_half_life_h: float = Field(default=168, ge=0)  # 0: usage never fades
    calc_period_s: int = Field(default=300, ge=1, lt=2**32)
    shares: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)  # by account


class Backfill(TomlModel):
    """Names and units are those of SchedulerParameters."""

    bf_interval: int = Field(default=30, ge=1, le=10_800)
    # None: the longest time limit, as Slurm's manual advises, and at least its default of a day.
    bf_window: int | None = Field(default=None, ge=1, le=LONGEST_WINDOW_MINUTES)
    bf_resolution: int = Field(default=60, ge=1, le=3600)
    bf_max_job_test: int = Field(default=500, ge=0, le=1_000_000)


class Cluster(TomlModel):
    """Either one pool of `size` CPUs, or `nodes`."""

    version: Literal[1] = 1
    size: int | None = Field(default=None, ge=1, le=MAX_SIZE)
    # Which jobs Slurm plans by TimeMin: none before 23.11, running ones too from 25.05.4.
    soft_limits: Annotated[SoftLimits, AnyCase] = "waiting"
    nodes: tuple[NodeGroup, ...] = ()
    partitions: dict[str, Partition] = Field(default_factory=dict)
    priority: Priority = Priority()
    backfill: Backfill = Backfill()

    @model_validator(mode="after")
    def _check_machine(self) -> Self:
        if bool(self.size) == bool(self.nodes):
            raise ValueError("give either size or [[nodes]]")
        if (count := sum(group.count for group in self.nodes)) > MAX_NODES:
            raise ValueError(f"a replay takes {MAX_NODES:,} nodes at most, not {count:,}")
        for name in self.partitions if self.nodes else ():
            if name not in self.partition_names:
                raise ValueError(unknown_name("partition", name, self.partition_names))
        return self

    @property
    def cpus(self) -> int:
        return self.size or sum(group.count * group.cpus for group in self.nodes)

    @property
    def priority_scale(self) -> PriorityScale:
        priority = self.priority
        weights = priority.weight_age, priority.weight_fairshare, priority.weight_job_size
        points = {
            name: self.partitions.get(name, Partition()).priority for name in self.partition_names
        }
        rivals = [group.partitions for group in self.nodes] or [tuple(points)]
        return PriorityScale(
            weights, partition_points=[[points[name] for name in names] for names in rivals]
        )

    @property
    def partition_names(self) -> list[str]:
        named = [name for group in self.nodes for name in group.partitions]
        return list(dict.fromkeys(named if self.nodes else self.partitions))
