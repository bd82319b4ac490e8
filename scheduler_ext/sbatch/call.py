"""Ranks the options from the script, the environment and the command line, as sbatch does."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ingest import Request, WalltimeError
from ingest.spellings import as_recorded
from scheduler_ext.memory_form import MemoryForm
from scheduler_ext.sbatch import remarks, values
from scheduler_ext.sbatch.bsub import bsub_options
from scheduler_ext.sbatch.command_line import NEXT_COMPONENT, CommandLine, read_command_line
from scheduler_ext.sbatch.directives import foreign_words, sbatch_words
from scheduler_ext.sbatch.getopt import Option
from scheduler_ext.sbatch.options import PRINTING, SBATCH, SYNONYMS, options_in
from scheduler_ext.sbatch.pbs import pbs_options
from scheduler_ext.sbatch.resources import MEMORY_OPTIONS, Settings, total_memory, total_resources
from scheduler_ext.sbatch.script import STANDARD_INPUT, Script, find_script, read_script

# sbatch translates the first kind that a script has, and ignores the other.
_FOREIGN_DIRECTIVES = {"#BSUB": bsub_options, "#PBS": pbs_options}
# Given on the command line for any component, these are the default of every other.
_SHARED_BY_COMPONENTS = (
    "account", "chdir", "cluster", "clusters", "comment", "ignore-pbs", "job-name", "mem", "qos",
    "reservation", "time", "wrap",
)  # fmt: skip
_ONE_MEMORY_OPTION = "sbatch takes only one of --mem, --mem-per-cpu and --mem-per-gpu"


@dataclass(frozen=True, slots=True)
class SbatchCall:
    """What a call of sbatch asks for. Of a heterogeneous job, the first component counts.

    Attributes:
        request: What the site would fill in (account, partition, memory, limit) is left missing.
        memory: How the job spells its memory.
        is_deferred: It is held, dependent, or has a `--begin` time.
        cluster: The first cluster that it names, or empty.
        remarks: What its author should know, such as a likely typo. Each is one line.
        as_typed: Arguments that put the same job to sbatch, but for `--comment` on the command
            line. None where sbatch would refuse the script, or could not read it a second time.
        restated: Arguments that ask for the same with no script and no unknown option. They too
            leave the comment out.
    """

    request: Request
    memory: MemoryForm
    is_deferred: bool
    cluster: str
    remarks: tuple[str, ...]
    as_typed: tuple[str, ...] | None
    restated: tuple[str, ...]


def read_sbatch(
    arguments: Sequence[str], user: str = "", environment: Mapping[str, str] = os.environ
) -> SbatchCall:
    """Read sbatch's arguments and the script that they name. A script `-` is standard input.

    The command line outranks SBATCH_ variables, which outrank the script. An unknown option is
    passed over, since it may be a plugin's.

    Raises:
        WalltimeError: sbatch would refuse the call, and its meaning is not plain.
    """
    command_line = read_command_line(arguments)
    every_option = [option for options in command_line.components for option in options]
    shared = _settings(option for option in every_option if option.name in _SHARED_BY_COMPONENTS)
    typed = _settings(command_line.components[0])
    inherited = _inherited(environment)

    script = None
    directives: list[Option] = []
    if command_line.script:
        if "wrap" in shared:
            raise WalltimeError(f"sbatch takes --wrap or a script, not both: {command_line.script}")
        path = find_script(command_line.script, shared.get("chdir") or "", environment)
        script = read_script(path)
        directives = _directives(script, "ignore-pbs" in shared | inherited)
    scripted = _settings(directives)

    default_name = "wrap" if "wrap" in shared else _name_of(command_line.script)
    settings = {"job-name": default_name, **shared, **scripted, **inherited, **typed}
    memory_option = _memory_option(scripted, inherited, typed) or "mem"
    for option in MEMORY_OPTIONS:
        if option != memory_option:
            settings.pop(option, None)

    refusal = _refusal(script, scripted, inherited, typed)
    noted = [
        *remarks.on_unknown_options([*directives, *every_option]),
        *remarks.on_command_line(command_line),
        *filter(None, [refusal]),
    ]
    request, memory = _request(settings, user)
    return SbatchCall(
        request=request,
        memory=memory,
        is_deferred=_is_deferred(settings),
        cluster=_first_cluster(settings),
        remarks=tuple(noted),
        as_typed=None if refusal else _as_typed(command_line, script),
        restated=_restated(settings),
    )


def _settings(options: Iterable[Option]) -> dict[str, str | None]:
    """Check the known options. Of those that are given twice, the last counts."""
    settings = {}
    for given in options:
        option = Option(SYNONYMS.get(given.name, given.name), given.value)
        if option.name != "array":  # sbatch leaves that to slurmctld, which sees only the last
            values.check_value(option)
        if option.is_known:
            settings[option.name] = option.value
    return settings


def _inherited(environment: Mapping[str, str]) -> dict[str, str | None]:
    settings: dict[str, str | None] = {}
    for variable, option in options_in(environment).items():
        try:
            settings |= _settings([option])
        except WalltimeError as error:
            raise WalltimeError(f"{variable}: {error}") from None
    return settings


def _directives(script: Script, ignore_foreign: bool) -> list[Option]:
    """Return the script's options. Those of `#PBS` or `#BSUB` lines come last, so they win."""
    mark = "#SBATCH"
    try:
        options = SBATCH.parse(sbatch_words(script.lines))
        if "ignore-pbs" in _settings(options) or ignore_foreign:
            return options
        for mark, translate in _FOREIGN_DIRECTIVES.items():
            if (words := foreign_words(script.lines, mark)) is not None:
                translated = _settings(translate(words))
                return [*options, *(Option(*setting) for setting in translated.items())]
    except WalltimeError as error:
        raise WalltimeError(f"{script.path}, in its {mark} lines: {error}") from None
    return options


