"""The QOSes, and one cluster's associations, as sacctmgr lists them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ingest import WalltimeError
from ingest.slurm_command import TIMEOUT_S
from scheduler_ext.slurm.commands import run

ROOT = "root"  # the account above all others

_LIMITS_OF_BOTH = (
    "GrpJobs", "GrpTRES", "MaxWall", "GrpTRESMins", "GrpTRESRunMins", "GrpWall", "GrpJobsAccrue",
    "MaxTRESMins",
)  # fmt: skip
_QOS_SETTINGS = (
    *_LIMITS_OF_BOTH, "MaxJobsPerUser", "MaxJobsPerAccount", "MaxTRESPerUser", "MaxTRESPerAccount",
    "MaxTRESRunMinsPerUser", "MaxTRESRunMinsPerAccount", "MaxJobsAccruePerUser",
    "MaxJobsAccruePerAccount", "LimitFactor", "UsageFactor", "UsageThreshold",
)  # fmt: skip
_ASSOCIATION_SETTINGS = (*_LIMITS_OF_BOTH, "MaxJobs", "MaxJobsAccrue")


@dataclass(frozen=True, slots=True)
class QosRecord:
    name: str
    priority: int = 0
    flags: frozenset[str] = frozenset()
    settings: Mapping[str, str] = field(default_factory=dict)  # only those that are set


@dataclass(frozen=True, slots=True)
class Association:
    """An account, or one user in an account."""

    account: str
    user: str = ""
    partition: str = ""  # "": it serves each partition for which the user has no other
    parent: str = ""  # of an account
    shares: int | None = 1  # None: Fairshare=parent
    # Only those that are set. MaxJobs and MaxWall are filled in from the accounts above.
    settings: Mapping[str, str] = field(default_factory=dict)
    qos: tuple[str, ...] = ()  # those that it may use
    default_qos: str = ""


@dataclass(frozen=True, slots=True)
class Accounting:
    qos: tuple[QosRecord, ...] = ()
    associations: tuple[Association, ...] = ()

    @property
    def parents(self) -> dict[str, str]:
        """The parent of each account but the root."""
        return {one.account: one.parent for one in self.associations if one.parent and not one.user}


def accounts_at_or_above(account: str, parents: Mapping[str, str]) -> list[str]:
    """This account, its parent, and so on up to the root."""
    accounts: list[str] = []
    while account and account not in accounts:
        accounts.append(account)
        account = parents.get(account, "")
    return accounts


def read_accounting(cluster: str, timeout_s: float = TIMEOUT_S) -> Accounting:
    """Raises WalltimeError if slurmdbd does not answer."""
    qos_rows = _listed(("Name", "Priority", "Flags", *_QOS_SETTINGS), ["qos"], timeout_s)
    names = ("Account", "User", "Partition", "ParentName", "Share", "QOS", "DefaultQOS")
    association_rows = _listed(
        (*names, *_ASSOCIATION_SETTINGS), ["associations", f"Clusters={cluster}"], timeout_s
    )
    return Accounting(tuple(map(_qos, qos_rows)), tuple(map(_association, association_rows)))


def _listed(fields: Sequence[str], what: Sequence[str], timeout_s: float) -> list[dict[str, str]]:
    layout = f"format={','.join(fields)}"
    command = "sacctmgr", "--noheader", "--parsable2", "show", *what, layout
    listing = run(*command, timeout_s=timeout_s)
    rows = [line.split("|") for line in listing.split("\n") if line]
    for row in rows:
        if len(row) != len(fields):
            raise WalltimeError(f"sacctmgr listed {len(row)} fields, not {len(fields)}")
    return [dict(zip(fields, row, strict=True)) for row in rows]


def _qos(row: Mapping[str, str]) -> QosRecord:
    return QosRecord(
        name=row["Name"],
        priority=int(row["Priority"] or 0),
        flags=frozenset(filter(None, row["Flags"].split(","))),
        settings={name: row[name] for name in _QOS_SETTINGS if row[name]},
    )


def _association(row: Mapping[str, str]) -> Association:
    return Association(
        account=row["Account"],
        user=row["User"],
        partition=row["Partition"],
        parent=row["ParentName"],
        shares=None if row["Share"] == "parent" else int(row["Share"] or 1),
        settings={name: row[name] for name in _ASSOCIATION_SETTINGS if row[name]},
        qos=tuple(filter(None, row["QOS"].split(","))),
        default_qos=row["DefaultQOS"],
    )
