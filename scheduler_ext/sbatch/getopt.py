"""Turns words into options by the rules of C's getopt_long, which sbatch uses.

Python's own getopt stops at the first option that it does not know. We must go on past it, since
a site's plugins add options to sbatch.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ingest import WalltimeError


class MissingValueError(WalltimeError):
    """The words end where an option's value should be."""


@dataclass(frozen=True, slots=True)
class Option:
    """One option, with its value.

    Attributes:
        name: Its long name in full. An unknown option has its name as written, dashes included.
        value: None if it was given none.
        words: How it was written.
    """

    name: str
    value: str | None
    words: tuple[str, ...] = ()

    @property
    def is_known(self) -> bool:
        return not self.name.startswith("-")


def is_option(word: str) -> bool:
    """A lone `-` is standard input, and `--` ends the options."""
    return word.startswith("-") and word not in ("-", "--")


@dataclass(frozen=True)
class Syntax:
    """The options of one command.

    Attributes:
        with_value: Long names whose value follows `=`, or is the next word.
        switches: Long names that never take the next word. Some take a value after `=`.
        letters: The long name of each one-letter option.
        letters_with_optional_value: Switches that take the rest of their word, as in `-koff`.
    """

    with_value: frozenset[str]
    switches: frozenset[str]
    letters: Mapping[str, str]
    letters_with_optional_value: str = ""

    @cached_property
    def names(self) -> list[str]:
        return sorted(self.with_value | self.switches)

    def meanings(self, written: str) -> list[str]:
        """Return the long names that a name may stand for. A whole name stands only for itself."""
        if written in self.with_value or written in self.switches:
            return [written]
        return [name for name in self.names if name.startswith(written)]

    def take(
        self, words: deque[str], is_value: Callable[[str], bool] = lambda word: True
    ) -> list[Option]:
        """Remove the first word and its value, and return its options: `-vHt 5` holds three.

        Args:
            is_value: Whether a plain word after an unknown option is that option's value.
        """
        word = words.popleft()
        *switches, last = [self._long(word)] if word.startswith("--") else self._short(word)
        if last.value is not None or last.name in self.switches:
            return [*switches, last]
        if last.is_known and not words:
            raise MissingValueError(f"{last.words[0]} needs a value")
        if last.is_known or (words and not words[0].startswith("-") and is_value(words[0])):
            value = words.popleft()
            last = Option(last.name, value, (*last.words, value))
        return [*switches, last]

    def parse(self, words: Sequence[str]) -> list[Option]:
        """Return the options in the words of a script's directives, which may hold nothing else."""
        remaining = deque(words)
        options = []
        while remaining and is_option(remaining[0]):
            options += self.take(remaining)
        if remaining and remaining[0] == "--":
            remaining.popleft()
        if remaining:
            raise WalltimeError(f"{remaining[0][:80]!r} is not an option")
        return options

    def _long(self, word: str) -> Option:
        written, equals, value = word.partition("=")
        meanings = self.meanings(written.removeprefix("--"))
        name = meanings[0] if len(meanings) == 1 else written
        return Option(name, value if equals else None, (word,))

    def _short(self, word: str) -> list[Option]:
        options: list[Option] = []
        for place, letter in enumerate(word[1:], start=1):
            name = self.letters.get(letter, f"-{letter}")
            if name not in self.switches or letter in self.letters_with_optional_value:
                return [*options, Option(name, word[place + 1 :] or None, (f"-{word[place:]}",))]
            options.append(Option(name, None, (f"-{letter}",)))
        return options
