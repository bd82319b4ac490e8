"""Draws submissions from users' habits, gives each its fate, and runs them through a queue."""

import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ingest.jobs import job_table
from ingest.synthetic import workflows
from ingest.synthetic.habits import NODE_CPUS, invent_kinds
from ingest.synthetic.queue import start_times

DAY_S = 86400
_LOAD = 0.75
_STATES = ("COMPLETED", "TIMEOUT", "OUT_OF_MEMORY", "FAILED", "CANCELLED", "NODE_FAIL")
_BUSY_BY_HOUR = np.array([1] * 7 + [3] + [6] * 10 + [3] * 4 + [2] * 2)
_FIRST_ID = 100_000


@dataclass(frozen=True, slots=True)
class SyntheticHistory:
    """Attributes:
    jobs: The job table as it stands at `end`, so its last jobs are still running or waiting.
    truth: Row for row, what accounting cannot show: `needed_s` and `needed_mb` (on one node)
        to finish, and whether the job `checkpoints`, and so runs to its limit by design.
    cpus: The cluster's size, as one pool. No moment has more in use.
    """

    jobs: pd.DataFrame
    truth: pd.DataFrame
    cpus: int
    end: float


def synthetic_jobs(
    jobs: int = 20_000, days: float = 90, seed: int = 0, end: float | None = None
) -> pd.DataFrame:
    """The job table of `synthetic_history`."""
    return synthetic_history(jobs, days, seed, end).jobs


def synthetic_history(
    jobs: int = 20_000, days: float = 90, seed: int = 0, end: float | None = None
) -> SyntheticHistory:
    """`jobs` jobs over the `days` before `end` (default: last midnight, UTC).

    The seed settles everything but the date. The cluster is sized to be about three quarters busy.
    """
    random = np.random.default_rng(seed)
    end = time.time() // DAY_S * DAY_S if end is None else float(int(end))
    span_s = int(days * DAY_S)
    kinds = invent_kinds(int(np.clip(np.sqrt(jobs) / 4, 4, 2000)), random)
    kinds, drawn = _draw_all_jobs(kinds, jobs, span_s, random)
    of_kind = {name: kinds[name].to_numpy()[drawn.kind] for name in kinds.select_dtypes("number")}
    limit, cpus, node_mb = of_kind["limit_s"], of_kind["cpus"], of_kind["node_mb"]
    outcome, run = _fates(drawn, limit, node_mb, random)

    nodes = max(np.ceil(run @ cpus / span_s / _LOAD / NODE_CPUS), of_kind["nodes"].max(initial=1))
    pool = int(nodes) * NODE_CPUS
    start = start_times(np.column_stack([drawn.submit, run, limit, cpus]).astype(np.int64), pool)
    started, ended = start <= span_s, start + run <= span_s
    state = np.select([ended, started], [outcome, len(_STATES)], len(_STATES) + 1)
    efficiency = np.minimum(of_kind["efficiency"] * random.lognormal(0, 0.05, jobs), 1)
    reached_mb = drawn.needed_mb * np.where(run < drawn.needed_s / 20, 0.3, 1)
    peak_mb = np.where(outcome == _STATES.index("OUT_OF_MEMORY"), node_mb, reached_mb)
    origin = end - span_s
    columns = _labels(kinds, drawn) | {
        "state": pa.array([*_STATES, "RUNNING", "PENDING"]).take(state),
        "submit": drawn.submit + origin,
        "eligible": drawn.submit + origin,
        "start": np.where(started, start + origin, np.nan),
        "end": np.where(ended, start + run + origin, np.nan),
        "elapsed_s": np.where(started, np.minimum(run, span_s - start), np.nan),
        "limit_s": limit,
        "cpus": cpus,
        "nodes": of_kind["nodes"],
        "gpus": np.zeros(jobs),
        "mem_mb": node_mb * of_kind["nodes"],
        "array_size": drawn.groupby("array").kind.transform("size").fillna(1),
        "allocated_cpus": np.where(started, cpus, np.nan),
        "cpu_s": np.where(ended, np.ceil(run * cpus * efficiency), np.nan),
        "peak_mem_mb": np.where(ended, np.ceil(np.minimum(peak_mb, node_mb)), np.nan),
    }
    truth = drawn[["needed_s", "needed_mb", "checkpoints"]]
    return SyntheticHistory(job_table(pa.table(columns).to_pandas()), truth, pool, end)


