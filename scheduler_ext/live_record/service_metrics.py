"""What the service and the last night wrote in their metrics files."""

from dataclasses import dataclass
from typing import Self

from scheduler_ext.state import State
from scheduler_ext.textfile import read_textfile


@dataclass(frozen=True, slots=True)
class Metrics:
    """None stands for a figure that was not written. Counts are since the service started."""

    polled_at: float | None
    poll_s: float  # how long that poll took
    is_withheld: bool
    measured_risk: float | None
    tested_jobs: int
    ingest_lag_s: float | None
    hook_answers: int
    hook_failures: int
    night_ended_at: float | None
    night_failed: bool
    night_refused: bool

    @classmethod
    def read(cls, state: State) -> Self:
        service = read_textfile(state.metrics_file)
        night = read_textfile(state.nightly_metrics_file)
        return cls(
            polled_at=service.get("walltime_last_poll_timestamp_seconds") or None,
            poll_s=service.get("walltime_poll_duration_seconds", 0),
            is_withheld=bool(service.get("walltime_advice_withheld")),
            measured_risk=service.get("walltime_measured_risk"),
            tested_jobs=int(service.get("walltime_risk_tested_jobs", 0)),
            ingest_lag_s=service.get("walltime_ingest_lag_seconds"),
            hook_answers=int(service.get("walltime_hook_latency_seconds_count", 0)),
            hook_failures=int(service.get("walltime_hook_failures_total", 0)),
            night_ended_at=night.get("walltime_nightly_last_run_timestamp_seconds"),
            night_failed=night.get("walltime_nightly_success") == 0,
            night_refused=bool(night.get("walltime_nightly_refused")),
        )
