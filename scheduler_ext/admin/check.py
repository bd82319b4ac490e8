"""One line of `walltime doctor`."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["ok", "note", "warn", "fail"]  # a note is worth knowing, but needs no mending


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: Status
    found: str
    fix: str = ""


def verdict(name: str, good: bool, found: str, fix: str, bad: Status = "fail") -> Check:
    return Check(name, "ok", found) if good else Check(name, bad, found, fix)
