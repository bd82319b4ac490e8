"""The held curve, given how long a job has run."""

import math

import numpy as np
import pytest

from forecast.outlook import OUTLOOK_WIDTH, PERCENTILES
from forecast.remaining import Remaining, remaining

SHARES = np.arange(1, PERCENTILES + 1) / 100


def outlook(percentiles_s):
    row = np.full(OUTLOOK_WIDTH, 1e9, np.float32)  # the entries after the curve must not count
    row[:PERCENTILES] = percentiles_s
    return row


@pytest.mark.parametrize("elapsed_s", [0, 500, 1000])
def test_a_memoryless_job_has_as_long_left_however_long_it_has_run(elapsed_s):
    left = remaining(outlook(-1000 * np.log(1 - SHARES)), elapsed_s, math.inf)
    assert left.typical_s == pytest.approx(1000 * math.log(2), rel=0.06)
    assert left.latest_s == pytest.approx(1000 * math.log(10), rel=0.1)
    assert left.limit_risk == 0


def test_a_job_that_has_passed_its_usual_end_will_probably_hit_its_limit():
    curve = outlook(np.where(SHARES <= 0.8, 600, 7200))
    assert remaining(curve, 100, 7200) == Remaining(500, 7100, 19 / 99)
    assert remaining(curve, 700, 7200) == Remaining(6500, 6500, 1)


@pytest.mark.parametrize("limit_s", [7200, math.inf, math.nan])
def test_nothing_is_said_of_a_job_that_has_outlasted_its_curve(limit_s):
    assert remaining(outlook(600 * SHARES), 700, limit_s) is None


def test_a_job_that_has_outlasted_its_curve_and_is_near_its_limit_will_hit_it():
    assert remaining(outlook(600 * SHARES), 7150, 7200) == Remaining(50, 50, 1)


def test_no_end_is_told_of_a_job_in_overtime():
    assert remaining(outlook(600 * SHARES), 7230, 7200) is None
