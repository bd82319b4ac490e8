"""Which jobs are of one kind, as in `ingest.history.keys`, but without loading numba."""

import pandas as pd

from ingest.job_names import Naming, identify
from ingest.workflow_steps import RULE_PREFIX

KIND_COLUMNS = ["user", "name", "comment", "work_dir", "cpus", "nodes", "gpus"]


def number_kinds(jobs: pd.DataFrame) -> pd.Series:
    """Return a number for each job, which is the same for jobs of the same kind."""
    parts = jobs[["user", "cpus", "nodes"]].assign(gpus=jobs.gpus.fillna(0), script=_scripts(jobs))
    return parts.groupby(list(parts.columns), dropna=False, sort=False).ngroup()


def _scripts(jobs: pd.DataFrame) -> pd.Series:
    """Number the scripts. Most jobs go by their name alone, so each name is looked at once."""
    numbers: dict[str, int] = {}
    which, names = pd.factorize(jobs["name"].fillna(""))
    identities = [identify(name, "", "", "") for name in names.tolist()]
    by_name = pd.DataFrame(
        {
            "script": [numbers.setdefault(one.script, len(numbers)) for one in identities],
            "is_unknown": [one.naming is Naming.UNKNOWN for one in identities],
        }
    )
    found = by_name.iloc[which].set_axis(jobs.index)
    needs_more = found.is_unknown.astype(bool) | jobs.comment.str.startswith(RULE_PREFIX, na=False)
    if needs_more.any():
        texts = jobs.loc[needs_more, ["name", "comment", "work_dir", "user"]].fillna("")
        which, rows = pd.MultiIndex.from_frame(texts).factorize()
        scripts = [numbers.setdefault(identify(*row).script, len(numbers)) for row in rows]
        found.loc[needs_more, "script"] = pd.Series(scripts).to_numpy()[which]
    return found.script
