"""The synthetic cluster's workflows: each takes new samples through the same steps."""

import uuid
from typing import NamedTuple

import numpy as np
import pandas as pd

from ingest.workflow_steps import Engine

SHARE_OF_JOBS = 0.08
_USERS_FOR_A_WORKFLOW = 8
_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 12  # in a run
_ENGINE_LAG_S = 30  # from the end of one step to the submission of the next
# Workflows often ask the same for every step, sized for the largest.
_REQUEST = {"limit_s": 8 * 3600.0, "node_mb": 32 * 1024.0, "cpus": 4.0, "nodes": 1.0}


class _Step(NamedTuple):
    name: str
    typical_s: float
    typical_mb: float
    efficiency: float


_STEPS = (
    _Step("fastqc", 40, 300, 0.25),
    _Step("trim", 600, 900, 0.7),
    _Step("align", 5400, 11_000, 0.9),
    _Step("count_reads", 300, 2000, 0.3),
)


def invent_steps(kinds: pd.DataFrame) -> pd.DataFrame:
    """More rows for `kinds`: the steps of each workflow in turn. The engines take turns too."""
    users = kinds[["user", "account"]].drop_duplicates()
    owners = users.head(max(len(users) // _USERS_FOR_A_WORKFLOW, 2))
    engines = np.resize([Engine.SNAKEMAKE, Engine.NEXTFLOW], len(owners))
    steps = owners.assign(engine=engines).merge(pd.DataFrame(_STEPS), how="cross")
    return steps.assign(**_REQUEST)


def draw_workflow_jobs(
    steps: pd.DataFrame, jobs: int, span_s: int, random: np.random.Generator
) -> pd.DataFrame:
    """One row for each job, whose `kind` is its step's label in `steps`.

    A step is submitted when the one before it would have ended, had that not waited.
    """
    samples = -(-jobs // len(_STEPS))
    run_sizes = random.integers(_FEWEST_SAMPLES, _MOST_SAMPLES + 1, samples)
    run_of_sample = np.repeat(np.arange(samples), run_sizes)[:samples]
    runs = run_of_sample.max(initial=0) + 1
    workflow = run_of_sample % (len(steps) // len(_STEPS))

    # Each of these is (samples, steps).
    place = workflow[:, None] * len(_STEPS) + np.arange(len(_STEPS))
    size = random.lognormal(0, 0.15, (samples, 1)) * random.lognormal(0, 0.05, place.shape)
    needed_s = np.ceil(steps.typical_s.to_numpy()[place] * size)
    needed_mb = np.ceil(steps.typical_mb.to_numpy()[place] * np.sqrt(size))
    began = random.integers(0, span_s, runs)[run_of_sample, None]
    turn_s = needed_s + _ENGINE_LAG_S
    submit = (began + np.cumsum(turn_s, axis=1) - turn_s) % span_s

    run_ids = [str(uuid.UUID(bytes=random.bytes(16), version=4)) for _ in range(runs)]
    all_steps = steps[["engine", "user", "name"]].to_numpy().tolist()
    labels = [
        _labels(run_ids[run], f"s{sample + 1:04}", *all_steps[step])
        for sample, run in enumerate(run_of_sample)
        for step in place[sample]
    ]
    drawn = pd.DataFrame(labels, columns=["name", "comment", "work_dir"], dtype="str").assign(
        submit=submit.ravel(),
        kind=steps.index[place.ravel()],
        needed_s=needed_s.ravel(),
        needed_mb=needed_mb.ravel(),
        task=-1,
        checkpoints=False,
        broken=False,
    )
    return drawn[:jobs]


def _labels(
    run_id: str, sample: str, engine: str, user: str, step: str
) -> tuple[str, str | None, str]:
    """The job's name, comment and folder, as its engine gives them."""
    project = f"/home/{user}/rnaseq"
    if engine == Engine.SNAKEMAKE:
        return run_id, f"rule_{step}_wildcards_{sample}", project
    task = uuid.uuid5(uuid.UUID(run_id), step + sample).hex
    return f"nf-RNASEQ_{step.upper()}_({sample})", None, f"{project}/work/{task[:2]}/{task[2:]}"
