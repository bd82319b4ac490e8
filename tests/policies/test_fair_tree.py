"""The replay's Fair Tree against a plain recursive twin."""

import math

import numpy as np
import pytest
from hypothesis import given

from policies import Cluster
from policies.replay.associations import USE_PARENT
from policies.replay.cluster import Priority
from tests.policies.logs import fair_share_factors, seeds, starts, table


def plain_factors(priority, usage):
    """By account and user. `usage` has only those with jobs."""

    def members(account):
        """Return the shares, and the user or the further members, of each that competes here."""
        found = [(n, (account, user)) for user, n in priority.users.get(account, {}).items()]
        for child, shares in priority.shares.items():
            if priority.parents.get(child) == account:
                found += members(child) if shares == USE_PARENT else [(shares, members(child))]
        return found

    def users_in(member):
        if isinstance(member, tuple):
            return [member]
        return [user for _, inner in member for user in users_in(inner)]

    def level_fs(shares, member):
        used = sum(usage.get(user, 0) for user in users_in(member))
        if shares == 0:
            return 0
        return math.inf if shares == USE_PARENT or not used else shares / used

    def users_ahead(siblings, ahead):
        for shares, member in siblings:
            better = [one for n, one in siblings if level_fs(n, one) > level_fs(shares, member)]
            place = ahead + sum(len(users_in(one)) for one in better)
            yield from (
                [(member, place)] if isinstance(member, tuple) else users_ahead(member, place)
            )

    places = dict(users_ahead(members(None), 0))
    return {user: 1 - places[user] / len(places) for user in usage}


def random_tree(seed):
    """Some users have no jobs, and some have jobs but no usage yet."""
    random = np.random.default_rng(seed)
    accounts = [f"account{n}" for n in range(random.integers(1, 9))]

    def shares():
        return int(random.choice([0, 1, 1, 2, 10, USE_PARENT]))

    priority = Priority(
        shares={account: shares() for account in accounts},
        parents={
            account: accounts[random.integers(n)]
            for n, account in enumerate(accounts)
            if n and random.random() < 0.6
        },
        users={
            account: {f"user{n}": shares() for n in range(random.integers(not place, 5))}
            for place, account in enumerate(accounts)
        },
    )
    everyone = [(account, user) for account, users in priority.users.items() for user in users]
    with_jobs = everyone[:1] + [one for one in everyone[1:] if random.random() < 0.7]
    return priority, {one: random.choice([0, random.random()], p=[0.2, 0.8]) for one in with_jobs}


@given(seeds)
def test_fair_tree_agrees_with_a_plain_recursive_one(seed):
    priority, usage = random_tree(seed)
    assert fair_share_factors(priority, usage) == pytest.approx(plain_factors(priority, usage))


def test_dormant_users_bring_the_active_ones_closer_together():
    usage = {("lab", "ann"): 9, ("lab", "bob"): 1}
    assert [*fair_share_factors(Priority(), usage).values()] == [0.5, 1]
    dormant = Priority(users={"works": dict.fromkeys("abcdefgh", 1)})
    assert [*fair_share_factors(dormant, usage).values()] == pytest.approx([0.1, 0.2])


def test_an_accounts_use_counts_against_the_other_accounts_of_its_parent():
    rows = (0, 900, 900, 4), (1, 60, 60, 4), (1, 60, 60, 4)
    jobs = table(*rows, account=["optics", "lasers", "poetry"])
    parents = {"optics": "physics", "lasers": "physics"}
    assert starts(jobs, Cluster(size=4)) == [0, 900, 960]
    assert starts(jobs, Cluster(size=4, priority={"parents": parents})) == [0, 960, 900]
