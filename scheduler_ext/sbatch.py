"""A job script and its options, read as sbatch reads them. Imports nothing heavy."""

import difflib
import math
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ingest import Request, WalltimeError, spellings
from scheduler_ext.memory_form import MemoryForm

_HEAD_BYTES = 4 << 20  # Slurm's default for a whole script; directives come first
_SHORT = {
    "a": "array", "A": "account", "b": "begin", "B": "extra-node-info", "c": "cpus-per-task",
    "C": "constraint", "d": "dependency", "D": "chdir", "e": "error", "F": "nodefile", "G": "gpus",
    "i": "input", "J": "job-name", "L": "licenses", "m": "distribution", "M": "clusters",
    "n": "ntasks", "N": "nodes", "o": "output", "p": "partition", "q": "qos", "S": "core-spec",
    "t": "time", "w": "nodelist", "x": "exclude", "H": "hold", "k": "no-kill", "O": "overcommit",
    "Q": "quiet", "s": "oversubscribe", "v": "verbose", "W": "wait",
}  # fmt: skip
# These take no value, or one only after `=`.
_SWITCHES = frozenset((
    "consolidate-segments", "contiguous", "exclusive", "get-user-env", "hold", "ignore-pbs", "nice",
    "no-kill", "no-requeue", "oom-kill-step", "overcommit", "oversubscribe", "parsable",
    "propagate", "quiet", "reboot", "requeue", "spread-job", "spread-segments", "stepmgr",
    "test-only", "use-min-nodes", "verbose", "wait",
))  # fmt: skip
_OPTIONS = _SWITCHES | {
    *_SHORT.values(), "acctg-freq", "batch", "bb", "bbf", "cluster-constraint", "comment",
    "container", "container-id", "cores-per-socket", "cpu-freq", "cpus-per-gpu", "deadline",
    "delay-boot", "export", "export-file", "extra", "gid", "gpu-bind", "gpu-freq", "gpus-per-node",
    "gpus-per-socket", "gpus-per-task", "gres", "gres-flags", "hint", "kill-on-invalid-dep",
    "mail-type", "mail-user", "mcs-label", "mem", "mem-bind", "mem-per-cpu", "mem-per-gpu",
    "mincpus", "network", "ntasks-per-core", "ntasks-per-gpu", "ntasks-per-node",
    "ntasks-per-socket", "open-mode", "power", "prefer", "priority", "profile", "reservation",
    "resv-ports", "segment", "signal", "sockets-per-node", "switches", "tasks-per-node",
    "thread-spec", "threads-per-core", "time-min", "tmp", "tres-bind", "tres-per-task", "uid",
    "wait-all-nodes", "wckey", "wrap",
}  # fmt: skip
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_VARIABLES = {
    "SBATCH_ARRAY_INX": "array", "SBATCH_MEM_PER_NODE": "mem", "SBATCH_TIMELIMIT": "time",
} | {
    f"SBATCH_{name.upper().replace('-', '_')}": name
    for name in (
        "account", "cpus-per-gpu", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task",
        "gres", "job-name", "mem-per-cpu", "mem-per-gpu", "partition", "tres-per-task",
    )
}  # fmt: skip
_NEXT_COMPONENT = (":", "hetjob", "packjob")
_TIME_FORMS = "minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S"


@dataclass(frozen=True, slots=True)
class SbatchCall:
    """Attributes:
    request: What the site would fill in (account, partition, memory, limit) is left missing.
        Of a heterogeneous job, the first component.
    script: Its path as given, or empty.
    options: The arguments that are sbatch's, as given, to pass on to it.
    """

    request: Request
    script: str
    options: tuple[str, ...]
    memory: MemoryForm


