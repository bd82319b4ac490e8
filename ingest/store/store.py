"""One cluster's jobs in a database, which other clusters may share."""

import sys
from collections.abc import Collection
from dataclasses import asdict, dataclass
from typing import NamedTuple, get_type_hints

import numpy as np
import pandas as pd
import sqlalchemy as sa

from ingest.attempts import as_whole_runs, in_id_order
from ingest.errors import WalltimeError
from ingest.impossible_usage import without_impossible_usage
from ingest.jobs import job_table
from ingest.store import rows, schema, sweeps
from ingest.store.changes import Added, changes_from
from ingest.store.database import DamagedRowError, Database

_WRITE_JOBS = 100_000  # in one transaction
_READ_JOBS = 50_000  # in one transaction
_LOOKUPS = 900  # in one query; SQLite before 3.32, as on RHEL 8, takes 999 values
_JOB = schema.jobs.c


@dataclass(frozen=True, slots=True)
class Progress:
    """How far live accounting has been read. Each is a moment, or None before the first time."""

    swept_to: float | None = None  # the newest end that a full ingest has seen
    polled_to: float | None = None  # the newest end that any has seen
    read_at: float | None = None  # when accounting last answered, by this machine's clock


class _Cluster(NamedTuple):
    id: int = 0  # 0: not in the store yet
    name: str = ""
    jobs: int = 0
    revision: int = 0
    swept_to: float | None = None
    polled_to: float | None = None
    read_at: float | None = None


_CLUSTER_TYPES = tuple(get_type_hints(_Cluster).values())


class Store:
    """Safe to use from several threads and processes at once.

    Args:
        url: As SQLAlchemy takes it. The tables are made or upgraded when needed.
        cluster: Whose jobs to read, and to whom jobs without a cluster belong. It may be left out
            while the store holds only one.
    """

    def __init__(self, url: str, cluster: str | None = None) -> None:
        self._database = Database(url)
        self.cluster = cluster

    def add(self, jobs: pd.DataFrame) -> Added:
        """Store new attempts and complete known ones. Adding the same again changes nothing."""
        jobs = rows.storable(job_table(jobs))
        if jobs.job_id.isna().any() or jobs.submit.isna().any():
            raise WalltimeError("every job needs a job_id and a submit time to be stored")
        added = Added()
        for name, group in jobs.groupby("cluster", dropna=False):
            cluster = name[:255] if isinstance(name, str) else self.cluster
            for first in range(0, len(group), _WRITE_JOBS):
                added += self._write(group[first : first + _WRITE_JOBS], cluster)
        return added

    def jobs(
        self,
        since: float | None = None,
        newest: int | None = None,
        user: str | None = None,
        account: str | None = None,
        until: float | None = None,
        started: bool = False,
        names: Collection[str] | None = None,
    ) -> pd.DataFrame:
        """The jobs submitted from `since` to `until`; at most the `newest` of them.

        With `started`, those that have not started, or never did, are left out. With `names`, so
        are those whose name is none of them.
        """
        conditions: list[sa.ColumnElement[bool]] = []
        if started:
            conditions.append(_JOB.start.is_not(None))
        if names is not None:
            conditions.append(_JOB.name.in_(names))
        if since is not None and since > -np.inf:
            conditions.append(_JOB.submit >= float(since))
        if until is not None and until < np.inf:
            conditions.append(_JOB.submit <= float(until))
        for column, text in ((_JOB.user, user), (_JOB.account, account)):
            if text is not None:
                conditions.append(
                    column == text.encode(errors="replace").decode().replace("\0", "")
                )
        query = rows.SELECT_JOBS.where(*conditions)
        wanted = sys.maxsize if newest is None else int(newest)
        return as_whole_runs(in_id_order(self._read_newest(query, wanted)))

    def open_jobs(self) -> pd.DataFrame:
        """Those last seen waiting or running."""
        return self._read(rows.SELECT_JOBS.where(_JOB.end.is_(None)))

    def ran_since(self, moment: float, newest: int, after_revision: int = 0) -> pd.DataFrame:
        """The jobs that run, or that ended since a moment; at most the `newest` of each.

        Only those that were added or changed after a revision are returned.
        """
        changed = rows.SELECT_JOBS.limit(newest)
        # Given any bound on the revision, SQLite looks each job up through that index. For all
        # jobs, one sweep of the table is less work.
        if after_revision:
            changed = changed.where(_JOB.revision > after_revision)
        running = changed.where(_JOB.end.is_(None), _JOB.start.is_not(None))
        ended = changed.where(_JOB.end >= float(moment)).order_by(_JOB.end.desc())
        return as_whole_runs(job_table(pd.concat([self._read(running), self._read(ended)])))

    def outlines(self, since: float) -> pd.DataFrame:
        """The attempts submitted since a moment, with only the columns of `sweeps.OUTLINE`."""
        with self._database.reading() as connection:
            return sweeps.outlines(connection, _find(connection, self.cluster).id, since)

    def occupancy(self, since: float) -> pd.DataFrame:
        """When each run that lasted past a moment was eligible, started and ended, and its size."""
        with self._database.reading() as connection:
            return sweeps.occupancy(connection, _find(connection, self.cluster).id, since)

    def submitted_at(self, moments: np.ndarray, cluster: str | None = None) -> pd.DataFrame:
        """The attempts submitted at exactly these moments, on `cluster` or on our own."""
        with self._database.reading() as connection:
            return _submitted_at(connection, _find(connection, cluster or self.cluster), moments)

    def revision(self) -> int:
        """Grows with every change. Take it before reading, and pass it to `changed_since` later."""
        return self._state().revision

    def changed_since(self, revision: int) -> tuple[pd.DataFrame, int]:
        """The jobs added or changed after a revision, and the revision to ask from next time."""
        latest = self.revision()
        return self._read(
            rows.SELECT_JOBS.where(_JOB.revision.between(revision + 1, latest))
        ), latest

    def has_jobs(self) -> bool:
        """Of any cluster."""
        with self._database.reading() as connection:
            return bool(connection.scalar(sa.select(sa.func.max(schema.clusters.c.jobs))))

    def job_counts(self) -> dict[str, int]:
        """Of each cluster that has jobs, by its name, in the order that they came in."""
        with self._database.reading() as connection:
            found = connection.execute(sa.select(schema.clusters).order_by(schema.clusters.c.id))
            return {cluster.name: cluster.jobs for cluster in found if cluster.jobs}

    def count(self) -> int:
        return self._state().jobs

    def progress(self) -> Progress:
        state = self._state()
        return Progress(state.swept_to, state.polled_to, state.read_at)

    def save_progress(self, progress: Progress) -> None:
        with self._database.writing() as connection:
            _update(connection, _enrol(connection, self.cluster), **asdict(progress))

    def _state(self) -> _Cluster:
        with self._database.reading() as connection:
            return _find(connection, self.cluster)

    def _read(self, query: sa.Select) -> pd.DataFrame:
        with self._database.reading() as connection:
            cluster = _find(connection, self.cluster)
            jobs = rows.fetch(
                connection, [query.where(_JOB.cluster_id == cluster.id)], cluster.name
            )
        return without_impossible_usage(in_id_order(jobs))

    def _read_newest(self, query: sa.Select, wanted: int) -> pd.DataFrame:
        """Read a page at a time, newest first.

        With a rollback journal a writer waits for all readers, and new readers wait for that
        writer. So one long read would hold up everybody. A job's id and submit time never change,
        so a write between two pages makes us neither miss a job nor see it twice.
        """
        pages = []
        page_ends = set()
        with self._database.reading() as connection:
            cluster = _find(connection, self.cluster)
            query = query.where(_JOB.cluster_id == cluster.id)
            query = query.order_by(_JOB.submit.desc(), _JOB.job_id.desc(), _JOB.run.desc())
            unread = query
            while True:
                page = rows.fetch(connection, [unread.limit(min(wanted, _READ_JOBS))], cluster.name)
                pages.append(page)
                wanted -= len(page)
                if len(page) < _READ_JOBS or wanted == 0:
                    return pd.concat(pages, ignore_index=True)
                submit = float(page.submit.iloc[-1])
                job_id = page.job_id.iloc[-1]
                run = int(page.run.fillna(schema.FIRST_RUN).iloc[-1])
                if (submit, job_id, run) in page_ends:
                    raise DamagedRowError("its jobs are out of order")
                page_ends.add((submit, job_id, run))
                is_earlier_run = (_JOB.job_id == job_id) & (_JOB.run < run)
                is_older = (_JOB.submit < submit) | (_JOB.job_id < job_id) | is_earlier_run
                unread = query.where(_JOB.submit <= submit, is_older)

    def _write(self, jobs: pd.DataFrame, name: str | None) -> Added:
        with self._database.writing() as connection:
            cluster = _enrol(connection, name)
            # By submit time alone, which also brings in the other tasks of these jobs' arrays.
            known = _submitted_at(connection, cluster, jobs.submit.unique())
            stale, fresh, added = changes_from(known, jobs)
            if len(fresh) or len(stale):
                revision = cluster.revision + 1
                rows.delete(connection, stale, cluster.id)
                rows.insert(connection, fresh, cluster.id, revision)
                count = cluster.jobs + len(fresh) - len(stale)
                _update(connection, cluster, revision=revision, jobs=count)
        return added


