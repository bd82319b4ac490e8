"""How a job spells its memory, so that advice can be spelled the same way."""

import math
from dataclasses import dataclass

from forecast.promise import WORTH_SHORTENING
from ingest import Request


@dataclass(frozen=True, slots=True)
class MemoryForm:
    option: str = "mem"  # or mem-per-cpu, or mem-per-gpu
    asked_mb: float = math.nan  # the option's value
    most_nodes: float = 1  # that Slurm may spread the job over

    def value_mb(self, request: Request, node_mb: float) -> int | None:
        """The option's value that leaves every node `node_mb`. None if that would save little."""
        if self.option == "mem":
            return math.ceil(node_mb)
        units = request.mem_mb / self.asked_mb  # its CPUs or GPUs
        if node_mb * request.nodes > request.mem_mb:
            return math.ceil(node_mb * request.nodes / units)
        # Only the fullest node's peak is known, and that node may have held few of the units.
        value_mb = math.ceil(node_mb * max(self.most_nodes, request.nodes) / units)
        return value_mb if value_mb <= WORTH_SHORTENING * self.asked_mb else None
