"""Asks the service from a login node. `sbatch --test-only` runs the hook and submits nothing."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ingest import WalltimeError
from ingest.slurm_command import NoAnswerError, run_slurm

JSON_WISH = "walltime=explain,json"

_ANSWER = re.compile(r"walltime: (\{.*\})$", re.MULTILINE)
_UNKNOWN_OPTION = re.compile(r"unrecognized option|invalid option|is ambiguous")
_UNREACHABLE = re.compile(
    r"Unable to contact slurm controller|Socket timed out|Zero Bytes|Communication connection"
    r"|Protocol authentication error|Munge (?:en|de)code failed|in standby mode"
    r"|problem talking to the database"
)
_NOT_CONFIGURED = re.compile(r"configuration source|Unable to process configuration file")
_NOT_A_COMPLAINT = re.compile(r'walltime: |Try "sbatch --help"')


class RefusedError(WalltimeError):
    """sbatch or slurmctld refused the job before the service could answer."""


class UnknownOptionError(RefusedError):
    """This cluster's sbatch does not have one of the options."""


class UnreachableError(WalltimeError):
    """sbatch could not talk to slurmctld."""


class NoClusterError(WalltimeError):
    """sbatch is installed, but this machine has no usable slurm.conf."""


class SilenceError(WalltimeError):
    """Slurm would take the job, and the service said nothing about it."""


@dataclass(frozen=True, slots=True)
class ServiceAnswer:
    """What the service said about a job.

    Attributes:
        lines: The advice, for a person.
        fields: The same, for `--json`.
        withheld: Why there is no advice, or empty.
        refusal: What Slurm said against the job after the hook had run, or empty.
    """

    lines: list[str]
    fields: dict[str, Any]
    withheld: str
    refusal: str


def ask_through_sbatch(arguments: Sequence[str], comment: str = "") -> ServiceAnswer:
    """Put a job to sbatch, with a comment that asks the service for its advice.

    Args:
        arguments: sbatch's options and script, without `--comment` or `--quiet`.
        comment: The job's own comment, which ours is added to.

    Raises:
        WalltimeError: There is no answer. The error's class, one of those above, says why.
    """
    options = [f"--comment={comment} {JSON_WISH}", *arguments]
    answer, refusal = run_test_only(options, personal_settings=True)
    return ServiceAnswer(
        lines=answer.get("lines", []),
        fields=answer.get("json", {}),
        withheld=answer.get("error", ""),
        refusal=refusal,
    )


def run_test_only(options: Sequence[str], personal_settings: bool) -> tuple[dict[str, Any], str]:
    """Return the service's JSON, and what Slurm said against the job after the hook had run.

    Raises:
        WalltimeError: There is no answer. The error's class, one of those above, says why.
    """
    try:
        done = run_slurm("sbatch", "--test-only", *options, personal_settings=personal_settings)
    except NoAnswerError as error:
        raise UnreachableError(f"Slurm does not answer: {error}") from None
    complaints = _complaints(done.stderr) if done.returncode else ""
    if found := _ANSWER.search(done.stderr):
        return json.loads(found[1]), complaints
    if not done.returncode:
        raise SilenceError("the cluster's walltime service did not answer")
    if _NOT_CONFIGURED.search(complaints):
        raise NoClusterError(f"sbatch finds no cluster from this machine:\n{complaints}")
    if _UNREACHABLE.search(complaints):
        raise UnreachableError(f"Slurm does not answer:\n{complaints}")
    refused = UnknownOptionError if _UNKNOWN_OPTION.search(complaints) else RefusedError
    raise refused(f"Slurm would refuse this job:\n{complaints}")


def may_have_hook() -> bool:
    """Return False if slurmctld runs no job_submit.lua at all. Users cannot see into one."""
    from scheduler_ext.slurm.site import read_settings  # late, since `suggest` seldom needs it

    try:
        plugins = read_settings().get("JobSubmitPlugins")
    except WalltimeError:
        return True
    return plugins is None or "lua" in plugins


def _complaints(stderr: str) -> str:
    """Return what sbatch said, indented, and with each line once."""
    lines = dict.fromkeys(filter(None, stderr.splitlines()))
    said = [f"  {line}" for line in lines if not _NOT_A_COMPLAINT.search(line)]
    return "\n".join(said) or "  sbatch failed, and gave no reason"
