"""The machine and the scheduler's settings, as a cluster file gives them."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AwareDatetime, Field, field_serializer, model_validator

from policies.boost_scale import PriorityScale
from policies.policy import AnyCase
from policies.toml_model import TomlModel, unknown_name

Scheduler = Literal["slurm", "easy"]
SoftLimits = Literal["off", "waiting", "running"]
MAX_NODES = 100_000
MAX_POOLS = 64
MAX_SIZE = 1_000_000_000
LONGEST_WINDOW_MINUTES = 43_200

Weight = Annotated[int, Field(ge=0, lt=2**32)]
Shares = Annotated[float, Field(ge=0)]
Most = Annotated[int | None, Field(ge=0, lt=2**60)]


class NodeGroup(TomlModel):
    """Nodes that are all alike."""

    count: int = Field(ge=1)
    cpus: int = Field(ge=1, le=4096)
    memory_mb: int | None = Field(default=None, ge=1, lt=2**31)  # None: memory is not scheduled
    gpus: int = Field(default=0, ge=0, le=4096)
    partitions: tuple[str, ...] = ()


class Pool(TomlModel):
    """CPUs that some partitions have to themselves, beside the cluster's `size`."""

    size: int = Field(ge=1, le=MAX_SIZE)
    partitions: tuple[str, ...] = Field(min_length=1)


class Partition(TomlModel):
    priority_tier: int = Field(default=1, ge=0, lt=2**16)
    priority: Weight = 0  # what the partition adds to each job's priority
    max_time_minutes: int | None = Field(default=None, ge=1, lt=2**32)


class Qos(TomlModel):
    priority: Weight = 0  # what the QOS adds to each job's priority


class Limit(TomlModel):
    """The most that some jobs may have running at once."""

    # A job counts if it is in each of these lists that is not empty.
    partitions: tuple[str, ...] = ()
    qos: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    # Who has this much. An association is one user in one account.
    per: Annotated[Literal["all", "user", "account", "association"], AnyCase] = "all"
    jobs: Most = None
    cpus: Most = None
    nodes: Most = None
    gpus: Most = None
    memory_mb: Most = None
    # It holds no job back, but the service gives no soft limit to a job that asks for this much.
    max_wall_minutes: Most = None


class Outage(TomlModel):
    """A time in which jobs start only while they keep within fewer CPUs than usual."""

    start: AwareDatetime
    end: AwareDatetime
    usable_cpus: int = Field(default=0, ge=0, le=MAX_SIZE)
    # It hits all CPUs that this partition's jobs compete for. None: each pool.
    partition: str | None = None
    # The other CPUs did not exist yet, so a wider job is cut to size instead of waiting for them.
    before_growth: bool = False

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.end <= self.start:
            raise ValueError("an outage must end after it starts")
        return self


class Priority(TomlModel):
    """priority/multifactor, with Fair Tree."""

    weight_age: Weight = 1000
    weight_fairshare: Weight = 10_000
    weight_job_size: Weight = 0
    favor_small: bool = False
    max_age_h: float = Field(default=168, gt=0)
    decay_half_life_h: float = Field(default=168, ge=0)  # 0: usage never fades
    calc_period_s: int = Field(default=300, ge=1, lt=2**32)
    # These three are by account. An account or user that they do not name has one share.
    # Slurm's own number for Fairshare=parent, 2147483647, means that here too.
    shares: dict[str, Shares] = Field(default_factory=dict)
    parents: dict[str, str] = Field(default_factory=dict)  # others hang from the root
    users: dict[str, dict[str, Shares]] = Field(default_factory=dict)  # also those without jobs

    @model_validator(mode="after")
    def _check_tree(self) -> Self:
        rooted: set[str] = set()
        for account in self.parents:
            path = set()
            while account in self.parents and account not in rooted:
                if account in path:
                    raise ValueError(f"account {account!r} is among its own parents")
                path.add(account)
                account = self.parents[account]
            rooted |= path
        return self


