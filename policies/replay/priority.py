"""Slurm's multifactor priority: age and Fair Tree on top of what never changes for a job."""

import math

from policies.kernel import Record
from policies.replay.ordering import sort_by
from policies.replay.records import FairTree, kernel

_TIER = 2.0**36  # above any sum of weights and boost


@kernel
def charge(association: Record, cpus: int, state: Record) -> None:
    """A job took CPUs, or gave them back. `share_out` will count them since its last call."""
    association.cpus += cpus
    association.usage -= cpus * (state.now - state.last_calc)


@kernel
def share_out(tree: FairTree, state: Record) -> None:
    """Give each user the share of all users that Fair Tree does not rank above them."""
    associations = tree.associations
    elapsed_s = state.now - state.last_calc
    state.last_calc = state.now
    decay = 0.5 ** (elapsed_s / state.half_life_s)
    # Children come after their parents, so this adds up usage from the leaves.
    for number in range(len(associations) - 1, -1, -1):
        one = associations[number]
        if one.children_from == one.children_to:
            one.usage = (one.usage + one.cpus * elapsed_s) * decay
        else:
            one.usage = 0
            for child in range(one.children_from, one.children_to):
                one.usage += associations[child].usage
        # Without shares it ranks last, even if it has used nothing.
        tree.keys[number] = one.usage / one.shares if one.shares else math.inf
    for one in associations:
        one.factor = 1 - one.users_ahead / associations[0].users
        if one.children_from < one.children_to:
            _rank_children(tree, one)


@kernel
def _rank_children(tree: FairTree, parent: Record) -> None:
    """The least usage for its shares goes first, with all users below it. Ties share a rank."""
    children = tree.order[parent.children_from : parent.children_to]
    sort_by(children, tree.keys, min(len(children), 1))
    users_ahead = parent.users_ahead
    ahead_of_tie = users_ahead
    key_of_tie = 0.0
    for child in children:
        if tree.keys[child] > key_of_tie:
            key_of_tie = tree.keys[child]
            ahead_of_tie = users_ahead
        tree.associations[child].users_ahead = ahead_of_tie
        users_ahead += tree.associations[child].users


@kernel
def prioritise(job: Record, association: Record, state: Record) -> None:
    age = min((state.now - job.queued) / state.max_age_s, 1.0)
    moving = state.weight_age * age + state.weight_fairshare * association.factor
    job.priority = job.fixed_priority + int(moving)


@kernel
def rank_of(job: Record) -> float:
    return -(job.tier * _TIER + job.priority + job.boost)
