"""Finds one user's workflow jobs: in the store, or on a login node in accounting."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from forecast import last_moment, without_future
from ingest import Sacct, Tally, WalltimeError, job_table
from ingest.attempts import as_whole_runs, settle
from ingest.workflow_steps import Engine, step_of
from scheduler_ext.answer_sources import own_user_name
from scheduler_ext.state import State

RECENT_DAYS = 90
_RECENT_S = RECENT_DAYS * 86_400


@dataclass(frozen=True, slots=True)
class Runs:
    engine: Engine
    jobs: pd.DataFrame  # those that ran and ended, as a job table with the further column `step`
    is_live: bool  # they come from the accounting that this machine's Slurm commands reach

    @property
    def cluster(self) -> str:
        """Empty if the records name none."""
        return self.jobs.cluster.fillna("").iloc[-1]


def find_runs(state: State, engine: Engine, user: str, project: Path | None) -> Runs:
    """Of the RECENT_DAYS up to the user's last such job. Raises WalltimeError if there are none."""
    if state.has_store() and (store := state.of_one_cluster().store()).has_jobs():
        jobs = store.jobs(user=user)
        is_live = store.progress().read_at is not None
        source = f"the store of {state.folder}"
    else:
        jobs = _from_accounting(state, user)
        is_live = True
        source = f"the last {RECENT_DAYS} days of accounting"
        if state.picked_cluster:
            source += f" for cluster {state.picked_cluster!r}"

    jobs = without_future(jobs)
    jobs = with_steps(jobs[jobs.start.notna() & jobs.end.notna()], engine)
    if jobs.empty:
        raise WalltimeError(
            f"no {engine.title()} job of user {user!r} is in {source}{_what_is_needed(engine)}"
        )
    if project:
        jobs = _within(jobs, project)
    return Runs(engine, jobs[jobs.end >= last_moment(jobs) - _RECENT_S], is_live)


def _from_accounting(state: State, user: str) -> pd.DataFrame:
    if not shutil.which("sacct"):
        raise WalltimeError(
            f"there are no jobs in {state.folder}, and sacct is not on the PATH. Run this on a "
            "login node, or first store an export: walltime ingest FILE"
        )
    if os.geteuid() and user != own_user_name():
        raise WalltimeError("only root may ask the cluster about another user's jobs")
    now = time.time()
    batches = Sacct(state.picked_cluster).ended_of_user(user, now - _RECENT_S, now, Tally())
    return as_whole_runs(job_table(settle(pd.concat([job_table(pd.DataFrame()), *batches])).jobs))


def with_steps(jobs: pd.DataFrame, engine: Engine) -> pd.DataFrame:
    """Return the jobs that this engine submitted, with the further column `step`."""
    texts = jobs[["name", "comment"]].fillna("").to_numpy()
    steps = (step_of(name, comment) for name, comment in texts)
    names = [step.name if step and step.engine is engine else None for step in steps]
    return jobs.assign(step=pd.array(names, dtype="str")).dropna(subset="step")


def _what_is_needed(engine: Engine) -> str:
    if engine is Engine.SNAKEMAKE:
        return ". A job's rule is known from the field Comment or SubmitLine"
    return ". A job's process is known from its name, unless executor.jobName changes that"


def _within(jobs: pd.DataFrame, project: Path) -> pd.DataFrame:
    """Slurm may have recorded a folder by its real path, or by a link."""
    spellings = os.path.abspath(project), os.path.realpath(project)  # noqa: PTH100
    prefixes = tuple(f"{folder.rstrip('/')}/" for folder in spellings)
    inside = jobs[(jobs.work_dir + "/").str.startswith(prefixes, na=False)]
    if not inside.empty:
        return inside
    if jobs.work_dir.isna().all():
        raise WalltimeError("--work-dir needs the field WorkDir, which these jobs' records lack")
    newest = jobs.work_dir.dropna().iloc[-1]
    raise WalltimeError(f"no such job ran within {spellings[0]}. The last one ran in {newest!r}")
