"""Reads a few columns of very many jobs, several times faster than whole rows can be read."""

import numpy as np
import pandas as pd
import sqlalchemy as sa

from ingest.store import rows, schema

OUTLINE = (
    "job_id", "user", "name", "work_dir", "comment", "state", "submit", "start", "end",
    "elapsed_s", "limit_s", "cpus", "nodes", "gpus",
)  # fmt: skip
_PAGE_JOBS = 50_000  # a writer waits for a reader, so no read may be long
_JOB = schema.jobs.c


def outlines(connection: sa.Connection, cluster_id: int, since: float) -> pd.DataFrame:
    query = sa.select(*(_JOB[name] for name in OUTLINE))
    jobs = _sweep(connection, cluster_id, query, since)
    return jobs.assign(limit_s=jobs.limit_s.replace(schema.UNLIMITED, np.inf))


def occupancy(connection: sa.Connection, cluster_id: int, since: float) -> pd.DataFrame:
    has_lasted = sa.func.coalesce(_JOB.end, float(since)) >= float(since)
    query = sa.select(
        sa.func.coalesce(_JOB.eligible, _JOB.submit).label("eligible"),
        _JOB.start,
        _JOB.end,
        sa.func.coalesce(_JOB.allocated_cpus, _JOB.cpus).label("cpus"),
        _JOB.nodes,
    )
    return _sweep(connection, cluster_id, query.where(_JOB.start.is_not(None), has_lasted), 0)


def _sweep(
    connection: sa.Connection, cluster_id: int, query: sa.Select, since: float
) -> pd.DataFrame:
    """Run the query on the jobs submitted since a moment, a span of submit times at a time."""
    of_cluster = _JOB.cluster_id == cluster_id
    submits = sa.select(_JOB.submit).where(of_cluster).order_by(_JOB.submit)
    pages = []
    first: float | None = float(since)
    while first is not None:
        later = submits.where(_JOB.submit > first)
        next_first = connection.scalar(later.offset(_PAGE_JOBS).limit(1))
        page = query.where(of_cluster, _JOB.submit >= first)
        if next_first is not None:
            page = page.where(_JOB.submit < next_first)
        pages.append(rows.fetch_columns(connection, page))
        first = next_first
    return pd.concat(pages, ignore_index=True)
