"""Answers `walltime jobs` in the answerer, from an index that the service makes at each poll."""

import math
import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from forecast import Forecast
from scheduler_ext.job_events import Event
from scheduler_ext.jobs.accounted import AccountedJob
from scheduler_ext.jobs.listing import JobReport, Listing, Source
from scheduler_ext.jobs.obstacles import Starts
from scheduler_ext.jobs.reporter import ForecastKey, Reporter
from scheduler_ext.jobs.selection import UserJobs
from scheduler_ext.journal.decisions import SUBMIT_LAG_S, logged_about
from scheduler_ext.journal.explanation import Explanation
from scheduler_ext.journal.log_file import open_read_only
from scheduler_ext.journal.marks import Marks
from scheduler_ext.journal.spool import StartForecast
from scheduler_ext.live_model import ModelSnapshot
from scheduler_ext.safety.guards import JobGuard
from scheduler_ext.slurm.arrays import family_of, first_task
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.state_folder import StateFolder

# The hook waits 20 ms, and three late answers in a row would silence it for every user.
FORECASTING_S = 0.005
_FORECASTING_AHEAD_S = 0.5  # in one poll; the users that are left wait for the next
_MOST_SORTED_ON_DEMAND = 200  # a user with more jobs would use up too much of the hook's deadline
_MOST_QUERY_STEPS = 30_000  # of SQLite's machine, which takes a few milliseconds for them
# A decision may say how long the job has waited that it had to yield to, which may be anyone's.
_ANOTHER_JOBS_WAIT = re.compile(r"(?<=job that has waited )\S+ h")


class Prepared(NamedTuple):
    """The forecasts of one user's running and ended lines."""

    basis: tuple | None  # they are made again when this changes; None until they are made
    forecasts: dict[ForecastKey, Forecast]


