"""The account of what became of each row that was read."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(slots=True)
class Tally:
    """Every row read is kept, folded into its job as a step, or set aside for a reason.

    The rows kept and the `further_tasks` are the records that are then stored or merged.
    """

    kept: int = 0
    steps: int = 0
    set_aside: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # the first row of each reason
    lacking: set[str] = field(default_factory=set)  # fields that forecasts would gain from
    further_tasks: int = 0  # beyond the first, of each row that is a range of an array's tasks
    repeated_headers: int = 0  # of joined exports; like the first header, they are not rows

    @property
    def rows_read(self) -> int:
        return self.kept + self.steps + self.set_aside.total()

    def reject(self, reason: str, example: str, rows: int = 1) -> None:
        self.set_aside[reason] += rows
        self.examples.setdefault(reason, example[:80])

    def reasons(self) -> list[str]:
        return [
            f"{rows:,} {reason}, such as {self.examples[reason]!r}"
            for reason, rows in self.set_aside.most_common()
        ]
