"""Finds a job script and reads its text."""

import os
import re
import sys
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ingest import WalltimeError

STANDARD_INPUT = "-"
HEAD_BYTES = 4 << 20  # Slurm's default limit for a whole script; directives come first
_GLANCE_BYTES = 1 << 16
_COMMAND = re.compile(rb"^[ \t\r\f\v]*+[^#\s]", re.MULTILINE)
_DIRECTIVE = re.compile(rb"^#(?:SBATCH|SLURM|PBS|BSUB)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Script:
    """A job script's text, as it would be after an editor's marks are taken out.

    Attributes:
        path: Where it was found.
        flaw: Why sbatch would refuse the file although its meaning is plain, or empty.
    """

    path: str
    lines: list[str]
    flaw: str


def find_script(given: str, chdir: str, environment: Mapping[str, str]) -> str:
    """Like sbatch, look for a relative path in the job's `--chdir`, and then along PATH."""
    if given == STANDARD_INPUT or given.startswith((".", "/")):
        return given
    folders = [chdir, *filter(None, environment.get("PATH", "").split(os.pathsep))]
    paths = (str(Path(folder, given)) for folder in folders)
    return next(filter(os.path.exists, paths), given)


def read_script(path: str) -> Script:
    """Read the first `HEAD_BYTES` of a script."""
    saved = _head(path)
    text = saved.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
    if b"\n" not in text:
        text = text.replace(b"\r", b"\n")
    if not text.strip():
        raise WalltimeError(f"{path} is empty, so sbatch would refuse it")
    if any(b"\0" in line for line in text.split(b"\n", 2)[:2]):
        raise WalltimeError(f"{path} is not a text file in UTF-8, so sbatch would refuse it")
    if len(saved) > HEAD_BYTES and not _COMMAND.search(text):
        raise WalltimeError(f"{path} has no command in its first {HEAD_BYTES >> 20} MiB")
    text = text.partition(b"\0")[0]  # what follows is data, as in a self-extracting script
    return Script(path, text.decode(errors="surrogateescape").split("\n"), _flaw(saved))


def has_shebang(path: str) -> bool:
    """Whether this is a file that starts as scripts do."""
    return _glance(path).startswith(b"#!")


def has_directives(path: str) -> bool:
    """Whether this is a file with options for sbatch near its start."""
    return bool(_DIRECTIVE.search(_glance(path)))


def _head(path: str) -> bytes:
    try:
        if path == STANDARD_INPUT:
            return sys.stdin.buffer.read(HEAD_BYTES + 1) if sys.stdin else b""
        with Path(path).open("rb") as file:
            return file.read(HEAD_BYTES + 1)
    except OSError as error:
        raise WalltimeError(f"cannot read the script {path}: {error.strerror}") from None


def _glance(path: str) -> bytes:
    """Return the start of a regular file. A pipe is left alone, since it can be read only once."""
    try:
        if not Path(path).is_file():
            return b""
        with Path(path).open("rb") as file:
            return file.read(_GLANCE_BYTES).removeprefix(BOM_UTF8)
    except OSError:
        return b""


def _flaw(saved: bytes) -> str:
    if saved.startswith(BOM_UTF8):
        return "it starts with a byte order mark, which `dos2unix` removes"
    if b"\r\n" in saved or (b"\r" in saved and b"\n" not in saved):
        return "its lines end in carriage returns, which `dos2unix` removes"
    if not saved.startswith(b"#!"):
        return "its first line must name an interpreter, as #!/bin/bash does"
    if b"\0" in saved:
        return "it holds a NUL character"
    return ""
