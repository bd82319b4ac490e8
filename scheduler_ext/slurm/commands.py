"""Asks Slurm's commands, and reads the few shapes that their output takes."""

import math
import re
import secrets
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ingest import WalltimeError, spellings
from ingest.slurm_command import TIMEOUT_S, run_slurm

JOBS_IN_A_CALL = 1000  # of sacct
_SACCT_TIMEOUT_S = 5


def run(*command: str, check: bool = True, timeout_s: float = TIMEOUT_S) -> str:
    """The command's output."""
    done = run_slurm(*command, timeout_s=timeout_s)
    if check and done.returncode:
        said = " ".join((done.stderr or done.stdout).split())
        raise WalltimeError(f"{command[0]} failed: {said:.300}")
    return done.stdout


def squeue(fields: Sequence[str], *options: str) -> Iterator[dict[str, str]]:
    """These fields of each job."""
    mark = _new_mark()
    layout = ",".join(f"{name}:0{mark}" for name in fields)
    every_job = "--all", "--local", "--states=all"
    listing = run("squeue", *every_job, "--noheader", f"--Format={layout}", *options)
    return (dict(zip(fields, row, strict=True)) for row in _rows(listing, mark, len(fields)))


def sacct(fields: Sequence[str], job_ids: Sequence[int]) -> Iterator[list[str]]:
    """These fields of each of these jobs. It gives up soon, so as not to hold up the guards."""
    mark = _new_mark()
    listing = run(
        "sacct", "--allusers", "--allocations", "--local", "--noheader", "--parsable",
        f"--delimiter={mark}", f"--format={','.join(fields)}",
        f"--jobs={','.join(map(str, job_ids))}",
        timeout_s=_SACCT_TIMEOUT_S,
    )  # fmt: skip
    return _rows(listing, mark, len(fields))


def _new_mark() -> str:
    """Names and comments may hold any character, so only an unguessable word can split them."""
    return f"|{secrets.token_urlsafe(6)}|"


def _rows(listing: str, mark: str, width: int) -> Iterator[list[str]]:
    values = listing.split(mark)
    if (len(values) - 1) % width:
        raise WalltimeError("Slurm's list of jobs is cut short")
    for first in range(0, len(values) - 1, width):
        yield [values[first].removeprefix("\n"), *values[first + 1 : first + width]]


def show(entity: str, first_key: str) -> list[dict[str, str]]:
    """The `Key=value` pairs of each record of `scontrol show`. A key's first value counts."""
    lines = run("scontrol", "--all", "--oneliner", "show", entity).split("\n")
    records = (line for line in lines if line.startswith(f"{first_key}="))
    return [dict(reversed(re.findall(r"(\w+)=(\S*)", record))) for record in records]


@lru_cache(maxsize=4096)
def duration_s(text: str) -> float:
    """inf for UNLIMITED, and NaN for any other word."""
    return spellings.limit_s(text) if text[:1].isdigit() or text == "UNLIMITED" else math.nan


def number(text: str) -> float:
    """NaN for the words that stand in for a count or a moment: N/A, Unknown, UNLIMITED."""
    return float(text) if text.isdecimal() else math.nan
