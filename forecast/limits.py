"""Chooses a job's time limit, its other options, and the reason. `forecast.advice` calls this."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from forecast.answers import Reason
from forecast.calibration import INPUT_COUNT, Calibration, calibrated, describe_limit
from forecast.kernel import LONGEST_S
from forecast.needed import SLACK_S, SLOWDOWN, Needed, curve_risk
from forecast.own_runs import (
    FEWEST_RUNS,
    has_had_only_trials,
    has_outgrown_its_runs,
    longest_to_cover_s,
    recent_needs_s,
    risk_by_record,
    shortest_run_s,
    timed_out_s,
    typical_run_s,
    with_room_s,
)
from forecast.promise import WORTH_SHORTENING
from ingest.history.features import column

OPTION_RISKS = (0.05, 0.1, 0.2)
GROWTH = 1.5  # of the time or memory that a job was killed at
_PROBABLY = 0.55  # more likely than not, with room for the estimate's own error
_BRIEF_PERCENTILE = 30  # a limit is about right if even these jobs use half of it

# Times are seconds. NaN means "cannot say", or that there is no such limit.
TIME_ADVICE = np.dtype(
    [
        ("suggested_s", "f8"),
        ("risk", "f8"),
        ("timeout_risk", "f8"),
        ("typical_s", "f8"),
        ("longest_run_s", "f8"),
        ("options_s", "f8", len(OPTION_RISKS)),  # the shorter limit within each of OPTION_RISKS
        ("option_risks", "f8", len(OPTION_RISKS)),
        ("reason", "i8"),
    ]
)

_USER_ENDED = column("user_ended")
_STEM_ENDED = column("stem_ended")
_STEM_COMPLETED = column("stem_completed")
_SIZE_OUT_OF_REACH = column("size_out_of_reach")
_OPEN_SIBLINGS = column("open_siblings")
_ARRAY_SIZE = column("array_size")
_NAMED = column("named")
_UNKNOWN_SCRIPT = column("unknown_script")
_LONGEST_OF_LAST = column("kind_longest")
_CHAINED = column("kind_chained")
_REAL_RUNS = column("real_runs")


class Case(NamedTuple):
    """One job, ready to have limits weighed."""

    features: NDArray[np.float32]
    needed: Needed
    weights: NDArray[np.float64]
    inputs: NDArray[np.float32]  # one record of calibration.INPUTS
    request_s: float  # inf: no limit
    timeout_risk: float  # at the request; 0 without one
    most_s: float  # the longest limit that is worth advising as a shorter one


@njit(cache=True, nogil=True)
def advise_time(
    needed: Needed,
    held_s: NDArray[np.float32],
    calibration: Calibration,
    features: NDArray[np.float32],
    request_s: float,
    longest_s: float,
    site_risk: float,
    out: np.record,
) -> None:
    """Fill one TIME_ADVICE record.

    `held_s` starts with the held curve's percentiles. `request_s` is inf for a job without a limit,
    and `longest_s` is the most that it may ask for.
    """
    if features[_UNKNOWN_SCRIPT]:
        out.reason = Reason.UNKNOWN_SCRIPT
        out.suggested_s = request_s if request_s < np.inf else np.nan
        return
    case = _case(needed, calibration, features, request_s, longest_s)
    usual_s, longest_run_s = recent_needs_s(features)
    if request_s < np.inf:
        out.suggested_s = request_s
        out.risk = out.timeout_risk = case.timeout_risk
    out.longest_run_s = longest_run_s if longest_run_s else np.nan
    safe_s = with_room_s(features, longest_run_s)
    if has_outgrown_its_runs(features):
        usual_s = safe_s = np.inf
    is_new_size = features[_STEM_COMPLETED] > 0 and features[_SIZE_OUT_OF_REACH] == 1
    if is_new_size or has_had_only_trials(features, request_s):
        out.reason = Reason.NEW_SIZE if is_new_size else Reason.ONLY_TRIALS
        out.risk = out.timeout_risk = np.nan
        return
    if features[_STEM_COMPLETED]:
        out.typical_s = typical_run_s(features, needed.median_s)
    # A chain of timeouts far below this request was one of trials.
    if features[_CHAINED] and request_s <= GROWTH * np.exp(features[_LONGEST_OF_LAST]):
        out.reason = Reason.CHAINED
        return
    for place, risk in enumerate(OPTION_RISKS):
        limit_s = _shortest_within(case, risk, safe_s if risk <= site_risk else usual_s)
        if not np.isnan(limit_s):
            out.options_s[place] = limit_s
            out.option_risks[place] = _risk_at(case, limit_s)

    shorter_s = _shortest_within(case, site_risk, safe_s)
    if features[_STEM_ENDED] and case.timeout_risk > _PROBABLY:
        _extend(features, request_s, longest_s, out)
    elif features[_USER_ENDED] < FEWEST_RUNS:
        out.reason = Reason.NEW_USER
    elif not features[_STEM_COMPLETED]:
        out.reason = Reason.NEVER_FINISHED if features[_STEM_ENDED] else Reason.FIRST_RUN
    elif longest_s < min(usual_s, request_s) and usual_s < np.inf:
        out.reason = Reason.AT_MAXIMUM
    elif np.isnan(shorter_s):
        out.reason = _why_kept(case, site_risk, held_s[_BRIEF_PERCENTILE - 1])
    else:
        out.reason = Reason.PADDED if request_s < np.inf else Reason.NO_LIMIT
        out.suggested_s = shorter_s
        out.risk = _risk_at(case, shorter_s)


@njit(cache=True, nogil=True)
def _case(
    needed: Needed,
    calibration: Calibration,
    features: NDArray[np.float32],
    request_s: float,
    longest_s: float,
) -> Case:
    inputs = np.empty(INPUT_COUNT, np.float32)
    timeout_risk = 0.0
    if request_s < np.inf:
        describe_limit(features, request_s, request_s, needed.timeout_risk, inputs)
        timeout_risk = calibrated(calibration.request, inputs)
    timeout_risk = max(timeout_risk, risk_by_record(features))
    most_s = min(WORTH_SHORTENING * request_s, longest_s, LONGEST_S)
    return Case(features, needed, calibration.shorter, inputs, request_s, timeout_risk, most_s)


@njit(cache=True, nogil=True)
def _risk_at(case: Case, limit_s: float) -> float:
    """The job's own risk at a limit below its request. It never rises with the limit."""
    forests_risk = curve_risk(case.needed, limit_s)
    describe_limit(case.features, case.request_s, limit_s, forests_risk, case.inputs)
    return max(calibrated(case.weights, case.inputs), case.timeout_risk)


