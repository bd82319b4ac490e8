"""Sorts the records of one job id and submit time into runs, by the stretches of time they cover.

They may be repeats, the windows that `sacct -T` cuts a run into, or runs of their own. Every window
shows the state that the job had when it was exported: so RUNNING, or its final state in each.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

_SEAM_S = 1  # one window may end at 23:59:59, and the next begin at midnight
_RUNS_COMPARED = 50  # with each record, so that a file with one id throughout is read in time


@dataclass(frozen=True, slots=True)
class Stretch:
    """What one record, or several of one run, saw of it."""

    rows: list[int]
    start: float
    until: float  # its end; for a run that has not ended, the last moment that it was seen
    elapsed_s: float
    state: str
    has_ended: bool
    is_window: bool  # it is known to be cut from a run, or was put together from such windows
    user: str  # this and the name are empty where the record has none
    name: str

    @property
    def is_glimpse(self) -> bool:
        """Slurm may yet correct a running job's start, as it does once its nodes have booted."""
        return not (self.has_ended or self.is_window)

    @property
    def suspended_s(self) -> float:
        return self.until - self.start - self.elapsed_s


def as_runs(stretches: list[Stretch]) -> list[Stretch]:
    """One stretch for each run, by start."""
    runs = _sweep(stretches, _start_one_run)
    # A join can show that two others, which had nothing in common, belong together too.
    while len(fewer := _sweep(runs, _are_one_run)) < len(runs):
        runs = fewer
    return runs


def _sweep(stretches: list[Stretch], belong: Callable[[Stretch, Stretch], bool]) -> list[Stretch]:
    runs: list[Stretch] = []
    for stretch in sorted(stretches, key=lambda stretch: (stretch.start, stretch.until)):
        for place in reversed(range(len(runs))[-_RUNS_COMPARED:]):
            if belong(runs[place], stretch):
                runs[place] = _joined(runs[place], stretch)
                break
        else:
            runs.append(stretch)
    return runs


def _start_one_run(earlier: Stretch, later: Stretch) -> bool:
    """Runs may start in the same second, as an array's tasks do. Their ends tell them apart."""
    if earlier.start != later.start:
        return False
    is_final = earlier.has_ended and earlier.state != "RESIZING"
    return not (is_final and later.has_ended) or earlier.until == later.until


def _are_of_other_jobs(earlier: Stretch, later: Stretch) -> bool:
    """A job may be renamed until it has ended."""
    labels = (earlier.user, later.user), (earlier.name, later.name)
    differ = any(one and other and one != other for one, other in labels)
    return differ and earlier.has_ended and later.has_ended


def _are_one_run(earlier: Stretch, later: Stretch) -> bool:
    if _are_of_other_jobs(earlier, later):
        return False
    if later.start < earlier.until and (earlier.is_window or later.is_window):
        return True
    if not earlier.has_ended:
        return earlier.until <= later.until
    if not later.has_ended:
        return False
    goes_on = earlier.state in (later.state, "RESIZING")
    return earlier.until == later.until or (goes_on and _meet(earlier, later))


def _meet(earlier: Stretch, later: Stretch) -> bool:
    return 0 <= later.start - earlier.until <= _SEAM_S


def _joined(earlier: Stretch, later: Stretch) -> Stretch:
    rows = earlier.rows
    rows += later.rows  # in place, since a file may repeat one record any number of times
    last = max(later, earlier, key=lambda stretch: (stretch.has_ended, stretch.until))
    other = earlier if last is later else later
    if other.is_glimpse and not _meet(other, last):
        return replace(last, rows=rows)
    is_cut = (earlier.start, earlier.until) != (later.start, later.until)
    is_window = is_cut or earlier.is_window or later.is_window
    if last.start == earlier.start:
        return replace(last, rows=rows, is_window=is_window)
    if later.start < earlier.until:  # both may have seen the same suspension
        suspended_s = max(earlier.suspended_s, later.suspended_s)
    else:
        suspended_s = earlier.suspended_s + later.suspended_s
    elapsed_s = last.until - earlier.start - suspended_s
    return replace(last, rows=rows, start=earlier.start, elapsed_s=elapsed_s, is_window=True)