def _draw_all_jobs(
    kinds: pd.DataFrame, jobs: int, span_s: int, random: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The kinds with the workflows' steps among them, and every job in submit order."""
    in_workflows = int(jobs * workflows.SHARE_OF_JOBS)
    all_kinds = pd.concat([kinds, workflows.invent_steps(kinds)], ignore_index=True)
    by_hand = _draw_jobs(kinds, jobs - in_workflows, span_s, random)
    by_engine = workflows.draw_workflow_jobs(all_kinds[len(kinds) :], in_workflows, span_s, random)
    drawn = pd.concat([by_hand, by_engine])
    return all_kinds, drawn.sort_values("submit", kind="stable", ignore_index=True)


def _draw_jobs(
    kinds: pd.DataFrame, jobs: int, span_s: int, random: np.random.Generator
) -> pd.DataFrame:
    """People work in sittings: a few submissions of one kind, minutes apart, mostly by day."""
    sittings = jobs + 20 if jobs < 1000 else jobs // 2
    hours = np.arange(-span_s // 3600, 0)
    busy = _BUSY_BY_HOUR[hours % 24] * np.where(hours // 24 % 7 < 2, 0.4, 1)
    hour = random.choice(hours, sittings, p=busy / busy.sum())
    began = np.maximum(span_s + hour * 3600 + random.integers(0, 3600, sittings), 0)
    kind = random.choice(len(kinds), sittings, p=kinds.rate / kinds.rate.sum())
    tasks, links = kinds.tasks.to_numpy()[kind], kinds.links.to_numpy()[kind]
    tasks = np.where(tasks > 1, 2 + random.geometric(1 / tasks), 1)
    submissions = np.where(links > 1, links, random.geometric(np.where(tasks > 1, 0.8, 0.4)))
    used = np.searchsorted(np.cumsum(submissions * tasks), jobs) + 1

    sitting, turn = _unroll(submissions[:used])
    kind, count = kind[sitting], len(sitting)
    habit = {
        name: column.to_numpy()[kind] for name, column in kinds.select_dtypes("number").items()
    }
    chained, sized = links[sitting] > 1, kinds.sized.to_numpy()[kind]
    pause_s = random.integers(20, 900, sittings)[sitting] + chained * habit["limit_s"]
    submit = (began[sitting] + turn * pause_s) % span_s
    # Projects move on: every few weeks a kind of job becomes somewhat longer or shorter.
    phases = random.normal(0, 0.2, (len(kinds), span_s // (30 * DAY_S) + 2))
    phase = phases[kind, ((submit / DAY_S + kind * 7 % 30) // 30).astype(int)]
    size = np.where(sized, np.ceil(random.lognormal(np.log(40), 0.6, count)), 40)
    noise = random.normal(0, 0.7, sittings)[sitting] + random.normal(0, 0.7, count)
    needed_s = habit["typical_s"] * size / 40 * np.exp(phase + habit["spread"] * noise)
    left = np.where(chained, links[sitting] - turn - random.random(count), np.nan)
    needed_s = np.where(chained, habit["limit_s"] * left, needed_s)
    needed_mb = habit["typical_mb"] * np.sqrt(size / 40) * random.lognormal(phase / 2, 0.2)
    broken = random.random(count) < habit["crashes"] * np.where(turn, 0.6, 1.6)

    array, task = (column[:jobs] for column in _unroll(tasks[sitting]))
    in_array = tasks[sitting][array] > 1
    return pd.DataFrame(
        {
            "submit": submit[array],
            "kind": kind[array],
            "array": array,
            "task": np.where(in_array, task, -1),
            "size": np.where(sized, size, np.nan)[array],
            "needed_s": np.ceil(needed_s[array] * random.lognormal(0, 0.2 * in_array)),
            "needed_mb": np.ceil(needed_mb[array] * random.lognormal(0, 0.05 * in_array)) + 20,
            "checkpoints": chained[array],
            "broken": broken[array],
        }
    )


def _unroll(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For counts (2, 3): the owners (0, 0, 1, 1, 1) and the turns (0, 1, 0, 1, 2)."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def _fates(
    drawn: pd.DataFrame, limit_s: np.ndarray, node_mb: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each of _STATES has a time at which it would end a job. The first to come does."""
    needed_s, count = drawn.needed_s.to_numpy(), len(drawn)

    def partway(happens: np.ndarray) -> np.ndarray:
        return np.where(happens, needed_s * random.random(count), np.inf)

    crash_s = np.minimum(random.lognormal(np.log(15), 1.2, count), needed_s - 1)
    times = [
        needed_s,
        limit_s,
        partway(drawn.needed_mb.to_numpy() > node_mb),
        np.where(drawn.broken, crash_s, partway(random.random(count) < 0.01)),
        partway(random.random(count) < 0.02),
        partway(random.random(count) < 0.001),
    ]
    return np.argmin(times, axis=0), np.maximum(np.ceil(np.min(times, axis=0)), 1)


def _labels(kinds: pd.DataFrame, drawn: pd.DataFrame) -> dict[str, pa.Array]:
    def of_kind(name: str) -> pa.Array:
        return pa.array(kinds[name].tolist(), from_pandas=True).take(drawn.kind.to_numpy())

    def digits(numbers: np.ndarray | pd.Series, shown: np.ndarray | pd.Series) -> pa.Array:
        whole = np.nan_to_num(np.asarray(numbers)).astype(np.int64)
        return pa.array(whole, mask=~np.asarray(shown)).cast(pa.string())

    def join(*parts: pa.Array | str) -> pa.Array:
        return pc.binary_join_element_wise(*parts, null_handling="skip")

    def unless_drawn(name: str, usual: pa.Array) -> pa.Array:
        """A workflow's engine labels each job itself."""
        return pc.coalesce(pa.array(drawn[name], pa.string()), usual)

    rows = np.arange(len(drawn))
    numbered = kinds.name.str.endswith("_").to_numpy()[drawn.kind]
    job_number = digits(_FIRST_ID + rows - np.maximum(drawn.task, 0), rows >= 0)
    size = digits(drawn["size"], drawn["size"].notna())
    name = join(of_kind("name"), digits(drawn.groupby("kind").cumcount() + 1, numbered), "")
    return {
        "cluster": pa.repeat("synthetic", len(drawn)),
        "job_id": join(job_number, digits(drawn.task, drawn.task >= 0), "_"),
        "user": of_kind("user"),
        "account": of_kind("account"),
        "partition": pa.repeat("main", len(drawn)),
        "qos": pa.repeat("normal", len(drawn)),
        "name": unless_drawn("name", name),
        "work_dir": unless_drawn("work_dir", of_kind("work_dir")),
        "comment": unless_drawn("comment", pc.binary_join_element_wise("walltime=size", size, ":")),
    }
