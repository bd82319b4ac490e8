"""Whether start times came true, and the waits by week."""

import pytest

from ingest.store.store import Progress
from scheduler_ext.journal.spool import Entry, StartForecast
from scheduler_ext.live_record import parts
from scheduler_ext.live_record.record import StartTimes, Week
from scheduler_ext.live_record.weeks import week_starts
from tests.scheduler_ext.live_record.synthetic_site import DAY, HOUR, NOW

TOLD = NOW - 5 * HOUR
SUBMIT = TOLD - 100


def tell(site, job_id, at=TOLD, submit=SUBMIT, latest_s=HOUR):
    start = StartForecast(at, job_id, str(job_id), submit, 600, latest_s, was_given=True)
    site.spool(Entry(None, None, 0, starts=(start,)))


@pytest.mark.parametrize("is_polled", [False, True])
def test_each_job_is_judged_once_by_its_first_forecast(site, is_polled):
    for job_id in range(1, 8):
        tell(site, job_id)
    tell(site, 3, at=TOLD + 1.9 * HOUR)  # right, but only at the second asking
    tell(site, 8, at=NOW - 60)
    if is_polled:
        site.poll()
    site.account(1, SUBMIT, start=TOLD + 300)
    site.account(2, SUBMIT, start=TOLD + 1800)
    site.account(3, SUBMIT, start=TOLD + 2 * HOUR)
    site.account(4, SUBMIT, "PENDING", start=None)
    site.account(5, SUBMIT, "CANCELLED", start=None, end=TOLD + 60)
    site.account(6, SUBMIT, "CANCELLED", start=None, end=TOLD + 2 * HOUR)
    site.account(7, SUBMIT - 9 * DAY)  # another job that had the id
    site.account(8, SUBMIT, "PENDING", start=None)
    assert site.read().starts_given == StartTimes(2, 3, 2, 1, typical_factor=3)


def test_a_job_is_not_late_by_a_store_that_has_fallen_behind(site):
    tell(site, 1)
    site.account(1, SUBMIT, "PENDING", start=None)
    site.state.store().save_progress(Progress(read_at=TOLD + 60))
    assert site.read().starts_given == StartTimes(still_open=1)


def test_an_arrays_forecast_is_for_its_next_task_however_long_ago_it_was_submitted(site):
    submit = NOW - 40 * DAY
    tell(site, 1, submit=submit)
    for task, start in enumerate([submit + 5, TOLD + 1200, TOLD + 3 * HOUR]):
        site.account(f"1_{task}", submit, start=start)
    assert site.read().starts_given == StartTimes(in_time=1, typical_factor=2)


def test_a_wait_told_at_submit_counts_only_for_a_real_job(site):
    site.answer(TOLD - 50, "explained", name="probe", typical_s=60, latest_s=60)
    site.submit(1, TOLD, typical_s=240, latest_s=600)
    assert site.read().starts_given == StartTimes(in_time=1, typical_factor=4)


def test_weeks_have_their_waits_from_eligibility_their_load_and_the_changes_of_stage(site):
    first, second, third, fourth = week_starts(NOW)[-5:-1]
    for job_id, wait_s in enumerate([0, 100, 1100]):
        site.account(job_id, first - DAY, eligible=first - wait_s, start=first, ran_s=0)
    site.account(9, second, start=second + 60, end=fourth, cpus=2, allocated_cpus=4)
    site.record_log.add_stage(third + 5, "advise", {})
    record = site.read()
    assert record.weeks[:3] == (
        Week(first, 3, 400, 100, pytest.approx(900), 0),
        Week(second, 1, 60, 60, 60, pytest.approx(4 - 240 / (third - second))),
        Week(third, 0, None, None, None, 4),
    )
    part = parts(record)[-1]
    assert ["advise" in row[0] for row in part.tables[0].rows] == [0, 0, 1, 0, 0]
    assert (record.load_unit, "no experiment" in part.sentences[0]) == ("CPUs", True)


def test_a_log_without_cpus_gives_nodes_and_a_run_from_before_the_weeks_counts(site, monkeypatch):
    monkeypatch.setattr("ingest.store.sweeps._PAGE_JOBS", 2)
    for job_id in range(7):
        site.account(job_id, NOW - 200 * DAY + job_id // 2, "RUNNING", cpus=None, nodes=3)
    record = site.read()
    assert record.load_unit == "nodes"
    assert [week.load for week in record.weeks] == [pytest.approx(21)] * 12
