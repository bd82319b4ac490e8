"""Puts records together again. sacct escapes nothing, so a name can add fields and lines."""

import itertools
import re
from collections.abc import Sequence

from ingest.errors import WalltimeError
from ingest.records.fields import FIELDS
from ingest.tally import Tally

# Unicode's noncharacters stand in for a delimiter and a line break that belong to a value.
INNER_DELIMITER, INNER_BREAK = "\ufdd0", "\ufdd1"
_MAX_SURPLUS = 500  # delimiters within the values of one record
MAX_LINES = 2000  # of one record; and of lines in a row that belong to none
_MAX_TRIES = 20  # to end a record, after it has fields enough

_TYPED_BY_USERS = frozenset(("JobName", "SubmitLine", "Comment", "constraints"))
_RARELY_ODD = frozenset((
    "WorkDir", "admincomment", "systemcomment", "extra", "stdout", "stderr", "stdin", "wckey",
    "container", "licenses", "mcslabel",
))  # fmt: skip
_COMMA_LISTS = frozenset(("Partition", "NodeList", "flags", "qosreq"))
_WORDS = r"unknown|none|invalid|unlimited|partition\w*\+?|n/a"
# How a field may look, where that helps to tell it from a piece of its neighbour.
# The *+ never gives spaces back, which would take quadratic time on a long run of them.
_SHAPES = {
    name: re.compile(rf'\s*+"?(?:{shape})"?\s*', re.IGNORECASE | re.DOTALL)
    for names, shape in (
        (("JobID", "JobIDRaw"), r"\d+(_\d+|_\[\S*|\+\d+)?(\.\S+)?"),
        (("Submit", "Eligible", "Start", "End"), rf"|{_WORDS}|\d{{9,10}}|.*\d:\d\d.*"),
        (
            ("Elapsed", "ElapsedRaw", "Suspended", "Timelimit", "TimelimitRaw", "TotalCPU"),
            rf"|{_WORDS}|\d[\d:.-]*",
        ),
        (
            ("ReqCPUS", "NCPUS", "AllocCPUS", "NNodes", "NTasks", "UID", "MaxRSS", "priority",
             "ConsumedEnergyRaw", "associd", "dbindex"),
            r"|\d[\d.]*[KMGTP]?",
        ),
        (("ExitCode",), r"|\d+:\d+"),
        (("State",), r"[a-z_]*\+?( by \S+)?"),
        (("ReqTRES", "AllocTRES", "TRESUsageInTot"), r"|[\w/:.-]+=.*"),
        (("WorkDir",), r"|/.*"),
        (("SubmitLine",), r"|\S*(sbatch|srun|salloc|scrontab|scrun).*"),
    )
    for name in names
}  # fmt: skip
# A comma inside a TRES list. The list itself opens with billing, or else with cpu.
_TRES_COMMA = re.compile(r"(billing=\d+),(?=cpu=)|(=[\w:.-]+),(?=(?!billing=|cpu=)[\w/:.-]+=)")


def without_inner_delimiters(line: str) -> str:
    """For counting fields before their layout is known."""
    return _TRES_COMMA.sub(r"\1\2", re.sub('"[^"]*"', "_", line))


