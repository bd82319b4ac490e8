"""Reads a store of format 0001 as it stands, for a user who may not upgrade it."""

import sqlalchemy as sa
from sqlalchemy.sql.util import ClauseAdapter

from ingest.store import schema

VERSION = "0001"
# What stands in for each column that the format lacks.
_STAND_INS: dict[str, sa.ColumnElement] = {
    "peak_gpu_utilisation": sa.literal_column("gpu_utilisation"),
    "run": sa.literal_column("0"),
    "window_end": sa.null(),
}


def is_in_use(connection: sa.Connection) -> bool:
    """The columns tell, since MariaDB may have been interrupted before it noted a new format."""
    with connection.exec_driver_sql(f"SELECT * FROM {schema.jobs.name} LIMIT 0") as result:
        return "gpu_utilisation" in list(result.keys())


def adapted(query: sa.Select) -> sa.Select:
    """A query of today's jobs table, made to give the same from that of format 0001."""
    columns = (_STAND_INS.get(name, column).label(name) for name, column in schema.jobs.c.items())
    as_today = sa.select(*columns).select_from(schema.jobs).subquery()
    return ClauseAdapter(as_today, adapt_on_names=True).traverse(query)
