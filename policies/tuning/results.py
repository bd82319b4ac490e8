"""What a search aims at, and what it found."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from ingest import WalltimeError
from policies.policy import Policy
from policies.replay.figures import NEGLIGIBLE_H, WAIT_LIMITS, Figures

PENALTY = 5  # a wait 10% over its limit costs as much as a 60% worse objective

Objective = Literal["slowdown", "mean_wait_h", "p99_wait_h", "max_wait_h", "area_wait_h"]


@dataclass(frozen=True, slots=True)
class Goal:
    objective: Objective = "slowdown"
    limits: Mapping[str, float] = field(default_factory=WAIT_LIMITS.copy)
    replays: int = 3  # shaken ones, that each trial is averaged over

    def excess(self, figures: Figures, off: Figures) -> float:
        """How far the worst waits are over their limits: 0 within them."""
        allowed = {
            name: most * getattr(off, name) + NEGLIGIBLE_H for name, most in self.limits.items()
        }
        return sum(
            math.log(max(getattr(figures, name) / most, 1)) for name, most in allowed.items()
        )

    def loss(self, figures: Figures, off: Figures) -> float:
        return math.log(getattr(figures, self.objective) + 1e-6) + PENALTY * self.excess(
            figures, off
        )


class Candidate(BaseModel):
    model_config = ConfigDict(frozen=True)

    policy: Policy
    figures: Figures  # on the earlier weeks
    within_limits: bool
    later: Figures | None = None  # only the current policy and the best trial see the later weeks


class Tuning(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: Literal[1] = 1
    objective: Objective
    limits: dict[str, float]  # of the worst waits, as multiples of those without us
    trials: int
    tuned_days: float
    later_days: float
    off: Figures
    off_later: Figures
    current: Candidate
    best: Candidate
    adopted: bool
    gain: float  # of the best trial over the current policy, on the later weeks
    gain_interval: tuple[float, float]  # 90%
    front: tuple[Candidate, ...]  # no other trial is better in both objective and longest wait
    verdict: str

    @property
    def chosen(self) -> Candidate:
        return self.best if self.adopted else self.current

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise WalltimeError(
                f"{path} is not a result of walltime tune: run that again"
            ) from error
