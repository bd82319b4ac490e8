import math

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from forecast.retries import MEMORY, TIME, measure_usage, plan_attempts

MINUTE, HOUR = 60, 3600


def usage(used, asked, allowed=math.inf, resource=TIME, failed=()):
    completed = pd.Series([True] * len(used) + [False] * len(failed))
    used = pd.Series([*used, *failed], dtype=float)
    return measure_usage(used, completed, pd.Series(asked, used.index), resource, allowed)


def test_one_long_run_is_left_to_the_second_attempt():
    (limits_s,) = plan_attempts([usage([20 * MINUTE] * 40 + [5 * HOUR], asked=12 * HOUR)])
    assert limits_s == [27 * MINUTE, 377 * MINUTE, 12 * HOUR]


def test_a_step_that_timed_out_starts_above_its_request_only_where_slurm_allows_it():
    runs = {"used": [115 * MINUTE] * 5, "asked": 2 * HOUR, "failed": [2 * HOUR]}
    assert plan_attempts([usage(**runs)]) == [[2 * HOUR, 4 * HOUR, 8 * HOUR]]
    assert plan_attempts([usage(**runs, allowed=3 * HOUR)]) == [[146 * MINUTE, 3 * HOUR, 3 * HOUR]]


def test_two_runs_are_too_few_and_failures_do_not_count():
    assert usage([HOUR] * 2, asked=2 * HOUR, failed=[10] * 9) is None


def test_attempts_still_grow_once_the_step_asks_for_its_first_attempt():
    assert plan_attempts([usage([1000] * 5, asked=1300, resource=MEMORY)]) == [[1300, 2600, 5200]]


def test_a_retry_for_memory_does_not_pass_a_limit_that_may_be_the_partitions():
    both = usage([46 * HOUR] * 5, 48 * HOUR), usage([100] * 5, 4096, resource=MEMORY)
    assert plan_attempts(both) == [[48 * HOUR] * 3, [500, 1000, 4096]]


def test_a_step_without_a_known_request_grows_freely():
    assert plan_attempts([usage([1000] * 5, math.nan, resource=MEMORY)]) == [[1300, 2600, 5200]]


def usages(resource):
    return st.builds(
        lambda used, padding, room: usage(
            used, max(used) + padding, max(used) + padding + room, resource
        ),
        st.lists(st.integers(1, 10**5), min_size=3, max_size=30),
        st.integers(1, 10**5),
        st.integers(0, 10**6),
    )


@settings(derandomize=True, deadline=None)
@given(st.tuples(usages(TIME), usages(MEMORY)))
def test_the_whole_old_request_is_tried_before_any_more(both):
    plans = plan_attempts(both)
    for one, (first, second, third) in zip(both, plans, strict=True):
        assert one.typical < first <= second <= third <= one.allowed
        assert second > one.largest
    attempts = list(zip(*plans, strict=True))
    old_request = tuple(one.old_request for one in both)
    for time_s, memory_mb in attempts[: attempts.index(old_request)]:
        assert time_s <= old_request[0]
        assert memory_mb <= old_request[1]
