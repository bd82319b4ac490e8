"""The spool: files of JSON lines, in which the answerer notes what it was asked and did.

The answerer must never wait for a database or for the service, so it only appends. The decision log
takes in the answers, and the marks take in the limits that were set.
"""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, TypeAdapter

from ingest import Request

Count = Annotated[int, Field(ge=0, lt=2**63)]
Moment = Annotated[float, Field(ge=0, lt=2**40)]
LimitSeconds = Annotated[float, Field(ge=60)]  # may be inf
_REQUEST = TypeAdapter(Request)
WOULD_SET_LIMIT = "would have set its limit"  # begins the detail of an `auto` job in shadow
AUTO_DECLINED = "walltime=auto kept its limit"  # in the detail, before the reason


class Outcome(StrEnum):
    ADVISED = "advised"
    LIMIT_SET = "limit_set"
    EXPLAINED = "explained"
    QUIET = "quiet"
    SHADOW = "shadow"  # a later stage would have advised, or set the limit
    WITHHELD = "withheld"  # the model is missing, too old, or missing its promise


class AutoJob(NamedTuple):
    """A job that asked for `walltime=auto`, as the hook left it. It has no id yet."""

    at: Moment
    user: str
    name: str
    partitions: str
    qos: str
    set_s: LimitSeconds  # the limit that it was submitted with
    whole_s: LimitSeconds  # the limit that it would have had without us


class LimitEdit(NamedTuple):
    """Someone asked to change the time limit of a job that has a TimeMin of ours."""

    family: Count
    limit_s: float


class Figures(NamedTuple):
    """The numbers in an answer."""

    limit_s: float | None = None  # that was advised, or in shadow would have been advised or set
    typical_s: float | None = None  # the wait that was told, and its late bound
    latest_s: float | None = None


class StartForecast(NamedTuple):
    """How much longer a waiting job was expected to wait."""

    at: Moment
    family: Count
    job_id: str  # the id of a whole array stands for its next task to start
    submit: float
    typical_s: float
    latest_s: float
    was_given: bool  # to its owner, by `walltime jobs`; otherwise the service made it for itself


@dataclass(frozen=True, slots=True)
class Answer:
    at: float
    request: Request  # as the owner made it
    outcome: Outcome
    detail: str
    set_s: int | None = None  # the limit that walltime=auto got


def _check_request(text: str) -> str:
    read_request(text)
    return text


class AnswerRow(NamedTuple):
    """An answer, as the decision log holds it."""

    at: Moment
    user: str
    name: str
    outcome: Outcome
    detail: str
    request: Annotated[str, AfterValidator(_check_request)]
    asked_s: float | None
    set_s: LimitSeconds | None


class Entry(NamedTuple):
    """One line of a spool, for one call of the hook."""

    answer: AnswerRow | None
    last_call_s: Moment | None  # how long the call before it took, as timed inside slurmctld
    failures: Count  # calls that failed since that one
    auto_job: AutoJob | None = None
    limit_edit: LimitEdit | None = None
    figures: Figures | None = None
    starts: tuple[StartForecast, ...] = ()


_ENTRY = TypeAdapter(Entry)


class Spool:
    """A new file in the spool folder."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / f"{time.time_ns()}.jsonl"
        self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    def write(self, entry: Entry) -> None:
        # The line break comes first, so that a line cut short by a full disk spoils no other.
        line = b"\n" + json.dumps(entry).encode()
        if os.write(self._file, line) < len(line):
            raise OSError(f"no room in {self.path.parent}")
        if entry.auto_job and not os.fstat(self._file).st_nlink:
            raise OSError(f"{self.path} was deleted")  # nobody would raise that job's limit


def as_row(answer: Answer) -> AnswerRow:
    request = answer.request
    return AnswerRow(
        at=answer.at,
        user=request.user,
        name=request.name,
        outcome=answer.outcome,
        detail=answer.detail,
        request=json.dumps({name: getattr(request, name) for name in Request.__slots__}),
        asked_s=request.limit_s,
        set_s=answer.set_s,
    )


def read_request(text: str) -> Request:
    return _REQUEST.validate_json(text)


def spool_files(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(path for path in folder.glob("*.jsonl") if path.is_file())


def read_spool(path: Path) -> Iterator[Entry | None]:
    """None stands for a line that is damaged, or still being written."""
    with suppress(FileNotFoundError):  # the service has just taken it in
        for line in filter(None, path.read_bytes().split(b"\n")):
            try:
                yield _ENTRY.validate_json(line)
            except ValueError:
                yield None
