"""How far one pass of the replay's backfill reaches."""

import pytest

from policies import Cluster
from tests.policies.logs import FIRST_COME, starts, table


def cluster(size=4, **backfill):
    return Cluster(size=size, priority=FIRST_COME, backfill=backfill)


def test_bf_max_job_user_leaves_a_users_later_jobs_untested():
    rows = (0, 1000, 1000, 2), (1, 100, 100, 4), (2, 100, 100, 4), (3, 10, 60, 1), (4, 10, 60, 1)
    jobs = table(*rows, user=["ann", "ann", "ann", "ann", "bob"])
    assert starts(jobs, cluster(bf_max_job_user=3))[3:] == [30, 30]
    assert starts(jobs, cluster(bf_max_job_user=2))[3:] == [1200, 30]


def test_a_job_past_bf_max_job_user_gets_no_reservation():
    rows = (0, 1000, 1000, 2), (1, 100, 100, 3), (2, 100, 100, 4), (3, 5000, 5000, 1)
    jobs = table(*rows, user=["ann", "ann", "ann", "bob"])
    assert starts(jobs, cluster(bf_max_job_user=1))[3] == 30
    assert starts(jobs, cluster())[3] == 1200


def test_a_job_that_a_limit_holds_does_not_count_towards_bf_max_job_test():
    rows = (0, 1000, 1000, 2), (1, 100, 100, 4), (2, 10, 60, 1), (3, 10, 60, 1)
    jobs = table(*rows, user=["ann", "bob", "ann", "cy"])
    limits = [{"per": "user", "jobs": 1}]
    assert starts(jobs, Cluster(size=4, backfill={"bf_max_job_test": 2}, limits=limits))[3] == 30


def test_bf_max_job_start_leaves_the_rest_to_the_next_passes():
    jobs = table((0, 1000, 1000, 3), (1, 100, 100, 8), *[(2, 200, 200, 1)] * 5)
    assert starts(jobs, cluster(8))[2:] == [30] * 5
    assert starts(jobs, cluster(8, bf_max_job_start=2))[2:] == [30, 30, 60, 60, 90]


@pytest.mark.parametrize(
    ("wide_task", "backfill", "is_reserved"),
    [(20, {}, True), (21, {}, False), (21, {"bf_max_job_array_resv": 21}, True)],
)
def test_only_twenty_tasks_of_an_array_get_reservations(wide_task, backfill, is_reserved):
    # Only the last task needs the CPU that the long job behind the array would take.
    tasks = [(1, 60, 60, 3)] * (wide_task - 1) + [(1, 60, 60, 4)]
    job_ids = ["1", *(f"2_{task}" for task in range(wide_task)), "3"]
    jobs = table((0, 600, 600, 3), *tasks, (2, 9000, 9000, 1), job_id=job_ids)
    assert (starts(jobs, cluster(**backfill))[-1] > 30) == is_reserved


def test_tasks_that_start_do_not_count_towards_an_arrays_reservations():
    job_ids = ["1", "2", *(f"3_{task}" for task in range(30))]
    jobs = table((0, 600, 600, 1), (1, 60, 60, 32), *[(2, 60, 60, 1)] * 30, job_id=job_ids)
    assert starts(jobs, cluster(32))[2:] == [30] * 30


@pytest.mark.parametrize(("running_h", "is_reserved"), [(23.9, True), (24.1, False)])
def test_the_default_window_is_one_day(running_h, is_reserved):
    running_s = round(3600 * running_h)
    jobs = table((0, running_s, running_s, 3), (1, 100, 100, 4), (2, 200_000, 200_000, 1))
    assert (starts(jobs, cluster())[1] == running_s) == is_reserved
