"""Clusters and their jobs. MariaDB cannot undo a half-made table, so each step can be repeated."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_NUMBERS = (
    "submit", "eligible", "start", "end", "elapsed_s", "limit_s", "cpus", "nodes", "gpus", "mem_mb",
    "array_size", "array_throttle", "allocated_cpus", "cpu_s", "peak_mem_mb", "gpu_utilisation",
    "energy_j",
)  # fmt: skip
# MariaDB would otherwise take the users Ann and ann for one.
_OPTIONS: dict[str, Any] = {
    "if_not_exists": True,
    "mysql_collate": "utf8mb4_bin",
    "mariadb_collate": "utf8mb4_bin",
}


def upgrade() -> None:
    op.create_table(
        "walltime_clusters",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("name", sa.String(255), nullable=False, unique=True),
        sa.Column("jobs", sa.BigInteger, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Double) for name in ("swept_to", "polled_to", "read_at")),
        **_OPTIONS,
    )
    op.create_table(
        "walltime_jobs",
        sa.Column("cluster_id", sa.Integer),
        sa.Column("revision", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.String(64)) for name in ("job_id", "state")),
        *(sa.Column(name, sa.String(255)) for name in ("user", "account", "qos")),
        *(sa.Column(name, sa.Text) for name in ("partition", "name", "work_dir", "comment")),
        *(sa.Column(name, sa.Double) for name in _NUMBERS),
        sa.PrimaryKeyConstraint("cluster_id", "submit", "job_id"),
        sqlite_with_rowid=False,
        **_OPTIONS,
    )
    is_open = sa.column("end").is_(None)
    for name, columns, where in (
        ("by_user", ["user", "submit"], None),
        ("by_account", ["account", "submit"], None),
        ("by_revision", ["revision"], None),
        ("open", ["end"], is_open),
    ):
        op.create_index(
            f"walltime_jobs_{name}",
            "walltime_jobs",
            ["cluster_id", *columns],
            if_not_exists=True,
            sqlite_where=where,
            postgresql_where=where,
        )
