"""Metrics files, for the textfile collector of Prometheus's node exporter."""

from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest

from ingest.atomic import PRIVATE, PUBLIC, write_atomically


def write_textfile(registry: CollectorRegistry, path: Path, state_folder: Path) -> None:
    """The file names no user or job, so outside the state folder the exporter's user may read it.

    Unlike with `write_to_textfile`, it has that mode from the moment it appears.
    """
    access = PRIVATE if path.is_relative_to(state_folder) else PUBLIC
    write_atomically(path, generate_latest(registry), access)