def _name_of(script: str) -> str:
    return "sbatch" if script == STANDARD_INPUT else Path(script).name


def _memory_option(scripted: Settings, inherited: Settings, typed: Settings) -> str:
    """Return the one memory option that counts, or "".

    A variable outranks the script's line for the same option, but not a line for another.
    """
    for names in (typed.keys(), scripted.keys() - inherited.keys(), inherited.keys()):
        options = [option for option in MEMORY_OPTIONS if option in names]
        if len(options) > 1:
            raise WalltimeError(_ONE_MEMORY_OPTION)
        if options:
            return options[0]
    return ""


def _refusal(
    script: Script | None, scripted: Settings, inherited: Settings, typed: Settings
) -> str:
    """Return why sbatch would refuse a call whose meaning is plain, or ""."""
    if script and script.flaw:
        return f"sbatch will refuse {script.path}: {script.flaw}"
    given = typed.keys() | (scripted.keys() - inherited.keys())
    if len(given & set(MEMORY_OPTIONS)) > 1:
        return f"{_ONE_MEMORY_OPTION}, even where one is in the script and one is not"
    return ""


def _request(settings: Settings, user: str) -> tuple[Request, MemoryForm]:
    def text(name: str) -> str:
        return settings.get(name) or ""

    values.check_value(Option("array", text("array")))
    job = total_resources(settings)
    mem_mb, memory = total_memory(settings, job)
    request = Request(
        user=user,
        account=text("account").lower(),
        partition=text("partition").partition(",")[0],
        name=as_recorded(text("job-name")),
        work_dir=as_recorded(_work_dir(settings.get("chdir"))),
        comment=text("comment"),
        limit_s=values.limit_s(text("time")) if "time" in settings else math.nan,
        cpus=float(job.cpus),
        nodes=float(job.nodes),
        gpus=float(job.gpus or math.nan),
        mem_mb=float(mem_mb),
        array_size=values.array_size(text("array")),
        qos=text("qos").lower().partition(",")[0],
    )
    return request, memory


def _work_dir(chdir: str | None) -> str:
    """Slurm records the path as it was written, with any `./` or closing slash."""
    if chdir is None:
        return str(Path.cwd())
    return chdir if chdir.startswith("/") else f"{Path.cwd()}/{chdir}"


def _first_cluster(settings: Settings) -> str:
    first = (settings.get("clusters") or "").partition(",")[0]
    return "" if first.lower() == "all" else first


def _as_typed(command_line: CommandLine, script: Script | None) -> tuple[str, ...] | None:
    if script and (script.path == STANDARD_INPUT or not _can_be_read_again(script.path)):
        return None
    words = []
    for place, options in enumerate(command_line.components):
        if place:
            words.append(NEXT_COMPONENT)
        for option in options:
            if option.name not in (*PRINTING, "comment"):
                words += option.words
    if script:
        return (*words, "--", command_line.script)
    is_wrapped = any(option.name == "wrap" for part in command_line.components for option in part)
    return tuple(words) if is_wrapped else ("--wrap=true", *words)


def _can_be_read_again(path: str) -> bool:
    """A pipe cannot, and /dev/stdin or /dev/fd/3 would be another file in another process."""
    return Path(path).is_file() and not path.startswith(("/dev/std", "/dev/fd/", "/proc/self/"))


def _is_deferred(settings: Settings) -> bool:
    begins_later = (settings.get("begin") or "now").lower() != "now"
    return begins_later or "hold" in settings or bool(settings.get("dependency"))


def _restated(settings: Settings) -> tuple[str, ...]:
    options = [
        f"--{name}" if value is None else f"--{name}={value}"
        for name, value in settings.items()
        if name not in (*PRINTING, "comment", "wrap")
    ]
    return (*options, "--wrap=true")
