"""What the hook must know even while no service answers it, in a file beside the socket.

The file exists while Slurm treats TimeMin as a soft limit, or is about to. A job that has a TimeMin
and no time limit then hangs slurmctld, and Slurm itself gives a TimeMin to any job that has a
deadline and no `--time`. The hook prevents both with a TimeMin of 0.

But where Slurm goes on to fill in a limit, that 0 could get the job cancelled for missing its
deadline. So the file says what Slurm goes by, for partitions, QOSes and users:

    default partition: main
    partition main: +default
    any partition:
    QOS long: +wall +deny
    other users: | +wall +deny
    user alice in lab: +minutes | +wall +deny
    user alice in lab on gpu: +wall |

`+default` is a DefaultTime, and `+wall` a MaxWall or GrpWall. `+minutes` is a limit on TRES
minutes, which fills in a time limit only beside `+deny`, the DenyOnLimit flag of a QOS. After a
user's `|` comes what holds for their default QOS.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

from ingest import WalltimeError
from ingest.atomic import write_atomically
from scheduler_ext.config import Config
from scheduler_ext.safety.time_min import OwnValues, own_values
from scheduler_ext.slurm.accounting import (
    Accounting,
    Association,
    QosRecord,
    accounts_at_or_above,
    read_accounting,
)
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.queue import tres_amounts
from scheduler_ext.slurm.site import Site

# A job's billing can be 0, and the hook does not count its GPUs. A wrong guess would be a hang.
_USED_BY_EVERY_JOB = frozenset({"cpu", "node", "mem"})
_READ_AGAIN_S = 600  # for flags and default QOSes, which slurmctld does not list
_RETRY_S = 60
_TIMEOUT_S = 10  # a slow slurmdbd must not hold up the next poll for long
_log = logging.getLogger("walltime")


class OptionFile:
    def __init__(self, socket_path: Path) -> None:
        self._path = socket_path.with_name(f"{socket_path.name}.soft-limits")
        self._accounting: Accounting | None = None
        self._read_under: tuple | None = None
        self._next_read_at = -math.inf

    def update(self, config: Config, site: Site, limits: Limits) -> None:
        if own_values(site, config) is OwnValues.HARMLESS:
            self._path.unlink(missing_ok=True)
            return
        accounting: Accounting | None = Accounting()
        lacks_default = any(math.isnan(one.default_s) for one in site.partitions.values())
        if lacks_default and site.enforces_limits and limits.all:
            accounting = self._recent_accounting(config, site, limits)
        if accounting is None and self._path.exists():
            return  # slurmdbd has not answered yet, so what an earlier service wrote is better
        lines = option_lines(site, accounting or Accounting())
        content = "".join(f"\n{line}" for line in lines).encode(errors="surrogateescape")
        if not self._path.exists() or self._path.read_bytes() != content:
            write_atomically(self._path, content)

    def _recent_accounting(self, config: Config, site: Site, limits: Limits) -> Accounting | None:
        """Listing every association is work for slurmdbd, so it is not done at each poll."""
        now = time.monotonic()
        if (config, limits.in_force) != self._read_under or now >= self._next_read_at:
            self._read_under = config, limits.in_force
            try:
                self._accounting = read_accounting(site.settings["ClusterName"], _TIMEOUT_S)
                self._next_read_at = now + _READ_AGAIN_S
            except WalltimeError as error:
                _log.warning("could not tell the hook about QOSes and associations: %s", error)
                self._next_read_at = now + _RETRY_S
        return self._accounting


def option_lines(site: Site, accounting: Accounting) -> Iterator[str]:
    of_qos = {qos.name: _facts_of_qos(qos) for qos in accounting.qos}
    yield from _lines_of_partitions(site, of_qos)
    for name, facts in of_qos.items():
        yield f"QOS {name}: {_as_text(facts)}"
    yield from _lines_of_users(accounting, of_qos)


def _lines_of_partitions(site: Site, of_qos: Mapping[str, Set[str]]) -> Iterator[str]:
    facts = {}
    for name, partition in site.partitions.items():
        facts[name] = set(of_qos.get(partition.qos, ()))
        if not math.isnan(partition.default_s):
            facts[name].add("+default")
    of_all = set.intersection(*facts.values()) if facts else set()
    yield f"default partition: {site.default_partition}"
    yield f"any partition: {_as_text(of_all)}"
    for name, partition in site.partitions.items():
        # Slurm may send a job to the Alternate partition, and on from there.
        yield f"partition {name}: {_as_text(of_all if partition.has_alternate else facts[name])}"


def _lines_of_users(accounting: Accounting, of_qos: Mapping[str, Set[str]]) -> Iterator[str]:
    """Only the exceptions are named, since slurmctld reads the file for each job without --time."""
    of_accounts = _facts_of_accounts(accounting)
    texts = {}  # by user and partition
    for one in accounting.associations:
        if one.user:
            own = _facts_of_limits(one.settings) | of_accounts.get(one.account, set())
            of_default_qos = of_qos.get(_default_qos(one), set())
            user = f"user {one.user} in {one.account}"
            texts[user, one.partition] = f"{_as_text(own)} | {_as_text(of_default_qos)}"
    if not texts:
        return
    usual = Counter(texts.values()).most_common(1)[0][0]
    yield f"other users: {usual}"
    for (user, partition), text in texts.items():
        if partition and text != texts.get((user, ""), usual):
            yield f"{user} on {partition}: {text}"
        elif not partition and text != usual:
            yield f"{user}: {text}"


def _as_text(facts: Set[str]) -> str:
    return " ".join(sorted(facts))


def _default_qos(association: Association) -> str:
    """The QOS that Slurm gives to a job that names none."""
    if association.default_qos:
        return association.default_qos
    return association.qos[0] if len(association.qos) == 1 else "normal"


def _facts_of_accounts(accounting: Accounting) -> dict[str, set[str]]:
    """Each account has those of the accounts above it too."""
    own = {
        one.account: _facts_of_limits(one.settings)
        for one in accounting.associations
        if not one.user
    }
    parents = accounting.parents
    inherited = {}
    for account in own:
        above = accounts_at_or_above(account, parents)
        inherited[account] = {fact for name in above for fact in own.get(name, ())}
    return inherited


def _facts_of_qos(qos: QosRecord) -> set[str]:
    facts = _facts_of_limits(qos.settings)
    if "DenyOnLimit" in qos.flags:
        facts.add("+deny")
    return facts


def _facts_of_limits(settings: Mapping[str, str]) -> set[str]:
    facts = set()
    for name, amounts in settings.items():
        if name in ("MaxWall", "GrpWall"):
            facts.add("+wall")
        elif "Mins" in name and not _USED_BY_EVERY_JOB.isdisjoint(tres_amounts(amounts)):
            facts.add("+minutes")
    return facts
