"""What the service stops doing after it has seen harm, until an admin runs `walltime resume`.

A pause is a file in the state folder, so it outlasts a restart. Its text says what happened.
"""

import time
from contextlib import suppress
from enum import StrEnum

from scheduler_ext.state import State


class Pause(StrEnum):
    SOFT_LIMITS = "soft-limits"
    UPDATES = "updates"

    @property
    def in_words(self) -> str:
        return self.replace("-", " ")


def read_pauses(state: State) -> dict[Pause, str]:
    pauses = {}
    for pause in Pause:
        with suppress(FileNotFoundError):
            why = (state.folder / _file_name(pause)).read_text("utf-8", "replace").strip()
            pauses[pause] = f"{pause.in_words} are paused: {why}"
    return pauses


def begin_pause(state: State, pause: Pause, why: str) -> None:
    text = f"at {time.strftime('%Y-%m-%d %H:%M:%S')}, {why}\n"
    state.private_file(_file_name(pause)).write_text(text, "utf-8")


def end_pauses(state: State) -> list[str]:
    """Returns what each pause said."""
    pauses = read_pauses(state)
    for pause in pauses:
        (state.folder / _file_name(pause)).unlink(missing_ok=True)
    return list(pauses.values())


def _file_name(pause: Pause) -> str:
    return f"paused-{pause}.txt"
