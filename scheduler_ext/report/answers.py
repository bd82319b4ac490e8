"""The report's first screen: is it helping, what is wasted, and what should the admin do next?"""

from policies.replay.verdict import LEAST_GAIN
from scheduler_ext import live_record
from scheduler_ext.phrases import counted
from scheduler_ext.report.findings import Findings
from scheduler_ext.report.waste import WasteFindings
from scheduler_ext.waste.measures import Waste

_NOTHING_YET = "No job with a time limit has ended, so there is nothing to judge yet."
_UNUSED = {
    Waste.TIME: "of time unused",
    Waste.MEMORY: "of memory unused",
    Waste.CORES: "of cores idle",
    Waste.GPUS: "of GPUs idle",
}


def verdict(found: Findings) -> str:
    """Sum the report up, for the terminal."""
    if not (use := found.waste.time_use):
        return helping(found)
    used = f"Jobs used {use.used_share:.0%} of the time that they asked for."
    return f"{used} {helping(found)}"


def helping(found: Findings) -> str:
    """What walltime really did comes before any trial of what it might do."""
    if found.live:
        return f"Stage {found.live.stage}. {live_record.headline(found.live)}"
    if not found.waste.time_use:
        return _NOTHING_YET
    return " ".join(filter(None, [_of_advice(found), _of_policy(found)]))


def wasted(waste: WasteFindings) -> list[tuple[str, str]]:
    """Return a share and its meaning for each resource that is mostly measured, and for kills."""
    totals = waste.totals.items()
    shares = {sort: one.amount.wasted_share for sort, one in totals if one.measured_share > 0.5}
    figures = [(f"{shares[sort]:.0%}", words) for sort, words in _UNUSED.items() if sort in shares]
    if lost := [share for sort, share in shares.items() if sort.is_lost_work]:
        figures.append((f"{sum(lost):.1%}", "of work killed"))
    return figures


def next_steps(found: Findings) -> list[str]:
    steps = [live_record.next_step(found.live)] if found.live else []
    if count := sum(fix.has_lines for fix in found.waste.fixes):
        steps.append(
            f"Pass on the fixes for {counted(count, 'kind')} of job. `walltime digest` writes "
            "each user their own."
        )
    if not found.live:
        steps.append(
            "Where walltime runs, see `walltime status`. Elsewhere, `walltime setup` starts it in "
            "shadow, which only watches."
        )
    return steps


def _of_advice(found: Findings) -> str:
    scores = found.evaluation.scores
    if not scores.tested:
        return "In a trial on these jobs, the record does not yet support shorter limits."
    return (
        f"In a trial on these jobs, the advice gave back {scores.reclaimed:.0%} of the unused "
        f"time, and fell short for {scores.cut_short:.1%} of advised jobs "
        f"({100 * found.promised_risk:g}% promised)."
    )


def _of_policy(found: Findings) -> str:
    if not (replay := found.comparison) or replay.gain is None:
        return ""
    if replay.doubt:
        return "The replay cannot tell what the scheduling policy would have done."
    before = replay.runs["off"].slowdown
    after = replay.runs["policy"].slowdown
    change = f"The policy would have cut mean slowdown from {before:,.1f} to {after:,.1f}"
    if replay.helps:
        return f"{change}."
    if replay.gain >= LEAST_GAIN:
        return f"{change}, though at a price in waits."
    return "The scheduling policy would not have helped."
