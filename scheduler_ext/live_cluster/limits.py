"""The running limits of QOSes and associations, as the replay's `Limit`s."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from policies.replay.cluster import Limit, NodeGroup
from scheduler_ext.live_cluster.merging import Counted, Per, merged
from scheduler_ext.live_cluster.precedence import TRES_LIMITS, Precedence, Scope, amounts_of
from scheduler_ext.slurm.accounting import Accounting, accounts_at_or_above

_HOLDER_OF_QOS_LIMIT: dict[str, Per] = {
    "MaxJobsPerUser": "user",
    "MaxTRESPerUser": "user",
    "MaxJobsPerAccount": "account",
    "MaxTRESPerAccount": "account",
}


class _Bound(NamedTuple):
    counted: Counted
    resource: str
    most: int


def running_limits(
    accounting: Accounting,
    qos_of_partition: Mapping[str, str],
    shared_nodes: Sequence[NodeGroup],
) -> tuple[Limit, ...]:
    """`shared_nodes` are those on which several jobs may run, each with the partitions that do."""
    precedence = Precedence(accounting.qos, qos_of_partition)
    amounts: defaultdict[Counted, dict[str, int]] = defaultdict(dict)
    for bound in (*_of_qos(accounting, precedence), *_of_associations(accounting, precedence)):
        # A limit of 0 shuts someone out today. The history's jobs cannot have run under it.
        if bound.most and all(bound.counted.scope):
            for counted, resource, most in _on_shared_nodes(bound, shared_nodes):
                amounts[counted][resource] = min(most, amounts[counted].get(resource, most))
    return tuple(merged(amounts, accounting, precedence.everything))


def _of_qos(accounting: Accounting, precedence: Precedence) -> Iterator[_Bound]:
    for qos in accounting.qos:
        for setting, most in amounts_of(qos.settings).items():
            if "Relative" in qos.flags and setting.name in TRES_LIMITS:
                continue  # these are percentages
            per = _HOLDER_OF_QOS_LIMIT.get(setting.name, "all")
            for scope_of in (precedence.as_partition_qos, precedence.as_job_qos):
                yield _Bound(Counted(scope_of(qos.name, setting), per), setting.resource, most)


def _of_associations(accounting: Accounting, precedence: Precedence) -> Iterator[_Bound]:
    scope_of = cache(precedence.of_association)
    below = _accounts_at_or_below(accounting)
    served_apart = defaultdict(set)
    for one in accounting.associations:
        if one.partition:
            served_apart[one.account, one.user].add(one.partition)
    for one in accounting.associations:
        for setting, most in amounts_of(one.settings).items():
            partitions, qos = scope_of(setting)
            if one.user:
                if one.partition:
                    partitions &= {one.partition}
                else:
                    partitions -= served_apart[one.account, one.user]
                accounts = frozenset([one.account])
                counted = Counted(Scope(partitions, qos), "association", accounts, one.user)
                yield _Bound(counted, setting.resource, most)
            # An account's MaxJobs and MaxWall are only defaults, which its users already show.
            elif setting.name.startswith("Grp"):
                accounts = below[one.account]
                per: Per = "account" if len(accounts) == 1 else "all"
                counted = Counted(Scope(partitions, qos), per, accounts)
                yield _Bound(counted, setting.resource, most)


def _accounts_at_or_below(accounting: Accounting) -> dict[str, frozenset[str]]:
    parents = accounting.parents
    below: defaultdict[str, set[str]] = defaultdict(set)
    for account in {one.account for one in accounting.associations}:
        for above in accounts_at_or_above(account, parents):
            below[above].add(account)
    return {account: frozenset(names) for account, names in below.items()}


def _on_shared_nodes(bound: _Bound, shared_nodes: Sequence[NodeGroup]) -> list[_Bound]:
    """Turn a limit on nodes that jobs can share into limits on what that many nodes hold.

    Slurm counts a node once however many jobs are on it, and the replay once for each job.
    """
    if bound.resource != "nodes":
        return [bound]
    partitions = bound.counted.scope.partitions
    groups = [group for group in shared_nodes if not partitions.isdisjoint(group.partitions)]
    if not groups:
        return [bound]
    return [
        bound._replace(resource=resource, most=bound.most * largest)
        for resource in ("cpus", "gpus", "memory_mb")
        if (largest := max(getattr(group, resource) or 0 for group in groups))
    ]
