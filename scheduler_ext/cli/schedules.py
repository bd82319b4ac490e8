"""Commands that replay and tune the schedule."""

import shutil
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

import ingest
import policies
from scheduler_ext.cli.files import check_output, jobs_of, state_for, write_policy, write_table
from scheduler_ext.cli.options import (
    LARGEST_COUNT,
    ColumnsOption,
    DelimiterOption,
    JsonOption,
    NightlyOption,
    StateOption,
    TimezoneOption,
    TraceArgument,
    reading_hints,
    refuse_nan,
)
from scheduler_ext.cli.terminal import progress_bar
from scheduler_ext.state import State

if TYPE_CHECKING:
    import pandas as pd

    from policies.replay.cluster import Scheduler
    from policies.tuning.results import Objective

commands = typer.Typer()

STORED_JOBS = 400_000  # how many of the store's newest jobs are read unless --newest says
SchedulerName = StrEnum("SchedulerName", ["slurm", "easy"])
SoftLimits = StrEnum("SoftLimits", ["off", "waiting", "running"])
OBJECTIVES = {
    "slowdown": "slowdown",
    "mean-wait": "mean_wait_h",
    "p99-wait": "p99_wait_h",
    "longest-wait": "max_wait_h",
    "area-wait": "area_wait_h",
}
ObjectiveName = StrEnum("ObjectiveName", list(OBJECTIVES))  # type: ignore[misc]

SchedulerOption = Annotated[
    SchedulerName,
    typer.Option(case_sensitive=False, help="easy: textbook EASY backfilling, as in papers."),
]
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
        "jobs, else a pool as large as the most that was in use at once. "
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


@commands.command()
def replay(
    file: TraceArgument = None,
    policy: Annotated[
        str | None, typer.Option(metavar="off|default|FILE", help="Default: the site's policy.")
    ] = None,
    scheduler: SchedulerOption = SchedulerName.slurm,
    size: SizeOption = None,
    cluster: ClusterOption = None,
    soft_limits: SoftLimitsOption = None,
    schedule: Annotated[
        Path | None,
        typer.Option(metavar="OUT.csv", dir_okay=False, help="Write each job's job_id and wait_s."),
    ] = None,
    shakes: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=100,
            metavar="N",
            help="Average over N more replays with submit times moved by seconds. "
            "Default: 4, or 0 with --schedule.",
        ),
    ] = None,
    newest: NewestOption = None,
    nightly: NightlyOption = False,
    columns: ColumnsOption = None,
    delimiter: DelimiterOption = None,
    timezone: TimezoneOption = None,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """Re-run the schedule with and without the policy, and compare."""
    from policies.replay.comparison import SHAKES
    from scheduler_ext.cli import schedule_text

    hints = reading_hints(file, columns, delimiter, timezone)
    state = state_for(file)
    check_output(schedule, file)
    machine = cluster_of(cluster, size, file, state)
    rules = None if (policy or "").lower() == "off" else _policy(policy, state)
    jobs = jobs_of(file, hints, state, max(newest or 0, STORED_JOBS))
    with progress_bar("Replaying") as progress:
        comparison = policies.compare(
            jobs,
            _with_soft_limits(machine, soft_limits, jobs),
            rules,
            state.settings,
            scheduler=cast("Scheduler", scheduler.value),
            shakes=(0 if schedule else SHAKES) if shakes is None else shakes,
            refit_days=1 if nightly else 7,
            newest=newest,
            progress=progress,
        )
    if schedule:
        write_table(comparison.waits, schedule)
    (schedule_text.print_json if as_json else schedule_text.print_comparison)(comparison)


