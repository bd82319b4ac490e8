"""The nodes that `--nodelist` or `--nodefile` names."""

import itertools
import math
import re
from pathlib import Path

from ingest import WalltimeError

MAX_HOSTS = 65_536  # as in Slurm's own host lists
_MAX_FILE_BYTES = 4 << 20
_MAX_NAME_LENGTH = 255
_ENTRY = re.compile(r"(?:\[[^\[\]]*+\]|[^,\s])++")
_BRACKETS = re.compile(r"\[([^\[\]]*+)\]")
_NUMBERS = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)


def hosts_in_list(text: str) -> list[str]:
    """Return the names in `n[1-3,7],gpu1`, repeats included. A list with a `/` names a file."""
    return hosts_in_file(text) if "/" in text else _expanded(text)


def hosts_in_file(path: str) -> list[str]:
    """Return the names in a file of host lists, where `n1*4` names a node four times."""
    try:
        with Path(path).open(errors="replace") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise WalltimeError(f"cannot read the list of nodes {path}: {error.strerror}") from None
    if len(text) > _MAX_FILE_BYTES:
        raise WalltimeError(f"the list of nodes {path} is over {_MAX_FILE_BYTES >> 20} MiB")
    return _expanded(re.sub("#.*", "", text))


def _expanded(text: str) -> list[str]:
    names: list[str] = []
    for entry in _ENTRY.findall(text):
        pattern, _, repeats = entry.partition("*")
        times = int(repeats) if re.fullmatch("[0-9]{1,9}", repeats) else 1
        # Split by a group, the pieces alternate between plain text and what brackets hold.
        pieces = _BRACKETS.split(pattern)
        if sum(map(len, pieces[::2])) + len(pieces) > _MAX_NAME_LENGTH:
            raise WalltimeError(f"a node's name has at most {_MAX_NAME_LENGTH} characters")
        choices = []
        for place, piece in enumerate(pieces):
            choices.append(_numbers(piece) if place % 2 else [piece])
            _check_count(len(names) + math.prod(map(len, choices)) * max(times, 1))
        names += ["".join(parts) for parts in itertools.product(*choices)] * max(times, 1)
    return names


def _numbers(text: str) -> list[str]:
    """Spell out `08-10,12`, with its leading zeros."""
    numbers: list[str] = []
    for part in text.split(","):
        match = _NUMBERS.fullmatch(part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not match or not span:
            raise WalltimeError(f"[{text[:80]}] is not a range of nodes; write n[1-4,7]")
        _check_count(len(numbers) + len(span))
        numbers += (str(number).zfill(len(match[1])) for number in span)
    return numbers


def _check_count(count: int) -> None:
    if count > MAX_HOSTS:
        raise WalltimeError(f"a list of nodes has at most {MAX_HOSTS:,} names")
