"""Each step's resources as its engine reads them, with the evidence in comments."""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence

from forecast.retries import ATTEMPTS, FEWEST_RUNS
from ingest.workflow_steps import Engine
from scheduler_ext.time_text import spoken_time
from scheduler_ext.workflow.resources import Plan, StepResources
from scheduler_ext.workflow.runs import Runs

_RETRIES = ATTEMPTS - 1
_YAML_KEYWORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")
_COMMENT_MARKS = {Engine.SNAKEMAKE: "#", Engine.NEXTFLOW: "//"}


def engine_lines(runs: Runs, steps: Sequence[StepResources]) -> list[str]:
    engine = runs.engine
    mark = _COMMENT_MARKS[engine]
    listed = []
    left_out = []
    for name in filter(_is_nameable, (step.name for step in steps)):
        step, why_not = pastable_step(engine, steps, name)
        if step:
            listed.append(step)
        else:
            left_out.append(f"{mark} {name} is left as it is: {why_not}.")
    introduction = [f"{mark} {line}" for line in _introduction(runs)]
    return [*introduction, *_WRITERS[engine](listed, {}), *left_out]


def pastable_step(
    engine: Engine, steps: Sequence[StepResources], name: str
) -> tuple[StepResources | None, str]:
    """Return the step of that name among all of a user's, or else why it must stay as it is."""
    step = next((one for one in steps if one.name == name), None)
    if not (step and _is_nameable(name)):
        return None, "its engine would not know it by this name"
    if not step.time_s:
        return None, f"{step.completed} of its runs completed, and {FEWEST_RUNS} are needed"
    # Nextflow applies the selector ALIGN to WGS:ALIGN too, unless that has its own.
    for other in steps if engine is Engine.NEXTFLOW else ():
        if other.name.endswith(f"_{name}") and not _is_planned(other):
            return None, f"its resources could also be given to {other.name}"
    return step, ""


def step_lines(engine: Engine, step: StepResources, cpus: float | None = None) -> list[str]:
    """Return one step's configuration without comments. `cpus` also sets its cores."""
    written = _WRITERS[engine]([step], {step.name: int(cpus)} if cpus else {})
    return [line for line in written if not line.lstrip().startswith(_COMMENT_MARKS[engine])]


def _is_nameable(name: str) -> bool:
    """A group of Snakemake's rules may have a name that no rule could have."""
    return name.isidentifier()


def _is_planned(step: StepResources) -> bool:
    return bool(step.time_s and step.memory_mb)


def _introduction(runs: Runs) -> Iterator[str]:
    jobs = runs.jobs
    first, last = (
        time.strftime("%Y-%m-%d", time.localtime(moment))
        for moment in (jobs.submit.min(), jobs.end.max())
    )
    place = f" on {runs.cluster!r}" if runs.cluster else ""
    yield f"Written by walltime from {len(jobs):,} jobs{place}, of {first} to {last}."
    yield "A step's first attempt is tight. If that fails, the next ones ask for more."
    if runs.engine is Engine.NEXTFLOW:
        yield "Save this as walltime.config, and add `-c walltime.config` to `nextflow run`."
        return
    yield "Save this as walltime/config.yaml, and give Snakemake `--workflow-profile walltime`."
    yield f"A rule that has its own `retries` keeps them, and needs at least {_RETRIES}."
    if (folders := jobs.work_dir.nunique()) > 1:
        yield f"The jobs ran in {folders:,} folders. --work-dir picks one project."


def _snakemake_profile(steps: Sequence[StepResources], cpus: Mapping[str, int]) -> Iterator[str]:
    def by_attempt(plan: Plan, unit: int) -> str:
        first, second, last = _in_units(plan, unit)
        return f'"{first} if attempt == 1 else {second} if attempt == 2 else {last}"'

    yield f"retries: {_RETRIES}"
    if steps:
        yield "set-resources:"
    for step in steps:
        yield f"  {_yaml_key(step.name)}:"
        yield from (f"    # {line}" for line in _evidence(step))
        if step.time_s:
            yield f"    runtime: {by_attempt(step.time_s, 60)}"
        if step.memory_mb:
            yield f"    mem_mb: {by_attempt(step.memory_mb, 1)}"
    if cpus:
        yield "set-threads:"
        yield from (f"  {_yaml_key(name)}: {count}" for name, count in cpus.items())


def _yaml_key(name: str) -> str:
    return json.dumps(name) if name.lower() in _YAML_KEYWORDS else name


def _nextflow_configuration(
    steps: Sequence[StepResources], cpus: Mapping[str, int]
) -> Iterator[str]:
    def by_attempt(plan: Plan, unit: int, unit_name: str) -> str:
        first, second, last = (f"{amount}.{unit_name}" for amount in _in_units(plan, unit))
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
        if step.name in cpus:
            yield f"        cpus = {cpus[step.name]}"
        yield "        errorStrategy = 'retry'"
        yield f"        maxRetries = {_RETRIES}"
        yield "    }"
    yield "}"


_WRITERS = {Engine.SNAKEMAKE: _snakemake_profile, Engine.NEXTFLOW: _nextflow_configuration}


def _in_units(plan: Plan, unit: int) -> list[int]:
    return [math.ceil(amount / unit) for amount in plan.amounts]


def _evidence(step: StepResources) -> Iterator[str]:
    if step.time_s:
        usage = step.time_s.usage
        asked = f", of {spoken_time(usage.old_request)} asked for" if usage.old_request > 0 else ""
        yield (
            f"{usage.runs:,} completed runs. Typically {spoken_time(usage.typical)}, and at most "
            f"{spoken_time(usage.largest)}{asked}."
        )
    if step.memory_mb:
        usage = step.memory_mb.usage
        asked = f", of {usage.old_request:.0f} MB asked for" if usage.old_request > 0 else ""
        yield f"Typically {usage.typical:.0f} MB, and at most {usage.largest:.0f} MB{asked}."
    else:
        yield "Its memory is left as it is: accounting measured too few runs."
    if step.timeouts or step.out_of_memory:
        yield f"Timed out: {step.timeouts:,}. Ran out of memory: {step.out_of_memory:,}."
    if any(_may_be_refused(plan) for plan in (step.time_s, step.memory_mb) if plan):
        yield "A retry asks for more than it ever had. Check that your partition allows that."


def _may_be_refused(plan: Plan) -> bool:
    return plan.amounts[-1] > plan.usage.old_request and plan.usage.allowed == math.inf
