"""The few choices that a site makes about the model."""

import os
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Settings:
    risk: float = 0.05  # the share of advised jobs that may need more than the advice
    trees: int = 64
    window_days: float = 365  # training looks back this far, and at most window_jobs jobs
    window_jobs: int = 400_000
    seed: int = 0
    threads: int = -1  # -1: every core. More than there are cores would gain nothing.

    @property
    def workers(self) -> int:
        cores = len(os.sched_getaffinity(0))
        return min(self.threads, cores) if self.threads > 0 else cores
