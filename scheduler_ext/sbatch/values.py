"""The values of sbatch's options, in every form that it accepts.

Each parser raises ValueError for a value that sbatch refuses. They are stricter than those in
`ingest.spellings`, which also take what a spreadsheet makes of a value, such as 1.5G.
"""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

from ingest import WalltimeError, spellings
from scheduler_ext.sbatch.getopt import Option

MAX_ARRAY_TASKS = 4_000_001  # the largest MaxArraySize that Slurm allows

# sbatch reads numbers with C's strtol, which allows blanks and a plus sign before the digits.
_NUMBER = r"\s*+\+?(\d{1,15}+)"
_TIME = r"\d{1,15}(?:-|(?:-\d{1,15})?(?::\d{1,15}){0,2})"
_TASK_RANGE = rf"\[?(?:{_NUMBER})?\]?(?:-{_NUMBER}\]?(?::{_NUMBER}\]?)?)?(?:%.*)?"
_MULTIPLES = {"": 1, "k": 1024, "m": 1024**2}


class NodeRange(NamedTuple):
    least: int
    most: int  # 0 where the job sets no upper bound


def whole_number(text: str) -> int:
    """Read a number of tasks or CPUs, which is at least 1."""
    if not (number := int(_matched(_NUMBER, text)[1])):
        raise ValueError(text)
    return number


def limit_s(text: str) -> float:
    """Read a time limit, rounded up to whole minutes. No limit is inf."""
    if text.lower() in ("-1", "infinite", "unlimited"):
        return math.inf
    _matched(_TIME, text)
    # Days may come without their hours, as in `2-`.
    seconds = spellings.duration_s(f"{text}0" if text.endswith("-") else text, bare_s=60)
    return math.ceil(seconds / 60) * 60.0 or math.inf


def memory_mb(text: str) -> int:
    """Read `500`, `4G` or `4gb`, rounded up to whole megabytes."""
    number, unit = _matched(rf"{_NUMBER}([KMGT]B?|)", text).groups()
    return math.ceil(spellings.memory_mb(number + unit))


def node_range(text: str) -> NodeRange:
    """Read `4`, `2-8`, `-8`, `1k`, or a list of sizes such as `2,4,8` or `2-16:2`."""
    if "," in text or ":" in text:
        sizes = [_index_range(part) for part in text.split(",")]
        return NodeRange(min(size[0] for size in sizes), max(size[-1] for size in sizes))
    first, dash, last = text.partition("-")
    least = _scaled_number(first) if first or not dash else 1
    most = _scaled_number(last) if dash else least
    if 0 < most < least:
        raise ValueError(text)
    return NodeRange(least, most)


def array_size(text: str) -> int:
    """Count an array's tasks, or return 1 for no text. An index listed twice counts once."""
    if not (ranges := _array_ranges(text)):
        return 1
    listed = bytearray(max(indices.stop for indices in ranges))
    for indices in ranges:
        listed[indices.start : indices.stop : indices.step] = b"\1" * len(indices)
    return listed.count(1)


def gres_gpus(text: str) -> float:
    """Count the GPUs in `gpu:a100:2,scratch:10G`. Of a repeated type, the last counts."""
    by_type = {re.sub(r"[:=]\d+$", "", part): part for part in text.split(",")}
    return sum(map(spellings.gpu_count, by_type.values()))


def gpus(text: str) -> float:
    """Count the GPUs in `2`, `a100` or `a100:1,v100:2`."""
    return gres_gpus(",".join(f"gpu:{part}" for part in text.split(",") if part))


def tres_cpus(text: str) -> int:
    """Count the CPUs in `cpu=4,gres/gpu=1`, or return 0 if it lists none."""
    found = re.search(r"(?:^|,)cpu[:=]([^,]*)", text)
    return whole_number(found[1]) if found else 0


def node_layout(text: str) -> list[int]:
    """Read the sockets, cores and threads of `2:8-16:*`. Each is a minimum, and `*` gives 1."""
    parts = text.split(":")[:3]
    return [1 if part[:1] in ("", "*") else _scaled_number(part.split("-")[0]) for part in parts]


def _array_ranges(text: str) -> list[range]:
    """Read the indices of `1,5-20:2%4` or `[1-10]`."""
    ranges = [_index_range(part) for part in text.split(",") if part]
    if sum(map(len, ranges)) > MAX_ARRAY_TASKS:
        raise ValueError(text)
    if any(indices.stop > MAX_ARRAY_TASKS for indices in ranges):
        raise ValueError(text)
    return ranges


def _scaled_number(text: str) -> int:
    number, suffix = _matched(rf"{_NUMBER}([km]?)\s*", text).groups()
    return int(number) * _MULTIPLES[suffix.lower()]


def _index_range(text: str) -> range:
    first, last, step = _matched(_TASK_RANGE, text).groups()
    if last and not first:
        raise ValueError(text)
    indices = range(int(first or 0), int(last or first or 0) + 1, int(step or 1))
    if not indices:
        raise ValueError(text)
    return indices


def _matched(pattern: str, text: str) -> re.Match[str]:
    if not (match := re.fullmatch(pattern, text, re.IGNORECASE | re.ASCII)):
        raise ValueError(text)
    return match


class _Form(NamedTuple):
    parse: Callable[[str], object]
    wording: str  # completes "write ..."


_COUNT = _Form(whole_number, "a whole number above 0")
_MEMORY = _Form(memory_mb, "a whole number of megabytes, or one with K, M, G or T")
_GPUS = _Form(gpus, "COUNT or TYPE:COUNT")
_FORMS = {
    "array": _Form(_array_ranges, f"indices such as 1,5-20:2%4, below {MAX_ARRAY_TASKS:,}"),
    "cores-per-socket": _COUNT,
    "cpus-per-gpu": _COUNT,
    "cpus-per-task": _COUNT,
    "extra-node-info": _Form(node_layout, "SOCKETS:CORES:THREADS"),
    "gpus": _GPUS,
    "gpus-per-node": _GPUS,
    "gpus-per-socket": _GPUS,
    "gpus-per-task": _GPUS,
    "gres": _Form(gres_gpus, "NAME:COUNT or NAME:TYPE:COUNT"),
    "mem": _MEMORY,
    "mem-per-cpu": _MEMORY,
    "mem-per-gpu": _MEMORY,
    "mincpus": _COUNT,
    "nodes": _Form(node_range, "a count, a range such as 2-8, or a list such as 2,4,8"),
    "ntasks": _COUNT,
    "ntasks-per-gpu": _COUNT,
    "ntasks-per-node": _COUNT,
    "sockets-per-node": _COUNT,
    "threads-per-core": _COUNT,
    "time": _Form(limit_s, "minutes, M:S, H:M:S, D-H, D-H:M or D-H:M:S"),
    "tres-per-task": _Form(lambda text: tres_cpus(text) + gres_gpus(text), "cpu=4,gres/gpu=1"),
}
QUANTITIES = frozenset(_FORMS)


def check_value(option: Option) -> None:
    """Refuse a quantity that sbatch would refuse. Other options' values are not looked at."""
    if form := _FORMS.get(option.name):
        value = option.value or ""
        try:
            form.parse(value)
        except ValueError, OverflowError:
            raise WalltimeError(
                f"--{option.name}={value[:80]!r} is not valid; write {form.wording}"
            ) from None
