"""The words of `walltime jobs`: ids, Slurm's reasons, and what a terminal is given."""

import time

import pytest

from ingest import WalltimeError
from scheduler_ext.jobs.ids import asked_id
from scheduler_ext.jobs.listing import JobReport, Listing
from scheduler_ext.jobs.obstacles import Starts, obstacle_of
from scheduler_ext.jobs.text import full_lines, list_lines

NOON = 1_700_049_600  # a Wednesday, in UTC


@pytest.fixture
def zone(monkeypatch):
    def use(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    use("UTC")
    yield use
    monkeypatch.undo()
    time.tzset()


def waiting(name="align", **fields):
    job = JobReport("17", name, "waiting", "PENDING", **fields)
    return Listing("ada", "service", NOON, NOON, [job], {"waiting": 1})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("17", "17"),
        (" 017 ", "17"),
        ("17_3", "17_3"),
        ("17_[1-5%2]", "17"),
        ("17_[1,3,5", "17"),
        ("17_*", "17"),
        ("17+0", "17+0"),
        ("17.batch", "17"),
        ("17_3.0", "17_3"),
    ],
)
def test_an_id_is_taken_as_slurm_prints_it(typed, meant):
    assert asked_id(typed) == meant


@pytest.mark.parametrize(
    "typed", ["", "align", "17,18", "17_", "17 walltime=auto", "٣", "9" * 5000]
)
def test_what_is_no_id_is_refused(typed):
    with pytest.raises(WalltimeError, match="is not a job id"):
        asked_id(typed)


@pytest.mark.parametrize(
    ("reason", "starts", "words"),
    [
        ("Priority", Starts.IN_TURN, "higher priority"),
        ("Nodes_required_for_job_are_DOWN,_DRAINED", Starts.IN_TURN, "nodes are down"),
        ("QOSMaxJobsPerUserLimit", Starts.IN_TURN, "your limit on running jobs"),
        ("QOSMaxGRESPerUser", Starts.IN_TURN, "your limit on GPUs"),
        ("AssocMaxJobsLimit", Starts.IN_TURN, "your limit on running jobs"),
        ("MaxCpuPerAccount", Starts.IN_TURN, "your account over its limit on CPUs"),
        ("AssocGrpMemLimit", Starts.IN_TURN, "your account over its limit on memory"),
        ("AssocGrpCPURunMinutesLimit", Starts.IN_TURN, "running jobs have booked"),
        ("AssocGrpBillingMinutes", Starts.UNKNOWN, "allocation"),
        ("ReqNodeNotAvail, UnavailableNodes:n[1-2]", Starts.UNKNOWN, "down"),
        ("ReqNodeNotAvail, Reserved for maintenance", Starts.UNKNOWN, "maintenance"),
        ("launch failed requeued held", Starts.ONCE_RELEASED, "could not be launched"),
        ("QOSMaxWallDurationPerJobLimit", Starts.NEVER, "more time than its QOS"),
        ("AssocMaxCpuPerJobLimit", Starts.NEVER, "more CPUs than your account"),
        ("QOSMaxMemoryPerNode", Starts.NEVER, "more memory than its QOS"),
        ("QOSMaxCpuMinutesPerJobLimit", Starts.NEVER, "times its time limit"),
        ("QOSMinGRES", Starts.NEVER, "GPUs or other GRES is below"),
        (
            "Job's QOS not permitted to use this partition (a allows b not c)",
            Starts.NEVER,
            "QOS is",
        ),
        (
            "Job's_QOS_not_known,_so_it_can't_use_this_partition_(a_allows_b)",
            Starts.NEVER,
            "QOS is",
        ),
        (
            "Job's account not permitted to use this partition (a denies b including b)",
            Starts.NEVER,
            "its account is not valid",
        ),
        ("Reservation r1 was deleted", Starts.NEVER, "its reservation was deleted"),
        ("job requeued in special exit state", Starts.ONCE_RELEASED, "is held"),
        ("Some{New}Code", Starts.UNKNOWN, "Some{New}Code"),
    ],
)
def test_a_reason_is_put_in_plain_words(reason, starts, words):
    obstacle = obstacle_of(reason)
    assert obstacle.starts is starts
    assert words in obstacle.why
    assert obstacle.remedy or starts is not Starts.NEVER


def test_times_are_in_the_readers_zone(zone):
    listing = waiting(starts="in_turn", wait_typical_s=3600, wait_latest_s=72_000)
    assert "13:00, in 60 min  Thu 08:00, in 20 h" in list_lines(listing)[3]
    zone("JST-9")
    assert "22:00, in 60 min  Thu 17:00, in 20 h" in list_lines(listing)[3]
    assert "21:00:00 JST" in list_lines(listing)[0]


def test_a_held_job_is_given_a_wait_and_no_time_of_day(zone):
    row = list_lines(waiting(starts="once_released", wait_typical_s=600, wait_latest_s=7200))[3]
    assert "10 min once it is released  2 h after that release" in row
    assert ":" not in row


def test_without_a_forecast_a_begin_time_is_still_told(zone):
    assert "not before 14:00" in list_lines(waiting(starts="after_begin", begin=NOON + 7200))[3]


@pytest.mark.parametrize("lines_of", [list_lines, full_lines])
def test_a_name_stays_text(lines_of):
    lines = lines_of(waiting("é\x1b[2J\n\u202e\x9b\udcff[b]", why="\x07"))
    assert all(line.isprintable() for line in lines)
    assert "é?[2J????[b]" in "".join(lines)


def test_jobs_that_are_not_shown_are_counted_by_reason():
    listing = waiting(reason="Priority")
    listing.counts["waiting"] = 10_000
    listing.waiting_reasons = {"Priority": 9000, "DependencyNeverSatisfied": 1000}
    assert list_lines(listing)[-3:] == [
        "and 9,999 more",
        "   8,999  jobs of higher priority are ahead of it",
        "   1,000  can never start: a job that it depends on did not end as required",
    ]
