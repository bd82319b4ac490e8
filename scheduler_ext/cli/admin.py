"""Commands that run, withdraw and check the live plugin."""

import json
import re
import sys
import textwrap
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ingest import WalltimeError
from scheduler_ext.cli.options import JsonOption, StateOption, refuse_nan
from scheduler_ext.state import State
from scheduler_ext.state_folder import SYSTEM_FOLDER

commands = typer.Typer()


@commands.command()
def setup(
    slurm_dir: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder of slurm.conf.")
    ] = None,
    prefix: Annotated[
        Path, typer.Option(metavar="DIR", help="The root of etc/ and var/lib/walltime.")
    ] = Path("/"),
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Runs the service. Default: SlurmUser.")
    ] = None,
    cron: Annotated[bool, typer.Option("--cron", help="Retrain by cron, not a timer.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Write without asking.")] = False,
    state: StateOption = None,
) -> None:
    """Write the hook, the configuration and the systemd units."""
    import difflib

    from scheduler_ext.admin.setup import plan_setup, slurm_folder

    folder = state or prefix / SYSTEM_FOLDER.relative_to("/")
    plan = plan_setup(State(folder), slurm_dir or slurm_folder(), prefix, user, cron)
    print(f"State: {plan.state.folder}, private to {plan.user.pw_name}")
    for file in plan.files:
        print(f"  {file.action:7}{file.path}")
        if file.action == "update":
            old, new = (file.current or "").splitlines(), file.text.splitlines()
            for line in list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]:
                print(f"           {line}")
    if not (yes or (sys.stdin.isatty() and typer.confirm("Write this?"))):
        print("Nothing was written. To write it without a question, add --yes.")
        return
    plan.write()
    print("Written. No job is changed until you raise the stage in walltime.toml. Next:")
    for number, step in enumerate(plan.next_steps, 1):
        print(f"{number}. {textwrap.indent(step, '   ').lstrip()}")


@commands.command()
def serve(state: StateOption = None) -> None:
    """Answer the hook, and keep waiting jobs' boosts and soft limits fresh."""
    import logging

    from scheduler_ext.service.loop import serve

    stamp = "%(asctime)s " if sys.stderr.isatty() else ""  # the journal adds its own
    logging.basicConfig(format=f"{stamp}%(levelname)s: %(message)s")
    logging.getLogger("walltime").setLevel(logging.INFO)
    serve(State(state))


@commands.command()
def off(
    everything: Annotated[
        bool,
        typer.Option(
            "--all", help="Clear every waiting job's TimeMin and SiteFactor, ours or not."
        ),
    ] = False,
    state: StateOption = None,
) -> None:
    """Stop the service, take our values off waiting jobs, and give whole requests back."""
    from scheduler_ext.service.withdrawal import turn_off

    done = turn_off(State(state), everything)
    if done.was_running:
        print("Stopped the service.")
    for cut in done.restored.values():
        print(f"{cut.as_cut()}.")
    if done.given_back:
        print(f"Jobs that got their whole request back: {len(done.given_back):,}.")
    if done.cleared:
        print(f"Jobs cleared: {len(done.cleared):,}.")
    print("No waiting job has a value of ours.")
    if done.still_marked:
        print(
            f"Running jobs that keep a value that Slurm cannot clear: {done.still_marked:,}. "
            "If one is requeued, run this again."
        )


@commands.command()
def resume(state: StateOption = None) -> None:
    """Let the service go on with what it paused after it saw harm."""
    from scheduler_ext.service.pauses import end_pauses

    ended = end_pauses(State(state))
    for said in ended:
        print(f"Was: {said}.")
    print("The service goes on from its next poll." if ended else "Nothing is paused.")


@commands.command()
def doctor(state: StateOption = None, as_json: JsonOption = False) -> None:
    """Check Slurm, the hook, the service and the model, and say how to mend each."""
    from scheduler_ext.admin.doctor import examine

    checks = list(examine(State(state)))
    if as_json:
        print(json.dumps({"checks": [asdict(check) for check in checks]}, indent=2))
    for check in () if as_json else checks:
        print(f"{check.status:6}{check.name:15}{check.found}")
        if check.fix:
            print(textwrap.indent(check.fix, " " * 21))
    raise typer.Exit(any(check.status == "fail" for check in checks))


@commands.command()
def status(
    days: Annotated[
        float,
        typer.Option(
            metavar="N", min=0.001, max=3650, callback=refuse_nan, help="How far to look back."
        ),
    ] = 30,
    state: StateOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the stage, what needs attention, and what walltime did and whether it helped."""
    from scheduler_ext import live_record

    chosen = State(state)
    _refuse_another_cluster(chosen)
    record = live_record.read_live_record(chosen, time.time(), days)
    if as_json:
        print(json.dumps(live_record.as_json(record, chosen), indent=2))
    else:
        print("\n".join(live_record.terminal_lines(record, chosen)))


@commands.command()
def explain(
    job_id: Annotated[str, typer.Argument(metavar="JOBID", help="Such as 17, 11_3 or 14+1.")],
    state: StateOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say what was decided for a job, and why."""
    from scheduler_ext.admin.explain import explanation

    if not re.fullmatch(r"[0-9]{1,10}([_+][0-9]{1,10})?", job_id):
        raise typer.BadParameter("a job id looks like 17, 11_3 or 14+1", param_hint="JOBID")
    chosen = State(state)
    _refuse_another_cluster(chosen)
    story = explanation(chosen, job_id)
    print(json.dumps(story.as_json(), indent=2) if as_json else "\n".join(story.lines()))


def _refuse_another_cluster(state: State) -> None:
    if state.picked_cluster and state.of_one_cluster().is_of_another_cluster():
        raise WalltimeError(
            f"decisions are logged only for the cluster that runs here. Run this on the "
            f"controller of {state.picked_cluster!r}"
        )
