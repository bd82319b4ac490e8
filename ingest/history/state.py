"""Owns the history's arrays: admits jobs, and turns job table rows into events."""

import math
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
    grown,
)
from ingest.history.features import FEATURE_COUNT, describe
from ingest.history.keys import (
    BY_KIND,
    BY_STEM,
    BY_USER,
    FIELDS,
    KEY_COUNT,
    LIMIT,
    encode_jobs,
    encode_request,
    hash_keys,
)
from ingest.history.queue.state import QueueHistory
from ingest.history.real_runs import usual_limit_s
from ingest.history.timeline import Times, in_order
from ingest.request import Request

_SITE_FIELDS = [
    keys.ACCOUNT, keys.PARTITION, keys.QOS, keys.WORK_DIR, keys.CPUS, keys.NODES, keys.MEMORY,
]  # fmt: skip
_LENDERS = [BY_STEM, BY_USER]  # whose last job fills a request's gaps

_OF_EVENTS = ["submit", "start", "end", "log_elapsed"]
_BLANK_RUN = np.zeros((), RUN)
_BLANK_RUN[_OF_EVENTS] = np.nan
_BLANK_GROUP = np.zeros((), GROUP)
_BLANK_GROUP[["last_ended", "last_completed", "last_submitted", "before_burst"]] = NO_JOB


class Described(NamedTuple):
    features: NDArray[np.float32]
    request: NDArray[np.float64]  # its FIELDS, with the gaps filled
    groups: NDArray[np.int32]


def attempts(jobs: pd.DataFrame) -> NDArray[np.uint64]:
    """What tells one attempt from every other, the same in every process."""
    hashes = pd.util.hash_pandas_object(jobs[["job_id", "submit"]], index=False, categorize=False)
    return np.asarray(hashes, np.uint64) + jobs.run.fillna(0).to_numpy(np.uint64)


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
        self.queue = QueueHistory()
        self.admit(jobs)

    def admit(self, jobs: pd.DataFrame) -> NDArray[np.int64]:
        """Give new jobs their numbers."""
        numbers = np.arange(self.size, self.size + len(jobs))
        self.size += len(jobs)
        self._note_requests(jobs, numbers)
        self._note_outcomes(jobs, numbers)
        self.arrays.runs["attempt"][numbers] = attempts(jobs)
        return numbers

    def revise(self, jobs: pd.DataFrame, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """Take newer rows of admitted jobs. Returns those that contradict what was recorded."""
        requests = self.arrays.requests[numbers]
        runs = self.arrays.runs[numbers]
        self._note_requests(jobs, numbers)
        self._note_outcomes(jobs, numbers)
        revised = ~np.isclose(requests, self.arrays.requests[numbers], 0, 0, True).all(axis=1)
        recorded = Times.of_runs(runs)
        told = Times.of_jobs(jobs)
        revised |= ((recorded.moments != told.moments) & ~np.isnan(recorded.moments)).any(axis=1)
        other_start = np.isnan(recorded.start) != np.isnan(told.start)
        other_elapsed = np.abs(recorded.elapsed_s / np.maximum(told.elapsed_s, 1) - 1) > 1e-5
        other_outcome = runs["outcome"] != self.arrays.runs["outcome"][numbers]
        revised |= ~np.isnan(recorded.end) & (other_start | other_elapsed | other_outcome)
        return numbers[revised]

    def unrecorded_events(self, jobs: pd.DataFrame, numbers: NDArray[np.int64]) -> NDArray[np.void]:
        """What the rows say has happened that the history does not know yet, in order."""
        unknown = np.isnan(Times.of_runs(self.arrays.runs[numbers]).moments)
        return in_order(Times.of_jobs(jobs).as_events(numbers), unknown)

    def events_to_record(
        self, jobs: pd.DataFrame, numbers: NDArray[np.int64], from_scratch: bool
    ) -> NDArray[np.void]:
        """The events that bring the history to where a fresh load would be.

        If the rows tell of something that belongs before what has been recorded, the history
        forgets every event, and all are returned to be recorded again.
        """
        news = self.unrecorded_events(jobs, numbers)
        recorded = Times.of_runs(self.arrays.runs[: self.size])
        latest = np.fmax.reduce(recorded.moments, axis=None, initial=-np.inf)
        if not from_scratch and news["moment"].min(initial=np.inf) > latest:
            return news
        everything = recorded.as_events(np.arange(self.size))
        everything[numbers] = Times.of_jobs(jobs).as_events(numbers)
        self._forget_events()
        return in_order(everything)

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
        last_of_script, last_of_user = self.arrays.groups["last_submitted"][groups[_LENDERS]]
        last = last_of_user if last_of_script == NO_JOB else last_of_script
        if last != NO_JOB:
            asked = encoded[0, _SITE_FIELDS]
            usual = self.arrays.requests[last, _SITE_FIELDS]
            encoded[0, _SITE_FIELDS] = np.where(np.isnan(asked), usual, asked)
            encoded[0, self.never_recorded] = np.nan
            groups = self._groups_of(encoded)
        if last_of_script != NO_JOB and math.isnan(request.limit_s):
            encoded[0, LIMIT] = usual_limit_s(self.arrays, groups[BY_KIND], last_of_script)
            groups = self._groups_of(encoded)
        kind = self.arrays.groups[groups[BY_KIND]]
        open_siblings = int(kind["waiting"] + kind["running"])
        features = np.empty(FEATURE_COUNT, np.float32)
        describe(self.arrays, encoded[0], groups, open_siblings, 0.0, float(now), features)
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

    def _note_requests(self, jobs: pd.DataFrame, numbers: NDArray[np.int64]) -> None:
        requests = encode_jobs(jobs)
        hashes = hash_keys(requests)
        groups = keys.number_groups(self._group_of_hash, hashes)
        self._make_room()
        self.arrays.groups["key_hash"][groups] = hashes
        self.arrays.requests[numbers] = requests
        self.arrays.group_of[numbers] = groups
        self.arrays.runs["log_limit"][numbers] = np.log(requests[:, LIMIT])
        hints = requests[:, keys.SIZE_HINT]
        self.arrays.runs["log_size"][numbers] = np.log(np.where(hints > 0, hints, np.nan))
        self.arrays.runs["script"][numbers] = self.arrays.group_of[numbers, BY_STEM]
        self.queue.note(numbers, requests, jobs.eligible.to_numpy())
        unknown = self.never_recorded
        self.never_recorded = unknown[np.isnan(requests[:, unknown]).all(axis=0)]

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

    def _forget_events(self) -> None:
        for field in _OF_EVENTS:
            self.arrays.runs[field] = np.nan
        hashes = self.arrays.groups["key_hash"].copy()
        self.arrays.groups[:] = _BLANK_GROUP
        self.arrays.groups["key_hash"] = hashes

    def _make_room(self) -> None:
        old = self.arrays
        kept = self.size if self._keep_features else 0
        self.arrays = HistoryArrays(
            requests=grown(old.requests, self.size),
            group_of=grown(old.group_of, self.size),
            ended_before=grown(old.ended_before, self.size),
            runs=grown(old.runs, self.size, _BLANK_RUN),
            groups=grown(old.groups, len(self._group_of_hash), _BLANK_GROUP),
            at_submit=grown(old.at_submit, kept),
            at_start=grown(old.at_start, kept),
        )
