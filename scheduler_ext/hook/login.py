"""Asks the service from a login node. `sbatch --test-only` runs the hook and submits nothing."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ingest import WalltimeError
from ingest.slurm_command import run_slurm

JSON_WISH = "walltime=explain,json"


def ask_through_sbatch(
    options: Sequence[str], comment: str = "", script: str = ""
) -> dict[str, Any]:
    """`{"lines": [...], "json": {...}}`, or `{"error": why there is no advice}`.

    `comment` is the job's own, which ours is added to. A script `-` is standard input.
    """
    # The last --comment counts, and each component of a heterogeneous job has its own.
    first = options.index(":") if ":" in options else len(options)
    loud = [option for option in options[:first] if option not in ("-Q", "--quiet")]
    command = ["sbatch", "--test-only", *loud, f"--comment={comment} {JSON_WISH}", *options[first:]]
    if script not in ("", "-"):
        command += ["--", script]
    errors = run_slurm(*command, stdin=None if script == "-" else "", personal_settings=True).stderr
    if found := re.search(r"(?m)walltime: (\{.*\})$", errors):
        return json.loads(found[1])
    if complaints := [line for line in errors.splitlines() if " to start at " not in line]:
        raise WalltimeError("\n".join(["sbatch gave no advice, and said:", *complaints]))
    if not errors:
        raise WalltimeError("sbatch said nothing: take --quiet out of the script's #SBATCH lines")
    raise WalltimeError("the cluster's walltime service did not answer")
