"""Owns the queue's arrays, and keeps them up with the jobs that a history has recorded."""

import copy
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ingest.history.arrays import NO_GROUP, HistoryArrays, grown
from ingest.history.keys import number_groups
from ingest.history.queue.arrays import COUNTS, GROUP, JOB, UNKNOWN_AT_FIRST, QueueArrays
from ingest.history.queue.events import RELEASE
from ingest.history.queue.features import LOOK, describe_waits, record_and_describe
from ingest.history.queue.keys import KEY_COUNT, LIMIT, SIZE, demands_of, hash_demands
from ingest.history.timeline import Times, in_order

_MOMENTS = ["release", "start", "end"]
_BLANK_JOB = np.zeros((), JOB)
_BLANK_JOB[["eligible", *_MOMENTS]] = np.nan
_BLANK_GROUP = np.zeros((), GROUP)
_BLANK_GROUP[list(UNKNOWN_AT_FIRST)] = np.nan
_NO_JOBS = np.empty(0, np.int64)
_NO_MOMENTS = np.empty(0)


class QueueHistory:
    """It numbers jobs as its `History` does, and catches up with that only when it is told to.

    So a caller that forecasts no waits, such as a replay, does not pay for it.
    """

    def __init__(self) -> None:
        self._size = 0
        self._group_of_hash = {0: NO_GROUP}
        self._was_contradicted = False
        self.out_of_line = _NO_JOBS  # these do not count as waiting, whatever their records say
        self.arrays = _blank_arrays(np.empty(0, JOB), 0)

    def note(
        self, numbers: NDArray[np.int64], requests: NDArray[np.float64], eligible: NDArray
    ) -> None:
        """Take what these jobs ask for, whether they are new or their records have changed."""
        demands = demands_of(requests)
        groups = number_groups(self._group_of_hash, hash_demands(demands))
        self._make_room(int(numbers.max(initial=-1)) + 1)
        jobs = self.arrays.jobs
        before = jobs[numbers]
        after = before.copy()
        _write_demands(demands, groups, after)
        has_changed = after[["size", "limit_s", "groups"]] != before[["size", "limit_s", "groups"]]
        self._was_contradicted |= bool((has_changed & ~np.isnan(before["release"])).any())
        after["eligible"] = eligible
        jobs[numbers] = after

    def times(self, history: HistoryArrays) -> Times:
        """Return when each recorded job was released, started and ended."""
        times = Times.of_runs(history.runs[: self._size])
        times = times.from_release(self.arrays.jobs["eligible"][: self._size])
        times.submit[self.out_of_line[np.isnan(times.start[self.out_of_line])]] = np.nan
        return times

    def catch_up(
        self,
        history: HistoryArrays,
        until: float,
        jobs: NDArray[np.int64] = _NO_JOBS,
        moments: NDArray[np.float64] = _NO_MOMENTS,
    ) -> NDArray[np.float32]:
        """Record all that the history knows up to `until`, which gives what a fresh load would.

        Returns the features of each of `jobs` as of its moment, which must be later than the
        `until` of the last call.
        """
        times = self.times(history)
        told = times.moments
        told[told > until] = np.nan
        recorded = np.column_stack([self.arrays.jobs[name][: self._size] for name in _MOMENTS])
        is_new = ~np.isnan(told) & np.isnan(recorded)
        latest = np.fmax.reduce(recorded, axis=None, initial=-np.inf)
        differs = (told != recorded) & ~np.isnan(recorded)
        if self._was_contradicted or differs.any() or (told[is_new] <= latest).any():
            self._forget_events()
            is_new = ~np.isnan(told)
        changed = np.flatnonzero(is_new.any(axis=1))
        their_times = Times(*(part[changed] for part in times))
        events = in_order(their_times.as_events(changed), is_new[changed])

        looks = np.empty(len(jobs), LOOK)
        looks["job"] = jobs
        looks["moment"] = moments
        looks["place"] = np.searchsorted(events["moment"], moments)
        # A job that is looked at as it is released sees those before it in that same second.
        places = np.empty(self._size, np.int32)
        releases = np.flatnonzero(events["kind"] == RELEASE)
        places[events["job"][releases]] = releases
        at_release = is_new[jobs, 0] & (times.submit[jobs] == moments)
        looks["place"][at_release] = places[jobs[at_release]]

        order = np.argsort(looks["place"], kind="stable")
        features = record_and_describe(self.arrays, events, history.requests, looks[order])
        return features[np.argsort(order)]

    def from_the_beginning(self) -> Self:
        """Return a copy that has recorded nothing, in which to look at earlier moments."""
        fresh = copy.copy(self)
        fresh._forget_events()
        return fresh

    def describe_requests(self, requests: NDArray[np.float64], now: float) -> NDArray[np.float32]:
        """Return the features of jobs that would be submitted now. Changes nothing."""
        demands = demands_of(requests)
        hashes = hash_demands(demands).ravel().tolist()
        # A key that no job has had yet gets the spare group at the end, which is empty.
        spare = len(self._group_of_hash)
        groups = np.array([self._group_of_hash.get(key, spare) for key in hashes], np.int32)
        jobs = np.full(len(requests), _BLANK_JOB)
        _write_demands(demands, groups, jobs)
        return describe_waits(self.arrays, jobs, requests, float(now))

    def describe_jobs(
        self, history: HistoryArrays, numbers: NDArray[np.int64], now: float
    ) -> NDArray[np.float32]:
        """Return the features of waiting jobs as of now. Changes nothing."""
        jobs = self.arrays.jobs[numbers]
        return describe_waits(self.arrays, jobs, history.requests[numbers], float(now))

    def _forget_events(self) -> None:
        jobs = self.arrays.jobs.copy()
        jobs[_MOMENTS] = np.nan
        self.arrays = _blank_arrays(jobs, len(self.arrays.groups))
        self._was_contradicted = False

    def _make_room(self, size: int) -> None:
        self._size = max(self._size, size)
        old = self.arrays
        self.arrays = old._replace(
            jobs=grown(old.jobs, self._size, _BLANK_JOB),
            groups=grown(old.groups, len(self._group_of_hash) + 1, _BLANK_GROUP),
            waiting=grown(old.waiting, self._size),
            running=grown(old.running, self._size),
        )


def _blank_arrays(jobs: NDArray[np.void], groups: int) -> QueueArrays:
    return QueueArrays(
        jobs=jobs,
        groups=np.full(groups, _BLANK_GROUP),
        waiting=np.empty(len(jobs), np.int32),
        running=np.empty(len(jobs), np.int32),
        counts=np.zeros(1, COUNTS),
    )


def _write_demands(
    demands: NDArray[np.float64], groups: NDArray[np.int32], jobs: NDArray[np.void]
) -> None:
    jobs["size"] = demands[:, SIZE]
    jobs["limit_s"] = demands[:, LIMIT]
    jobs["groups"] = groups.reshape(-1, KEY_COUNT)
