"""A listing for a terminal. Moments are shown in the time zone of this process."""

import time
import unicodedata
from collections import Counter
from collections.abc import Sequence

from scheduler_ext.jobs.listing import RECENT_DAYS, JobReport, Listing, Phase, Source
from scheduler_ext.jobs.obstacles import Starts, obstacle_of
from scheduler_ext.printable import printable
from scheduler_ext.time_text import spoken_time, spoken_wait

_NAME_WIDTH = 24
_UNKNOWN = "-"
_WEEKDAY_IS_CLEAR_S = 6 * 86_400
_MINUTE_S = 60
_TASK_STATES = {"PENDING": "waiting", "TIMEOUT": "timed out"}
_HEADINGS = {
    Phase.WAITING: ["Waiting", "Name", "Starts", "At the latest", "Why"],
    Phase.RUNNING: ["Running", "Name", "Has run", "Ends", "At the latest", ""],
    Phase.ENDED: ["Ended", "Name", "State", "Time", "Memory", "CPU", "Next time"],
}


def list_lines(listing: Listing) -> list[str]:
    """Return a table for each phase, with counts of the jobs that are not shown."""
    lines = [f"Jobs of {listing.user}, {as_of_in_words(listing)}."]
    if not listing.jobs:
        lines.append(f"None waits or runs, and none ended in the {RECENT_DAYS} days before.")
    for phase, headings in _HEADINGS.items():
        shown = [job for job in listing.jobs if job.phase == phase]
        if listing.counts.get(phase):
            lines.append("")
            lines += _table([headings, *(_row(job, listing.now) for job in shown)])
            lines += _not_shown(listing, phase, shown)
    return list(map(printable, lines))


def full_lines(listing: Listing) -> list[str]:
    """Return all that is known of one job. An array has a part for each phase of its tasks."""
    lines = []
    for job in listing.jobs:
        if job.tasks:
            lines.append(f"Array {job.job_id}, {job.name}: its {job.phase} tasks")
        else:
            lines.append(f"Job {job.job_id}, {job.name}: {_state(job)}")
        facts = [[f"  {label}", text] for label, text in _facts(job, listing.now) if text]
        lines += [*_table(facts), ""]
    if listing.events:
        lines.append("What walltime decided:")
        lines += (f"  {line}" for event in listing.events for line in event.lines())
        lines.append("")
    elif listing.events is not None:
        lines.append("walltime has logged no decision about it.")
    lines.append(f"This is {as_of_in_words(listing)}.")
    return list(map(printable, lines))


def as_of_in_words(listing: Listing) -> str:
    moment = time.strftime("%a %Y-%m-%d %H:%M:%S %Z", time.localtime(listing.as_of))
    if listing.source == Source.STORE:
        return f"as of the store's last news, {moment}"
    return f"as of {moment}"


def _row(job: JobReport, now: float) -> list[str]:
    name = job.name if len(job.name) <= _NAME_WIDTH else f"{job.name[: _NAME_WIDTH - 3]}..."
    job_id = f"{job.job_id}_*" if job.tasks else job.job_id
    if job.phase == Phase.WAITING:
        cells = list(_start(job, now))
        remarks = [job.why, job.remedy]
    elif job.phase == Phase.RUNNING:
        cells = [_time_used(job), *_end(job, now)]
        remarks = [job.warning, _auto_limit(job)]
    else:
        state = "array" if job.tasks else _state(job)
        cells = [state, _time_used(job), _memory_used(job), _cpu_used(job)]
        remarks = [_next_time(job)]
    last = "; ".join(filter(None, remarks))
    if job.tasks:
        last = f"{last} (tasks: {_tasks(job)})".lstrip()
    return [job_id, name, *(cell or _UNKNOWN for cell in cells), last]


def _facts(job: JobReport, now: float) -> list[tuple[str, str | None]]:
    facts: list[tuple[str, str | None]] = [
        ("Tasks", _tasks(job)),
        ("Submitted", _clock(job.submit, now)),
        ("Asks for" if job.phase != Phase.ENDED else "Asked for", _asked(job)),
    ]
    if job.phase == Phase.WAITING:
        typical, latest = _start(job, now)
        code = f" ({job.reason})" if job.reason and job.reason != job.why else ""
        facts.append(("Why", job.why and job.why + code))
        facts.append(("Starts", typical))
        facts.append(("At the latest", latest))
        facts.append(("What to do", job.remedy))
    elif job.phase == Phase.RUNNING:
        typical, latest = _end(job, now)
        facts.append(("Longest has run" if job.tasks else "Has run", _time_used(job)))
        facts.append(("Ends", typical))
        facts.append(("At the latest", latest))
        facts.append(("Warning", job.warning))
    else:
        facts.append(("Ended", _clock(job.end, now)))
        facts.append(("Longest time" if job.tasks else "Time", _time_used(job)))
        facts.append(("Most memory" if job.tasks else "Memory", _memory_used(job)))
        facts.append(("CPU", _cpu_used(job)))
        facts.append(("Next time", _next_time(job)))
        facts.append(("", job.next_reason))
    facts.append(("walltime=auto", _auto_limit(job)))
    if job.soft_limit_s:
        facts.append(("Soft limit", f"{spoken_time(job.soft_limit_s)}, for planning only"))
    if job.boost:
        facts.append(("Boost", f"walltime adds {job.boost:,} to its priority"))
    return facts