def _submitted_at(
    connection: sa.Connection, cluster: _Cluster, moments: np.ndarray
) -> pd.DataFrame:
    of_cluster = _JOB.cluster_id == cluster.id
    newest = connection.scalar(sa.select(sa.func.max(_JOB.submit)).where(of_cluster))
    if not isinstance(newest, float | None):
        raise DamagedRowError("a job has a value of the wrong type")
    submits = [] if newest is None else moments[moments <= newest].tolist()
    lookups = [
        rows.SELECT_JOBS.where(of_cluster, _JOB.submit.in_(submits[first : first + _LOOKUPS]))
        for first in range(0, len(submits), _LOOKUPS)
    ]
    return rows.fetch(connection, lookups, cluster.name)


def _find(connection: sa.Connection, name: str | None) -> _Cluster:
    """A store's only cluster answers to no name; and while it has none itself, to any."""
    clusters = [_Cluster(*row) for row in connection.execute(sa.select(schema.clusters))]
    for cluster in clusters:
        if not all(map(isinstance, cluster, _CLUSTER_TYPES, strict=True)):
            raise DamagedRowError("a cluster has a value of the wrong type")
    if len(clusters) == 1 and not (name and clusters[0].name):
        return clusters[0]
    if clusters and not name:
        names = ", ".join(sorted(repr(cluster.name) for cluster in clusters))
        raise WalltimeError(
            f"the store holds the clusters {names}. Set `cluster` in walltime.toml, or pick one "
            "with --cluster-name NAME"
        )
    return next((cluster for cluster in clusters if cluster.name == name), _Cluster())


def _enrol(connection: sa.Connection, name: str | None) -> _Cluster:
    cluster = _find(connection, name)
    if not cluster.id:
        connection.execute(schema.clusters.insert().values(name=name or "", jobs=0, revision=0))
    elif name and not cluster.name:
        _update(connection, cluster, name=name)
    else:
        return cluster
    return _find(connection, name)


def _update(connection: sa.Connection, cluster: _Cluster, **values: object) -> None:
    connection.execute(schema.clusters.update().where(schema.clusters.c.id == cluster.id), values)
