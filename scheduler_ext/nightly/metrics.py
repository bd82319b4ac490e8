"""How the last night went, for the textfile collector of Prometheus's node exporter."""

import time

from prometheus_client import CollectorRegistry, Gauge

from scheduler_ext.nightly.check import Check
from scheduler_ext.nightly.outcome import Night
from scheduler_ext.nightly.versions import Version, list_versions
from scheduler_ext.state import State
from scheduler_ext.textfile import write_textfile


def write_metrics(state: State, night: Night, succeeded: bool) -> None:
    """Beside the service's file. A figure that the night did not get as far as is left out.

    Each further cluster has a file of its own, and a label that keeps its figures apart.
    """
    labels = {}
    if (folder := state.cluster_folder) != state.folder:
        if not folder.exists():  # no run would ever replace the file of a mistyped name
            return
        labels = {"cluster": state.cluster}
    serving = (one for one in list_versions(state.models()) if one.status == "current")
    current = next(serving, Version(0, "missing"))
    check = night.check or Check(None)
    gauges: dict[str, tuple[float | None, str]] = {
        "success": (succeeded, "1 if the last run did all its work"),
        "refused": (bool(check.refusal), "1 if it refused its candidate"),
        "last_run_timestamp_seconds": (time.time(), "When it ended"),
        "duration_seconds": (night.seconds, "How long it took"),
        "new_jobs": (night.new_jobs, "Jobs that it stored"),
        "rows_set_aside": (night.rows_set_aside, "Rows of accounting that it could not use"),
        "digests_sent": (night.digests_sent, "Users whom it mailed"),
        "model_version": (current.version, "The current model; 0: none"),
        "model_timestamp_seconds": (current.trained_at, "When that was trained"),
        "history_timestamp_seconds": (current.through, "The last that it knows of"),
        "check_loss": (check.loss, "The candidate's pinball loss on jobs that it had not seen"),
        "check_rival_loss": (check.rival_loss, "That of the model or the requests that it faced"),
        "check_risk": (check.risk, "The share of its advice that was too short"),
        "check_wait_loss": (check.wait_loss, "The candidate's pinball loss on those jobs' waits"),
        "check_wait_rival_loss": (check.wait_rival_loss, "That of the rival that it faced"),
    }
    registry = CollectorRegistry()
    for name, (value, meaning) in gauges.items():
        if value is not None:
            gauge = Gauge(f"walltime_nightly_{name}", meaning, list(labels), registry=registry)
            (gauge.labels(**labels) if labels else gauge).set(value)
    write_textfile(registry, state.nightly_metrics_file, state.folder)
