"""Tells sbatch's options from the script, and from the script's own arguments."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from ingest import WalltimeError
from scheduler_ext.sbatch.getopt import MissingValueError, Option, is_option
from scheduler_ext.sbatch.options import SBATCH
from scheduler_ext.sbatch.script import has_directives, has_shebang

NEXT_COMPONENT = ":"


@dataclass(frozen=True, slots=True)
class CommandLine:
    """The arguments of sbatch.

    Attributes:
        components: The options of each component. Only a heterogeneous job has several.
        script: The first word that is neither an option nor its value, or empty.
        script_arguments: All the words after the script.
    """

    components: list[list[Option]]
    script: str
    script_arguments: list[str]


def read_command_line(arguments: Sequence[str]) -> CommandLine:
    words = deque(arguments)
    is_value = _value_test(arguments)
    components: list[list[Option]] = [[]]
    while _starts_with_option(words):
        if words[0] == NEXT_COMPONENT:
            words.popleft()
            components.append([])
        else:
            components[-1] += SBATCH.take(words, is_value)
    if words and words[0] == "--":
        words.popleft()
    if words and not words[0]:
        raise WalltimeError("the script's name is empty")
    script = words.popleft() if words else ""
    return CommandLine(components, script, list(words))


def separate_own_options(
    arguments: Sequence[str], with_value: Collection[str], switches: Collection[str]
) -> tuple[list[str], list[str]]:
    """Return the words that are the calling command's own options, and those that are sbatch's.

    Its options count before and after the script, up to a `--`, but not as the value of one of
    sbatch's. A request for help counts only before the script, and is returned as `--help`.
    """
    words = deque(arguments)
    is_value = _value_test(arguments)
    own: list[str] = []
    others: list[str] = []
    is_after_script = False
    while words and words[0] != "--":
        word = words[0]
        if word in switches or ("=" in word and word.partition("=")[0] in with_value):
            own.append(words.popleft())
        elif word in with_value and len(words) > 1 and not is_option(words[1]):
            own += (words.popleft(), words.popleft())
        elif is_after_script or not is_option(word):
            is_after_script |= word != NEXT_COMPONENT
            others.append(words.popleft())
        elif word in with_value:
            raise MissingValueError(f"{word} needs a value")
        else:
            options = []
            with suppress(MissingValueError):  # `read_command_line` reports it
                options = SBATCH.take(words, is_value)
            if any(option.name in ("help", "usage") for option in options):
                own.append("--help")
            others += [written for option in options for written in option.words] or [word]
    return own, [*others, *words]


def _starts_with_option(words: deque[str]) -> bool:
    return bool(words) and (is_option(words[0]) or words[0] == NEXT_COMPONENT)


def _value_test(arguments: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether the word after an unknown option is its value, or the script.

    Only the plugin that adds an option knows whether it takes a value. So the word is the script
    if it names a file with directives, or else one with `#!` while no argument has directives.
    """

    @cache
    def any_has_directives() -> bool:
        return any(map(has_directives, arguments))

    def is_value(word: str) -> bool:
        if word == NEXT_COMPONENT or has_directives(word):
            return False
        return not has_shebang(word) or any_has_directives()

    return is_value
