"""Which rung of advice has been keeping which risk, by the outcomes of recent jobs."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import NDArray

from forecast.advice import NO_RUNG, RUNG_RISKS, RUNGS
from ingest.history.arrays import COMPLETED, HistoryArrays
from ingest.history.keys import ARRAY_SIZE

GIVEN = RUNGS  # after a job's offers comes the one that it was given; inf: none. NaN: not tried.
TRIAL_WIDTH = RUNGS + 1

MEMORY_JOBS = 30_000
_HALF_LIFE_S = 30 * 86_400.0
_PRIOR_JOBS = 40  # until shown otherwise, a rung misses what its curve says
# Where offers are rare, some rung looks safe by luck: so each is charged a few misses in advance.
_DOUBT_A_JOB, _MOST_DOUBT = 0.02, 4
_BOLDEST = 3.2  # times the promised risk: many easy jobs must not pay for reckless advice to a few
_FEW_TASKS, _FEW_SIBLINGS, _FEW_OF_TESTED = 10, 3, 0.02


class Calibration(NamedTuple):
    """Each is (TRIAL_WIDTH,), with old jobs counting less."""

    missed: NDArray[np.float64]
    tested: NDArray[np.float64]
    scatter: NDArray[np.float64]  # the standard error of `missed`

    def rungs_for(self, risk: float, array_sizes: NDArray[np.floating]) -> NDArray[np.int64]:
        """The boldest rung that has kept the risk, for each job.

        An array's tasks miss together, so past a few, its risk falls in proportion to its size.
        """
        missed, tested = self.missed[:RUNGS], self.tested[:RUNGS]
        doubt = min(_DOUBT_A_JOB * tested.max(), _MOST_DOUBT)
        rates = (missed + doubt + _PRIOR_JOBS * RUNG_RISKS) / (tested + _PRIOR_JOBS)
        rates[_BOLDEST * risk < RUNG_RISKS] = 1
        few = _FEW_TASKS + _FEW_OF_TESTED * tested[np.argmax(rates <= risk)]
        keeps = rates <= risk / np.fmax(array_sizes / few, 1)[:, None]
        return np.where(keeps.any(axis=1), keeps.argmax(axis=1), NO_RUNG)

    def most_open_siblings(self) -> float:
        """Like jobs may all miss before one has ended: allow what the given advice can absorb."""
        return _FEW_SIBLINGS + _FEW_OF_TESTED * float(self.tested[GIVEN])

    def measured_risk(self) -> tuple[float | None, int]:
        """Of the advice that was given, and how many jobs have put it to the test."""
        tested = self.tested[GIVEN]
        return (float(self.missed[GIVEN] / tested) if tested else None), round(tested)

    def risk_error(self) -> float:
        """The measured risk's standard error."""
        return float(self.scatter[GIVEN] / self.tested[GIVEN]) if self.tested[GIVEN] else 0.0


def no_record() -> Calibration:
    return Calibration(*np.zeros((3, TRIAL_WIDTH)))


def no_trials(jobs: int) -> NDArray[np.float32]:
    return np.full((jobs, TRIAL_WIDTH), np.nan, np.float32)


def try_offers(
    known: Calibration,
    risk: float,
    history: HistoryArrays,
    jobs: slice | NDArray[np.integer],
    offers_s: NDArray[np.float32],
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Recorded jobs' rungs and trials. A job that could not be advised is no trial of any rung."""
    crowded = history.runs["open_siblings"][jobs] > known.most_open_siblings()
    rungs = np.where(crowded, NO_RUNG, known.rungs_for(risk, history.requests[jobs, ARRAY_SIZE]))
    given_s = np.where(rungs == NO_RUNG, np.inf, offers_s[np.arange(len(rungs)), rungs])
    return rungs, np.column_stack([np.where(crowded[:, None], np.inf, offers_s), given_s])


def adopt(
    trials: NDArray[np.float32],
    runs: NDArray[np.void],
    attempts: NDArray[np.uint64],
    offers_s: NDArray[np.float32],
) -> None:
    """Take a model's own trials for those of `runs` that have none yet."""
    if len(attempts):
        first = max(len(runs) - MEMORY_JOBS, 0)
        jobs = first + np.flatnonzero(np.isnan(trials[first : len(runs), 0]))
        theirs = pd.Series(np.arange(len(attempts)), attempts).groupby(level=0).last()
        places = theirs.reindex(runs["attempt"][jobs], fill_value=-1).to_numpy()
        trials[jobs[places >= 0]] = offers_s[places[places >= 0]]


def calibrate(runs: NDArray[np.void], trials: NDArray[np.float32], now: float) -> Calibration:
    """`runs` are the history's, up to the newest job submitted; `trials` has a row for each."""
    days = _tally(runs, trials, max(len(runs) - MEMORY_JOBS, 0), float(now))
    missed, tested = days.sum(axis=0)
    surprises = days[:, 0] - days[:, 1] * (missed / np.maximum(tested, 1e-9))
    return Calibration(missed, tested, np.sqrt((surprises**2).sum(axis=0)))


@njit(cache=True, nogil=True, error_model="numpy")
def _tally(
    runs: NDArray[np.void], trials: NDArray[np.float32], first: int, now: float
) -> NDArray[np.float64]:
    """(days, 2, TRIAL_WIDTH): missed and tested, for each user's day, whose jobs miss together.

    A job counts once its offer would have run out; any sooner, short jobs would flatter us. One
    that failed before then says nothing.
    """
    day_of = np.full(len(runs) - first, -1, np.int32)
    days = np.zeros((len(runs) - first, 2, TRIAL_WIDTH))
    count = 0
    for job in range(first, len(runs)):
        run = runs[job]
        if np.isnan(trials[job, 0]) or np.isnan(run["start"]):
            continue
        leader = min(max(run["first_of_day"], first), job) - first
        if day_of[leader] < 0:
            day_of[leader], count = count, count + 1
        day, since_s = days[day_of[leader]], now - run["start"]
        weight = 0.5 ** (since_s / _HALF_LIFE_S)
        held_s = since_s if np.isnan(run["end"]) else np.rint(np.exp(run["log_elapsed"]))
        for rung in range(TRIAL_WIDTH):
            if trials[job, rung] < since_s:
                missed = held_s > trials[job, rung]
                day[0, rung] += weight * missed
                day[1, rung] += weight * (missed or run["outcome"] == COMPLETED)
    return days[:count]
