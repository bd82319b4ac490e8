"""The forms that the record's wording takes, and the small phrases that all of it shares."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from scheduler_ext.live_record.record import Concern, ReasonCount
from scheduler_ext.phrases import counted, listed
from scheduler_ext.printable import printable
from scheduler_ext.time_text import spoken_time

_DAY_S = 86_400


@dataclass(frozen=True, slots=True)
class Table:
    caption: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True, slots=True)
class Part:
    """Plain text. Commands in it stand between backticks."""

    title: str
    sentences: list[str]
    tables: list[Table] = field(default_factory=list)


def times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")


def total(reasons: Iterable[ReasonCount]) -> int:
    return sum(one.jobs for one in reasons)


def nonzero(*counts: tuple[int, str]) -> str:
    """List the counts that are not zero, each before its words."""
    return listed([f"{count:,} {words}" for count, words in counts if count])


def moment(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def span(seconds: float) -> str:
    if seconds < 3 * _DAY_S:
        return spoken_time(max(seconds, 0))
    return f"{seconds / _DAY_S:,.0f} days"


def period(days: float) -> str:
    return "the last day" if days == 1 else f"the last {counted(days, 'day')}"


def sentence(text: str) -> str:
    """Make a sentence of a finding, which may quote Slurm. A file's name keeps its case."""
    text = printable(" ".join(text.split()))
    if text.partition(" ")[0].isalpha():
        text = text[0].upper() + text[1:]
    return text if text.endswith(".") else f"{text}."


def finding(concern: Concern, anonymous: bool) -> str:
    if anonymous and concern.anonymous_found:
        return sentence(concern.anonymous_found)
    return sentence(concern.found)
