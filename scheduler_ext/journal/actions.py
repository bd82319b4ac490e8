"""What the service did for a job, in fixed words that can be counted.

Reasons and refusals name jobs, partitions and reservations, and hold numbers. Here each becomes one
of a few phrases that hold none of those.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from scheduler_ext.config import Stage

BOOST_NOT_SET = "boost not set"
SOFT_LIMIT_NOT_SET = "soft limit not set"
GETTING_NEAR = "walltime=auto had set it, and the job is getting near"
CUT_BY_SLURM = "Slurm had cut it because of our TimeMin"


class Action(StrEnum):
    BOOST = "boost"
    SOFT_LIMIT = "soft_limit"
    RAISE_NEAR = "raise_near"  # of a walltime=auto limit that the job was about to reach
    GIVE_BACK = "give_back"  # of a walltime=auto job's whole request, for any other reason
    RESTORE_CUT = "restore_cut"
    REMOVAL = "removal"  # of a value of ours; it is recorded only if Slurm refuses it


class Result(StrEnum):
    WOULD_APPLY = "would_apply"  # at a later stage
    WOULD_WITHHOLD = "would_withhold"
    WITHHELD = "withheld"
    DECIDED = "decided"  # and not known to have been sent
    REFUSED = "refused"
    APPLIED = "applied"


class Effect(NamedTuple):
    action: Action
    result: Result
    reason: str = ""


# The first key that a text holds gives its phrase.
_SITES_SETTINGS = {
    "priority/multifactor": "PriorityType is not priority/multifactor",
    "or later": "Slurm is too old",
    "time_min_as_soft_limit": "SchedulerParameters lacks time_min_as_soft_limit",
    "PrologSlurmctld": "there is no PrologSlurmctld",
}
_WITHHELD = {
    "are paused": "paused until `walltime resume`",
    "trial update": "Slurm refused a trial update",
    "refused to raise": "Slurm refused to raise a time limit",
    "also changed": "an update changed another field too",
    "to try an update": "no update could be tried yet",
    "been tried": "no update could be tried yet",
    "could run into reservation": "the job could run into or outlive a reservation",
    "outlive its reservation": "the job could run into or outlive a reservation",
    "get round": "the job could get round a partition's, QOS's or account's limit",
    "time limit may only be": "the job may have no time limit of its own",
    "no time limit of its own": "the job may have no time limit of its own",
    "no finite time limit": "the job may have no time limit of its own",
    "SiteFactor": "the site sets SiteFactor itself",
    **_SITES_SETTINGS,
    "array": "the job is an array or heterogeneous",
    "heterogeneous": "the job is an array or heterogeneous",
    "deadline": "the job has a deadline",
    "--time-min": "the job has its owner's --time-min",
    "walltime=auto": "walltime=auto has shortened the limit already",
    "walltime=off": "the job's comment says walltime=off",
    "policy excludes": "the policy excludes the job",
    "that has waited": "it could delay a job that has waited long",
}
_AUTO_DECLINED = {
    "too little history": "the script has too little history",
    "--job-name": "the script has too little history",
    "still waiting or running": "too many like jobs were waiting or running",
    "acts on its time limit": "the script acts on its time limit",
    "could not raise it": "the service could not have raised the limit again",
    "with its whole request": "the whole request would not fit the cluster's limits",
}
_REFUSED = {
    "DB index": "the job has no DB index yet",
    "scrontab": "the job is from scrontab",
    "no longer pending": "the job had started",
    "denied": "access denied, by Slurm or the site's slurm_job_modify",
}
# With these, the policy holds back a value that the job's forecast would have earned it.
_BOOST_HELD_BACK = "more would take it past"
_SOFT_LIMIT_HELD_BACK = ("that has waited", "walltime=off", "policy excludes")


def refusal_phrase(reason: str) -> str:
    return _phrase(reason, _REFUSED, "another error from Slurm or the site's slurm_job_modify")


def declined_auto_phrase(reason: str) -> str:
    return _phrase(reason, _AUTO_DECLINED, "no other limit was advised, or allowed")


def raise_action(why: str) -> Action:
    """Return the kind of raise, given its reason or a logged line that ends with that."""
    if why.endswith(GETTING_NEAR):
        return Action.RAISE_NEAR
    return Action.RESTORE_CUT if why.endswith(CUT_BY_SLURM) else Action.GIVE_BACK


def decided_effects(
    stage: Stage, has_boost: bool, has_soft_limit: bool, reasons: str
) -> Iterator[Effect]:
    """Say what a queue decision means for the job's boost and soft limit, before any is sent."""
    lines = reasons.split("\n")
    if has_boost:
        objection = _line(lines, BOOST_NOT_SET)
        yield _effect(Action.BOOST, stage.includes(Stage.ORDER), objection)
    elif _BOOST_HELD_BACK in lines[0]:
        yield _effect(Action.BOOST, stage.includes(Stage.ORDER), lines[0])

    if has_soft_limit:
        yield _effect(Action.SOFT_LIMIT, stage is Stage.SOFT, _line(lines, SOFT_LIMIT_NOT_SET))
        return
    why_none = _line(lines, "no soft limit")
    if any(words in why_none for words in _SOFT_LIMIT_HELD_BACK):
        yield _effect(Action.SOFT_LIMIT, stage is Stage.SOFT, why_none)


@lru_cache(maxsize=4096)
def _effect(action: Action, is_reached: bool, objection: str) -> Effect:
    if not objection:
        return Effect(action, Result.DECIDED if is_reached else Result.WOULD_APPLY)
    reason = _phrase(objection, _WITHHELD, "another reason")
    if is_reached:
        return Effect(action, Result.WITHHELD, reason)
    if reason in _SITES_SETTINGS.values():  # the site mends those before it goes to that stage
        return Effect(action, Result.WOULD_APPLY)
    return Effect(action, Result.WOULD_WITHHOLD, reason)


def _line(lines: list[str], beginning: str) -> str:
    for line in lines:
        if line.startswith(beginning):
            return line
    return ""


def _phrase(text: str, phrases: Mapping[str, str], otherwise: str) -> str:
    return next((phrase for words, phrase in phrases.items() if words in text), otherwise)
