"""What walltime did in the period, in words. A zero is left out, unless it is the news."""

from scheduler_ext.config import Stage
from scheduler_ext.live_record.record import Endings, LiveRecord, StartTimes, Updates
from scheduler_ext.live_record.words import Part, Table, nonzero, period, span, times, total
from scheduler_ext.phrases import counted

_ENOUGH_STARTS = 100  # with so many given ones judged, the service's own forecasts add nothing


def parts(record: LiveRecord) -> list[Part]:
    """None of these holds a name: their reasons are fixed phrases."""
    return [
        Part("Advice", [*_advice(record), *_without_history(record)]),
        Part("Automatic limits", _auto(record), _declined(record)),
        _updates("Boosts", record.boosts, record.uses(Stage.ORDER)),
        _soft_limits(record),
        Part("Start times", _start_times(record)),
    ]


def _advice(record: LiveRecord) -> list[str]:
    advice = record.advice
    if not advice.shown:
        return [f"None was shown in {period(record.days)}."] if record.uses(Stage.ADVISE) else []
    sentences = [
        f"Shown {times(advice.shown)} in {period(record.days)}: "
        + nonzero(
            (advice.followed, "followed"),
            (advice.moved_to_auto, "moved to walltime=auto"),
            (advice.not_followed, "not followed"),
            (advice.no_like_job, "with no like job since"),
            (advice.without_limit, "without a time limit to follow"),
        )
        + "."
    ]
    if advice.followed:
        sentences.append(f"Of the jobs that followed it, {_endings(advice.endings)}.")
    if advice.given_back_s:
        sentences.append(f"Together they asked for {span(advice.given_back_s)} less than before.")
    return sentences + _unseen(advice.unseen)


def _without_history(record: LiveRecord) -> list[str]:
    if not (jobs := record.advice.too_little_history):
        return []
    return [f"For {counted(jobs, 'job')}, there was too little history to advise from."]


def _declined(record: LiveRecord) -> list[Table]:
    rows = [[one.reason, f"{one.jobs:,}"] for one in record.auto.declined]
    return (
        [Table("Jobs that asked for it, and kept their limit", ["Reason", "Jobs"], rows)]
        if rows
        else []
    )


def _auto(record: LiveRecord) -> list[str]:
    auto = record.auto
    sentences = []
    if auto.limits_set:
        limits = counted(auto.limits_set, "limit")
        sentences.append(f"walltime=auto set {limits}. Of those jobs, {_endings(auto.endings)}.")
    sentences += _raises("Raised because the job got near its limit", record.raised_when_near)
    sentences += _raises(
        "Given the whole request back, as when the service stops", record.whole_requests
    )
    return sentences + _unseen(auto.unseen)


def _raises(what: str, raises: Updates) -> list[str]:
    refused = total(raises.refused)
    if not (raises.applied or raises.decided or refused):
        return []
    sentences = [f"{what}: {counted(raises.applied, 'job')}."]
    if refused:
        sentences.append(f"Slurm refused that for {refused:,} more ({raises.refused[0].reason}).")
    if raises.decided:
        sentences.append(f"For {raises.decided:,} more it was decided, and may not have been done.")
    return [" ".join(sentences)]


def _endings(endings: Endings) -> str:
    words = nonzero(
        (endings.completed, "completed"),
        (endings.timed_out, "timed out"),
        (endings.other, "ended otherwise"),
        (endings.not_yet, "had not ended when accounting was last read"),
    )
    if (endings.completed or endings.other) and not endings.timed_out:
        return f"{words}; none timed out"
    return words


def _unseen(count: int) -> list[str]:
    if not count:
        return []
    return [f"That includes {count:,} not seen in the queue yet, which may be only --test-only."]


def _updates(title: str, updates: Updates, is_in_use: bool) -> Part:
    withheld = total(updates.withheld)
    refused = total(updates.refused)
    if not (is_in_use or updates.applied or updates.decided or withheld or refused):
        return Part(title, [])
    said = f"Applied to {counted(updates.applied, 'job')}"
    if withheld:
        said += f", withheld from {withheld:,}"
    if refused:
        said += f", refused for {refused:,}"
    sentences = [f"{said}."]
    if updates.decided:
        sentences.append(
            f"Decided for {updates.decided:,} more, with no record that it was sent, as for a job "
            "that is held or started first."
        )
    rows = [[f"Withheld: {one.reason}", f"{one.jobs:,}"] for one in updates.withheld]
    rows += [[f"Refused: {one.reason}", f"{one.jobs:,}"] for one in updates.refused]
    tables = [Table("Why some were not applied", ["Reason", "Jobs"], rows)] if rows else []
    return Part(title, sentences, tables)


def _soft_limits(record: LiveRecord) -> Part:
    part = _updates("Soft limits", record.soft_limits, record.uses(Stage.SOFT))
    cuts = _raises("Restored after Slurm had cut the limit to our TimeMin", record.cuts_restored)
    return Part(part.title, part.sentences + cuts, part.tables)


def _start_times(record: LiveRecord) -> list[str]:
    given = record.starts_given
    not_given = record.starts_not_given
    sentences = []
    if given.jobs:
        sentences += _came_true(f"Given to the owners of {counted(given.jobs, 'job')}.", given)
    elif not_given.jobs:
        sentences.append("Nobody has been given one yet: users ask with `walltime jobs`.")
    if not_given.jobs > given.jobs and given.judged < _ENOUGH_STARTS:
        made = (
            f"The service's own first forecasts, told to nobody: {counted(not_given.jobs, 'job')}."
        )
        sentences += _came_true(made, not_given)
    return sentences


def _came_true(opening: str, starts: StartTimes) -> list[str]:
    sentences = [opening]
    if starts.judged:
        sentences.append(
            f"{starts.in_time:,} of {starts.judged:,} started by the late bound "
            f"({starts.in_time / starts.judged:.0%}; nine in ten should)."
        )
    if starts.typical_factor:
        sentences.append(f"The typical wait was off by a factor of {starts.typical_factor:.1f}.")
    if unjudged := nonzero(
        (starts.still_open, "still open"), (starts.cancelled, "cancelled before the bound")
    ):
        sentences.append(f"Not judged: {unjudged}.")
    return [" ".join(sentences)]
