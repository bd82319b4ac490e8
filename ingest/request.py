"""What may be known about a job when it is submitted."""

import math
import re
from dataclasses import dataclass

_OUR_WORD = re.compile(r"(?:^|[\s;,])walltime=([^\s;]+)", re.IGNORECASE)
_SIZE = re.compile(r"size:(\d{1,18}(?:\.\d+)?(?:e\d)?)")
_WORDS = ("explain", "auto", "off", "json")  # `walltime suggest` adds json to explain


@dataclass(frozen=True, slots=True)
class Request:
    """The one list of fields that features may use: both the hook and accounting know them.

    Names, units and missing numbers are as in the job table. Missing text is empty.
    """

    user: str = ""
    account: str = ""
    partition: str = ""
    name: str = ""
    work_dir: str = ""
    comment: str = ""
    limit_s: float = math.nan
    cpus: float = math.nan
    nodes: float = math.nan
    gpus: float = math.nan
    mem_mb: float = math.nan
    array_size: float = 1
    qos: str = ""


@dataclass(frozen=True, slots=True)
class Wishes:
    """What a job's owner told us through `--comment=walltime=auto,size:42`."""

    explain: bool = False
    auto: bool = False
    off: bool = False
    size: float = math.nan
    unknown: tuple[str, ...] = ()  # the parts that mean nothing to us

    @classmethod
    def from_comment(cls, comment: str) -> Wishes:
        parts = [part for word in _OUR_WORD.findall(comment) for part in word.lower().split(",")]
        sizes = [_SIZE.fullmatch(part) for part in parts]
        size = next((float(match[1]) for match in reversed(sizes) if match), math.nan)
        unknown = (
            part
            for part, is_size in zip(parts, sizes, strict=True)
            if part and not is_size and part not in _WORDS
        )
        return cls("explain" in parts, "auto" in parts, "off" in parts, size, tuple(unknown))