@commands.command()
def tune(
    file: TraceArgument = None,
    output: Annotated[
        Path, typer.Option(metavar="OUT.toml", dir_okay=False, help="Where the chosen policy goes.")
    ] = Path("tuned-policy.toml"),
    policy: Annotated[
        str | None,
        typer.Option(metavar="default|FILE", help="The one to beat. Default: the site's."),
    ] = None,
    objective: Annotated[
        ObjectiveName, typer.Option(case_sensitive=False, help="What to make small.")
    ] = ObjectiveName.slowdown,  # type: ignore[attr-defined]
    p99_limit: Annotated[
        float,
        typer.Option(
            min=0.01,
            max=1000,
            callback=refuse_nan,
            help="Most p99 wait, as a multiple of that without us.",
        ),
    ] = 1.25,
    longest_limit: Annotated[
        float,
        typer.Option(
            min=0.01, max=1000, callback=refuse_nan, help="The same for the longest wait."
        ),
    ] = 1.4,
    area_limit: Annotated[
        float,
        typer.Option(
            min=0.01, max=1000, callback=refuse_nan, help="The same for the area-weighted wait."
        ),
    ] = 1.4,
    trials: Annotated[
        int, typer.Option(min=1, max=LARGEST_COUNT, help="In all, those of earlier runs included.")
    ] = 50,
    shakes: Annotated[int, typer.Option(min=1, max=100, help="Shaken replays in a trial.")] = 3,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=1000, help="Trials at a time. Default: one a core, up to 8."),
    ] = None,
    on_slurm: Annotated[
        bool, typer.Option("--on-slurm", help="Run the trials as Slurm jobs.")
    ] = False,
    sbatch: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="For those jobs, as partition=short. May repeat."),
    ] = None,
    work_dir: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", file_okay=False, help="Keeps the trials. Default: in the state folder."
        ),
    ] = None,
    scheduler: SchedulerOption = SchedulerName.slurm,
    size: SizeOption = None,
    cluster: ClusterOption = None,
    soft_limits: SoftLimitsOption = None,
    newest: NewestOption = None,
    columns: ColumnsOption = None,
    delimiter: DelimiterOption = None,
    timezone: TimezoneOption = None,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """Search for a better policy by replay, and write the chosen one. Run it again to resume."""
    from policies.replay.simulation import THREADS
    from scheduler_ext.cli import schedule_text

    runner = _workers(workers or THREADS, on_slurm, sbatch or [])
    hints = reading_hints(file, columns, delimiter, timezone)
    state = state_for(file)
    check_output(output, file)
    machine, current = cluster_of(cluster, size, file, state), _policy(policy, state)
    jobs = jobs_of(file, hints, state, max(newest or 0, STORED_JOBS))
    limits = {"p99_wait_h": p99_limit, "max_wait_h": longest_limit, "area_wait_h": area_limit}
    results_folder = state.folder
    if not file:
        state.claim_cluster_folder()
        results_folder = state.cluster_folder
    with progress_bar("Tuning") as progress:
        tuning = policies.tune(
            jobs.tail(newest or len(jobs)),
            work_dir or state.private_folder(results_folder / "tuning"),
            _with_soft_limits(machine, soft_limits, jobs),
            current,
            state.settings,
            goal=policies.Goal(cast("Objective", OBJECTIVES[objective]), limits, shakes),
            scheduler=cast("Scheduler", scheduler.value),
            trials=trials,
            growing=file is None,
            workers=runner,
            progress=progress,
        )
    written = write_policy(tuning.chosen.policy, output)
    state.write_private(results_folder / "tuning.json", tuning.model_dump_json())
    if as_json:
        typer.echo(tuning.model_dump_json())
    else:
        schedule_text.print_tuning(tuning, output, written, state.folder)


def _policy(name: str | None, state: State) -> policies.Policy:
    if name is None:
        return state.policy()
    return policies.Policy() if name.lower() == "default" else policies.Policy.load(Path(name))


def cluster_of(
    name: str | None, size: int | None, file: Path | None, state: State
) -> policies.Cluster | None:
    from scheduler_ext.live_cluster import read_cluster

    if name and size:
        raise typer.BadParameter("give --size or --cluster, not both")
    if size:
        return policies.Cluster(size=size)
    if name and name.lower() == "live":
        return read_cluster()
    if name and not Path(name).exists():
        raise ingest.WalltimeError(
            f"cannot read {name}: there is no such cluster file. To pick a cluster's jobs by its "
            "name, use --cluster-name"
        )
    if name:
        return policies.Cluster.load(Path(name))
    if file or not shutil.which("scontrol") or state.is_of_another_cluster():
        return None
    try:
        return read_cluster()
    except ingest.WalltimeError as error:
        typer.echo(f"Cannot read the running cluster ({error}); going by the jobs alone.", err=True)
        return None


def _with_soft_limits(
    cluster: policies.Cluster | None, choice: SoftLimits | None, jobs: pd.DataFrame
) -> policies.Cluster | None:
    from policies.replay.workload import peak_use

    if not choice:
        return cluster
    cluster = cluster or policies.Cluster(size=peak_use(jobs))
    return cluster.model_copy(update={"soft_limits": choice.value})


def _workers(count: int, on_slurm: bool, sbatch: list[str]) -> policies.Workers:
    if not (on_slurm or sbatch):
        return policies.Workers(count)
    from scheduler_ext.slurm.workers import SlurmWorkers

    return SlurmWorkers(count, _sbatch_options(sbatch))


def _sbatch_options(words: list[str]) -> dict[str, str]:
    pairs = [word.lstrip("-").partition("=") for word in words]
    if not all(name and value for name, _, value in pairs):
        raise typer.BadParameter("--sbatch takes NAME=VALUE, as in partition=short")
    return {name: value for name, _, value in pairs}
