"""The record in words, part by part, for the terminal and the report alike."""

import time
from collections.abc import Sequence

from scheduler_ext.config import Stage
from scheduler_ext.live_record import deeds
from scheduler_ext.live_record.record import (
    Concern,
    LiveRecord,
    PartitionStage,
    Readiness,
    StageChange,
    Updates,
    Week,
)
from scheduler_ext.live_record.words import (
    Part,
    Table,
    finding,
    moment,
    sentence,
    span,
    times,
    total,
)
from scheduler_ext.phrases import counted, listed
from scheduler_ext.printable import printable

_MOST_CHANGES = 6  # of stage, listed under the weeks


def parts(record: LiveRecord, anonymous: bool = False) -> list[Part]:
    """Return the parts that have something to say. If `anonymous`, they hold no name or path."""
    every_part = [
        Part("Stage and model", [*_stage(record, anonymous), *_model(record)]),
        Part("Needs attention", [_with_fix(one, anonymous) for one in record.attention]),
        *(() if record.is_log_unread else deeds.parts(record)),
        *(_later_stage(record, readiness, anonymous) for readiness in record.later_stages),
        _weeks(record),
    ]
    return [part for part in every_part if part.sentences or part.tables]


def _with_fix(concern: Concern, anonymous: bool) -> str:
    return f"{finding(concern, anonymous)} {sentence(concern.fix)}"


def _stage(record: LiveRecord, anonymous: bool) -> list[str]:
    exceptions = _exceptions(record.exceptions, anonymous)
    if record.stage_since is None:
        configured = f"The configuration says stage {record.stage}{exceptions}."
        return [f"{configured} No service is on record as having taken it up."]
    sentences = [f"Stage {record.stage} since {moment(record.stage_since)}{exceptions}."]
    if waiting := record.not_taken_up:
        stages = f"{waiting.stage}{_exceptions(waiting.exceptions, anonymous)}"
        sentences.append(
            f"The configuration says stage {stages}, which no service has taken up yet."
        )
    return sentences


def _exceptions(exceptions: Sequence[PartitionStage], anonymous: bool) -> str:
    phrases = []
    for stage in Stage:
        names = [printable(one.partition) for one in exceptions if one.stage is stage]
        if names:
            where = counted(len(names), "partition") if anonymous else listed(names)
            phrases.append(f"{stage} in {where}")
    return f" (but {'; '.join(phrases)})" if phrases else ""


def _model(record: LiveRecord) -> list[str]:
    if not (model := record.model):
        return []
    age = span(record.as_of - model.trained_at)
    return [f"Model {model.number} was trained {age} ago, on {counted(model.jobs, 'job')}."]


def _later_stage(record: LiveRecord, readiness: Readiness, anonymous: bool) -> Part:
    stage = readiness.stage
    sentences = []
    tables = []
    if stage is Stage.ADVISE:
        sentences += _would_have_advised(record)
    else:
        updates = record.boosts if stage is Stage.ORDER else record.soft_limits
        sentences += _would_have_updated(updates, "boost" if stage is Stage.ORDER else "soft limit")
        if updates.would_withhold:
            rows = [[one.reason, f"{one.jobs:,}"] for one in updates.would_withhold]
            tables.append(Table("Why it would have withheld them", ["Reason", "Jobs"], rows))
    sentences += [_with_fix(one, anonymous) for one in readiness.missing]
    if not readiness.was_slurm_checked:
        sentences.append("Slurm's settings were not checked: `walltime doctor` does that.")
    return Part(
        f"Stage {stage}: {_verdict(record, readiness)}", sentences or ["It lacks nothing."], tables
    )


def _verdict(record: LiveRecord, readiness: Readiness) -> str:
    if readiness.missing:
        return "not ready"
    if not readiness.was_slurm_checked:
        return "not checked"
    for earlier in record.later_stages:
        if earlier.missing and readiness.stage.includes(earlier.stage):
            return f"ready once {earlier.stage} is"
    return "ready"


def _would_have_advised(record: LiveRecord) -> list[str]:
    shadow = record.shadow
    sentences = []
    if shadow.advice:
        shown = f"It would have shown advice {times(shadow.advice)}"
        sentences.append(f"{shown}, at most once a day for each kind of job.")
    elif not (record.uses(Stage.ADVISE) or record.is_log_unread):
        sentences.append("It would have shown no advice so far.")
    if shadow.tested:
        share = shadow.too_short / shadow.tested
        sentences.append(
            f"That advice would have been too short for {shadow.too_short:,} of the "
            f"{counted(shadow.tested, 'job')} that tested it ({share:.1%})."
        )
    if shadow.auto_limits:
        sentences.append(f"walltime=auto would have set {counted(shadow.auto_limits, 'limit')}.")
    return sentences


def _would_have_updated(updates: Updates, noun: str) -> list[str]:
    withheld = total(updates.would_withhold)
    if not (updates.would_apply or withheld):
        return []
    if not updates.would_apply:
        return [f"It would have given no {noun}, and withheld one from {counted(withheld, 'job')}."]
    given = f"It would have given a {noun} to {counted(updates.would_apply, 'job')}"
    return [f"{given}, and withheld one from {withheld:,}." if withheld else f"{given}."]


def _weeks(record: LiveRecord) -> Part:
    title = "Waits by week"
    if not record.weeks:
        return Part(title, [])
    changes = [one for one in record.stage_changes if one.at >= record.weeks[0].start]
    ends = [*(week.start for week in record.weeks[1:]), float("inf")]
    rows = [
        _week_row(week, [one for one in changes if week.start <= one.at < end])
        for week, end in zip(record.weeks, ends, strict=True)
    ]
    sentences = [
        "This is no experiment: the load and the mix of jobs change too, and can move waits more "
        "than a stage does."
    ]
    if changes:
        latest = [
            f"{one.stage}{_exceptions(one.exceptions, anonymous=True)} at {moment(one.at)}"
            for one in changes[-_MOST_CHANGES:]
        ]
        which = "Latest changes" if len(changes) > _MOST_CHANGES else "Changes"
        sentences.append(f"{which} of stage: {', '.join(latest)}.")
    caption = "Waits from eligibility, of the jobs that started in each week"
    headings = ["Week of", "Jobs", "Mean wait", "Median / p90", f"{record.load_unit} in use"]
    return Part(title, sentences, [Table(caption, headings, rows)])


def _week_row(week: Week, changes: Sequence[StageChange]) -> list[str]:
    label = time.strftime("%b %d", time.localtime(week.start))
    if changes:
        label += f" (to {changes[-1].stage})"
    load = f"{week.load:,.0f}" if week.load >= 10 else f"{week.load:.1f}"
    if week.mean_wait_s is None or week.median_wait_s is None or week.p90_wait_s is None:
        return [label, "0", "", "", load]
    spread = f"{span(week.median_wait_s)} / {span(week.p90_wait_s)}"
    return [label, f"{week.jobs:,}", span(week.mean_wait_s), spread, load]
