"""The tree of accounts and users that fair share ranks."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from policies.kernel import Records
from policies.replay.cluster import Priority
from policies.replay.records import ASSOCIATION

# The shares that mean Fairshare=parent, as in `scontrol show assoc_mgr`. Such a user ranks first in
# the account whatever the usage. The members of such an account count as those of its parent.
USE_PARENT = 2**31 - 1


@dataclass(frozen=True, slots=True)
class _Member:
    """An account, one user in an account, or several of an account's users without jobs."""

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
    shares = np.array([member.shares for member in members], float)
    associations["shares"] = np.where(shares == USE_PARENT, np.inf, shares)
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

    def ranked_in(account: str | None) -> str | None:
        while account is not None and priority.shares.get(account) == USE_PARENT:
            account = priority.parents.get(account)
        return account

    children: defaultdict[str | None, list[_Member]] = defaultdict(list)
    for owner, (account, user) in enumerate(active):
        shares = priority.users.get(account, {}).get(user, 1)
        children[ranked_in(account)].append(_Member(shares, job_owner=owner, users=1))
    with_jobs = set(active)
    for account, users in priority.users.items():
        # Users without jobs tie for first place, or for last if they have no shares.
        # So two members can stand for them all.
        dormant = Counter(
            1 if shares else 0 for user, shares in users.items() if (account, user) not in with_jobs
        )
        for shares, count in dormant.items():
            children[ranked_in(account)].append(_Member(shares, users=count))
    unplaced = [account for account in children if account is not None]
    placed = set(unplaced)
    for account in unplaced:  # parents join the list as it is walked
        parent = ranked_in(priority.parents.get(account))
        children[parent].append(_Member(priority.shares.get(account, 1), account))
        if parent is not None and parent not in placed:
            placed.add(parent)
            unplaced.append(parent)
    return children
