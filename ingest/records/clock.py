"""Time stamps, in any spelling and zone, as seconds since the epoch."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import dateutil.parser
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest import spellings
from ingest.errors import WalltimeError
from ingest.records.cells import Cells, Mask, Numbers, as_numbers

MOMENTS = ("Submit", "Eligible", "Start", "End")
_NEVER = 4294967294  # Slurm's NO_VAL, which 0 and its neighbour INFINITE join as "no time"
_EPOCH = datetime(1970, 1, 1)
_NUMERIC_DATE = re.compile(r"(\d\d?)([/.-])(\d\d?)\2\d\d(?:\d\d)?\b")
_NUMBER = re.compile(r"[\d.,\s]+(?:[eE]\+?\d+)?")
_IS_ABSOLUTE = r"^[\d.,\s]{9,}([eE]\+?\d+)?$|:\d\d(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)$"
_SERIAL_DATE = r"^\d{5}([.,]\d+)?$"  # a spreadsheet's days since 1899


class Clock:
    """Reads one source's time stamps. Those without an offset are in `zone`, or else local."""

    def __init__(self, zone: str | None = None) -> None:
        try:
            self._zone = ZoneInfo(zone) if zone else None
        except KeyError, ValueError, OSError:
            raise WalltimeError(f"unknown time zone {zone!r}; write it as Europe/Paris") from None
        self._day_first: bool | None = None

    def moments(self, cells: Cells, span_s: Numbers) -> dict[str, Numbers]:
        """The four moments of each record, where `span_s` is known to lie from Start to End.

        In the hour that clocks repeat, a stamp takes the earlier of its two meanings that keeps
        events and job ids in order and agrees with the span.
        """
        self._settle_date_order(cells)
        submits, eligible, start, end = (self._meanings(cells, name) for name in MOMENTS)
        is_late = _submitted_after_the_change(cells, *submits)
        submit = np.where(is_late & ~(np.fmin(start[1], end[1]) < submits[1]), *submits[::-1])
        starts_late = (start[0] < submit) | (end[0] - span_s == start[1])
        started = np.where(starts_late, start[1], start[0])
        ends_late = (end[0] < np.fmax(started, submit)) | (started + span_s == end[1])
        return {
            "submit": submit,
            "eligible": np.where(eligible[0] < submit, eligible[1], eligible[0]),
            "start": started,
            "end": np.where(ends_late, end[1], end[0]),
        }

    def as_written(self, cells: Cells, name: str) -> tuple[Numbers, bool | Mask]:
        """Seconds, with local stamps read as if in UTC; and which stamps are not local."""
        text = cells.text(name)
        stamps = pc.if_else(pc.is_in(text, pa.array(["Unknown", "None"])), None, text)
        absolute: bool | Mask
        try:
            seconds, absolute = as_numbers(stamps.cast(pa.int64())), True
        except pa.ArrowInvalid:
            try:
                seconds, absolute = as_numbers(stamps.cast(pa.timestamp("s")).cast("int64")), False
            except pa.ArrowInvalid:
                seconds = cells.numbers(name, self._parse)
                absolute = cells.matches(name, _IS_ABSOLUTE) & ~cells.matches(name, _SERIAL_DATE)
        return np.where((seconds > 0) & (seconds < _NEVER), seconds, np.nan), absolute

    def _meanings(self, cells: Cells, name: str) -> tuple[Numbers, Numbers]:
        seconds, absolute = self.as_written(cells, name)
        if absolute is True:
            return seconds, seconds
        hours, which = np.unique(np.nan_to_num(seconds) // 3600, return_inverse=True)
        shifts = np.array([_shifts(hour, self._zone) for hour in hours.tolist()]).reshape(-1, 2)
        early, late = seconds + np.where(absolute, 0, shifts[which].T)
        return early, np.maximum(early, late)

    def _parse(self, text: str) -> float:
        if text.lower() in spellings.ABSENT:
            return math.nan
        if re.match(_SERIAL_DATE, text):
            return round((float(text.replace(",", ".")) - 25569) * 86400)
        if _NUMBER.fullmatch(text) and not _NUMERIC_DATE.match(text):
            return spellings.count(text) // 1
        moment = None
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
        if not moment:
            numeric = _NUMERIC_DATE.match(text)
            # dateutil would take what a stamp leaves out from today's date.
            if len(text) > 60 or ":" not in text or not (numeric or re.search(r"\d{4}", text)):
                raise ValueError(text)
            day_first = bool(numeric and self._day_first)
            moment = dateutil.parser.parse(text, dayfirst=day_first, tzinfos=_known_offset)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() // 1

    def _settle_date_order(self, cells: Cells) -> None:
        """01/02/2027 is read only once another date has shown which number is the day."""
        if self._day_first is not None:
            return
        unsettled = ""
        for name in MOMENTS:
            dated = cells.text(name).filter(cells.matches(name, r"^\d\d?[/.-]\d\d?[/.-]\d\d"))
            for match in filter(None, map(_NUMERIC_DATE.match, dated.to_pylist())):
                first, second = int(match[1]), int(match[3])
                if match[2] == "." or max(first, second) > 12:
                    self._day_first = second <= 12
                    return
                if first != second:
                    unsettled = f"{name} {match.string!r}"
        if unsettled:
            raise WalltimeError(
                f"{unsettled} could be day/month or month/day. Save dates as 2027-01-31 17:00:00"
            )


def _submitted_after_the_change(cells: Cells, early: Numbers, late: Numbers) -> Mask:
    """Ids count up, so in the hour that repeats, the clock steps back once between two of them."""
    is_late, unsure = np.zeros(cells.size, bool), np.flatnonzero(late > early)
    numbers = pc.extract_regex(cells.text("JobID").take(unsure), r"^(?P<id>\d{1,18})").flatten()[0]
    unsure = unsure[np.argsort(as_numbers(numbers.cast(pa.int64())), kind="stable")]
    steps = np.diff(early[unsure])
    for night in np.split(unsure, np.flatnonzero(abs(steps) > 86400) + 1):
        if len(back := np.flatnonzero(np.diff(early[night]) < 0)) == 1:
            is_late[night[back[0] + 1 :]] = True
    return is_late


def _known_offset(name: str | None, offset_s: int | None) -> int | None:
    if name and offset_s is None:  # such as CST, which names several zones
        raise ValueError(name)
    return offset_s


@lru_cache(maxsize=1 << 15)
def _shifts(hour: float, zone: ZoneInfo | None) -> tuple[float, ...]:
    """From a wall clock's hour to UTC, in seconds: the first and the second time it comes round."""
    wall = _EPOCH + timedelta(hours=hour)
    return tuple(wall.replace(tzinfo=zone, fold=fold).timestamp() - hour * 3600 for fold in (0, 1))
