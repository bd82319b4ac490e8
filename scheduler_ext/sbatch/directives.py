"""The words of a script's `#SBATCH`, `#PBS` and `#BSUB` lines.

sbatch does not split them as a shell would. A backslash escapes a character even between single
quotes, `#` starts a comment even inside a word, and an empty word ends its line.
"""

import re
from collections.abc import Iterator, Sequence

from ingest import WalltimeError

_SBATCH_MARKS = ("#SBATCH", "#SLURM")
_MAX_OTHER_LINES = 100  # that sbatch passes over in search of another scheduler's directives
_BLANKS = " \t\r\f\v"
_NEXT_COMPONENT = re.compile(r"\s*+(?:hetjob|packjob)(?!\S)", re.IGNORECASE | re.ASCII)
_CONTINUATION = re.compile(r"\s*+\\\s++(?:[-#]|$)", re.ASCII)
_WORD_PART = re.compile(
    r"""
      (?P<plain> [^\s#"'\\]++ | \\[\S ]? )
    | " (?P<double> (?:[^"\\]|\\.)*+ ) "
    | ' (?P<single> (?:[^'\\]|\\.)*+ ) '
    """,
    re.VERBOSE | re.ASCII,
)
_ESCAPE = re.compile(r"\\(.?)")


def sbatch_words(lines: Sequence[str]) -> list[str]:
    """Return the words of the `#SBATCH` and `#SLURM` lines before the first command.

    Of a heterogeneous job, only those of the first component are returned.
    """
    words: list[str] = []
    for number, line in enumerate(lines, start=1):
        if mark := next(filter(line.startswith, _SBATCH_MARKS), ""):
            if _NEXT_COMPONENT.match(line, len(mark)):
                break
            words += _words(line.removeprefix(mark), number)
        elif line.lstrip(_BLANKS)[:1] not in ("", "#"):
            break
    return words


def foreign_words(lines: Sequence[str], mark: str) -> list[str] | None:
    """Return the words of the lines that start with `mark`, or None if there is no such line.

    Unlike its own directives, sbatch takes these after commands too.
    """
    marked = []
    other_lines = 0
    for number, line in enumerate(lines, start=1):
        if line.startswith(mark):
            marked.append(_words(line.removeprefix(mark), number))
        elif not line.startswith("#"):
            other_lines += 1
            if other_lines > _MAX_OTHER_LINES:
                break
    return [word for words in marked for word in words] if marked else None


def _words(line: str, number: int) -> Iterator[str]:
    place = 0
    # A backslash that would continue the line in a shell is passed over.
    while not (_NEXT_COMPONENT.match(line, place) or _CONTINUATION.match(line, place)):
        while place < len(line) and line[place] in _BLANKS:
            place += 1
        if line.startswith(":", place):
            raise WalltimeError(f"line {number} has a word that starts with ':'; put it in quotes")
        parts = []
        while part := _WORD_PART.match(line, place):
            parts.append(
                _ESCAPE.sub(r"\1", part["plain"] or part["double"] or part["single"] or "")
            )
            place = part.end()
        if line.startswith(("'", '"'), place):
            raise WalltimeError(f"line {number} has no closing quotation mark")
        if not (word := "".join(parts)):
            return
        yield word
