"""Folds the store's attempts into submissions. An array is one, and so is a requeued job."""

from enum import IntEnum

import numpy as np
import pandas as pd

from scheduler_ext.slurm.arrays import family_of

# A job can be requeued until the controller forgets it, by default five minutes after its end.
_REQUEUED_WITHIN_S = 600


class Ending(IntEnum):
    """An array has the greatest ending among its tasks."""

    COMPLETED = 0
    OTHER = 1
    NOT_YET = 2
    TIMED_OUT = 3


def with_families(attempts: pd.DataFrame) -> pd.DataFrame:
    """Add the id that the decision log knows each attempt by. It is -1 if Slurm gave none."""
    job_ids = attempts.job_id
    leaders = job_ids.str.replace(r"\D.*", "", regex=True).str.slice(0, 15)
    family = leaders.mask(leaders == "", "-1").astype("int64[pyarrow]").astype(float)
    is_component = job_ids.str.fullmatch(r"\d{1,10}\+\d{1,10}")
    family[is_component] = job_ids[is_component].map(family_of).astype(float)
    return attempts.assign(family=family)


def as_submissions(attempts: pd.DataFrame) -> pd.DataFrame:
    """Return each submission's first attempt, with its `tasks` and its `ending`.

    `start`, `end`, `elapsed_s` and `state` are those of that first attempt, of an array's first
    task. The ending comes from each task's last attempt.
    """
    attempts = attempts.sort_values(["family", "submit", "start"], ignore_index=True)
    # Slurm uses an id again only once it has forgotten the job that had it.
    open_until = attempts.end.fillna(np.inf).groupby(attempts.family).cummax().shift()
    continues = (
        (attempts.family == attempts.family.shift())
        & (attempts.user.fillna("") == attempts.user.fillna("").shift())
        & (attempts.submit <= open_until + _REQUEUED_WITHIN_S)
    )
    ending = np.select(
        [attempts.end.isna(), attempts.state == "TIMEOUT", attempts.state == "COMPLETED"],
        [Ending.NOT_YET, Ending.TIMED_OUT, Ending.COMPLETED],
        Ending.OTHER,
    )
    tasks = attempts[["job_id"]].assign(submission=(~continues).cumsum(), ending=ending)
    tasks = tasks.drop_duplicates(["submission", "job_id"], keep="last")
    endings = tasks.groupby("submission").ending
    firsts = attempts[~continues].reset_index(drop=True)
    return firsts.assign(tasks=endings.size().to_numpy(), ending=endings.max().to_numpy())
