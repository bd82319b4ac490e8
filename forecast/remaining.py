"""When a running job will end: its held curve, given that it has not ended yet."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forecast.kernel import POINTS_A_LOG
from forecast.outlook import PERCENTILES

PROBABLE_RISK = 0.6  # from here on, a job is said to probably hit its limit
_FEWEST_PERCENTILES = 2  # the very last one is often just the end of the curve
# The curve's grid cannot tell times within one step of the limit from the limit itself.
_AS_GOOD_AS_LIMIT = math.exp(-1 / POINTS_A_LOG)


@dataclass(frozen=True, slots=True)
class Remaining:
    """How much longer a running job will hold its nodes."""

    typical_s: float  # half of such jobs have ended by then
    latest_s: float  # nine in ten have
    limit_risk: float  # the chance that it runs until its limit; 0 without one


def remaining(outlook: NDArray[np.float32], elapsed_s: float, limit_s: float) -> Remaining | None:
    """Condition a job's held curve on how long it has run.

    The percentiles are equally likely ends, so those that the job has not passed yet are the
    conditional distribution. `limit_s` is the limit that the outlook was made for, or NaN or inf.

    Returns:
        None where the curve says nothing: the job is past its limit, or it has outlasted nearly
        all of its curve and its limit is still far off.
    """
    if elapsed_s >= limit_s:  # a site's OverTimeLimit may let it run on for any time
        return None
    ends_s = [end_s for end_s in outlook[:PERCENTILES].tolist() if end_s > elapsed_s]
    if len(ends_s) < _FEWEST_PERCENTILES:
        is_near_limit = elapsed_s >= _AS_GOOD_AS_LIMIT * limit_s
        if not is_near_limit:
            return None
        ends_s = [limit_s]
    at_limit = sum(end_s >= _AS_GOOD_AS_LIMIT * limit_s for end_s in ends_s)
    return Remaining(
        typical_s=ends_s[len(ends_s) // 2] - elapsed_s,
        latest_s=ends_s[len(ends_s) * 9 // 10] - elapsed_s,
        limit_risk=at_limit / len(ends_s),
    )
