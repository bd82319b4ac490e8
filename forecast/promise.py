"""When the promised risk is being missed, for the nightly check and the live service alike."""

from dataclasses import dataclass

WORTH_SHORTENING = 0.9  # a limit counts as shorter when it is at most this share of the request
_TOLERANCE = 1.5  # times the promised risk
_FEWEST_JOBS = 100
_FEWEST_USER_DAYS = 10


@dataclass(frozen=True, slots=True)
class RiskRecord:
    """How often advice has been too short."""

    tested: int = 0
    risk: float | None = None  # the share of the tested jobs that outran it
    sure_risk: float = 0  # the least that it can be, with each user's day as one piece of evidence

    def misses(self, promised: float) -> bool:
        """Doubt counts in the advice's favour, or noise would withhold it."""
        return min(self.risk or 0, self.sure_risk) > _TOLERANCE * promised


def is_enough(jobs: int, user_days: int) -> bool:
    """Whether so many jobs can tell anything. One user's jobs of one day go wrong together."""
    return jobs >= _FEWEST_JOBS and user_days >= _FEWEST_USER_DAYS
