"""Memory advice on synthetic histories, whose true needs are known, beside a rule of thumb.

python benchmarks/memory_advice.py
"""

import numpy as np
import pandas as pd

from forecast import Settings, walk_forward
from forecast.scores import first_scored
from ingest import synthetic_history


def most_of_last_five(jobs):
    """The highest peak among the user's last five jobs that had ended at submit."""
    ended = jobs.dropna(subset=["end", "peak_mem_mb"]).sort_values("end")
    ended["most_mb"] = ended.groupby("user").peak_mem_mb.rolling(5, 1).max().droplevel(0)
    known = ended[["user", "end", "most_mb"]]
    return pd.merge_asof(jobs, known, left_on="submit", right_on="end", by="user").most_mb


for seed in (11, 12, 13):
    history = synthetic_history(20_000, 90, seed)
    jobs, scored = history.jobs, slice(first_scored(history.jobs), None)
    asked_mb, needed_mb = (jobs.mem_mb / jobs.nodes)[scored], history.truth.needed_mb[scored]
    ours = walk_forward(jobs, Settings())
    print(f"seed {seed}, walltime's mean stated risk: {ours.mem_risk[scored].mean():.1%}")
    rivals = {
        "walltime": ours.suggested_mem_mb,
        "most of last five": most_of_last_five(jobs),
    }
    for name, advice_mb in rivals.items():
        advised, enough = advice_mb[scored] <= 0.9 * asked_mb, advice_mb[scored] >= needed_mb
        saved_mb = (asked_mb - advice_mb[scored])[advised & enough].sum()
        print(
            f"seed {seed}, {name}: advised {advised.mean():.1%}, too low"
            f" {1 - enough[advised].mean():.1%}, reclaimed"
            f" {saved_mb / np.maximum(asked_mb - needed_mb, 0).sum():.1%}"
        )
