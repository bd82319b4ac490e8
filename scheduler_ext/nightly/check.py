"""What the check of a candidate model found."""

from dataclasses import dataclass

from forecast.promise import is_enough


@dataclass(frozen=True, slots=True)
class Check:
    """Saved with each model. None where no job can tell."""

    against: int | None  # the rival's version; None: users' requests
    days: float = 0
    jobs: int = 0
    user_days: int = 0
    loss: float | None = None  # pinball in log time, as a mean of user-days
    rival_loss: float | None = None
    tested: int = 0  # advised jobs whose outcome is known
    risk: float | None = None  # the share of those that outran the advice
    refusal: str | None = None
    wait_loss: float | None = None  # as `loss`, of the waits
    wait_rival_loss: float | None = None
    wait_rival: str = ""

    @property
    def rival(self) -> str:
        return f"model {self.against}" if self.against else "users' requests"

    @property
    def summary(self) -> str:
        if self.loss is None or not is_enough(self.jobs, self.user_days):
            return f"Too few recent jobs to tell it from {self.rival}: {self.jobs:,}."
        risk = "" if self.risk is None else f" {self.risk:.1%} of advised jobs outran its advice."
        waits = ""
        if self.wait_loss is not None:
            waits = (
                f" Its loss on waits is {self.wait_loss:.3f}, against"
                f" {self.wait_rival_loss:.3f} for {self.wait_rival}."
            )
        return (
            f"On {self.jobs:,} jobs that it had not seen, its loss is {self.loss:.3f}, against "
            f"{self.rival_loss:.3f} for {self.rival}.{risk}{waits}"
        )
