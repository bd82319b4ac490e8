"""The rows that the wait forest learns from: looks at waiting jobs, and what they then waited."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forecast.examples import chances, weigh_jobs
from forecast.settings import Settings
from ingest import History

_POOL_ROWS = 40_000
_LATEST_LOOK_S = 30 * 86_400
_LATER_LOOK = 0.5  # the weight of a job as seen while it waits, beside 1 at its release


class WaitExamples(NamedTuple):
    """In order of wait, started before censored at a tie."""

    features: NDArray[np.float32]
    moments: NDArray[np.float64]  # of the look
    waits_s: NDArray[np.float32]  # from that moment
    started: NDArray[np.bool_]  # false: it still waits, or was cancelled
    weights: NDArray[np.float64]
    together: NDArray[np.int64]  # how many jobs its user submitted that day


def draw_wait_examples(
    history: History, now: float, settings: Settings, random: np.random.Generator
) -> WaitExamples:
    """Each job is looked at when it is released, and again if it still waits at a random age.

    That age is drawn without regard to the job's wait, so the second look is a fair example of
    what remains for a job that has waited so long.
    """
    times = history.queue.times(history.arrays)
    released = times.submit
    in_window = (released <= now) & (released >= now - settings.window_days * 86_400)
    jobs = np.flatnonzero(in_window)[-settings.window_jobs :]
    weights, together = weigh_jobs(history.arrays.runs[jobs])
    waited_until = times.waited_until(now)

    # Half a second keeps a look clear of events, which accounting dates in whole seconds.
    ages_s = np.floor(_LATEST_LOOK_S ** random.random(len(jobs))) - 0.5
    again = np.flatnonzero(released[jobs] + ages_s < waited_until[jobs])
    looks = np.r_[np.arange(len(jobs)), again]
    moments = np.r_[released[jobs], released[jobs[again]] + ages_s[again]]
    weights = np.r_[weights, _LATER_LOOK * weights[again]]

    in_pool = chances(weights, _POOL_ROWS, 1.0)
    drawn = np.flatnonzero(random.random(len(looks)) < in_pool)
    numbers = jobs[looks[drawn]]
    waits_s = (waited_until[numbers] - moments[drawn]).astype(np.float32)
    started = times.start[numbers] <= now
    order = np.lexsort((~started, waits_s))
    drawn = drawn[order]

    queue = history.queue.from_the_beginning()
    return WaitExamples(
        features=queue.catch_up(history.arrays, now, numbers[order], moments[drawn]),
        moments=moments[drawn],
        waits_s=waits_s[order],
        started=started[order],
        weights=weights[drawn] / in_pool[drawn],
        together=together[looks[drawn]],
    )
