"""Runs one of Slurm's commands. Every call of them, from any package, goes through here."""

import os
import pwd
import subprocess
from dataclasses import dataclass

from ingest.errors import WalltimeError

TIMEOUT_S = 60
# These would filter or reshape the output, or send the question to another cluster.
_PERSONAL_SETTINGS = ("SQUEUE_", "SPRIO_", "SINFO_", "SCONTROL_", "SACCT_", "SLURM_CLUSTERS")
# Moments then come as seconds since 1970, and lists of array tasks are never cut short.
_PLAIN_OUTPUT = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}


class NotInstalledError(WalltimeError):
    """The command is not on PATH."""


class NoAnswerError(WalltimeError):
    """The command did not end in time, and was killed."""


@dataclass(frozen=True, slots=True)
class Finished:
    """What a command printed, and how it ended."""

    returncode: int
    stdout_bytes: bytes
    stderr: str

    @property
    def stdout(self) -> str:
        """Return the output as text. Bytes that are not UTF-8, as in a job's name, are kept."""
        return self.stdout_bytes.decode(errors="surrogateescape")


def run_slurm(
    *command: str,
    stdin: str | None = "",
    user: pwd.struct_passwd | None = None,
    personal_settings: bool = False,
    timeout_s: float = TIMEOUT_S,
) -> Finished:
    """Run a command to its end. Whether its exit status is a failure is for the caller to say.

    Args:
        stdin: The command's standard input. None passes on our own.
        user: Whom to run it as. Only root may name one.
        personal_settings: Leave the environment as it is, so that the command does what it would
            if the user had typed it. Otherwise its output has the same shape for everyone.

    Raises:
        NotInstalledError: The command is not on PATH.
        NoAnswerError: It ran for longer than `timeout_s`.
    """
    try:
        done = subprocess.run(
            command,
            input=None if stdin is None else stdin.encode(errors="surrogateescape"),
            capture_output=True,
            timeout=timeout_s,
            user=user.pw_uid if user else None,
            group=user.pw_gid if user else None,
            env=None if personal_settings else _plain_environment(),
        )
    except FileNotFoundError:
        raise NotInstalledError(f"{command[0]} is not on PATH: is Slurm installed here?") from None
    except subprocess.TimeoutExpired:
        raise NoAnswerError(f"{command[0]} gave no answer in {timeout_s} s") from None
    return Finished(done.returncode, done.stdout, done.stderr.decode(errors="replace"))


def _plain_environment() -> dict[str, str]:
    kept = {key: text for key, text in os.environ.items() if not key.startswith(_PERSONAL_SETTINGS)}
    return kept | _PLAIN_OUTPUT
