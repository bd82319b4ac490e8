"""Metrics files, for the textfile collector of Prometheus's node exporter."""

import math
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from ingest.atomic import PRIVATE, PUBLIC, write_atomically


def write_textfile(registry: CollectorRegistry, path: Path, state_folder: Path) -> None:
    """The file names no user or job, so outside the state folder the exporter's user may read it.

    Unlike with `write_to_textfile`, it has that mode from the moment it appears.
    """
    access = PRIVATE if path.is_relative_to(state_folder) else PUBLIC
    write_atomically(path, generate_latest(registry), access)


def read_textfile(path: Path) -> dict[str, float]:
    """Return the known values by name, summed over labels. A missing or damaged file has none."""
    values: dict[str, float] = {}
    try:
        for family in text_string_to_metric_families(path.read_text("utf-8")):
            for sample in family.samples:
                if math.isfinite(sample.value):
                    values[sample.name] = values.get(sample.name, 0) + sample.value
    except OSError, ValueError, IndexError:
        return {}
    return values
