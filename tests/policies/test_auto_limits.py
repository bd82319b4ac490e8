"""When walltime=auto raises a limit, and to what."""

import math

from hypothesis import given
from hypothesis import strategies as st

from policies.auto_limits import longest_silence_s, raised_limit_s, steps_s


def test_a_limit_is_doubled_when_a_quarter_or_a_few_minutes_are_left():
    assert [raised_limit_s(360, 7200, left_s, 30) for left_s in (211, 210)] == [360, 720]
    assert [raised_limit_s(3600, 36_000, left_s, 30) for left_s in (901, 900)] == [3600, 7200]
    assert raised_limit_s(5760, 7200, 0, 30) == 7200
    assert raised_limit_s(360, math.inf, -1000, 30) == 2880  # it was suspended, or we were late


@given(st.integers(4, 600), st.integers(1, 3000), st.integers(5, 40), st.booleans())
def test_a_job_reaches_no_limit_but_its_whole_request(first_min, more_min, poll_s, late):
    limit_s = first_s = 60 * first_min
    whole_s = first_s + 60 * more_min
    elapsed_s = 0
    while limit_s < whole_s:
        elapsed_s += longest_silence_s(poll_s) if late else poll_s
        assert limit_s - elapsed_s >= 60
        limit_s = raised_limit_s(limit_s, whole_s, limit_s - elapsed_s, poll_s)
        assert limit_s in (*steps_s(first_s, whole_s), whole_s)