def read_sbatch(
    arguments: Sequence[str], user: str = "", environment: Mapping[str, str] = os.environ
) -> SbatchCall:
    """The command line outranks SBATCH_ variables, which outrank the script's #SBATCH lines.

    Unlike sbatch, this also takes options that follow the script. A script `-` is standard input.
    """
    given, options, words = _parse(arguments)
    script = words[0] if words else ""
    inherited = {name: environment[key] for key, name in _VARIABLES.items() if environment.get(key)}
    settings: dict[str, str] = {}
    for source in (_directives(script) if script else {}, inherited, given):
        if any(name in source for name in _MEMORY):
            settings = {name: text for name, text in settings.items() if name not in _MEMORY}
        settings |= source
    if sum(name in settings for name in _MEMORY) > 1:
        raise WalltimeError("sbatch takes only one of --mem, --mem-per-cpu and --mem-per-gpu")
    unnamed = "wrap" if "wrap" in settings else "sbatch" if script == "-" else Path(script).name
    request = Request(
        user=user,
        account=settings.get("account", "").lower(),
        partition=settings.get("partition", "").partition(",")[0],
        name=spellings.as_recorded(settings.get("job-name", unnamed)),
        work_dir=spellings.as_recorded(str(Path.cwd() / settings.get("chdir", ""))),
        comment=settings.get("comment", ""),
        **_quantities(settings),
    )
    return SbatchCall(request, script, tuple(options), _memory_form(settings, request))


def _directives(script: str) -> dict[str, str]:
    """sbatch takes lines that begin with #SBATCH, up to the first command."""
    try:
        with Path("/dev/stdin" if script == "-" else script).open(
            encoding="utf-8-sig", errors="surrogateescape"
        ) as file:
            lines = file.read(_HEAD_BYTES).split("\n")
    except OSError as error:
        raise WalltimeError(f"cannot read the script {script}: {error.strerror}") from None
    if not any(line.strip() for line in lines):
        raise WalltimeError(f"{script} is empty, so sbatch would refuse it")
    if any("\0" in line for line in lines[:2]):
        raise WalltimeError(f"{script} is not a text file in UTF-8, so sbatch would refuse it")
    words: list[str] = []
    for number, line in enumerate(lines, start=1):
        if line.startswith("#SBATCH"):
            try:
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError as error:
                raise WalltimeError(f"{script}, line {number}: {str(error).lower()}") from None
        elif line.strip() and not line.lstrip().startswith("#"):
            break
    settings, _, strays = _parse(words)
    if strays:
        raise WalltimeError(f"{script}: {strays[0]!r} in an #SBATCH line is not an option")
    return settings


def _parse(arguments: Sequence[str]) -> tuple[dict[str, str], list[str], list[str]]:
    """The first component's settings by long name; the options as given; and the other words."""
    first: dict[str, str] = {}
    settings, options, words = first, list[str](), list[str]()
    remaining = iter(arguments)
    for argument in remaining:
        if argument.lower() in _NEXT_COMPONENT:
            settings = {}
            options.append(argument)
        elif argument == "--":
            words += remaining
        elif argument == "-" or not argument.startswith("-"):
            words.append(argument)
        else:
            name, value = _option(argument)
            if name not in _OPTIONS:
                if nearest := _mistyped(name):
                    raise WalltimeError(
                        f"sbatch has no option {argument!r}; did you mean --{nearest}?"
                    )
                if words:
                    continue  # the script's own
            options.append(argument)
            if value is None and name in _OPTIONS - _SWITCHES:
                if (value := next(remaining, None)) is None:
                    raise WalltimeError(f"{argument} needs a value")
                options.append(value)
            settings["ntasks-per-node" if name == "tasks-per-node" else name] = value or ""
    return first, options, words


def _option(argument: str) -> tuple[str, str | None]:
    """Its long name and attached value. Names may be shortened, and letters run together."""
    if argument.startswith("--"):
        name, equals, value = argument[2:].partition("=")
        longer = [option for option in _OPTIONS if option.startswith(name)]
        return longer[0] if len(longer) == 1 else name, value if equals else None
    letters = argument[1:]
    while len(letters) > 1 and _SHORT.get(letters[0]) in _SWITCHES - {"no-kill"}:
        letters = letters[1:]
    return _SHORT.get(letters[0], letters[0]), letters[1:] or None


