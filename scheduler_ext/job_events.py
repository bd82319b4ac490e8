"""One thing that walltime decided about a job. Login nodes import this, so it stays light."""

import time
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Event:
    at: float
    what: str
    details: list[str]

    def lines(self) -> list[str]:
        """Return it for a terminal, in the time zone of this process."""
        clock = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self.at))
        return [f"{clock}  {self.what}", *(f"    {detail}" for detail in self.details)]
