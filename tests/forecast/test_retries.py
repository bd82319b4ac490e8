import math

import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from forecast.retries import MEMORY, TIME, plan_attempts

MINUTE, HOUR = 60, 3600


def amounts(used, asked, allowed=math.inf, resource=TIME, failed=()):
    completed = pd.Series([True] * len(used) + [False] * len(failed))
    used = pd.Series([*used, *failed], dtype=float)
    plan = plan_attempts(used, completed, pd.Series(asked, used.index), resource, allowed)
    return plan and plan.amounts


def test_one_long_run_is_left_to_the_second_attempt():
    first, second, third = amounts([20 * MINUTE] * 40 + [5 * HOUR], asked=12 * HOUR)
    assert (first, second, third) == (27 * MINUTE, 377 * MINUTE, 12 * HOUR)


def test_a_step_that_timed_out_gets_more_than_it_asked_for():
    assert amounts([HOUR] * 5, asked=2 * HOUR, failed=[2 * HOUR])[1] > 2 * HOUR


def test_two_runs_are_too_few_and_failures_do_not_count():
    assert amounts([HOUR] * 2, asked=2 * HOUR, failed=[10] * 9) is None


def test_attempts_still_grow_once_the_step_asks_for_its_first_attempt():
    assert amounts([1000] * 5, asked=1300, resource=MEMORY) == (1300, 2600, 5200)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(1, 10**5), min_size=3, max_size=30),
    st.integers(1, 10**5),
    st.integers(0, 10**6),
    st.sampled_from([TIME, MEMORY]),
)
def test_attempts_pass_all_that_was_seen_and_stay_within_what_slurm_allows(
    used, padding, room, resource
):
    asked = max(used) + padding
    first, second, third = amounts(used, asked, asked + room, resource)
    assert sorted(used)[len(used) // 2] < first <= second <= third <= asked + room
    assert first <= asked <= third
    assert second > max(used)
