"""However a forecaster came by its records, it answers as a fresh load of them does."""

from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forecast import Forecaster
from tests.forecast.histories import (
    ASKED,
    DAY,
    END,
    HOUR,
    SETTINGS,
    STEADY,
    as_known_at,
    cluster,
    model,
    runs,
)

OWN = runs(STEADY, peak_mem_mb=np.arange(20) * 100 + 2000, cpu_s=9000)
LATER = OWN.end.max() + HOUR
EARLIER_VERSIONS = {
    "a nameless stub": {"name": None, "limit_s": np.nan, "mem_mb": np.nan},
    "other CPUs": {"cpus": 2},
    "a late MaxRSS": {"peak_mem_mb": np.nan, "cpu_s": np.nan},
    "another state": {"state": "FAILED"},
    "another end": {"end": OWN.end - 500, "elapsed_s": OWN.elapsed_s - 500},
    "still running": {"end": np.nan, "state": "RUNNING", "elapsed_s": 5},
    "still waiting": {"start": np.nan, "end": np.nan, "state": "PENDING", "elapsed_s": np.nan},
}


def assert_as_if_fresh(forecaster):
    fresh = Forecaster(model(), OWN, SETTINGS)
    np.testing.assert_equal(*(asdict(one.forecast(ASKED, LATER)) for one in (forecaster, fresh)))


@pytest.mark.parametrize("changes", EARLIER_VERSIONS.values(), ids=EARLIER_VERSIONS)
def test_a_record_that_has_changed_is_taken_in(changes):
    forecaster = Forecaster(model(), OWN.assign(**changes), SETTINGS)
    forecaster.observe(OWN)
    assert_as_if_fresh(forecaster)


@settings(max_examples=20)
@given(st.permutations(range(20)), st.lists(st.sampled_from(list(EARLIER_VERSIONS)), max_size=4))
def test_records_may_come_in_any_order_after_any_earlier_versions(order, versions):
    forecaster = Forecaster(model(), OWN[:0], SETTINGS)
    for place, version in enumerate(versions):
        forecaster.observe(OWN.assign(**EARLIER_VERSIONS[version]).iloc[order[place::3]])
    for part in np.array_split(order, 4):
        forecaster.observe(OWN.iloc[part])
    assert_as_if_fresh(forecaster)


def test_jobs_that_end_in_one_second_may_be_told_of_in_any_order():
    tied = OWN.assign(start=LATER - 9 - OWN.elapsed_s, end=LATER - 9, submit=END)
    forecaster = Forecaster(model(), tied[10:], SETTINGS)
    forecaster.observe(tied[:10])
    fresh = Forecaster(model(), tied, SETTINGS)
    assert forecaster.forecast(ASKED, LATER).similar == fresh.forecast(ASKED, LATER).similar


def test_a_row_from_before_a_jobs_end_does_not_undo_that_end():
    forecaster = Forecaster(model(), OWN, SETTINGS)
    forecaster.observe(OWN.assign(**EARLIER_VERSIONS["still running"]))
    assert_as_if_fresh(forecaster)


def test_a_history_taken_in_day_by_day_forecasts_as_one_taken_in_whole():
    jobs = as_known_at(cluster().jobs, END - DAY / 2)
    piecemeal = Forecaster(model(), jobs[:0], SETTINGS)
    for moment in [*np.arange(END - 56 * DAY, END, 8 * DAY), END - DAY / 2, END - DAY / 2]:
        piecemeal.observe(as_known_at(jobs, moment))
    waiting = jobs[-50:]
    whole = Forecaster(model(), jobs, SETTINGS).outlooks(waiting, END)
    np.testing.assert_array_equal(piecemeal.outlooks(waiting, END), whole)
