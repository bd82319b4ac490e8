"""Metrics files, for the textfile collector of Prometheus's node exporter."""

import os
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest


def write_textfile(registry: CollectorRegistry, path: Path, state_folder: Path) -> None:
    """The file names no user or job, so outside the state folder the exporter's user may read it.

    Unlike with `write_to_textfile`, it has that mode from the moment it appears.
    """
    draft = path.with_suffix(f".{os.getpid()}.draft")
    try:
        draft.touch(0o600)
        draft.write_bytes(generate_latest(registry))
        draft.chmod(0o600 if path.is_relative_to(state_folder) else 0o644)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
