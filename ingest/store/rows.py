"""Moves job table rows to and from the database in bulk, without an object for each row."""

import sqlite3

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from ingest.jobs import NUMBER_COLUMNS
from ingest.store import first_format, schema
from ingest.store.database import DamagedRowError

_TEXTS = tuple(schema.TEXT_LIMITS)
_STORED = (*_TEXTS, *NUMBER_COLUMNS)
_FETCH_ROWS = 2000
SELECT_JOBS = sa.select(*(schema.jobs.c[name] for name in _STORED))


def storable(jobs: pd.DataFrame) -> pd.DataFrame:
    """The jobs as they will read back. PostgreSQL refuses NUL in text."""
    texts = {}
    for name, limit in schema.TEXT_LIMITS.items():
        text = pa.array(jobs[name])
        if pc.any(pc.greater(pc.binary_length(text), limit)).as_py():
            text = pc.utf8_slice_codeunits(text, 0, limit)
        texts[name] = pd.array(pc.replace_substring(text, "\0", ""), dtype="str")
    return jobs.assign(**texts)


def fetch(connection: sa.Connection, queries: list[sa.Select], cluster: str) -> pd.DataFrame:
    """The rows of queries that extend SELECT_JOBS, with the job table's columns."""
    texts: list[list[pa.Array]] = [[] for _ in _TEXTS]
    chunks = [np.empty((len(NUMBER_COLUMNS), 0))]
    if queries and first_format.is_in_use(connection):
        queries = list(map(first_format.adapted, queries))
    for query in queries:
        with connection.execute(query) as result:
            while rows := result.cursor.fetchmany(_FETCH_ROWS):
                columns = np.array(rows, object).T
                try:
                    for collected, column in zip(texts, columns, strict=False):
                        collected.append(pa.array(column, pa.large_string()))
                    chunks.append(columns[len(_TEXTS) :].astype(np.float64))
                except TypeError, ValueError:
                    raise DamagedRowError("a job has a value of the wrong type") from None
    numbers = dict(zip(NUMBER_COLUMNS, np.concatenate(chunks, axis=1), strict=True))
    numbers["limit_s"][numbers["limit_s"] == schema.UNLIMITED] = np.inf
    numbers["run"][numbers["run"] == schema.FIRST_RUN] = np.nan
    named = {
        "cluster": pa.repeat(pa.scalar(cluster or None, pa.large_string()), len(numbers["end"]))
    }
    for name, collected in zip(_TEXTS, texts, strict=True):
        named[name] = pa.chunked_array(collected, pa.large_string()).combine_chunks()
    if named["job_id"].null_count or not np.isfinite(numbers["submit"]).all():
        raise DamagedRowError("a job has no id or no submit time")
    strings = {name: pd.array(text, dtype="str") for name, text in named.items()}
    return pd.DataFrame(strings | numbers, copy=False)


def fetch_columns(connection: sa.Connection, query: sa.Select) -> pd.DataFrame:
    """The rows of a query for a few columns, as they are stored."""
    types = {
        column.name: pa.large_string() if column.name in _TEXTS else pa.float64()
        for column in query.selected_columns
    }
    if first_format.is_in_use(connection):
        query = first_format.adapted(query)
    with connection.execute(query) as result:
        found = result.cursor.fetchall()
    try:
        records = pa.array(found, pa.struct(types))
    except TypeError, ValueError:
        raise DamagedRowError("a job has a value of the wrong type") from None
    return pa.Table.from_struct_array(records).to_pandas()


def insert(connection: sa.Connection, jobs: pd.DataFrame, cluster_id: int, revision: int) -> None:
    jobs = jobs.assign(
        limit_s=jobs.limit_s.replace(np.inf, schema.UNLIMITED),
        run=jobs.run.fillna(schema.FIRST_RUN),
    )
    driver = connection.connection.driver_connection
    cells = np.empty((len(jobs), 2 + len(_STORED)), object)
    cells[:, :2] = cluster_id, revision
    for place, name in enumerate(_TEXTS, start=2):
        which, texts = pd.factorize(jobs[name])
        cells[:, place] = np.array([*texts.tolist(), None], object)[which]
    numbers, together = jobs[list(NUMBER_COLUMNS)].to_numpy(), 1
    if isinstance(driver, sqlite3.Connection):
        # Long statements let another thread read on meanwhile. SQLite takes NaN as NULL.
        most_values = min(driver.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER), 30_000)
        cells[:, -len(NUMBER_COLUMNS) :], together = numbers, most_values // cells.shape[1]
    else:
        cells[:, -len(NUMBER_COLUMNS) :] = np.where(np.isnan(numbers), np.array(None), numbers)
    head, row = str(schema.jobs.insert().compile(connection)).split(" VALUES ")
    whole = len(cells) - len(cells) % together
    for part, count in ((cells[:whole], together), (cells[whole:], 1)):
        if values := list(map(tuple, part.reshape(-1, count * cells.shape[1]).tolist())):
            connection.exec_driver_sql(f"{head} VALUES {','.join([row] * count)}", values)


def delete(connection: sa.Connection, jobs: pd.DataFrame, cluster_id: int) -> None:
    if len(jobs):
        key = (column == sa.bindparam(column.name) for column in schema.jobs.primary_key)
        keys = jobs[["submit", "job_id"]].assign(run=jobs.run.fillna(schema.FIRST_RUN).astype(int))
        rows = [(cluster_id, *values) for values in keys.itertuples(index=False, name=None)]
        connection.exec_driver_sql(str(schema.jobs.delete().where(*key).compile(connection)), rows)
