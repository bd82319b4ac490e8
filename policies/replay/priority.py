"""Slurm's multifactor priority: age and Fair Tree on top of what never changes for a job."""

from policies.kernel import Record
from policies.replay.ordering import sort_by
from policies.replay.records import Shares, kernel

_TIER = 2.0**36  # above any sum of weights and boost


@kernel
def charge(association: Record, cpus: int, state: Record) -> None:
    """A job took CPUs, or gave them back. `share_out` will count them since its last call."""
    association.cpus += cpus
    association.usage -= cpus * (state.now - state.last_calc)


@kernel
def share_out(shares: Shares, state: Record) -> None:
    """Rank accounts by usage for their shares, and users by usage within an account."""
    elapsed_s, state.last_calc = state.now - state.last_calc, state.now
    decay = 0.5 ** (elapsed_s / state.half_life_s)
    for account in range(len(shares.account_usage)):
        shares.account_usage[account] = 0
    for one in shares.associations:
        one.usage = (one.usage + one.cpus * elapsed_s) * decay
        shares.account_usage[one.account] += one.usage
    for number, one in enumerate(shares.associations):
        total = shares.account_usage[one.account]
        within = one.usage / total if total > 0 else 0.0
        shares.keys[number] = total / shares.account_shares[one.account] * (1 + 1e-9 * within)
    sort_by(shares.order, shares.keys, min(len(shares.order), 1))
    tied_from = 0
    for place, number in enumerate(shares.order):
        if shares.keys[number] > shares.keys[shares.order[tied_from]]:
            tied_from = place
        shares.associations[number].factor = 1 - tied_from / len(shares.order)


@kernel
def prioritise(job: Record, association: Record, state: Record) -> None:
    age = min((state.now - job.since) / state.max_age_s, 1.0)
    moving = state.weight_age * age + state.weight_fairshare * association.factor
    job.priority = job.fixed_priority + int(moving)


@kernel
def rank_of(job: Record) -> float:
    return -(job.tier * _TIER + job.priority + job.boost)
