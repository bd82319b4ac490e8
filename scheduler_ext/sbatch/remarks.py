"""Remarks on options that may not do what their author meant. None of them stops the advice."""

import difflib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile

from ingest import WalltimeError
from scheduler_ext.sbatch.command_line import CommandLine
from scheduler_ext.sbatch.getopt import Option, is_option
from scheduler_ext.sbatch.options import SBATCH
from scheduler_ext.sbatch.values import QUANTITIES, check_value

_MOST_EXAMINED = 10  # a search for the nearest name is slow
_MOST_MISTYPED_CHARACTERS = 3
_BEARS_ON_ADVICE = QUANTITIES | {"account", "clusters", "comment", "job-name", "partition", "qos"}


def on_unknown_options(options: Iterable[Option]) -> Iterator[str]:
    """Name the likely typos. Any other unknown option may be a plugin's, and needs no remark."""
    unknown = dict.fromkeys(option.name[:40] for option in options if not option.is_known)
    for written in islice(unknown, _MOST_EXAMINED):
        if written.startswith("--") and (meant := _probably_meant(written.removeprefix("--"))):
            choices = " or ".join(f"--{name}" for name in meant)
            yield f"passed over the unknown option {written!r}; did you mean {choices}?"


def on_command_line(command_line: CommandLine) -> Iterator[str]:
    """Point out a word that may have been taken for something other than was meant."""
    if written := _sbatch_option_in(command_line.script_arguments):
        yield (
            f"{written} follows the script, so it is the script's own argument;"
            f" options for sbatch go before {command_line.script}"
        )
    if not command_line.script:
        for option in command_line.components[-1][-1:]:
            if not option.is_known and len(option.words) > 1:
                yield f"took {option.value!r} for the value of {option.name}, not for a script"


def _probably_meant(written: str) -> list[str]:
    written = written.lower().replace("_", "-")
    if written and (meanings := SBATCH.meanings(written)):
        return meanings
    for name in difflib.get_close_matches(written, SBATCH.names, n=1, cutoff=0.75):
        changes = sum(not line.startswith(" ") for line in difflib.ndiff(written, name))
        if changes <= _MOST_MISTYPED_CHARACTERS:
            return [name]
    return []


def _sbatch_option_in(script_arguments: Iterable[str]) -> str:
    """Return the first argument that would change the advice if it stood before the script."""
    words = deque(takewhile(lambda word: word != "--", script_arguments))
    while words:
        if not is_option(words[0]):
            words.popleft()
            continue
        with suppress(WalltimeError):
            option = SBATCH.take(words)[-1]
            check_value(option)  # `-c config.yaml` is no number of CPUs
            if option.name in _BEARS_ON_ADVICE:
                return option.words[0]
    return ""
