"""The synthetic cluster's users, and the kinds of job that each runs again and again."""

from typing import NamedTuple

import numpy as np
import pandas as pd

NODE_CPUS = 32
_USUAL_LIMITS_S = np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24, 36, 48, 72]) * 3600
_USUAL_MEMORY_MB = np.array([1, 2, 4, 8, 16, 32, 64, 128, 240]) * 1024.0


class Work(NamedTuple):
    name: str  # with `_`: the user numbers each submission
    share: float  # of users' kinds of job
    minutes: float
    spread: float  # of the logarithm of time, between submissions
    cpus: int
    memory_gb: float  # on each node
    efficiency: float
    tasks: int = 1  # the mean size of its arrays
    links: int = 1  # of a chain that checkpoints, and runs to its limit by design
    sized: bool = False  # time and memory follow the input's size, which the comment gives


_WORK = (
    Work("align_", 3, 50, 0.35, 8, 12, 0.85),
    Work("call_variants", 1, 25, 0.25, 2, 5, 0.9, tasks=16),
    Work("assemble", 1.5, 150, 0.15, 16, 30, 0.7, sized=True),
    Work("md_production", 0.7, 720, 0.02, 32, 6, 0.97, links=5),
    Work("relax_", 3, 120, 0.6, 32, 20, 0.93),
    Work("cfd", 1.5, 240, 0.3, 128, 45, 0.9),
    Work("forecast_model", 1, 75, 0.06, 64, 35, 0.88),
    Work("sweep", 1, 12, 0.3, 1, 0.8, 0.98, tasks=24),
    Work("train_", 2, 200, 0.45, 8, 18, 0.55),
    Work("render", 1, 30, 0.12, 4, 4, 0.95, sized=True),
    Work("analysis.R", 2, 15, 0.5, 8, 6, 0.12),
    Work("postprocess", 2, 4, 0.3, 1, 1.5, 0.6),
    Work("jupyter", 1.5, 90, 1.0, 2, 3, 0.05),
)
_FIELDS = ("bio", "chem", "physics", "climate", "engineering", "cs", "earth", "economics")


def invent_kinds(users: int, random: np.random.Generator) -> pd.DataFrame:
    """One row for each kind of job of each user, with what it needs and what its owner asks for."""
    owner = np.repeat(np.arange(users), random.integers(2, 5, users))
    count, shares = len(owner), np.array([work.share for work in _WORK])
    # Every sort of work appears, however few the users.
    chosen = random.choice(len(_WORK), count, p=shares / shares.sum())
    chosen[: len(_WORK)] = random.permutation(len(_WORK))[:count]
    kinds = pd.DataFrame(_WORK).iloc[chosen].reset_index(drop=True)
    kinds["user"] = [f"user{number + 1:03}" for number in owner]
    kinds["account"] = np.array(_FIELDS)[owner % len(_FIELDS)]
    kinds["work_dir"] = "/home/" + kinds.user + "/" + kinds.name.str.rstrip("_")
    kinds["cpus"] = np.maximum(kinds.cpus * random.choice([0.5, 1, 1, 2], count) // 1, 1)
    kinds["nodes"] = np.ceil(kinds.cpus / NODE_CPUS)
    kinds["typical_s"] = kinds.minutes * 60 * random.lognormal(0, 0.6, count)
    kinds["typical_mb"] = kinds.memory_gb * 1024 * random.lognormal(0, 0.4, count)
    caution = random.lognormal(np.log(5), 0.7, users)[owner]
    padded_s = kinds.typical_s * np.where(kinds.links > 1, 1, np.maximum(caution, 1.3))
    kinds["limit_s"] = _round_up(padded_s * np.where(kinds.sized, 2, 1), _USUAL_LIMITS_S)
    padded_mb = kinds.typical_mb * np.maximum(random.lognormal(np.log(1.8), 0.6, count), 1.1)
    kinds["node_mb"] = _round_up(padded_mb, _USUAL_MEMORY_MB)
    kinds["efficiency"] = np.minimum(kinds.efficiency * random.lognormal(0, 0.08, count), 0.99)
    kinds["crashes"] = random.beta(2, 24, users)[owner]
    activity = random.lognormal(0, 0.8, users)[owner] * random.lognormal(0, 0.5, count)
    kinds["rate"] = activity / np.sqrt(kinds.tasks * kinds.links * kinds.nodes)
    return kinds


def _round_up(wanted: pd.Series, usual: np.ndarray) -> np.ndarray:
    return usual[np.minimum(np.searchsorted(usual, wanted), len(usual) - 1)]
