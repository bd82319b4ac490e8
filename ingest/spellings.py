"""How Slurm spells its values. Imports nothing heavy, so that reading a job script stays quick.

A parser gives NaN for a value that is absent, and raises ValueError for one that it cannot read.
"""

import math
import re

ABSENT = frozenset(
    ("", "none", "unknown", "n/a", "na", "nan", "nat", "null", "(null)", "invalid", "-", "#n/a")
)
OPEN_STATES = ("PENDING", "RUNNING", "SUSPENDED")
ENDED_STATES = {
    "BF": "BOOT_FAIL", "CA": "CANCELLED", "CD": "COMPLETED", "DL": "DEADLINE", "F": "FAILED",
    "NF": "NODE_FAIL", "OOM": "OUT_OF_MEMORY", "PR": "PREEMPTED", "RQ": "REQUEUED",
    "RS": "RESIZING", "TO": "TIMEOUT",
}  # fmt: skip
_STATES = ENDED_STATES | {"PD": "PENDING", "R": "RUNNING", "S": "SUSPENDED", "RV": "REVOKED"}
# A job (17), an array's task (11_3) or waiting tasks (12_[2-20:2%1]), or a het part (14+1).
JOB_ID = r"\d{1,18}(?:_\d{1,9}|_\[[\d,:%.+-]*\]?|\+\d{1,4})?"

_DURATION = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?([.,]\d+)?", re.ASCII)
_MEMORY = re.compile(r"(\d+(?:[.,]\d+)?(?:E\+?\d\d?)?) ?(?:([KMGTP])I?B?)?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[,.'\u2019\s]\d{3})+(?:[.,]0{1,2})?")
_TASKS = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", re.ASCII)
_MAX_TASK_RANGES = 1_000_000
_POWERS = {unit: 1024.0**power for power, unit in enumerate("KMGTP", start=1)}
MB = _POWERS["M"]


def count(text: str) -> float:
    """A whole number as sacct (`2K`) or a spreadsheet (`1,440`, `60.0`) writes it."""
    if text.lower() in ABSENT:
        return math.nan
    if _GROUPED.fullmatch(text):
        return float(re.sub(r"[.,]0{1,2}$|\D", "", text))
    scale = _POWERS.get(text[-1].upper())
    value = float((text[:-1] if scale else text).replace(",", ".")) * (scale or 1)
    if not 0 <= value < 2**64:
        raise ValueError(text)
    return value


def duration_s(text: str, bare_s: int = 1) -> float:
    """`M:S`, `H:M:S`, `D-H`, `D-H:M`, `D-H:M:S`, or a bare number of `bare_s` seconds."""
    match = _DURATION.fullmatch(text) if len(text) < 40 else None
    if not match or not (match[1] or match[3]):
        return count(text) * bare_s
    days, first, second, third, fraction = match.groups()
    if days or third:
        hours = int(days or 0) * 24 + int(first)
        whole = hours * 3600 + int(second or 0) * 60 + int(third or 0)
    else:
        whole = int(first) * 60 + int(second)
    return whole + float("0." + fraction[1:]) if fraction else float(whole)


def whole_duration_s(text: str, bare_s: int = 1) -> float:
    """Refuses a bare fraction: a spreadsheet shows 01:00:00 as 0.0417, in days."""
    if ":" not in text and "-" not in text and count(text) % 1 > 0:
        raise ValueError(text)
    return duration_s(text, bare_s)


def limit_s(text: str) -> float:
    """A time limit in any of its six forms, where a bare number is minutes. No limit is inf."""
    word = text.lower()
    if word in ("unlimited", "infinite", "infinity", "inf", "-1", "4294967295"):
        return math.inf
    if word.startswith("partition") or word == "4294967294":
        return math.nan
    return whole_duration_s(text, bare_s=60)


def memory_mb(text: str, bare_mb: float = 1) -> float:
    """`500M`, `1.50T`, or a bare number of `bare_mb`: megabytes in a request, bytes in usage."""
    if match := _MEMORY.fullmatch(text.upper()):
        scale = _POWERS[match[2]] / MB if match[2] else bare_mb
        return float(match[1].replace(",", ".")) * scale
    return count(text) * bare_mb


def tres(text: str) -> dict[str, str]:
    """`cpu=2,mem=200M` by name."""
    return dict(part.split("=", 1) for part in text.split(",") if "=" in part)


def gpu_count(text: str) -> float:
    """GPUs in a TRES or GRES list: `gres/gpu=2`, `gres/gpu:a100=2`, `gpu:a100:2` or `gpu`."""
    typed = 0.0
    for part in text.lower().split(","):
        kind, *rest = re.split("[:=]", re.sub(r"^gres[/:]|\(.*", "", part))
        if kind != "gpu":
            continue
        counted = bool(rest) and rest[-1].isdigit()
        if counted and len(rest) == 1:  # Slurm lists the total beside each type's share
            return count(rest[0])
        typed += count(rest[-1]) if counted else 1
    return typed


def node_count(text: str) -> float:
    """The nodes in a list such as `n[01-04,07],gpu3`."""
    if " " in text or text.lower() in ABSENT:  # as in "None assigned"
        return math.nan
    nodes = 0
    for name in re.findall(r"(?:[^,\[]|\[[^\]]*\]?)+", text):
        ranges = (array_tasks(indices)[0] for indices in re.findall(r"\[([^\]]*)", name))
        nodes += math.prod(sum(map(len, parts)) for parts in ranges)
    return float(nodes)


def array_tasks(text: str) -> tuple[list[range], float]:
    """The indices and the throttle of `1,5-20:2%4`."""
    indices, _, throttle = text.partition("%")
    if indices.count(",") >= _MAX_TASK_RANGES:
        raise ValueError(text)
    ranges = []
    for part in indices.split(","):
        match = _TASKS.fullmatch(part.strip())
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(text)
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    return ranges, count(throttle) or math.nan


def state(text: str) -> str:
    """Slurm's word alone, from `CANCELLED by 1001`, `OUT_OF_ME+` or `TO`. May be empty."""
    word = re.split(r"[\s,]", text.upper().replace("OUT OF ", "OUT_OF_"), maxsplit=1)[0]
    if word.endswith("+"):
        whole = [name for name in _STATES.values() if name.startswith(word[:-1])]
        return whole[0] if len(whole) == 1 else word[:-1]
    return _STATES.get(word, word)


def as_recorded(text: str) -> str:
    """Text as accounting will store it: ` for a double quote, and ? for each byte not UTF-8."""
    return text.replace('"', "`").encode(errors="replace").decode()
