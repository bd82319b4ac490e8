"""What a job's name says about the script that it runs. Jobs of one script share a history."""

import re
from dataclasses import dataclass
from enum import IntEnum

from ingest.request import Request
from ingest.workflow_steps import UUID, step_of

_NAME_CHARACTERS = 200
# Ids, counters and hashes, as people and workflow engines put them in names.
_VARYING = re.compile(rf"{UUID}|(?=[a-f]*\d)[0-9a-f]{{6,}}|\d+")
# Each of these is given to all jobs alike, whatever they run.
_SLURMS_NAMES = r"wrap|sbatch|stdin|interactive|no-shell|\(null\)"
# srun names a job after its command.
_LAUNCHERS = r"(?:ba|da|z|k|c|tc)?sh|python[\d.]*|rscript|julia|perl|java|env|singularity|apptainer"
_ENGINES_NAMES = r"submitit|dask-worker|parsl\..*|aiida-\d+|fw_job|snakejob|\.command\.run"
_DEFAULT_NAME = re.compile(f"{_SLURMS_NAMES}|{_LAUNCHERS}|{_ENGINES_NAMES}|{UUID}", re.IGNORECASE)
# Of salloc, of `srun --pty` with a shell, and of Open OnDemand.
_SESSION_NAME = re.compile(r"interactive|(?:ba|z|k|c|tc)?sh|sys/dashboard/.*")
_SHARED_FOLDERS = ("", "tmp")


class Naming(IntEnum):
    """How well a job's script is known."""

    UNKNOWN = -1  # it has a default name, and nothing else sets it apart
    NAMELESS = 0  # as in a log that has numbers for names, or none
    NAMED = 1
    BY_FOLDER = 2  # it has a default name, and other commands may share its folder


@dataclass(frozen=True, slots=True)
class Identity:
    name: str  # the same only if the job is submitted again as it was
    script: str  # the same for all runs of the script
    naming: Naming


def identify(name: str, comment: str, work_dir: str, user: str) -> Identity:
    """A step goes by its own name, and a job with a default name by its folder."""
    # Their numbers stay: the rules `pass1` and `pass2` are not runs of one script.
    if step := step_of(name, comment):
        return Identity(f"{step.engine}\0{step}", f"{step.engine}\0{step.name}", Naming.NAMED)
    stem = name_stem(name)
    if not _is_default_name(name):
        naming = Naming.NAMED if any(map(str.isalpha, stem)) else Naming.NAMELESS
        return Identity(name[:_NAME_CHARACTERS], stem, naming)
    folder = work_dir.rstrip("/")
    # All sorts of work start from a user's home, or from their folder on another file system.
    if folder.rpartition("/")[2] in (user, *_SHARED_FOLDERS):
        return Identity(stem, f"{stem}\0", Naming.UNKNOWN)
    return Identity(stem, f"{stem}\0{folder}", Naming.BY_FOLDER)


def identity_of(request: Request) -> Identity:
    return identify(request.name, request.comment, request.work_dir, request.user)


def is_session(name: str) -> bool:
    """Whether somebody works in the job by hand, so that it has no script and no end of its own."""
    return bool(_SESSION_NAME.fullmatch(name))


def name_stem(name: str) -> str:
    """`align_017` and `align_018` share the stem `align_#`."""
    return _VARYING.sub("#", name[:_NAME_CHARACTERS].lower())


def _is_default_name(name: str) -> bool:
    """Whether Slurm or an engine gave the name, which then says nothing about the job."""
    return bool(_DEFAULT_NAME.fullmatch(name[:_NAME_CHARACTERS]))
