"""The time limit to advise, compiled.

A job gets a ladder of offers, from bold to cautious. Calibration says which rung has been keeping
the promised risk, and that rung's offer is the advice.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from forecast.answers import Verdict
from forecast.kernel import ModelArrays, Workspace, read_needed, timeout_risk
from ingest.history.arrays import TIMED_OUT
from ingest.history.features import column

# Each rung reads the needed curve at one risk, and adds a margin.
RUNGS = 26
RUNG_RISKS = 0.32 / 1.2 ** np.arange(RUNGS)
_MARGINS = 1.03 + 0.003 / RUNG_RISKS
_SLACK_S = 300  # a slow start costs a short job minutes, which the scheduler does not miss
NO_RUNG = -1
WORTH_SHORTENING = 0.9  # of the request
GROWTH = 1.5  # of the time or memory that a job was killed at

ADVICE = np.dtype(
    [
        ("needed_s", "f4", RUNGS),  # each rung's time, whatever the request; inf: more than seen
        ("offers_s", "f4", RUNGS),  # inf where that rung would keep the request
        ("typical_s", "f4"),
        ("timeout_risk", "f4"),
        ("least_s", "f4"),  # the least to ask for, by the last jobs of its kind
        ("outgrown", "?"),  # those needed more than this request
        ("obstacle", "i4"),  # the verdict that rules out any change, or _NONE
    ],
    align=True,
)
VERDICTS = tuple(Verdict)
_NONE = -1
SHORTEN, EXTEND, ABOUT_RIGHT, THIN_HISTORY, UNSUPPORTED, RUNS_TO_LIMIT = map(
    VERDICTS.index,
    (
        Verdict.SHORTEN,
        Verdict.EXTEND,
        Verdict.ABOUT_RIGHT,
        Verdict.THIN_HISTORY,
        Verdict.UNSUPPORTED,
        Verdict.RUNS_TO_LIMIT,
    ),
)

_MEDIAN = np.array([0.5])
_FEWEST_ENDED = 3
_PROBABLY = 0.5
_USER_ENDED, _CHAINED = column("user_ended"), column("kind_chained")
_LIMIT, _SAME_REQUEST_ENDED = column("limit"), column("request_ended")
_ENDED, _LAST, _THIRD_LAST, _MEDIAN_RUN, _LONGEST, _LAST_OUTCOME = (
    column(f"kind_{name}")
    for name in ("ended", "last", "third_last", "median", "longest", "last_outcome")
)
_SIZE_HINT, _SIZE_COVERED_BY = column("size_hint"), column("named")
_BEYOND_RECORD, _WIDEST_TAIL = 3.0, 0.7
_OVERRUN = 0.05  # in log time: Slurm kills a job a little after its limit


@njit(cache=True, nogil=True)
def write_offers(
    model: ModelArrays, features: NDArray[np.float32], limit_s: float, work: Workspace, out: np.void
) -> None:
    """Fill one ADVICE record from the curves that `work` holds."""
    needed_s, offers_s = out["needed_s"], out["offers_s"]
    read_needed(work, _MEDIAN, needed_s)
    out["typical_s"], out["timeout_risk"] = needed_s[0], timeout_risk(model, work, limit_s)
    out["least_s"], out["outgrown"] = past_record_s(features, limit_s), False
    if features[_LAST_OUTCOME] == TIMED_OUT:
        killed_at_s = np.rint(np.exp(features[_LAST]) / 60) * 60
        out["least_s"] = max(out["least_s"], GROWTH * killed_at_s)
        out["outgrown"] = killed_at_s > 0.95 * limit_s
    elif _asks_less_than_it_took(features):
        out["typical_s"] = max(out["typical_s"], np.exp(features[_MEDIAN_RUN]))
        out["least_s"], out["outgrown"] = _MARGINS[0] * np.exp(features[_LONGEST]) + _SLACK_S, True
    out["obstacle"] = _NONE
    if features[_CHAINED]:
        out["obstacle"] = RUNS_TO_LIMIT
    elif features[_USER_ENDED] < _FEWEST_ENDED or _larger_than_ever(features):
        out["obstacle"] = THIN_HISTORY
    read_needed(work, RUNG_RISKS, needed_s)
    for rung in range(RUNGS):
        with_margin_s = needed_s[rung] * _MARGINS[rung] + _SLACK_S
        needed_s[rung] = np.ceil(max(with_margin_s, out["least_s"]) / 60) * 60
        worth_it = out["obstacle"] == _NONE and not needed_s[rung] > WORTH_SHORTENING * limit_s
        offers_s[rung] = needed_s[rung] if worth_it else np.inf


@njit(cache=True, nogil=True)
def past_record_s(features: NDArray[np.float32], limit_s: float) -> float:
    """Past the longest recent run of this kind, and the further, the fewer there are; or 0.

    The forest reads a lower limit as a sign of a shorter job. That is false where the limit was
    our advice, and without this floor each advice would pull the next one down.
    """
    if not features[_ENDED]:  # a new size may take as long as the next larger one did
        covered_by = features[_SIZE_COVERED_BY]
        return 0.0 if np.isnan(covered_by) else _MARGINS[0] * np.exp(covered_by) + _SLACK_S
    if features[_LONGEST] > np.log(limit_s) + _OVERRUN:
        return 0.0
    tail = min(features[_LONGEST] - features[_MEDIAN_RUN], _WIDEST_TAIL)
    beyond_s = np.exp(features[_LONGEST] + _BEYOND_RECORD * tail / features[_ENDED])
    return _MARGINS[0] * beyond_s + _SLACK_S


@njit(cache=True, nogil=True, inline="always")
def _larger_than_ever(features: NDArray[np.float32]) -> bool:
    """Trees cannot extrapolate to a size hint beyond those of the script's recent runs."""
    new_size = not features[_ENDED] and not np.isnan(features[_SIZE_HINT])
    return new_size and np.isnan(features[_SIZE_COVERED_BY])


@njit(cache=True, nogil=True, inline="always")
def _asks_less_than_it_took(features: NDArray[np.float32]) -> bool:
    """A limit that this kind of job has never tried, and that its last three runs all exceeded."""
    exceeded = features[_ENDED] >= 3 and features[_MEDIAN_RUN] > features[_LIMIT]
    for run in range(_LAST, _THIRD_LAST + 1):
        exceeded = exceeded and features[run] > features[_LIMIT]
    return exceeded and not features[_SAME_REQUEST_ENDED]


@njit(cache=True, nogil=True)
def decide_limit(advice: np.void, rung: int, limit_s: float, longest_s: float) -> tuple[int, float]:
    """The verdict's place in VERDICTS, and the limit to ask for, at most `longest_s`."""
    if advice["obstacle"] != _NONE:
        return advice["obstacle"], limit_s
    if rung != NO_RUNG and np.isfinite(advice["offers_s"][rung]):
        return SHORTEN, min(advice["offers_s"][rung], longest_s)
    if advice["outgrown"] or advice["timeout_risk"] >= _PROBABLY:
        longer_s = max(advice["least_s"], GROWTH * limit_s)
        if rung != NO_RUNG and np.isfinite(advice["needed_s"][rung]):
            longer_s = max(longer_s, advice["needed_s"][rung])
        longer_s = min(np.ceil(longer_s / 60) * 60, longest_s)
        return (EXTEND, longer_s) if longer_s > limit_s else (UNSUPPORTED, limit_s)
    tight = limit_s / 2 <= advice["typical_s"] < np.inf
    return (ABOUT_RIGHT if tight else UNSUPPORTED), limit_s
