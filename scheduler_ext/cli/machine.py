"""The options that say which jobs to replay, and on what cluster."""

import shutil
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast

import typer

import ingest
import policies
from scheduler_ext.cli.options import LARGEST_COUNT
from scheduler_ext.state import State

STORED_JOBS = 400_000  # how many of the store's newest jobs are read unless --newest says
SoftLimits = StrEnum("SoftLimits", ["off", "waiting", "running"])

SizeOption = Annotated[
    int | None,
    typer.Option(
        min=1, max=10**9, metavar="N", help="One pool of N CPUs (nodes, if the log counts no CPUs)."
    ),
]
ClusterOption = Annotated[
    str | None,
    typer.Option(
        "--cluster",
        metavar="live|FILE",
        help="The running Slurm, or a cluster file. Default: the running Slurm for the store's "
        "jobs, else a cluster that is fitted to the jobs. "
        "To pick jobs, see --cluster-name.",
    ),
]
SoftLimitsOption = Annotated[
    SoftLimits | None,
    typer.Option(
        case_sensitive=False,
        help="Which jobs Slurm plans by their soft limit: off, waiting (23.11 on), or running "
        "ones too (25.05.4 on). Default: as the cluster does.",
    ),
]
NewestOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        max=LARGEST_COUNT,
        metavar="N",
        help=f"Only the newest N jobs. Of the store: {STORED_JOBS:,}.",
    ),
]


def cluster_of(
    name: str | None,
    size: int | None,
    file: Path | None,
    state: State,
    soft_limits: SoftLimits | None = None,
) -> policies.Cluster | policies.ToFit:
    """Return the cluster that the options describe, or else what is known of the one to fit."""
    if name and size:
        raise typer.BadParameter("give --size or --cluster, not both")
    changes = {"soft_limits": soft_limits.value} if soft_limits else {}
    if size:
        return policies.Cluster(size=size).model_copy(update=changes)
    if name and name.lower() != "live":
        if not Path(name).exists():
            raise ingest.WalltimeError(
                f"cannot read {name}: there is no such cluster file. To pick a cluster's jobs by "
                "its name, use --cluster-name"
            )
        return policies.Cluster.load(Path(name)).model_copy(update=changes)
    return to_fit(bool(name), file, state, soft_limits)


def to_fit(
    wants_live: bool, file: Path | None, state: State, soft_limits: SoftLimits | None = None
) -> policies.ToFit:
    """The store's jobs go with the running Slurm unasked, if it is their cluster's."""
    from scheduler_ext.live_cluster import read_cluster

    live = None
    if wants_live:
        live = read_cluster()
    elif not file and shutil.which("scontrol") and not state.is_of_another_cluster():
        try:
            live = read_cluster()
        except ingest.WalltimeError as error:
            message = f"Cannot read the running cluster ({error}); going by the jobs alone."
            typer.echo(message, err=True)
    return policies.ToFit(live, cast("Any", soft_limits and soft_limits.value))
