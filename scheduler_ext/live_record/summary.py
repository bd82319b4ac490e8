"""The record in a few words: is walltime helping, and what should the admin do next?"""

from scheduler_ext.config import Stage
from scheduler_ext.live_record.record import LiveRecord
from scheduler_ext.live_record.words import period, sentence, times
from scheduler_ext.phrases import counted, listed


def headline(record: LiveRecord) -> str:
    """Return one or two sentences, which hold no name."""
    if record.is_log_unread:
        return "What walltime did is not known, since its decision log cannot be read."
    during = f"In {period(record.days)}"
    if deeds := _deeds(record):
        return f"{during}, {listed(deeds)}. {_outcome(record)}".strip()
    if record.uses(Stage.ADVISE):
        return f"{during}, walltime has shown no advice and changed no job."
    watching = "walltime only watches, so it is not helping yet."
    if would := _would_have(record):
        return f"{watching} {during}, it would have {listed(would)}."
    return f"{watching} {during}, it saw no job that it would have advised or changed."


def next_step(record: LiveRecord) -> str:
    """Return one sentence, which holds no name."""
    if record.attention:
        return sentence(record.attention[0].fix)
    if record.not_taken_up:
        return "Wait for the service's next poll, which takes up the configuration's stage."
    if not record.later_stages:
        return "Nothing needs doing: the site is at the last stage."
    following = record.later_stages[0]
    if following.missing:
        return sentence(following.missing[0].fix)
    go_up = f'set stage = "{following.stage}" in walltime.toml'
    if not following.was_slurm_checked:
        return f"Run `walltime doctor` on the controller, and if it passes, {go_up}."
    if following.stage is Stage.ORDER:
        return f"See with `walltime replay` whom boosts would delay, and then {go_up}."
    if following.stage is Stage.SOFT:
        return f"Read what risk remains with soft limits, in the rollout guide, and then {go_up}."
    return f"Tell your users, and {go_up}."


def _deeds(record: LiveRecord) -> list[str]:
    deeds = []
    if (advice := record.advice).shown:
        followed = f"followed {times(advice.followed)}" if advice.followed else "not followed yet"
        deeds.append(f"advice was shown {times(advice.shown)} ({followed})")
    if record.auto.limits_set:
        deeds.append(f"walltime=auto set {counted(record.auto.limits_set, 'limit')}")
    for noun, updates in (("boost", record.boosts), ("soft limit", record.soft_limits)):
        if updates.applied:
            deeds.append(f"{counted(updates.applied, 'job')} got a {noun}")
        elif updates.decided:  # a log of format 1 does not say what was sent
            deeds.append(f"a {noun} was decided for {counted(updates.decided, 'job')}")
    return deeds


def _outcome(record: LiveRecord) -> str:
    both = record.advice.endings, record.auto.endings
    timed_out = sum(endings.timed_out for endings in both)
    ended = timed_out + sum(endings.completed + endings.other for endings in both)
    if ended:
        jobs = f"{counted(ended, 'job')} that ended under an advised or automatic limit"
        return f"Of {jobs}, {f'{timed_out:,}' if timed_out else 'none'} timed out."
    if any(endings.not_yet for endings in both):
        return "No job with an advised or automatic limit is known to have ended yet."
    if record.boosts.applied or record.soft_limits.applied:
        return "Only a replay can tell whether that shortened waits."
    return ""


def _would_have(record: LiveRecord) -> list[str]:
    counts = {
        "advised": record.shadow.advice,
        "set the limit of": record.shadow.auto_limits,
        "boosted": record.boosts.would_apply,
        "given a soft limit to": record.soft_limits.would_apply,
    }
    return [f"{verb} {counted(jobs, 'job')}" for verb, jobs in counts.items() if jobs]
