"""The demo: makes up a cluster's history, and runs the real commands on it."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

import ingest
from ingest import WalltimeError
from ingest.workflow_steps import RULE_PREFIX
from scheduler_ext.time_text import slurm_time

_JOBS, _DAYS, _SEED = 8000, 56, 0
_HISTORY, _LAST_DAYS, _SCRIPT = "synthetic-history.sacct", "synthetic-last-days.sacct", "job.sh"
_FAIR_SHARE = "synthetic-fair-share.sacct"
_NEW_DAYS = 3


def tell_story(folder: Path, say: Callable[[str], None], heading: Callable[[str], None]) -> None:
    """`folder` becomes the demo's state folder."""
    _clear(folder)
    heading("A synthetic cluster")
    made = ingest.synthetic_history(_JOBS, _DAYS, _SEED)
    jobs = made.jobs
    earlier = jobs.end <= made.end - _NEW_DAYS * 86_400
    ingest.write_sacct(jobs[earlier], folder / _HISTORY)
    ingest.write_sacct(jobs[~earlier], folder / _LAST_DAYS)
    say(
        f"Made up {len(jobs):,} jobs of {jobs.user.nunique()} users, over {_DAYS} days on "
        f"{made.cpus:,} CPUs, as sacct would print them.\nThe commands below run in {folder}, "
        "which is also their state folder."
    )

    def show(words: str, *arguments: str) -> None:
        heading(f"\n{words}")
        say(f"$ walltime {shlex.join(arguments)}")
        with _started(folder, arguments) as command:
            if command.wait():
                raise WalltimeError(f"the demo stopped, as `walltime {arguments[0]}` failed")

    # The simulator's kernels compile on one core while the forest's do on the other.
    with _started(folder, ("replay", _HISTORY, "--policy=off"), subprocess.DEVNULL):
        show("Read the accounting", "ingest", _HISTORY)
        show("Learn from it (a first run also compiles, for up to a minute)", "train")
    owner = jobs.user[jobs.comment.str.startswith(RULE_PREFIX, na=False)].iloc[0]
    show("What should each step of a workflow ask for?", "workflow", "snakemake", "--user", owner)
    show(f"{_NEW_DAYS} days later: the line for cron", "nightly", _LAST_DAYS, "-v", "--no-report")
    user = _write_script(jobs[earlier], folder / _SCRIPT)
    heading("\nA user's script")
    say(f"$ cat {_SCRIPT}\n{(folder / _SCRIPT).read_text().strip()}")
    show("What should it ask for, and when would it start?", "suggest", _SCRIPT, "--user", user)
    show("When will a user's jobs start and end?", "jobs", "--user", _user_in_queue(jobs))
    show("What would that first user be mailed?", "digest", "--user", user)
    show("The models, with a way back", "models")
    heading("\nA queue with fair share")
    _write_under_fair_share(jobs, made.cpus, made.end, folder / _FAIR_SHARE)
    say(
        f"That queue was first come, first served. {_FAIR_SHARE} has the same jobs as the replay "
        "starts them under ordinary weights: fair share counts ten times as much as age."
    )
    report = "report", _FAIR_SHARE, "--size", str(made.cpus), "--output", "report.html"
    show("Was the advice true, and what would that queue gain?", *report)
    heading(f"\nOpen {(folder / 'report.html').absolute().as_uri()}")


def _clear(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / _HISTORY).exists() and {path.name for path in folder.iterdir()} - {"cache"}:
        raise WalltimeError(f"{folder} holds other files. Name a new folder: demo --state DIR")
    (folder / _HISTORY).touch()
    shutil.rmtree(folder / "models", ignore_errors=True)
    for path in folder.glob("jobs.sqlite*"):
        path.unlink()


@contextmanager
def _started(
    folder: Path, arguments: tuple[str, ...], output: int | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Waits for the command at the end of the block, or stops it if the block fails."""
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "scheduler_ext", *arguments],
        cwd=folder,
        env=os.environ | {"WALLTIME_STATE": str(folder.absolute())},
        stdout=output,
        stderr=output,
    ) as command:
        try:
            yield command
        except BaseException:
            command.terminate()
            raise


def _write_under_fair_share(jobs: pd.DataFrame, cpus: int, until: float, path: Path) -> None:
    """Write the jobs that would have ended by then on a cluster with the default weights."""
    from policies import Cluster
    from policies.replay.simulation import replay_unaided
    from policies.replay.workload import lay_out

    workload = lay_out(jobs[jobs.end.notna()], Cluster(size=cpus))
    starts = replay_unaided(workload).start
    moved = workload.table.assign(start=starts, end=starts + workload.table.elapsed_s)
    ingest.write_sacct(moved[moved.end <= until], path)


def _user_in_queue(jobs: pd.DataFrame) -> str:
    """Return a user whose jobs are in the most phases, of waiting, running and ended."""
    phases = jobs.state.where(jobs.end.isna(), "ended")
    return str(phases.groupby(jobs.user).nunique().idxmax())


def _write_script(jobs: pd.DataFrame, path: Path) -> str:
    """For the most repeated of the jobs that ask for far too much. Gives its owner."""
    single = jobs[(jobs.array_size == 1) & (jobs.state == "COMPLETED") & jobs.comment.isna()]
    padded = single[single.groupby("work_dir").elapsed_s.transform("max") < single.limit_s / 2]
    recent = padded.tail(len(padded) // 3)
    job = recent[recent.work_dir == recent.work_dir.mode()[0]].iloc[-1]
    options = {
        "job-name": job["name"],
        "account": job.account,
        "partition": job.partition,
        "chdir": job.work_dir,
        "nodes": f"{job.nodes:.0f}",
        "ntasks": f"{job.cpus:.0f}",
        "mem": f"{job.mem_mb / job.nodes / 1024:.0f}G",
        "time": slurm_time(job.limit_s),
    }
    lines = (f"#SBATCH --{name}={value}" for name, value in options.items())
    path.write_text("\n".join(("#!/bin/bash", *lines, "srun ./run\n")))
    return str(job.user)