def _mistyped(name: str) -> str:
    """The option that was probably meant. Any other may be a newer Slurm's or a plugin's."""
    matches = difflib.get_close_matches(name.lower()[:40], sorted(_OPTIONS), n=1, cutoff=0.75)
    return matches[0] if matches else ""


def _quantities(settings: Mapping[str, str]) -> dict[str, Any]:
    """The totals that accounting will record as the request."""

    def read(name: str, parse: Callable[[str], float] = _count, unset: float = 0) -> float:
        try:
            value = parse(settings[name]) if name in settings else unset
        except ValueError, OverflowError:
            value = math.nan
        if name in settings and math.isnan(value):
            forms = f"; write {_TIME_FORMS}" if name == "time" else ""
            raise WalltimeError(f"--{name}={settings[name][:80]!r} is not valid{forms}")
        return value

    def gpus_in(name: str) -> float:
        return read(name, lambda text: spellings.gpu_count("gpu:" + text.replace(",", ",gpu:")))

    tasks, per_node = read("ntasks"), read("ntasks-per-node")
    nodes = read("nodes", lambda text: _count(re.split("[-,]", text)[0]))
    nodes = min(nodes, tasks or nodes) or (math.ceil(tasks / per_node) if tasks and per_node else 1)
    node_gpus = (
        gpus_in("gpus-per-node")
        or read("gres", spellings.gpu_count)
        or gpus_in("gpus-per-socket") * read("sockets-per-node", unset=1)
    )
    gpus = gpus_in("gpus") or node_gpus * nodes
    tasks = tasks or read("ntasks-per-gpu") * gpus or nodes * (per_node or 1)
    gpus = gpus or tasks * (gpus_in("gpus-per-task") or read("tres-per-task", spellings.gpu_count))
    task_cpus = read("cpus-per-task") or read(
        "tres-per-task", lambda text: _count(spellings.tres(text).get("cpu", "0"))
    )
    cpus = max(tasks * (task_cpus or 1), gpus * read("cpus-per-gpu"))
    memory_mb = sum(
        math.ceil(read(name, _memory_mb)) * units
        for name, units in zip(_MEMORY, (nodes, cpus, gpus), strict=True)
    )
    limit_s = read("time", _limit_s, unset=math.nan)
    return {
        "limit_s": math.ceil(limit_s / 60) * 60.0 if math.isfinite(limit_s) else limit_s,
        "cpus": float(cpus),
        "nodes": float(nodes),
        "gpus": gpus or math.nan,
        "mem_mb": memory_mb or math.nan,  # --mem=0 asks for all that the node has
        "array_size": read("array", lambda text: sum(map(len, spellings.array_tasks(text)[0])), 1),
    }


def _memory_form(settings: Mapping[str, str], request: Request) -> MemoryForm:
    """For settings that `_quantities` has found valid."""
    option = next((name for name in _MEMORY if name in settings), None)
    if option is None or math.isnan(request.mem_mb):
        return MemoryForm()
    most_nodes = max(_count(settings.get("ntasks", "1")), request.gpus if "gpus" in settings else 1)
    if "nodes" in settings:
        most_nodes = max(map(_count, re.split("[-,:]", settings["nodes"])))
    return MemoryForm(option, math.ceil(_memory_mb(settings[option])), most_nodes)


def _strictly(pattern: str, parse: Callable[[str], float]) -> Callable[[str], float]:
    """sbatch refuses spellings that accounting's parsers take from spreadsheets, such as 1.5."""
    return lambda text: parse(text) if re.fullmatch(pattern, text, re.I | re.A) else math.nan


_count = _strictly(r"\d{1,9}k?", spellings.count)
_memory_mb = _strictly(r"\d{1,15}(?:[KMGT]B?)?", spellings.memory_mb)
_limit_s = _strictly(r"[\d:-]{1,30}|unlimited|infinite", lambda t: spellings.limit_s(t) or math.inf)
