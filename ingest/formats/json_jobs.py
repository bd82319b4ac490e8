"""Finds the jobs in JSON of any length, and decodes them one at a time.

Decoded JSON can take forty times the memory of its text, so only a short piece is ever decoded at
once. A job that is longer than that, because of its steps, is read member by member.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from ingest.errors import WalltimeError
from ingest.formats.text import MAX_CHARACTERS_WITHOUT_RECORD

MAX_VALUE_CHARACTERS = 8 << 20  # by default, Slurm takes a job script of at most 4 MB
MAX_MEMBERS = 1000  # Slurm gives a job about 60
MAX_STEPS = 200_000  # Slurm's default MaxStepCount is 40,000
_READ_CHARACTERS = 1 << 20
_BARE_LIST = re.compile(r"\s*\[")
_JOB_LIST = re.compile(r'"jobs"\s*:\s*\[')
_JOB_LIST_CHARACTERS = 100  # kept between reads, in case the opening lies across two
_GAP = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder(strict=False)


class JsonJobs:
    """The items of each `jobs` list in turn, so that replies may be joined; or of a bare list.

    Args:
        head: The start of the text, which was read from `rest` already.
    """

    def __init__(self, head: str, rest: IO[str]) -> None:
        self._text = head
        self._rest = rest
        self._at = 0  # in _text
        self._dropped = 0  # characters before _text
        self._last_job_end = 0

    @property
    def position(self) -> int:
        """How many characters have been passed."""
        return self._dropped + self._at

    def note_real_job(self) -> None:
        """Say that the last item was one of accounting's jobs. Text without any is refused."""
        self._last_job_end = self.position

    def __iter__(self) -> Iterator[Any]:
        opening = _BARE_LIST.match(self._text) or _JOB_LIST.search(self._text)
        if not opening:
            raise WalltimeError('is JSON without a "jobs" list. Export with sacct --json')
        self._at = opening.end()
        while True:
            while not self._take("]"):
                yield self._job()
            if not self._find_next_list():
                return

    def _find_next_list(self) -> bool:
        while not (opening := _JOB_LIST.search(self._text, self._at)):
            self._at = max(self._at, len(self._text) - _JOB_LIST_CHARACTERS)
            if not self._read_more():
                return False
        self._at = opening.end()
        return True

    def _job(self) -> Any:
        try:
            return self._decode()
        except ValueError:  # it goes on beyond the text at hand, or is damaged
            if self._take("{"):
                return self._job_by_members()
            return self._value()

    def _job_by_members(self) -> dict[str, Any]:
        job: dict[str, Any] = {}
        characters = 0
        for _ in range(MAX_MEMBERS + 1):
            if self._take("}"):
                return job
            start = self.position
            name = self._value()
            if not isinstance(name, str) or not self._take(":"):
                raise self._damage("a job's member has no name")
            if name == "steps" and self._take("["):
                job[name] = map(_DECODER.decode, self._step_texts())
                continue
            job[name] = self._value()
            characters += self.position - start
            if characters > MAX_VALUE_CHARACTERS:
                raise _too_long()
        raise WalltimeError(f"has a job with more than {MAX_MEMBERS:,} members")

    def _step_texts(self) -> list[str]:
        """Steps wait as text, which is smaller, until their job is whole."""
        texts: list[str] = []
        while not self._take("]"):
            if len(texts) == MAX_STEPS:
                raise WalltimeError(f"has a job with more than {MAX_STEPS:,} steps")
            start = self.position
            self._value()
            texts.append(self._text[start - self._dropped : self._at])
        return texts

    def _value(self) -> Any:
        """The next value, however many reads it takes."""
        self._skip_gap()
        start = self.position
        while True:
            try:
                value = self._decode()
            except ValueError as error:
                if not self._read_more():
                    raise self._damage(getattr(error, "msg", "a number is too long")) from None
                continue
            # A number at the end of the text may go on, as 1 does in 12, 1.5 and 1e+3.
            is_near_end = len(self._text) - self._at <= len("e+")
            if not is_near_end:
                return value
            self._at = start - self._dropped
            if not self._read_more():
                return self._decode()

    def _decode(self) -> Any:
        """Raises ValueError unless a whole value starts here."""
        try:
            value, self._at = _DECODER.raw_decode(self._text, self._at)
        except RecursionError:
            raise WalltimeError("is JSON nested far deeper than Slurm's") from None
        return value

    def _take(self, mark: str) -> bool:
        """Pass over `mark`, if that comes next."""
        self._skip_gap()
        if self._text[self._at] != mark:
            return False
        self._at += 1
        return True

    def _skip_gap(self) -> None:
        while True:
            if gap := _GAP.match(self._text, self._at):
                self._at = gap.end()
            if self._at < len(self._text):
                return
            if not self._read_more():
                raise WalltimeError("is damaged or cut short: it ends inside its list of jobs")

    def _read_more(self) -> bool:
        """Drop the text that was passed, and add to the rest. False at the end of the file."""
        if self.position - self._last_job_end > MAX_CHARACTERS_WITHOUT_RECORD:
            raise WalltimeError(f"has no whole job in {MAX_CHARACTERS_WITHOUT_RECORD:,} characters")
        held = len(self._text) - self._at
        if held >= MAX_VALUE_CHARACTERS:
            raise _too_long()
        # Doubling keeps the repeated attempts at one long value linear in all.
        wanted = max(_READ_CHARACTERS, held)
        more = self._rest.read(min(wanted, MAX_VALUE_CHARACTERS - held))
        self._text = self._text[self._at :] + more
        self._dropped += self._at
        self._at = 0
        return bool(more)

    def _damage(self, problem: str) -> WalltimeError:
        shown = self._text[self._at : self._at + 60]
        return WalltimeError(f"is damaged or cut short: {problem}, in {shown!r}")


def _too_long() -> WalltimeError:
    return WalltimeError(
        f"is damaged, or has more than {MAX_VALUE_CHARACTERS:,} characters in one step, or in one "
        "job without its steps"
    )
