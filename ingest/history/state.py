"""Owns the history's arrays: admits jobs, and turns job table rows into events."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ingest.history import events, keys
from ingest.history.arrays import (
    FAILED,
    GROUP,
    NO_GROUP,
    NO_JOB,
    OUT_OF_MEMORY,
    OUTCOMES,
    RUN,
    HistoryArrays,
)
from ingest.history.features import FEATURE_COUNT, describe
from ingest.history.keys import (
    BY_STEM,
    BY_USER,
    FIELDS,
    KEY_COUNT,
    LIMIT,
    encode_jobs,
    encode_request,
    hash_keys,
)
from ingest.request import Request

_SITE_FIELDS = [keys.ACCOUNT, keys.PARTITION, keys.WORK_DIR, keys.CPUS, keys.NODES, keys.MEMORY]
_DEFAULTED = np.array([*_SITE_FIELDS, LIMIT])


class Described(NamedTuple):
    features: NDArray[np.float32]
    request: NDArray[np.float64]  # its FIELDS, with the gaps filled
    groups: NDArray[np.int32]


def attempts(jobs: pd.DataFrame) -> NDArray[np.uint64]:
    """What tells one attempt from every other, the same in every process."""
    hashes = pd.util.hash_pandas_object(jobs[["job_id", "submit"]], index=False, categorize=False)
    return np.asarray(hashes, np.uint64)


def cpu_efficiency(jobs: pd.DataFrame) -> pd.Series:
    """The share of its cores' time that each job spent computing."""
    core_s = jobs.elapsed_s * jobs.allocated_cpus.fillna(jobs.cpus)
    return (jobs.cpu_s / core_s.where(core_s > 0)).clip(0, 1)


