"""The tree of accounts and users, with their shares."""

from collections import defaultdict

from policies.replay.associations import USE_PARENT
from policies.replay.cluster import Priority
from scheduler_ext.slurm.accounting import ROOT, Accounting


def with_account_tree(priority: Priority, accounting: Accounting) -> Priority:
    shares: dict[str, int] = {}
    users: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for one in accounting.associations:
        own = USE_PARENT if one.shares is None else one.shares
        if one.user:
            # The replay adds up a user's usage over partitions, so it must add up the shares too.
            members = users[one.account]
            members[one.user] = min(members.get(one.user, 0) + own, USE_PARENT)
        else:
            # The root's own users, such as root, compete directly with the top accounts.
            shares[one.account] = USE_PARENT if one.account == ROOT else own
    parents = {name: parent for name, parent in accounting.parents.items() if parent != ROOT}
    tree = {"shares": shares, "parents": parents, "users": users}
    return Priority.model_validate(priority.model_dump() | tree)
