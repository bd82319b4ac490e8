"""The options that sbatch makes of LSF's `#BSUB` lines."""

from collections.abc import Iterator, Sequence

from scheduler_ext.sbatch.getopt import Option, Syntax

_LETTERS = {
    "c": "cwd", "e": "error_file", "J": "job_name", "m": "hostname", "M": "memory_limit",
    "n": "tasks", "o": "output_file", "q": "queue_name", "W": "time", "x": "exclusive",
}  # fmt: skip
_SWITCHES = frozenset(("exclusive",))
_BSUB = Syntax(frozenset(_LETTERS.values()) - _SWITCHES, _SWITCHES, _LETTERS)

# The time is passed on as it is, so LSF's hours and minutes are read as minutes and seconds.
_RENAMED = {"cwd": "chdir", "job_name": "job-name", "queue_name": "partition", "time": "time"}


def bsub_options(words: Sequence[str]) -> Iterator[Option]:
    """Translate the words of a script's `#BSUB` lines, as far as they bear on advice."""
    for option in _BSUB.parse(["--cwd" if word == "-cwd" else word for word in words]):
        value = option.value or ""
        if option.name in _RENAMED:
            yield Option(_RENAMED[option.name], value)
        elif option.name == "hostname":
            yield Option("nodelist", value.replace(" ", ","))
        elif option.name == "memory_limit":  # LSF's bare numbers are kilobytes
            yield Option("mem-per-cpu", f"{value}K" if value[-1:].isdigit() else value)
        elif option.name == "tasks":  # of `least,most`, sbatch takes the most
            yield Option("ntasks", value.split(",", 1)[-1])
