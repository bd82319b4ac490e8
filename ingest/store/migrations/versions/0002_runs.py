"""Adds `run` and `window_end` to the jobs, and names GPU utilisation as the peak that it is.

An interruption leaves the jobs' table as it was or as it should be. SQLite and PostgreSQL undo the
whole transaction. MariaDB cannot, so there the change is a single statement.
"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_KEY = "cluster_id, submit, job_id, run"


def upgrade() -> None:
    connection = op.get_bind()
    if any(column["name"] == "run" for column in _columns(connection)):
        return  # MariaDB was interrupted after the change, but before it noted the new format.
    double = sa.Double().compile(connection.dialect)
    new_columns = ["run INTEGER NOT NULL DEFAULT 0", f"window_end {double}"]
    additions = ", ".join(f"ADD COLUMN {column}" for column in new_columns)
    if connection.dialect.name == "sqlite":
        _copy_to_new_table(connection, new_columns)
    elif connection.dialect.name == "postgresql":
        key_name = sa.inspect(connection).get_pk_constraint("walltime_jobs")["name"]
        op.drop_constraint(str(key_name), "walltime_jobs")
        op.alter_column("walltime_jobs", "gpu_utilisation", new_column_name="peak_gpu_utilisation")
        op.execute(f"ALTER TABLE walltime_jobs {additions}, ADD PRIMARY KEY ({_KEY})")
    else:
        op.execute(
            f"ALTER TABLE walltime_jobs {additions}, DROP PRIMARY KEY, ADD PRIMARY KEY ({_KEY}), "
            "CHANGE gpu_utilisation peak_gpu_utilisation DOUBLE"
        )


def _columns(connection: sa.Connection) -> list[sa.engine.interfaces.ReflectedColumn]:
    return sa.inspect(connection).get_columns("walltime_jobs")


def _copy_to_new_table(connection: sa.Connection, new_columns: list[str]) -> None:
    """SQLite cannot change a table's primary key."""
    names = []
    definitions = []
    for column in _columns(connection):
        name = column["name"].replace("gpu_utilisation", "peak_gpu_utilisation")
        constraint = "" if column["nullable"] else " NOT NULL"
        names.append(f'"{name}"')
        definitions.append(f'"{name}" {column["type"]}{constraint}')
    definitions += [*new_columns, f"PRIMARY KEY ({_KEY})"]
    indexes = connection.exec_driver_sql(
        "SELECT sql FROM sqlite_master "
        "WHERE type = 'index' AND tbl_name = 'walltime_jobs' AND sql IS NOT NULL"
    )
    for statement in (
        f"CREATE TABLE walltime_jobs_0002 ({', '.join(definitions)}) WITHOUT ROWID",
        f"INSERT INTO walltime_jobs_0002 ({', '.join(names)}) SELECT * FROM walltime_jobs",
        "DROP TABLE walltime_jobs",
        "ALTER TABLE walltime_jobs_0002 RENAME TO walltime_jobs",
        *indexes.scalars().all(),
    ):
        connection.exec_driver_sql(statement)
