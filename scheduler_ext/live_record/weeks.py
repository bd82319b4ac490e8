"""Waits and load, week by week."""

from datetime import datetime, timedelta
from itertools import pairwise

import numpy as np
import pandas as pd

from scheduler_ext.live_record.record import Week

WEEKS = 12


def week_starts(now: float) -> list[float]:
    """Return the local midnights that begin the last weeks' Mondays, oldest first."""
    today = datetime.fromtimestamp(now).replace(hour=0, minute=0, second=0, microsecond=0)
    monday = today - timedelta(days=today.weekday())
    return [(monday - timedelta(weeks=back)).timestamp() for back in reversed(range(WEEKS))]


def load_unit(runs: pd.DataFrame) -> str:
    return "nodes" if runs.cpus.isna().all() and runs.nodes.notna().any() else "CPUs"


def by_week(runs: pd.DataFrame, now: float, known_until: float) -> tuple[Week, ...]:
    """Sum up the store's `occupancy`. Load is a mean over the time that the store covers."""
    starts = runs.start.to_numpy()
    ends = runs.end.fillna(known_until).to_numpy()
    waits_s = (runs.start - runs.eligible).clip(lower=0).to_numpy()
    sizes = runs[load_unit(runs).lower()].fillna(0).to_numpy()
    first_start = starts.min(initial=np.inf)
    weeks = []
    for monday, next_monday in pairwise([*week_starts(now), np.inf]):
        begin = max(monday, first_start)
        end = min(next_monday, known_until)
        if begin >= end:
            continue
        overlap = np.flatnonzero((starts < end) & (ends > begin))
        in_use_s = np.minimum(ends[overlap], end) - np.maximum(starts[overlap], begin)
        load = float((in_use_s.clip(min=0) * sizes[overlap]).sum() / (end - begin))
        waits = waits_s[(starts >= begin) & (starts < next_monday) & (starts <= now)]
        if not len(waits):
            weeks.append(Week(monday, 0, None, None, None, load))
            continue
        median_s, p90_s = np.quantile(waits, [0.5, 0.9]).tolist()
        weeks.append(Week(monday, len(waits), float(waits.mean()), median_s, p90_s, load))
    return tuple(weeks)
