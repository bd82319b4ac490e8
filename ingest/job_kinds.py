"""Which of a table's jobs run one script, and which are of one kind. This loads no numba."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ingest.job_names import Identity, Naming, identify
from ingest.workflow_steps import RULE_PREFIX

KIND_COLUMNS = ["user", "name", "comment", "work_dir", "cpus", "nodes", "gpus"]


def identify_jobs(jobs: pd.DataFrame) -> tuple[list[Identity], NDArray[np.intp]]:
    """Return some identities, and each job's place among them.

    Most jobs go by their name alone, so each name is looked at once.
    """
    places, names = pd.factorize(jobs["name"].fillna(""))
    identities = [identify(name, "", "", "") for name in names.tolist()]
    is_unknown = np.array([one.naming is Naming.UNKNOWN for one in identities], bool)
    needs_more = is_unknown[places] | jobs.comment.str.startswith(RULE_PREFIX, na=False).to_numpy()
    if needs_more.any():
        texts = jobs.loc[needs_more, ["name", "comment", "work_dir", "user"]].fillna("")
        which, rows = pd.MultiIndex.from_frame(texts).factorize()
        places[needs_more] = len(identities) + which
        identities += [identify(*row) for row in rows]
    return identities, places


def number_kinds(jobs: pd.DataFrame) -> pd.Series:
    """Return a number for each job. Two are equal where those of `keys.kinds` are."""
    identities, places = identify_jobs(jobs)
    numbers: dict[str, int] = {}
    scripts = np.array([numbers.setdefault(one.script, len(numbers)) for one in identities], int)
    parts = jobs[["user", "cpus", "nodes"]].assign(gpus=jobs.gpus.fillna(0), script=scripts[places])
    return parts.groupby(list(parts.columns), dropna=False, sort=False).ngroup()
