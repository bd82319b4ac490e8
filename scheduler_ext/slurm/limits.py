"""QOSes and associations: their limits that depend on a job's time limit, and QOS priorities."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from scheduler_ext.slurm.accounting import accounts_at_or_above
from scheduler_ext.slurm.commands import run

WALL = "wall"  # stands beside the TRES, for limits on plain minutes: every job uses 1 of it

_OWNER = re.compile(
    r"QOS=(?P<qos>[^(]+)\(|ClusterName=\S* Account=(?P<account>.*?) UserName=(?P<user>[^( ]*)"
)
_PARENT = re.compile(r" ParentAccount=([^(=]+)\(")
_PRIORITY = re.compile(r" Priority=(\d+)")
_SETTING = re.compile(r"[ {](GrpWall|MaxWallPJ|(?:Grp|Max)TRES(?:Run)?Mins\w*)=([^ }]+)")
_AMOUNT = re.compile(r"(?:^|,)(?:([^=,]+)=)?(\d+)(?:\(([\d.]+)\))?(?=,|$)")


@dataclass(frozen=True, slots=True)
class Limit:
    owner: str  # "QOS long", "account lab" or "user alice in lab"
    name: str  # Slurm's word for it
    tres: str
    minutes_left: float

    @property
    def per_job(self) -> bool:
        return self.name.endswith("PJ")


@dataclass(frozen=True)
class Limits:
    all: tuple[Limit, ...] = ()
    parents: Mapping[str, str] = field(default_factory=dict)  # of accounts
    qos_priorities: frozenset[int] = frozenset()

    @cached_property
    def _by_owner(self) -> dict[str, list[Limit]]:
        by_owner: dict[str, list[Limit]] = {}
        for limit in self.all:
            by_owner.setdefault(limit.owner, []).append(limit)
        return by_owner

    @cached_property
    def in_force(self) -> frozenset[tuple[str, str, str]]:
        """Which limits there are, however much is left of each."""
        return frozenset((limit.owner, limit.name, limit.tres) for limit in self.all)

    def on(self, user: str, account: str, qos_names: Iterable[str]) -> list[Limit]:
        """Every limit that may bind a job. Slurm lets some override others; here all count."""
        owners = [f"user {user} in {account}", *(f"QOS {name}" for name in set(qos_names))]
        owners += [f"account {name}" for name in accounts_at_or_above(account, self.parents)]
        return [limit for owner in owners for limit in self._by_owner.get(owner, ())]

    def max_wall_s(self, user: str, account: str, qos_names: Iterable[str]) -> float:
        walls = (one for one in self.on(user, account, qos_names) if one.name == "MaxWallPJ")
        return 60 * min((limit.minutes_left for limit in walls), default=math.inf)


def read_limits() -> Limits:
    return parse_limits(run("scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc,qos"))


def parse_limits(listing: str) -> Limits:
    limits = set()
    parents = {}
    qos_priorities = set()
    for line in listing.split("\n"):
        if not (who := _OWNER.match(line)):
            continue
        if who["qos"]:
            owner = f"QOS {who['qos']}"
            priority = _PRIORITY.search(line)
            qos_priorities.add(int(priority[1]) if priority else 0)
        elif who["user"]:
            owner = f"user {who['user']} in {who['account']}"
        else:
            owner = f"account {who['account']}"
            if parent := _PARENT.search(line):
                parents[who["account"]] = parent[1]
        for name, amounts in _SETTING.findall(line):
            for tres, most, used in _AMOUNT.findall(amounts):
                limits.add(Limit(owner, name, tres or WALL, float(most) - float(used or 0)))
    return Limits(tuple(limits), parents, frozenset(qos_priorities))
