"""Turns the forest's figure for a limit into the job's own risk, by one logistic regression.

It is fitted to evidence: limits that an earlier forest weighed for jobs which it had not seen, and
what became of those jobs. Its weights are bounded so that a longer limit is never riskier.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from forecast.needed import UNSEEN
from forecast.outcomes import Outcomes, is_shorter
from forecast.promise import WORTH_SHORTENING
from ingest.history.arrays import RECENT, TIMED_OUT
from ingest.history.features import column

# Each input, with the weight that it has without evidence, and the least that it may have.
_WEIGHTS = {
    "base": (0.0, -np.inf),
    "curve": (1.0, 0.25),  # the log odds of the forest's own figure
    "cut": (0.0, 0.0),  # log(request / limit): its owner may know what the record does not
    "few_runs": (0.5, 0.0),  # 1 / (1 + the kind's real runs)
    "little_headroom": (0.0, 0.0),  # from 0 at the longest real run, to -1 far above many of them
    # log(1 + like jobs whose outcome is not known yet). They miss together, and too seldom for a
    # quiet season to show that they never will.
    "open_siblings": (0.1, 0.1),
    "never_finished": (0.5, 0.0),  # no run of its script has completed
    "no_limit": (0.0, -np.inf),
    "steady_fit": (-1.5, -np.inf),  # up to 1 if every run has used most of the request, but not all
}
INPUTS = np.dtype([(name, np.float32) for name in _WEIGHTS])
INPUT_COUNT = len(_WEIGHTS)
_FIRST_WEIGHTS, _LEAST_WEIGHTS = np.array(list(_WEIGHTS.values())).T.copy()
_FIRST_WEIGHTS_COUNT_AS = 15  # outcomes of the most telling sort, roughly
_HALF_LIFE_S = 90 * 86_400  # long, since the bursts that go wrong are rare
_DEEPEST_CUT = 3.0  # a request of twenty times the limit says no less than one of a thousand

# The limits of the evidence are those at which the forest gave these risks.
PROBED_RISKS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5])
EVIDENCE = np.dtype(
    [
        ("attempt", "u8"),
        ("request_s", "f4"),
        ("limits_s", "f4", len(PROBED_RISKS)),
        ("inputs", "f4", (len(PROBED_RISKS), INPUT_COUNT)),
        ("request_inputs", "f4", INPUT_COUNT),
    ],
    align=True,
)

_NAMED = column("named")
_REAL_RUNS = column("real_runs")
_TIMEOUTS = column("kind_timeouts")
_REAL_SHORTEST = column("real_shortest")
_REAL_LONGEST = column("real_longest")
_OPEN_SIBLINGS = column("open_siblings")
_ARRAY_SIZE = column("array_size")
_STEM_COMPLETED = column("stem_completed")


class Calibration(NamedTuple):
    """The weights of INPUTS."""

    shorter: NDArray[np.float64]  # for outrunning a limit below the request
    request: NDArray[np.float64]  # for timing out at the request


def uncalibrated() -> Calibration:
    return Calibration(_FIRST_WEIGHTS.copy(), _FIRST_WEIGHTS.copy())


@njit(cache=True, nogil=True)
def describe_limit(
    features: NDArray[np.float32],
    request_s: float,
    limit_s: float,
    risk: float,
    out: NDArray[np.float32],
) -> None:
    """Write the INPUTS for a limit at which the forest gives `risk`. No request is inf."""
    inputs = out.view(INPUTS)[0]
    runs = features[_REAL_RUNS]
    risk = min(max(risk, UNSEEN), 1 - UNSEEN)
    out[:] = 0
    inputs.base = 1
    inputs.curve = np.log(risk / (1 - risk))
    inputs.few_runs = 1 / (1 + runs)
    inputs.never_finished = features[_STEM_COMPLETED] == 0
    if runs and features[_NAMED]:  # without a name, those runs may be of any script
        headroom = np.log(limit_s) - features[_REAL_LONGEST]
        inputs.little_headroom = -min(max(headroom, 0) * runs / RECENT, 1)
    if limit_s < request_s:
        others = max(features[_OPEN_SIBLINGS], 0)
        inputs.open_siblings = np.log(others + np.exp(features[_ARRAY_SIZE]))
        if request_s < np.inf:
            inputs.cut = min(np.log(request_s / limit_s), _DEEPEST_CUT)
        else:
            inputs.no_limit = 1
    elif features[_TIMEOUTS] == 0:
        uses_most = np.exp(features[_REAL_SHORTEST]) > request_s / 2
        if uses_most and np.exp(features[_REAL_LONGEST]) < WORTH_SHORTENING * request_s:
            inputs.steady_fit = runs / RECENT


@njit(cache=True, nogil=True, inline="always")
def calibrated(weights: NDArray[np.float64], inputs: NDArray[np.float32]) -> float:
    log_odds = 0.0
    for place in range(len(weights)):
        log_odds += weights[place] * inputs[place]
    return max(1 / (1 + np.exp(-log_odds)), UNSEEN)


def calibrate(evidence: NDArray[np.void], runs: NDArray[np.void], now: float) -> Calibration:
    """`runs` are the history's records of the jobs in `evidence`, row for row."""
    outcomes = Outcomes.of_runs(runs, now)
    recency = 0.5 ** (outcomes.since_start_s / _HALF_LIFE_S)
    requests_s = evidence["request_s"]

    limits_s = evidence["limits_s"].T
    tested, outran = outcomes.put_to_test(limits_s)
    tested &= is_shorter(limits_s, requests_s)
    probes, jobs = np.nonzero(tested)
    shorter = _fit(evidence["inputs"][jobs, probes], outran[tested], recency[jobs])

    due = requests_s <= outcomes.since_start_s
    timed_out = np.isnan(runs["end"]) | (runs["outcome"] == TIMED_OUT)
    return Calibration(shorter, _fit(evidence["request_inputs"][due], timed_out[due], recency[due]))


def _fit(
    inputs: NDArray[np.float32], missed: NDArray[np.bool_], counts: NDArray[np.float64]
) -> NDArray[np.float64]:
    from scipy.optimize import minimize  # slow to import, and a forecast never needs it
    from scipy.special import expit
    from threadpoolctl import threadpool_limits

    values = inputs.astype(np.float64)
    total = counts.sum() + _FIRST_WEIGHTS_COUNT_AS

    def loss_and_slope(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        log_odds = values @ weights
        moved = weights - _FIRST_WEIGHTS
        loss = counts @ (np.logaddexp(0, log_odds) - missed * log_odds)
        slope = (counts * (expit(log_odds) - missed)) @ values
        loss += _FIRST_WEIGHTS_COUNT_AS * moved @ moved / 2
        slope += _FIRST_WEIGHTS_COUNT_AS * moved
        return float(loss / total), slope / total

    bounds = [(least, None) for least in _LEAST_WEIGHTS]
    with threadpool_limits(1):  # for so few weights, threads only wait for each other
        found = minimize(loss_and_slope, _FIRST_WEIGHTS, jac=True, bounds=bounds, method="L-BFGS-B")
    return found.x