@njit(cache=True, nogil=True, inline="always")
def _minutes_to_cover(run_s: float) -> int:
    return int(np.ceil((run_s + SLACK_S) / 60))


@njit(cache=True, nogil=True)
def _shortest_within(case: Case, risk: float, run_s: float) -> float:
    """The shortest limit within `risk` that also covers `run_s`; NaN if it is no shorter one."""
    if run_s > case.most_s:
        return np.nan
    least = _minutes_to_cover(run_s)
    most = int(case.most_s // 60)
    if least > most or _risk_at(case, 60.0 * most) > risk:
        return np.nan
    while least < most:
        middle = (least + most) // 2
        if _risk_at(case, 60.0 * middle) <= risk:
            most = middle
        else:
            least = middle + 1
    return 60.0 * least


@njit(cache=True, nogil=True)
def _extend(
    features: NDArray[np.float32], request_s: float, longest_s: float, out: np.record
) -> None:
    """The curve ends at the request, so only real runs can tell the risk of a longer limit."""
    if longest_s <= request_s:
        out.reason = Reason.AT_MAXIMUM
        return
    longest_run_s = longest_to_cover_s(features)
    too_short_s = request_s
    to_cover_s = longest_run_s
    if features[_NAMED]:
        too_short_s = max(request_s, 60 * np.floor((timed_out_s(features) + 1) / 60))
        to_cover_s = np.fmax(longest_run_s, out.typical_s)
    minutes = max(
        np.ceil(GROWTH * too_short_s / 60), _minutes_to_cover((1 + SLOWDOWN) * to_cover_s)
    )
    out.reason = Reason.WILL_TIME_OUT
    out.suggested_s = min(60 * minutes, longest_s)
    out.risk = np.nan
    if risk_by_record(features):
        out.reason = Reason.TOOK_LONGER
        out.longest_run_s = longest_run_s
        if out.suggested_s > longest_run_s and not has_outgrown_its_runs(features):
            out.risk = 1 / (features[_REAL_RUNS] + 2)


@njit(cache=True, nogil=True)
def _why_kept(case: Case, site_risk: float, brief_s: float) -> Reason:
    """What rules out a shorter limit, found by taking away one obstacle after another."""
    if has_outgrown_its_runs(case.features):
        return Reason.TIMED_OUT_SINCE
    if case.timeout_risk > site_risk:
        return Reason.MAY_TIME_OUT
    if max(brief_s, shortest_run_s(case.features)) >= case.request_s / 2:
        return Reason.ABOUT_RIGHT
    if not np.isnan(_shortest_within(case, site_risk, 0.0)):
        return Reason.LONG_RUN
    alone = case.features.copy()
    alone[_OPEN_SIBLINGS] = 0
    alone[_ARRAY_SIZE] = 0
    if not np.isnan(_shortest_within(Case(alone, *case[1:]), site_risk, 0.0)):
        return Reason.MANY_OPEN
    if case.features[_REAL_RUNS] < FEWEST_RUNS:
        return Reason.FEW_RUNS
    return Reason.ERRATIC
