"""Gathers what calibration is fitted to. Each model hands its evidence on to the next."""

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import NDArray

from abrsf.readout import in_chunks
from forecast.batches import arrange
from forecast.calibration import EVIDENCE, PROBED_RISKS, describe_limit
from forecast.kernel import POINTS_A_LOG, ModelArrays, Workspace, new_workspace, spread
from forecast.needed import SLACK_S, Needed, curve_risk, read_needed
from ingest import History
from ingest.history import keys
from ingest.history.features import column

_MOST_JOBS = 60_000
_MOST_OF_A_USERS_DAY = 100  # or one sweep would crowd out everybody else's jobs


def gather_evidence(
    earlier: NDArray[np.void], forest: ModelArrays, since: float, history: History, threads: int
) -> tuple[NDArray[np.void], NDArray[np.void]]:
    """Add the jobs submitted after `since`, which `forest` has not seen, to `earlier` evidence.

    Returns the newest of it that the history knows, and those jobs' records, row for row.
    """
    arrays = history.arrays
    runs = arrays.runs[: history.size]
    jobs = np.flatnonzero(runs["submit"] > since)
    jobs = jobs[arrays.at_submit[jobs, column("kind_chained")] == 0]  # these get no advice
    day = runs["first_of_day"][jobs]
    every_nth = -(-np.bincount(day)[day] // _MOST_OF_A_USERS_DAY)
    place_in_day = pd.Series(day).groupby(day).cumcount().to_numpy()
    jobs = jobs[place_in_day % every_nth == 0][-_MOST_JOBS:]

    rows, answers = arrange(arrays.at_submit[jobs], arrays.requests[jobs])
    features = arrays.at_submit[jobs[rows]]
    probed = np.zeros(len(rows), EVIDENCE)
    probed["request_s"] = np.nan_to_num(arrays.requests[jobs[rows], keys.LIMIT], nan=np.inf)

    def probe(chunk: slice) -> None:
        _probe(forest, features[chunk], new_workspace(forest), probed[chunk])

    in_chunks(probe, len(rows), threads)
    new = probed[answers]
    new["attempt"] = runs["attempt"][jobs]

    distinct = np.flatnonzero(~pd.Index(runs["attempt"]).duplicated())
    places = pd.Index(runs["attempt"][distinct]).get_indexer(pd.Index(earlier["attempt"]))
    evidence = np.concatenate([earlier[places >= 0], new], dtype=EVIDENCE)
    jobs = np.concatenate([distinct[places[places >= 0]], jobs])
    return evidence[-_MOST_JOBS:], runs[jobs[-_MOST_JOBS:]]


@njit(cache=True, nogil=True)
def _probe(
    forest: ModelArrays, features: NDArray[np.float32], work: Workspace, out: NDArray[np.void]
) -> None:
    for job in range(len(features)):
        spread(forest, features[job], work)
        _weigh_limits(read_needed(forest, work, out[job]["request_s"]), features[job], out[job])


@njit(cache=True, nogil=True)
def _weigh_limits(needed: Needed, features: NDArray[np.float32], out: np.record) -> None:
    """Fill in the rest of one EVIDENCE record."""
    request_s = out.request_s
    describe_limit(features, request_s, request_s, needed.timeout_risk, out.request_inputs)
    for probe, risk in enumerate(PROBED_RISKS):
        points_above = (needed.risks > risk).sum()
        limit_s = np.ceil((np.exp((points_above + 1) / POINTS_A_LOG) + SLACK_S) / 60) * 60
        out.limits_s[probe] = limit_s
        describe_limit(features, request_s, limit_s, curve_risk(needed, limit_s), out.inputs[probe])
