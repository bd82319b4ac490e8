"""Which step of a workflow a job runs. The hook, the queue and accounting all ask here.

These are the engines' own steps, such as a Snakemake rule. They are not Slurm's job steps.
"""

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
RULE_PREFIX = "rule_"
NEXTFLOW_PREFIX = "nf-"
_BEFORE_WILDCARDS = "_wildcards_"
# A submit line is stored without its quotes, so only a comment's first word is known everywhere.
_RULE_WORD = rf"{RULE_PREFIX}[^\x00-\x20'\"]+"


class Engine(StrEnum):
    SNAKEMAKE = "snakemake"
    NEXTFLOW = "nextflow"
    CROMWELL = "cromwell"


_STEP_IN_NAME = {
    # Snakemake names jobs so when it submits through a command that its user gives.
    Engine.SNAKEMAKE: re.compile(r"snakejob\.(?P<step>\w+)\.\d+\.sh"),
    # Nextflow cuts a long name short, so the tag's closing bracket may be missing.
    Engine.NEXTFLOW: re.compile(
        rf"{NEXTFLOW_PREFIX}(?P<step>\w+?)(?:[_ ]\((?P<sample>.*?)\)?)?", re.DOTALL
    ),
    Engine.CROMWELL: re.compile(r"cromwell_[0-9a-f]{8}_(?P<step>[\w.]+)"),
}


@dataclass(frozen=True, slots=True)
class Step:
    engine: Engine
    name: str  # of the rule, process or task
    sample: str = ""  # the wildcards or the tag, which tell its jobs apart

    def __str__(self) -> str:
        return f"{self.name} ({self.sample})" if self.sample else self.name


def step_of(job_name: str, comment: str) -> Step | None:
    """None for a job that no engine submitted, or whose engine does not say."""
    if word := rule_word(comment):
        rule, has_wildcards, wildcards = word.removeprefix(RULE_PREFIX).partition(_BEFORE_WILDCARDS)
        # Anybody may write `rule_` in a comment. Snakemake also names the job by its run's UUID.
        if has_wildcards or not job_name or re.search(UUID, job_name):
            return Step(Engine.SNAKEMAKE, rule, wildcards)
    for engine, pattern in _STEP_IN_NAME.items():
        if found := pattern.fullmatch(job_name):
            return Step(engine, found["step"], found.groupdict().get("sample") or "")
    return None


def shown_name(job_name: str, comment: str) -> str:
    """What to call a job when we speak of it."""
    return str(step_of(job_name, comment) or job_name)


def rule_word(comment: str) -> str:
    """The part of a comment that names a rule, or "". The submit line keeps it for accounting."""
    found = comment.startswith(RULE_PREFIX) and re.match(_RULE_WORD, comment)
    return found[0] if found else ""


def rule_comments(submit_lines: pa.Array) -> pa.Array:
    """The `rule_word` of each submit line's comment; null where there is none."""
    import pyarrow.compute as pc

    pattern = rf" --comment[ =]['\"]?(?P<word>{_RULE_WORD})"
    return pc.extract_regex(submit_lines, pattern).flatten()[0]
