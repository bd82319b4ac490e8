"""Durations, as Slurm takes them and as people say them."""

import math


def slurm_time(seconds: float) -> str:
    """As `--time` takes it: 01:30:00, or 2-12:00:00."""
    hours, rest = divmod(math.ceil(seconds), 3600)
    days = f"{hours // 24}-" if hours >= 24 else ""
    return f"{days}{hours % 24:02d}:{rest // 60:02d}:{rest % 60:02d}"


def spoken_time(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h".replace(".0", "")


def spoken_wait(seconds: float) -> str:
    """A forecast of a wait is not good to the second, nor to a tenth of many hours."""
    if seconds < 60:
        return "under 1 min"
    if seconds < 90:
        return "1 min"
    if seconds < 3 * 3600:
        return spoken_time(seconds)
    if seconds < 3 * 86_400:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds / 86_400:,.0f} days"