class Backfill(TomlModel):
    """Names, units and defaults are those of SchedulerParameters."""

    bf_interval: int = Field(default=30, ge=1, le=10_800)
    bf_window: int = Field(default=1440, ge=1, le=LONGEST_WINDOW_MINUTES)
    bf_resolution: int = Field(default=60, ge=1, le=3600)
    bf_max_job_test: int = Field(default=500, ge=0, le=1_000_000)
    bf_max_job_user: int = Field(default=0, ge=0, le=1_000_000)  # 0: no limit
    bf_max_job_start: int = Field(default=0, ge=0, le=1_000_000)  # 0: no limit
    bf_max_job_array_resv: int = Field(default=20, ge=0, le=1000)


class Cluster(TomlModel):
    """Either `size` interchangeable CPUs and any further `pools` of them, or `nodes`."""

    max_file_bytes: ClassVar[int] = 32 << 20  # each of a large site's users may have a limit

    version: Literal[1] = 1
    size: int | None = Field(default=None, ge=1, le=MAX_SIZE)
    # Which jobs Slurm plans by TimeMin: none before 23.11, running ones too from 25.05.4.
    soft_limits: Annotated[SoftLimits, AnyCase] = "waiting"
    # Whether to look for dependencies among the jobs that have no eligible time.
    chains: bool = False
    # Settings of the real cluster that the replay does not model. They are only shown.
    ignored: tuple[str, ...] = ()
    pools: tuple[Pool, ...] = Field(default=(), max_length=MAX_POOLS)
    nodes: tuple[NodeGroup, ...] = ()
    partitions: dict[str, Partition] = Field(default_factory=dict)
    qos: dict[str, Qos] = Field(default_factory=dict)
    priority: Priority = Priority()
    backfill: Backfill = Backfill()
    limits: tuple[Limit, ...] = ()
    outages: tuple[Outage, ...] = ()

    @field_serializer("limits")
    def _what_is_set(self, limits: tuple[Limit, ...]) -> list[dict[str, Any]]:
        return [limit.model_dump(exclude_defaults=True) for limit in limits]

    @model_validator(mode="after")
    def _check_machine(self) -> Self:
        if bool(self.size) == bool(self.nodes):
            raise ValueError("give either size or [[nodes]]")
        if self.pools and self.nodes:
            raise ValueError("[[pools]] go with size, not with [[nodes]]")
        if (count := sum(group.count for group in self.nodes)) > MAX_NODES:
            raise ValueError(f"a replay takes {MAX_NODES:,} nodes at most, not {count:,}")
        for name in self.partitions if self.nodes else ():
            if name not in self.partition_names:
                raise ValueError(unknown_name("partition", name, self.partition_names))
        pooled = [name for pool in self.pools for name in pool.partitions]
        if len(set(pooled)) < len(pooled):
            raise ValueError("a partition can be in only one of [[pools]]")
        return self

    @property
    def cpus(self) -> int:
        if self.size:
            return self.size + sum(pool.size for pool in self.pools)
        return sum(group.count * group.cpus for group in self.nodes)

    @property
    def priority_scale(self) -> PriorityScale:
        priority = self.priority
        weights = priority.weight_age, priority.weight_fairshare, priority.weight_job_size
        # A higher tier goes first whatever the priority, so only partitions of one tier are rivals.
        points: dict[tuple[int, int], set[int]] = {}
        for group, names in enumerate(self._sharing()):
            for name in names:
                partition = self.partitions.get(name, Partition())
                points.setdefault((group, partition.priority_tier), set()).add(partition.priority)
        return PriorityScale(
            weights,
            qos_points={one.priority for one in self.qos.values()},
            partition_points=list(points.values()),
        )

    @property
    def partition_names(self) -> list[str]:
        return list(dict.fromkeys(name for names in self._sharing() for name in names))

    def _sharing(self) -> list[tuple[str, ...]]:
        """Return the partitions of each group of nodes, or of each pool."""
        if self.nodes:
            return [group.partitions for group in self.nodes]
        apart = [pool.partitions for pool in self.pools]
        others = [name for name in self.partitions if not any(name in names for names in apart)]
        return [tuple(others), *apart]
