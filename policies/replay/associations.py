"""The tree of accounts and users that fair share ranks."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from policies.kernel import Records
from policies.replay.cluster import Priority
from policies.replay.records import ASSOCIATION

_FEWEST_SHARES = 1e-9  # in place of none, so that usage can be divided by it


@dataclass(frozen=True, slots=True)
class _Member:
    """An account, one user in an account, or all of an account's users that have no jobs."""

    shares: float
    account: str | None = None  # set for an account
    job_owner: int | None = None  # set for a user with jobs
    users: int = 0  # 0 for an account, until those below it are counted


def assign_associations(laid: Records, owners: pd.DataFrame, priority: Priority) -> Records:
    """Point each job at its association, and return them all in the order of `FairTree`."""
    pairs = owners[["account", "user"]]
    owner_of_job = pairs.groupby(list(pairs), sort=False).ngroup().to_numpy()
    active = list(pairs.drop_duplicates().itertuples(index=False, name=None))
    children = _children(active, priority)

    members = [_Member(shares=1)]
    spans = []
    for place, member in enumerate(members):  # the list grows as it is walked, level by level
        has_children = place == 0 or member.account is not None
        first = len(members)
        members += children[member.account] if has_children else []
        spans.append((first, len(members)))

    associations = np.zeros(len(members), ASSOCIATION)
    associations["shares"] = [max(member.shares, _FEWEST_SHARES) for member in members]
    associations["children_from"], associations["children_to"] = np.transpose(spans)
    users = associations["users"]
    place_of_owner = np.zeros(len(active), int)
    for place in reversed(range(len(members))):
        users[place] = members[place].users + users[slice(*spans[place])].sum()
        if (owner := members[place].job_owner) is not None:
            place_of_owner[owner] = place
    laid["association"] = place_of_owner[owner_of_job]
    return associations


def _children(
    active: list[tuple[str, str]], priority: Priority
) -> defaultdict[str | None, list[_Member]]:
    """Return the members of each account. Those of the root are under None."""
    children: defaultdict[str | None, list[_Member]] = defaultdict(list)
    for owner, (account, user) in enumerate(active):
        shares = priority.users.get(account, {}).get(user, 1)
        children[account].append(_Member(shares, job_owner=owner, users=1))
    with_jobs = set(active)
    for account, users in priority.users.items():
        # Users without jobs all tie for first place, so one member can stand for them all.
        if dormant := sum((account, user) not in with_jobs for user in users):
            children[account].append(_Member(shares=1, users=dormant))
    unplaced = [account for account in children if account is not None]
    placed = set(unplaced)
    for account in unplaced:  # parents join the list as it is walked
        parent = priority.parents.get(account)
        children[parent].append(_Member(priority.shares.get(account, 1), account))
        if parent is not None and parent not in placed:
            placed.add(parent)
            unplaced.append(parent)
    return children
