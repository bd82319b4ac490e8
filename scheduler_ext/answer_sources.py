"""What `suggest` and `jobs` share in choosing between the state folder and the service."""

import os
import pwd

from ingest import WalltimeError
from scheduler_ext.hook import login
from scheduler_ext.state import State


class NotRootError(WalltimeError):
    """Only root may ask the service in another user's name."""


def own_user_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        raise WalltimeError(f"user id {os.geteuid()} has no name here: give --user NAME") from None


def is_readable(state: State) -> bool:
    """Whether this user may read the folder's model and store, as far as they exist."""
    parts = ("", "walltime.toml", "jobs.sqlite", "models", "models/current")
    for path in (state.folder / part for part in parts):
        try:
            path.stat()
        except PermissionError:
            return False
        except FileNotFoundError, NotADirectoryError:
            continue
        if not os.access(path, os.R_OK):
            return False
    return True


def not_readable_in_words(state: State) -> str:
    return f"you may not read {state.folder}; name a folder of your own with --state"


def as_user(user: str) -> list[str]:
    """Return the options that make sbatch ask on this user's behalf.

    Slurm itself refuses them to anyone but root. The check here only gives a clearer error.
    """
    if user == own_user_name():
        return []
    if os.geteuid():
        raise NotRootError("only root may ask the cluster about another user's job.")
    return [f"--uid={user}"]


def no_answer_in_words(error: login.UnreachableError | login.SilenceError) -> str:
    """Say why the service gave no answer, and who can do what about it."""
    if isinstance(error, login.UnreachableError):
        return f"{error}\nTry again later. `scontrol ping` shows whether slurmctld is up."
    if not login.may_have_hook():
        return (
            "this cluster's Slurm does not have walltime's hook, so no service can be asked.\n"
            "An administrator can install it with `walltime setup`."
        )
    return (
        f"{error}: it is stopped, busy or not installed.\n"
        "Your jobs are not affected. Try again in a minute, and then tell your administrator,"
        " for whom `walltime doctor` finds the cause."
    )
