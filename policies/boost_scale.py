"""How large the boost may be at a site that has not chosen `max_boost` itself."""

import bisect
import itertools
from collections.abc import Collection
from dataclasses import dataclass

# Where no weight sets a scale, any number orders the jobs in the same way.
BOOST_WITHOUT_WEIGHTS = 10_000
LARGEST_SITE_FACTOR = 2_147_483_645


@dataclass(frozen=True, slots=True)
class PriorityScale:
    """A site's multifactor priority, in points."""

    # The weights that tell jobs of one QOS and partition apart: age, fair share, size and so on.
    weights: Collection[int] = ()
    qos_points: Collection[int] = ()  # what each QOS adds to a job's priority
    # What each partition adds, in groups of those whose jobs compete for the same nodes.
    partition_points: Collection[Collection[int]] = ()

    def default_boost(self, times: float = 1) -> int:
        """So many times the heaviest weight, or less where that could cross a QOS or a partition.

        The boost alone never outweighs a step from one QOS or partition to the next. And where a
        step outweighs all other factors together, it still does so with the boost added to them.
        """
        other_factors = sum(self.weights)
        heaviest = max(self.weights, default=0) or BOOST_WITHOUT_WEIGHTS
        bounds = [round(times * heaviest), LARGEST_SITE_FACTOR]
        for points in (self.qos_points, *self.partition_points):
            bounds += _room_in_steps(points, larger_than=0)
        for points in self.partition_points or [(0,)]:
            levels = map(sum, itertools.product(self.qos_points or (0,), points))
            bounds += _room_in_steps(set(levels), larger_than=other_factors)
        return min(bounds)


def _room_in_steps(points: Collection[int], larger_than: int) -> list[int]:
    """For each level, what can be added to `larger_than` without reaching a level beyond that."""
    levels = sorted(points)
    room = []
    for level in levels:
        beyond = bisect.bisect_right(levels, level + larger_than)
        if beyond < len(levels):
            room.append(levels[beyond] - level - larger_than - 1)
    return room
