"""Commands that replay and tune the schedule."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

import typer

import policies
from scheduler_ext.cli.files import check_output, jobs_of, state_for, write_policy, write_table
from scheduler_ext.cli.machine import (
    STORED_JOBS,
    ClusterOption,
    NewestOption,
    SizeOption,
    SoftLimitsOption,
    cluster_of,
)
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
    from policies.replay.cluster import Scheduler
    from policies.tuning.results import Objective

commands = typer.Typer()

SchedulerName = StrEnum("SchedulerName", ["slurm", "easy"])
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
    from policies.comparison import SHAKES
    from scheduler_ext.cli import schedule_text

    hints = reading_hints(file, columns, delimiter, timezone)
    state = state_for(file)
    check_output(schedule, file)
    machine = cluster_of(cluster, size, file, state, soft_limits)
    rules = None if (policy or "").lower() == "off" else _policy(policy, state)
    jobs = jobs_of(file, hints, state, max(newest or 0, STORED_JOBS))
    with progress_bar("Replaying") as progress:
        comparison = policies.compare(
            jobs,
            machine,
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
    machine = cluster_of(cluster, size, file, state, soft_limits)
    current = _policy(policy, state)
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
            machine,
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