class Layout:
    """The fields of a delimited export, in order."""

    def __init__(self, names: Sequence[str], delimiter: str, quoted: bool) -> None:
        self.names, self.delimiter, self.quoted = names, delimiter, quoted
        self._shapes = [_SHAPES.get(name) for name in names]
        free = _TYPED_BY_USERS | _RARELY_ODD | (_COMMA_LISTS if delimiter == "," else frozenset())
        self._free = [name in free for name in names]
        self._likely = [name in _TYPED_BY_USERS for name in names]
        edge = re.escape(delimiter)
        self._quoted_field = re.compile(rf'(?<![^{edge}\n]) *"((?:[^"]++|"")*+)" *(?![^{edge}\n])')

    def is_record(self, line: str) -> bool:
        """Whether a record starts here and needs no other line."""
        return self._fit(self._protect(line)) is not None

    def opens_quote(self, text: str) -> bool:
        return text.startswith('"') or f'{self.delimiter}"' in text or '\n"' in text

    def mend(self, block: str, tally: Tally) -> str:
        """The block with one record on each line, and exactly one delimiter between fields."""
        lines = self._protect(block).removesuffix("\n").removesuffix("\n```").split("\n")
        counts = [line.count(self.delimiter) for line in lines]
        needed = len(self.names) - 1
        records: list[str] = []
        row = strays = 0
        while row < len(lines):
            record: str | None = lines[row]
            after = row + 1
            is_last = after == len(lines)
            if counts[row] != needed or not (
                is_last or counts[after] == needed or self._opens_record(lines[after])
            ):
                record, after = self._gather(lines, counts, row)
            if record is not None:
                records.append(record)
                strays = 0
            elif lines[row].strip(f" \t{self.delimiter}"):
                shown = lines[row].replace(self.delimiter, "|").replace(INNER_DELIMITER, ",")
                tally.reject("lines that cannot be put together into a record", shown)
                if (strays := strays + 1) > MAX_LINES:
                    raise WalltimeError(
                        f"has more than {MAX_LINES:,} lines in a row without its "
                        f"{len(self.names)} fields, such as {shown[:80]!r}"
                    )
            row = after
        return "\n".join([*records, ""])

    def _inner(self, value: str) -> str:
        return value.replace(self.delimiter, INNER_DELIMITER).replace("\n", INNER_BREAK)

    def _protect(self, text: str) -> str:
        """Hide the delimiters that are plainly inside a value."""
        if '"' in text and (self.quoted or self.opens_quote(text)):
            text = self._quoted_field.sub(self._unquote, text)
        if self.delimiter == ",":
            text = _TRES_COMMA.sub(rf"\1\2{INNER_DELIMITER}", text)
        return text

    def _unquote(self, field: re.Match[str]) -> str:
        """sacct quotes nothing, so two stray quotes must not hide the jobs between them."""
        if not self.quoted and any(map(self._opens_record, field[1].split("\n")[1:])):
            return field[0]
        return self._inner(field[1].replace('""', '"'))

    def _opens_record(self, line: str) -> bool:
        """Whether a line looks like the start of a record, or like most of one."""
        pieces = line.split(self.delimiter, len(self.names))[:-1]
        if len(pieces) >= min(max(len(self.names) / 2, 4), len(self.names) - 1):
            return True
        shaped = [(s, p) for s, p in zip(self._shapes, pieces, strict=False) if s][:3]
        return bool(shaped) and all(shape.fullmatch(piece) for shape, piece in shaped)

    def _gather(self, lines: list[str], counts: list[int], first: int) -> tuple[str | None, int]:
        """The record that starts on a line, if one does, and the line after it."""
        needed, found, tries, has_fit = len(self.names) - 1, 0, 0, False
        opens_with_text = self._free[0] and not self._free[-1] and lines[first].strip()
        is_text = opens_with_text and not self._opens_record(lines[first])
        # A whole line with an odd value is left for the conversion, which names the value.
        longest = lines[first] if counts[first] == needed else None, first + 1
        if not (counts[first] or opens_with_text):
            return longest
        for last in range(first, min(first + MAX_LINES, len(lines))):
            if last > first and counts[last] >= needed and not is_text and self._fit(lines[last]):
                break
            found += counts[last]
            if found < needed:
                continue
            next_opens = last + 1 == len(lines) or self._opens_record(lines[last + 1])
            if next_opens if self._free[-1] else counts[last]:
                if record := self._fit("\n".join(lines[first : last + 1])):
                    longest, has_fit = (record, last + 1), True
                tries += 1
            if (has_fit and next_opens) or tries == _MAX_TRIES or found > needed + _MAX_SURPLUS:
                break
        return longest

    def _fit(self, text: str) -> str | None:
        """The text as one clean record, if there is just one way to read the fields that we use."""
        pieces = text.split(self.delimiter)
        if not 0 <= len(pieces) - len(self.names) <= _MAX_SURPLUS:
            return None
        # A value hardly ever begins or ends with the delimiter, so such readings come last.
        filled, anything = [bool(piece) for piece in pieces], [True] * len(pieces)
        for absorbs, edges in (
            (self._likely, filled),
            (self._free, filled),
            (self._free, anything),
        ):
            if bounds := self._bounds(pieces, absorbs, edges):
                unsure = [len(choices) > 1 for choices in bounds]
                for place, name in enumerate(self.names):
                    if name in FIELDS and (unsure[place] or unsure[place + 1]):
                        return None
                cuts = [min(choices) for choices in bounds]
                fields = (INNER_DELIMITER.join(pieces[a:b]) for a, b in itertools.pairwise(cuts))
                return self.delimiter.join(fields).replace("\n", INNER_BREAK)
        return None

    def _bounds(
        self, pieces: list[str], absorbs: list[bool], edges: list[bool]
    ) -> list[set[int]] | None:
        """For each field, the pieces at which it may start, given that all the others fit too.

        A field that `absorbs` may take several pieces, if its first and last are `edges`.
        """
        surplus = len(pieces) - len(self.names)
        starts = [{0}]
        for place, shape in enumerate(self._shapes):
            starts[place] = {
                at
                for at in starts[place]
                if (self._free[place] or "\n" not in pieces[at])
                and (not shape or shape.fullmatch(pieces[at]))
            }
            if not starts[place]:
                return None
            starts.append({at + 1 for at in starts[place]})
            if absorbs[place]:
                first = min((at for at in starts[place] if edges[at]), default=len(pieces))
                starts[-1] |= {at + 1 for at in range(first, place + surplus + 1) if edges[at]}
        starts[-1] &= {len(pieces)}
        for place in reversed(range(len(self.names))):
            if not (ends := starts[place + 1]):
                return None
            latest = (
                max((end for end in ends if edges[end - 1]), default=0) if absorbs[place] else 0
            )
            starts[place] = {
                at for at in starts[place] if at + 1 in ends or (at < latest and edges[at])
            }
        return starts if starts[0] else None
