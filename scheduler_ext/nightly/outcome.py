"""What a night has done, for its metrics and for `--json`."""

from dataclasses import dataclass

from scheduler_ext.nightly.check import Check


@dataclass(slots=True)
class Night:
    """What a run has done so far."""

    new_jobs: int | None = None
    rows_set_aside: int | None = None
    check: Check | None = None
    promoted: int | None = None
    report: str | None = None
    digests_sent: int | None = None
    seconds: float = 0