class History:
    """Jobs are numbered as they are admitted. One is known only as its events are recorded.

    Args:
        keep_features: Keep each job's features as they were at submit, which training needs.
    """

    def __init__(self, jobs: pd.DataFrame, keep_features: bool = False) -> None:
        self.size = 0
        self._keep_features = keep_features
        self.never_recorded = np.array([*_SITE_FIELDS, keys.NAME, keys.STEM, keys.GPUS])
        self._group_of_hash = {0: NO_GROUP}
        self.arrays = HistoryArrays(
            requests=np.empty((0, len(FIELDS))),
            group_of=np.empty((0, KEY_COUNT), np.int32),
            ended_before=np.empty((0, KEY_COUNT), np.int32),
            runs=np.empty(0, RUN),
            groups=np.empty(0, GROUP),
            at_submit=np.empty((0, FEATURE_COUNT), np.float32),
            at_start=np.empty((0, FEATURE_COUNT), np.float32),
        )
        self.admit(jobs)

    def admit(self, jobs: pd.DataFrame) -> NDArray[np.int64]:
        """Give new jobs their numbers."""
        requests = encode_jobs(jobs)
        which, hashes = pd.factorize(hash_keys(requests).ravel())
        known = self._group_of_hash
        groups = np.array([known.setdefault(key, len(known)) for key in hashes.tolist()], np.int32)
        numbers = np.arange(self.size, self.size + len(jobs))
        self.size += len(jobs)
        self._make_room()
        self.arrays.groups["key_hash"][groups] = hashes
        self.arrays.requests[numbers] = requests
        self.arrays.group_of[numbers] = groups[which].reshape(-1, KEY_COUNT)
        self.arrays.runs["log_limit"][numbers] = np.log(requests[:, LIMIT])
        self.arrays.runs["attempt"][numbers] = attempts(jobs)
        unknown = self.never_recorded
        self.never_recorded = unknown[np.isnan(requests[:, unknown]).all(axis=0)]
        self._note_outcomes(jobs, numbers)
        return numbers

    def unrecorded_events(self, jobs: pd.DataFrame, numbers: NDArray[np.int64]) -> NDArray[np.void]:
        """What the rows say has happened that the history does not know yet, in order."""
        submit = jobs.submit.to_numpy()
        start = np.maximum(jobs.start.to_numpy(), submit)  # clocks disagree; causes come first
        began = np.fmax(start, submit)
        end = np.maximum(jobs.end.to_numpy(), began)
        start[end == start] = np.nan  # as Slurm 22.05 records a job cancelled in the queue
        runs = self.arrays.runs[numbers]
        is_open = np.isnan(runs["end"])
        self._note_outcomes(jobs[is_open], numbers[is_open])
        found = np.empty((3, len(jobs)), events.EVENT)
        found["moment"], found["job"] = (submit, start, end), numbers
        found["elapsed_s"] = jobs.elapsed_s.fillna(pd.Series(end - start, jobs.index))
        found["kind"][0], found["kind"][1] = events.SUBMIT, events.START
        found["kind"][2] = np.where(end > began, events.END, events.INSTANT_END)
        unknown = np.isnan([runs["submit"], runs["start"], runs["end"]])
        found = found[unknown & is_open & ~np.isnan(found["moment"])]
        return found[np.lexsort((found["kind"], found["moment"]))]

    def record(self, jobs: pd.DataFrame, until: float = np.inf) -> None:
        """Record what happened up to a moment in `jobs`, the table that made this history."""
        found = self.unrecorded_events(jobs, np.arange(len(jobs)))
        events.record_events(self.arrays, found[found["moment"] <= until])

    def describe(self, request: Request, now: float) -> Described:
        """A job that is being submitted. Changes nothing.

        What the request leaves to the site's defaults is taken from the user's last such job, and
        what no record has is ignored: either would hide the job's own history.
        """
        encoded = encode_request(request)
        groups = self._groups_of(encoded)
        last_jobs = self.arrays.groups["last_submitted"][groups[[BY_STEM, BY_USER]]]
        if (last_jobs != NO_JOB).any():
            asked = encoded[0, _DEFAULTED]
            usual = self.arrays.requests[last_jobs[last_jobs != NO_JOB][0], _DEFAULTED]
            encoded[0, _DEFAULTED] = np.where(np.isnan(asked), usual, asked)
            encoded[0, self.never_recorded] = np.nan
            if request.limit_s == np.inf:  # asked for, and so not left to a default
                encoded[0, LIMIT] = np.nan
            groups = self._groups_of(encoded)
        features = np.empty(FEATURE_COUNT, np.float32)
        describe(self.arrays, encoded[0], groups, 0, 0.0, float(now), features)
        return Described(features, encoded[0], groups)

    def last_ended(self, groups: NDArray[np.int32], key: int, count: int) -> list[int]:
        """The numbers of a group's jobs, last ended first."""
        found, job = list[int](), int(self.arrays.groups["last_ended"][groups[key]])
        while job != NO_JOB and len(found) < count:
            found.append(job)
            job = int(self.arrays.ended_before[job, key])
        return found

    def _groups_of(self, encoded: NDArray[np.float64]) -> NDArray[np.int32]:
        hashes = hash_keys(encoded)[0].tolist()
        return np.array([self._group_of_hash.get(key, NO_GROUP) for key in hashes], np.int32)

    def _note_outcomes(self, jobs: pd.DataFrame, numbers: NDArray[np.int64]) -> None:
        runs = self.arrays.runs
        which, states = pd.factorize(jobs.state, use_na_sentinel=False)
        outcomes = np.array([OUTCOMES.get(state, FAILED) for state in states], np.int8)[which]
        runs["outcome"][numbers] = outcomes
        runs["cpu_efficiency"][numbers] = cpu_efficiency(jobs)
        # A job killed for its memory needed more than it had. One that crashed shows nothing.
        granted = (jobs.mem_mb / jobs.nodes.fillna(1)).where(outcomes == OUT_OF_MEMORY)
        needed = np.fmax(jobs.peak_mem_mb.to_numpy(), granted.to_numpy())
        shown = (needed > 0) & (outcomes != FAILED)
        runs["log_memory"][numbers] = np.log(np.where(shown, needed, np.nan))

    def _make_room(self) -> None:
        blank_run, blank_group = np.zeros((), RUN), np.zeros((), GROUP)
        for moment in ("submit", "start", "end", "log_elapsed"):
            blank_run[moment] = np.nan
        for link in ("last_ended", "last_completed", "last_submitted", "before_burst"):
            blank_group[link] = NO_JOB
        old, kept = self.arrays, self.size if self._keep_features else 0
        self.arrays = HistoryArrays(
            requests=grown(old.requests, self.size),
            group_of=grown(old.group_of, self.size),
            ended_before=grown(old.ended_before, self.size),
            runs=grown(old.runs, self.size, blank_run),
            groups=grown(old.groups, len(self._group_of_hash), blank_group),
            at_submit=grown(old.at_submit, kept),
            at_start=grown(old.at_start, kept),
        )


def grown(array: NDArray, rows: int, blank: object = None) -> NDArray:
    """`array` with room for `rows`. Growing by a quarter keeps appends linear in all."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, len(array) * 5 // 4), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if blank is not None:
        larger[len(array) :] = blank
    return larger