class JobLister:
    """Every user's jobs at one look at the queue. A question can reach only one user's.

    Args:
        queue: As it was at the moment `looked_at`.
        accounted: The store's recent jobs, by user and then by id.
    """

    def __init__(
        self,
        state: StateFolder,
        queue: Sequence[QueuedJob],
        looked_at: float,
        accounted: Mapping[str, Mapping[str, AccountedJob]],
    ) -> None:
        self._state = state
        self._looked_at = looked_at
        self._accounted = accounted
        self._queued = defaultdict[str, list[QueuedJob]](list)
        for job in queue:
            self._queued[job.user].append(job)
        sizes = {
            user: sum(map(_size, self._queued.get(user, ()))) + len(accounted.get(user, ()))
            for user in self._queued.keys() | accounted.keys()
        }
        self._users = list(sizes)
        self._prepared: Mapping[str, Prepared] = {}
        self._sorted = {
            user: self._sort(user) for user, size in sizes.items() if size > _MOST_SORTED_ON_DEMAND
        }
        self.busiest_user = max(sizes, key=sizes.__getitem__, default="")

    def forecast_ahead(
        self,
        prepared: dict[str, Prepared],
        revisions: Mapping[str, int],
        model: ModelSnapshot,
        guard: JobGuard,
        marks: Marks,
    ) -> None:
        """Make, in the service, the forecasts that would take too long in the answerer.

        Args:
            prepared: What earlier polls made, by user. It is brought up to date. A user who is
                served moves to its end, so those whom one poll leaves out come first in the next.
            revisions: Of the store, when it last had news of each user.
        """
        now = self._looked_at
        of_model = model.trained_at, model.withheld(now)
        bases = {}
        for user in () if model.unusable(now) else self._users:
            running = [(j.job_id, j.limit_s) for j in self._queued.get(user, ()) if j.running]
            bases[user] = of_model, revisions.get(user), hash(repr(running))
        for user in prepared.keys() - bases.keys():
            del prepared[user]
        for user, basis in bases.items():
            if user not in prepared or prepared[user].basis != basis:
                prepared[user] = Prepared(None, {})
        self._prepared = prepared
        due = [user for user, one in prepared.items() if one.basis is None]
        stop_at = time.monotonic() + _FORECASTING_AHEAD_S
        for user in due:
            del prepared[user]
            prepared[user] = Prepared(bases[user], {})
            reporter = self._reporter(user, now, model, guard, marks, deadline=math.inf)
            reporter.listing(user, self._jobs_of(user))
            if time.monotonic() >= stop_at:
                break

    def listing(
        self,
        user: str,
        job_id: str,
        now: float,
        model: ModelSnapshot,
        guard: JobGuard,
        marks: Marks,
    ) -> Listing:
        """Return the user's list of jobs, or only the job with this id if it is that user's."""
        reporter = self._reporter(user, now, model, guard, marks, time.monotonic() + FORECASTING_S)
        listing = reporter.listing(user, self._jobs_of(user), job_id)
        if why := model.withheld(now):
            listing.notes.append(f"no {'advice' if reporter.forecaster else 'forecasts'}: {why}")
        if job_id and listing.jobs:
            try:
                listing.events = self._events(user, job_id, listing.jobs)
            except sqlite3.Error, ValueError:
                listing.notes.append("the decision log is busy, or too long to search for this job")
        return listing

    def _reporter(
        self,
        user: str,
        now: float,
        model: ModelSnapshot,
        guard: JobGuard,
        marks: Marks,
        deadline: float,
    ) -> Reporter:
        prepared = self._prepared.get(user)
        return Reporter(
            source=Source.SERVICE,
            as_of=self._looked_at,
            now=now,
            forecaster=None if model.unusable(now) else model.forecaster,
            numbers=model.numbers,
            gives_advice=not model.withheld(now),
            guard=guard,
            marks=marks,
            deadline=deadline,
            made=prepared.forecasts if prepared else {},
        )

    def _jobs_of(self, user: str) -> UserJobs:
        return self._sorted.get(user) or self._sort(user)

    def _sort(self, user: str) -> UserJobs:
        return UserJobs(self._queued.get(user, ()), self._accounted.get(user, {}))

    def _events(self, user: str, job_id: str, reports: Sequence[JobReport]) -> list[Event]:
        """Gives up rather than wait for the log, or search it for long: slurmctld is waiting."""
        with closing(open_read_only(self._state, timeout_s=0)) as log:
            log.set_progress_handler(lambda: True, _MOST_QUERY_STEPS)
            answer, decisions = logged_about(job_id, lambda *query: log.execute(*query).fetchall())
        # Slurm uses ids again, so some of what is logged under this one may be of another's job.
        if answer and answer.request.user != user:
            answer = None
        since = answer.at if answer else min(job.submit or 0 for job in reports)
        until = max(job.end or self._looked_at for job in reports)
        own = [one for one in decisions if since - SUBMIT_LAG_S <= one.at <= until + SUBMIT_LAG_S]
        return [
            replace(event, details=[_ANOTHER_JOBS_WAIT.sub("long", line) for line in event.details])
            for event in Explanation(job_id, answer, own).events()
        ]


def starts_given(listing: Listing) -> tuple[StartForecast, ...]:
    """Return the start times in a listing. A wait that counts from a release names none."""
    return tuple(
        StartForecast(
            at=listing.now,
            family=family_of(job.job_id),
            job_id=first_task(job.job_id),
            submit=job.submit,
            typical_s=job.wait_typical_s,
            latest_s=job.wait_latest_s,
            was_given=True,
        )
        for job in listing.jobs
        if job.starts in (Starts.IN_TURN, Starts.AFTER_BEGIN)
        and job.submit is not None
        and job.wait_typical_s is not None
        and job.wait_latest_s is not None
    )


def _size(job: QueuedJob) -> int:
    """Each range in an array's id takes time to sort, as a job does. A step makes thousands."""
    return 1 + job.job_id.count(",")
