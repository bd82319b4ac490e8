"""The store's tables, as the newest migration leaves them."""

import sqlalchemy as sa

from ingest.jobs import NUMBER_COLUMNS

VERSION = "0002"
VERSION_TABLE = "walltime_version"
# In characters. Longer text is cut, so that every database holds the same.
TEXT_LIMITS = {
    "job_id": 64, "user": 255, "account": 255, "partition": 1000, "qos": 255, "name": 4096,
    "work_dir": 4096, "comment": 4096, "state": 64,
}  # fmt: skip
UNLIMITED = -1.0  # as limit_s, since MariaDB has no infinity
FIRST_RUN = 0  # as run, since a key cannot be NULL

metadata = sa.MetaData()
clusters = sa.Table(
    "walltime_clusters",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("name", sa.String(255), nullable=False, unique=True),  # empty until a record names it
    sa.Column("jobs", sa.BigInteger, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("swept_to", sa.Double),
    sa.Column("polled_to", sa.Double),
    sa.Column("read_at", sa.Double),
)
jobs = sa.Table(
    "walltime_jobs",
    metadata,
    sa.Column("cluster_id", sa.Integer),
    sa.Column("revision", sa.BigInteger, nullable=False),
    *(
        sa.Column(name, sa.String(limit) if limit <= 255 else sa.Text)
        for name, limit in TEXT_LIMITS.items()
    ),
    *(
        sa.Column(name, sa.Integer, nullable=False, server_default=str(FIRST_RUN))
        if name == "run"
        else sa.Column(name, sa.Double)
        for name in NUMBER_COLUMNS
    ),
    # Rows lie in this order, so new jobs are appended and a window of time is one sweep.
    sa.PrimaryKeyConstraint("cluster_id", "submit", "job_id", "run"),
    sa.Index("walltime_jobs_by_user", "cluster_id", "user", "submit"),
    sa.Index("walltime_jobs_by_account", "cluster_id", "account", "submit"),
    sa.Index("walltime_jobs_by_revision", "cluster_id", "revision"),
    sa.Index("walltime_jobs_open", "cluster_id", "end"),
)