def _not_shown(listing: Listing, phase: Phase, shown: Sequence[JobReport]) -> list[str]:
    more = listing.counts[phase] - len(shown)
    if not more:
        return []
    lines = [f"and {more:,} more"]
    if phase is not Phase.WAITING:
        return lines
    hidden = Counter(listing.waiting_reasons) - Counter(job.reason or "" for job in shown)
    for reason, count in hidden.most_common():
        obstacle = obstacle_of(reason)
        never = "can never start: " if obstacle.starts is Starts.NEVER else ""
        if reason:
            lines.append(f"  {count:>6,}  {never}{obstacle.why}")
    return lines


def _start(job: JobReport, now: float) -> tuple[str, str]:
    """Return when it will probably start, and when at the latest."""
    if job.starts == Starts.NEVER:
        if job.stuck_tasks:
            return f"never, for {_counted(job.stuck_tasks, 'task')}", ""
        return "never", ""
    if job.starts == Starts.ONCE_RELEASED:
        if job.wait_typical_s is None or job.wait_latest_s is None:
            return "once it is released", ""
        typical = f"{spoken_wait(job.wait_typical_s)} once it is released"
        return typical, f"{spoken_wait(job.wait_latest_s)} after that release"
    if job.wait_typical_s is None and job.begin is not None:
        return f"not before {_clock(job.begin, now)}", ""
    return _ahead(job.wait_typical_s, now), _ahead(job.wait_latest_s, now)


def _end(job: JobReport, now: float) -> tuple[str, str]:
    """Return when it will probably end, and when at the latest."""
    if job.state in ("SUSPENDED", "STOPPED"):
        return job.state.lower(), ""
    return _ahead(job.left_typical_s, now), _ahead(job.left_latest_s, now)


def _ahead(seconds: float | None, now: float) -> str:
    if seconds is None:
        return ""
    if seconds < _MINUTE_S:
        return "within a minute"
    return f"{_clock(now + seconds, now)}, in {spoken_wait(seconds)}"


def _clock(moment: float | None, now: float) -> str:
    """Return as much of the date as it takes to tell the day."""
    if moment is None:
        return ""
    local = time.localtime(moment)
    if local[:3] == time.localtime(now)[:3]:
        return time.strftime("%H:%M", local)
    is_near = abs(moment - now) < _WEEKDAY_IS_CLEAR_S
    return time.strftime("%a %H:%M" if is_near else "%Y-%m-%d %H:%M", local)


def _state(job: JobReport) -> str:
    return _state_in_words(job.state) or job.phase


def _state_in_words(state: str) -> str:
    return _TASK_STATES.get(state) or state.lower().replace("_", " ")


def _tasks(job: JobReport) -> str:
    counts = Counter(job.tasks or {}).most_common()
    return ", ".join(f"{count:,} {_state_in_words(state)}" for state, count in counts)


def _asked(job: JobReport) -> str:
    parts = []
    if job.limit_s is not None:
        parts.append(spoken_time(job.limit_s))
    if job.cpus:
        parts.append(_counted(job.cpus, "CPU"))
    if job.nodes:
        parts.append(_counted(job.nodes, "node"))
    if job.mem_mb:
        parts.append(f"{_size(job.mem_mb)} a node")
    if job.partition:
        parts.append(f"partition {job.partition}")
    return ", ".join(parts)


def _auto_limit(job: JobReport) -> str:
    if job.auto_limit_s is None:
        return ""
    return f"its limit is {spoken_time(job.auto_limit_s)} for now, and is raised as needed"


def _time_used(job: JobReport) -> str:
    if job.elapsed_s is None:
        return ""
    limit = "" if job.limit_s is None else f" of {spoken_time(job.limit_s)}"
    return spoken_time(job.elapsed_s) + limit


def _memory_used(job: JobReport) -> str:
    if job.peak_mem_mb is None:
        return ""
    asked = "" if job.mem_mb is None else f" of {_size(job.mem_mb)}"
    return _size(job.peak_mem_mb) + asked


def _cpu_used(job: JobReport) -> str:
    if job.cpu_efficiency is None:
        return ""
    cpus = job.allocated_cpus or job.cpus
    given = f" of {cpus:.0f}" if cpus else ""
    return f"{job.cpu_efficiency:.0%}{given}"


def _next_time(job: JobReport) -> str:
    if job.next_options is None:
        return ""
    parts = [" ".join(job.next_options)] if job.next_options else []
    if job.suggested_cpus is not None:
        parts.append(f"{_counted(job.suggested_cpus, 'CPU')} may do")
    return "; ".join(parts) or "no change advised"


def _counted(count: float, thing: str) -> str:
    return f"1 {thing}" if count == 1 else f"{count:,.0f} {thing}s"


def _size(size_mb: float) -> str:
    if size_mb < 1024:
        return f"{size_mb:.0f}M"
    return f"{size_mb / 1024:.1f}G".replace(".0G", "G")


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        padded = (
            cell + " " * (most - _width(cell)) for cell, most in zip(row, widths, strict=True)
        )
        lines.append("  ".join(padded).rstrip())
    return lines


def _width(text: str) -> int:
    """Return the columns that a text takes on a terminal."""
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    combining = sum(unicodedata.combining(letter) > 0 for letter in text)
    return len(text) + wide - combining
