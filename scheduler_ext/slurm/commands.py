"""Runs Slurm's commands, and reads the few shapes that their output takes."""

import math
import os
import re
import subprocess
from functools import lru_cache

from ingest import WalltimeError, spellings

TIMEOUT_S = 60
# These would filter or reshape the output, or send the question to another cluster.
_PERSONAL_SETTINGS = ("SQUEUE_", "SPRIO_", "SINFO_", "SCONTROL_", "SLURM_CLUSTERS")


def run(*command: str, script: str = "", check: bool = True) -> str:
    """The command's output. `script` is its standard input."""
    kept = {key: text for key, text in os.environ.items() if not key.startswith(_PERSONAL_SETTINGS)}
    try:
        done = subprocess.run(
            command,
            input=script,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=TIMEOUT_S,
            env=kept | {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"},
        )
    except FileNotFoundError:
        raise WalltimeError(f"{command[0]} is not on PATH: is Slurm installed here?") from None
    except subprocess.TimeoutExpired:
        raise WalltimeError(f"{command[0]} gave no answer in {TIMEOUT_S} s") from None
    if check and done.returncode:
        said = " ".join((done.stderr or done.stdout).split())
        raise WalltimeError(f"{command[0]} failed: {said:.300}")
    return done.stdout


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
