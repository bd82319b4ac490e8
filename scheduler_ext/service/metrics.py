"""The service's metrics, for the textfile collector of Prometheus's node exporter."""

from collections.abc import Iterable
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from scheduler_ext.journal.spool import Entry, Outcome
from scheduler_ext.textfile import write_textfile

_LATENCY_BUCKETS_S = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"walltime_{name}", meaning, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"walltime_{name}", meaning, labels, registry=registry)

        self.last_poll = gauge("last_poll_timestamp_seconds", "When the queue was last refreshed")
        self.poll_seconds = gauge("poll_duration_seconds", "Reading the queue and deciding for it")
        self.waiting = gauge("waiting_jobs", "Waiting jobs; an array's unsplit tasks count as one")
        self.model_version = gauge("model_version", "The model in use")
        self.model_age = gauge("model_age_seconds", "Since the model in use was trained")
        self.measured_risk = gauge("measured_risk", "Share of recent advice that was too short")
        self.promised_risk = gauge("promised_risk", "The configured risk")
        self.tested_jobs = gauge("risk_tested_jobs", "Jobs behind the measured risk")
        self.withheld = gauge("advice_withheld", "1 while the model is missing, old or drifting")
        self.ingest_lag = gauge("ingest_lag_seconds", "Since accounting was last read in full")
        self.failures = counter("failures", "Failed steps of the service", "step")
        self.decisions = counter("decisions", "Decisions, by kind", "kind")
        self.updates = counter("job_updates", "Values chosen to be sent to slurmctld", "field")
        self.refusals = counter("job_updates_refused", "Updates that Slurm or the site refused")
        self.limits_restored = counter("limits_restored", "Limits that Slurm cut to our TimeMin")
        self.paused = gauge("paused", "1 while something waits for `walltime resume`")
        self._hook_failures = counter("hook_failures", "Calls that got no answer; counted later")
        self._hook_seconds = Histogram(
            "walltime_hook_latency_seconds",
            "Time added to a submission, measured inside slurmctld",
            buckets=_LATENCY_BUCKETS_S,
            registry=registry,
        )
        for kind in (*Outcome, "boost", "soft_limit", "limit_raised"):
            self.decisions.labels(kind)

    def count_calls(self, calls: Iterable[Entry]) -> None:
        for call in calls:
            self._hook_failures.inc(call.failures)
            if call.last_call_s is not None:
                self._hook_seconds.observe(call.last_call_s)
            if call.answer:
                self.decisions.labels(call.answer.outcome).inc()

    def write(self, path: Path, state_folder: Path) -> None:
        write_textfile(self._registry, path, state_folder)
