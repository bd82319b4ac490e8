"""Each step's resources as its engine reads them, with the evidence in comments."""

import json
import math
import time
from collections.abc import Iterator, Sequence

import pandas as pd

from forecast.own_runs import FEWEST_RUNS
from forecast.retries import Attempts
from ingest.workflow_steps import Engine
from scheduler_ext.time_text import spoken_time
from scheduler_ext.workflow.resources import StepResources

_RETRIES = 2
_YAML_KEYWORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


def engine_lines(engine: Engine, steps: Sequence[StepResources], jobs: pd.DataFrame) -> list[str]:
    """`jobs` are the steps' runs."""
    mark = "#" if engine is Engine.SNAKEMAKE else "//"
    write = _snakemake_profile if engine is Engine.SNAKEMAKE else _nextflow_configuration
    # A group of Snakemake's rules may have a name that no rule could have.
    steps = [step for step in steps if step.name.isidentifier()]
    ready = [step for step in steps if step.time_s]
    too_few = [
        f"{mark} {step.name} is left as it is: {step.completed} of its runs completed, and "
        f"{FEWEST_RUNS} are needed."
        for step in steps
        if not step.time_s
    ]
    introduction = [f"{mark} {line}" for line in _introduction(engine, jobs)]
    return [*introduction, *write(ready), *too_few]


def _introduction(engine: Engine, jobs: pd.DataFrame) -> Iterator[str]:
    first, last = (
        time.strftime("%Y-%m-%d", time.localtime(moment))
        for moment in (jobs.submit.min(), jobs.end.max())
    )
    yield f"Written by walltime from {len(jobs):,} jobs, of {first} to {last}."
    yield "A step's first attempt is tight. If that fails, the next ones ask for more."
    if engine is Engine.NEXTFLOW:
        yield "Save this as walltime.config, and add `-c walltime.config` to `nextflow run`."
        return
    yield "Save this as walltime/config.yaml, and give Snakemake `--workflow-profile walltime`."
    if (folders := jobs.work_dir.nunique()) > 1:
        yield f"The jobs ran in {folders:,} folders. --work-dir picks one project."


def _snakemake_profile(steps: Sequence[StepResources]) -> Iterator[str]:
    def by_attempt(attempts: Attempts, unit: int) -> str:
        first, second, last = _in_units(attempts, unit)
        return f'"{first} if attempt == 1 else {second} if attempt == 2 else {last}"'

    yield f"retries: {_RETRIES}"
    if steps:
        yield "set-resources:"
    for step in steps:
        is_keyword = step.name.lower() in _YAML_KEYWORDS
        yield f"  {json.dumps(step.name) if is_keyword else step.name}:"
        yield from (f"    # {line}" for line in _evidence(step))
        if step.time_s:
            yield f"    runtime: {by_attempt(step.time_s, 60)}"
        if step.memory_mb:
            yield f"    mem_mb: {by_attempt(step.memory_mb, 1)}"


def _nextflow_configuration(steps: Sequence[StepResources]) -> Iterator[str]:
    def by_attempt(attempts: Attempts, unit: int, unit_name: str) -> str:
        first, second, last = (f"{amount}.{unit_name}" for amount in _in_units(attempts, unit))
        return f"{{ task.attempt == 1 ? {first} : task.attempt == 2 ? {second} : {last} }}"

    yield "process {"
    for step in steps:
        # A selector is a pattern. In a job's name, `_` also stands for the `:` after a workflow.
        yield f"    withName: '{step.name.replace('_', '[_:]')}' {{"
        yield from (f"        // {line}" for line in _evidence(step))
        if step.time_s:
            yield f"        time = {by_attempt(step.time_s, 60, 'min')}"
        if step.memory_mb:
            yield f"        memory = {by_attempt(step.memory_mb, 1, 'MB')}"
        yield "        errorStrategy = 'retry'"
        yield f"        maxRetries = {_RETRIES}"
        yield "    }"
    yield "}"


def _in_units(attempts: Attempts, unit: int) -> list[int]:
    return [math.ceil(amount / unit) for amount in attempts.amounts]


def _evidence(step: StepResources) -> Iterator[str]:
    if times := step.time_s:
        asked = f", of {spoken_time(times.asked)} asked for" if times.asked > 0 else ""
        yield (
            f"{times.runs:,} completed runs. Typically {spoken_time(times.typical)}, and at most "
            f"{spoken_time(times.largest)}{asked}."
        )
    if memory := step.memory_mb:
        asked = f", of {memory.asked:.0f} MB asked for" if memory.asked > 0 else ""
        yield f"Typically {memory.typical:.0f} MB, and at most {memory.largest:.0f} MB{asked}."
    else:
        yield "Its memory is left as it is: accounting measured too few runs."
    if step.timeouts or step.out_of_memory:
        yield f"Timed out: {step.timeouts:,}. Ran out of memory: {step.out_of_memory:,}."
