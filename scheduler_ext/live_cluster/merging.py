"""Gives one `Limit` to all users or accounts that have equal ones, to keep the list short."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Set
from typing import Literal, NamedTuple

from policies.replay.cluster import Limit
from scheduler_ext.live_cluster.precedence import Scope
from scheduler_ext.slurm.accounting import Accounting

type Per = Literal["all", "user", "account", "association"]
type Names = Mapping[str, Set[str]]  # the users of each account, or the accounts of each user


class Counted(NamedTuple):
    """The jobs that one limit counts, and who has the whole of it. Empty names mean anyone."""

    scope: Scope
    per: Per
    accounts: frozenset[str] = frozenset()
    user: str = ""


def merged(
    amounts: Mapping[Counted, Mapping[str, int]], accounting: Accounting, everything: Scope
) -> Iterator[Limit]:
    """`amounts` has the most that may run of each resource."""
    users_of = defaultdict(set)
    accounts_of = defaultdict(set)
    for one in accounting.associations:
        if one.user:
            users_of[one.account].add(one.user)
            accounts_of[one.user].add(one.account)
    alike = defaultdict(list)
    for counted, most in amounts.items():
        alike[counted.scope, counted.per, frozenset(most.items())].append(counted)

    for (scope, per, items), holders in alike.items():
        lists: list[tuple[Set[str], Set[str]]]
        if per == "association":
            lists = _lists_of_associations(holders, users_of, accounts_of)
        elif per == "account" and all(one.accounts for one in holders):
            lists = [({account for one in holders for account in one.accounts}, set())]
        else:
            # What some accounts have together is apart from what others have together.
            lists = [(one.accounts, set()) for one in holders]
        for accounts, users in lists:
            yield Limit(
                partitions=_unless_all(scope.partitions, everything.partitions),
                qos=_unless_all(scope.qos, everything.qos),
                accounts=_unless_all(accounts, users_of),
                users=tuple(sorted(users)),
                per=per,
                **dict(items),
            )


def _lists_of_associations(
    holders: Collection[Counted], users_of: Names, accounts_of: Names
) -> list[tuple[Set[str], Set[str]]]:
    """Return pairs of accounts and users that together match just these associations."""
    users_in = defaultdict(set)
    for one in holders:
        users_in[min(one.accounts)].add(one.user)
    whole = {account for account, users in users_in.items() if users == users_of[account]}
    accounts_left: defaultdict[str, set[str]] = defaultdict(set)
    for one in holders:
        accounts_left[one.user].update(one.accounts - whole)
    users_alike = defaultdict(set)
    for user, accounts in accounts_left.items():
        if accounts:
            # A user who has the limit in every account needs no list of them.
            users_alike[frozenset(() if accounts == accounts_of[user] else accounts)].add(user)
    lists: list[tuple[Set[str], Set[str]]] = list(users_alike.items())
    if whole:
        lists.append((whole, set()))
    return lists


def _unless_all(names: Set[str], known: Collection[str]) -> tuple[str, ...]:
    """An empty list is shorter, and also takes in the names that only the history still has."""
    return () if all(name in names for name in known) else tuple(sorted(names))
