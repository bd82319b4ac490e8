"""`walltime jobs` without Slurm: the service's answers."""

import json
import math
import random
import shutil
import sqlite3
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
import sqlalchemy as sa

from forecast import Forecaster, Wait
from ingest import Request, spellings
from scheduler_ext.config import Config
from scheduler_ext.hook import job_lister
from scheduler_ext.hook.advisor import Advisor
from scheduler_ext.hook.answerer import Answerers
from scheduler_ext.hook.auto import AutoRules
from scheduler_ext.hook.job_lister import JobLister
from scheduler_ext.hook.job_probe import probe_question, read_listing
from scheduler_ext.hook.protocol import MAX_TEXT_BYTES, Action
from scheduler_ext.hook.recent import RecentAdvice, RecentAutoJobs
from scheduler_ext.jobs.accounted import RecentJobs
from scheduler_ext.jobs.text import full_lines, list_lines
from scheduler_ext.journal.decisions import DecisionLog, QueueDecision
from scheduler_ext.journal.marks import Marks, Shortened
from scheduler_ext.journal.spool import Answer, AutoJob, Entry, Outcome, Spool, as_row
from scheduler_ext.live_model import LiveModel
from scheduler_ext.safety.guards import JobGuard
from scheduler_ext.service import loop
from scheduler_ext.service.ingest_process import IngestProcess
from scheduler_ext.service.keeper import QueueKeeper
from scheduler_ext.service.view import View
from scheduler_ext.slurm.arrays import family_of
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.slurm.site import Partition, Site
from tests.scheduler_ext.plugin.stored_jobs import NOW, store_jobs

SITE = Site({"SLURM_VERSION": "24.11.5"}, {"main": Partition("main")})
WAITING = QueuedJob(
    "0", 0, user="sbxalice", account="lab", partition="main", name="quick", limit_s=7200.0,
    submit=NOW - 60, eligible=NOW - 60, priority=100, tres={"cpu": 1, "node": 1, "mem": 100},
)  # fmt: skip


def job(job_id, **changes):
    return replace(WAITING, job_id=str(job_id), family=family_of(str(job_id)), **changes)


def running(job_id, elapsed_s, **changes):
    return job(job_id, state="RUNNING", elapsed_s=elapsed_s, **changes)


class Service:
    """The parts of the service that a listing comes from."""

    def __init__(self, state, log):
        self.state = state
        self.log = log
        self.config = Config()
        self.marks = Marks(state.marks_file)
        self.model = LiveModel(state, log)
        self.recent = RecentJobs(state)
        self.prepared = None  # with a dict here, forecasts are made beforehand

    def respond(self, queue, question, site=SITE):
        self.model.follow_promotions()
        self.model.follow_store()
        self.model.follow_queue(queue, SITE, NOW)
        self.recent.follow_store(NOW)
        guard = JobGuard(site, Limits(), [], NOW)
        auto = AutoRules(guard, RecentAutoJobs(), {}, looked_at=NOW, poll_s=30)
        jobs = JobLister(self.state, queue, NOW, self.recent.by_user)
        model = self.model.snapshot()
        if self.prepared is not None:
            jobs.forecast_ahead(self.prepared, self.recent.revisions, model, guard, self.marks)
        advisor = Advisor(self.config, guard, self.marks, RecentAdvice(), model, auto, jobs)
        return advisor.answer({"event": "submit"} | question, NOW)

    def ask(self, queue, job_id="", site=SITE):
        response = self.respond(queue, probe_question("sbxalice", job_id), site)
        assert response.answer is None
        assert len(response.reply.text) <= MAX_TEXT_BYTES
        return read_listing(json.loads(response.reply.text.removeprefix("walltime: ")))

    def by_id(self, queue):
        return {report.job_id: report for report in self.ask(queue).jobs}


@pytest.fixture
def service(state, monkeypatch):
    monkeypatch.setattr(job_lister, "FORECASTING_S", math.inf)
    with closing(DecisionLog(state)) as log:
        yield Service(state, log)


def test_a_wait_counts_from_now_from_the_begin_time_or_from_the_release(service, known_wait):
    jobs = service.by_id(
        [
            job(1),
            job(2, reason="BeginTime", eligible=NOW + 7200),
            job(3, reason="Dependency", eligible=math.nan),
            job(4, reason="None", eligible=math.nan, priority=0),
            job(5, reason="PartitionTimeLimit"),
            job(6, reason="PartitionDown"),
        ]
    )
    assert [(jobs[n].starts, jobs[n].wait_typical_s, jobs[n].wait_latest_s) for n in "123456"] == [
        ("in_turn", 600, 3000),
        ("after_begin", 7800, 10_200),
        ("once_released", 600, 3000),
        ("once_released", 600, 3000),
        ("never", None, None),
        ("unknown", None, None),
    ]
    assert "scontrol update JobId=5 TimeLimit=" in jobs["5"].remedy


@pytest.mark.parametrize(("reason", "priority"), [("None", 100), ("BeginTime", 0), ("Priority", 0)])
def test_a_job_that_is_not_eligible_waits_for_its_release(service, reason, priority):
    report = service.by_id([job(1, reason=reason, priority=priority, eligible=math.nan)])["1"]
    assert (report.starts, report.why) == ("once_released", "it is held or dependent")


@pytest.mark.parametrize(
    ("partition", "is_too_long"), [("short", True), ("main", False), ("short,main", False)]
)
def test_a_limit_past_max_time_is_named_when_slurm_is_vague(service, partition, is_too_long):
    site = replace(SITE, partitions=SITE.partitions | {"short": Partition("short", max_s=3600)})
    queue = [job(1, reason="PartitionConfig", partition=partition)]
    (report,) = service.ask(queue, "1", site).jobs
    assert ("more time than its partition" in report.why) is is_too_long
    assert ("more than its partition has" in report.why) is not is_too_long


def test_a_reason_that_is_not_known_brings_no_time(service, known_wait):
    report = service.by_id([job(1, reason="NewCode")])["1"]
    assert (report.starts, report.why, report.wait_typical_s) == ("unknown", "NewCode", None)


def test_a_waiting_job_is_given_the_models_wait(service):
    report = service.by_id([job(1, submit=NOW, eligible=NOW)])["1"]
    assert 0 <= report.wait_typical_s <= report.wait_latest_s < 600  # no stored job ever waited


def test_the_components_of_a_job_all_get_the_longest_wait(service, monkeypatch):
    def waits(_, numbers, now):
        of_job = {"14+0": Wait(600, 9000, now), "14+1": Wait(1200, 3000, now)}
        job_ids = {number: job_id for job_id, number in service.model.snapshot().numbers.items()}
        return [of_job[job_ids[number]] for number in numbers]

    monkeypatch.setattr(Forecaster, "waits", waits)
    queue = [job("14+0"), job("14+1")]
    reports = service.ask(queue, "14").jobs + service.ask(queue, "14+0").jobs
    assert [(one.wait_typical_s, one.wait_latest_s) for one in reports] == [(1200, 9000)] * 3


def test_a_component_cannot_start_while_another_cannot(service, known_wait):
    report = service.by_id([job("14+0"), job("14+1", reason="PartitionTimeLimit")])["14+0"]
    assert (report.starts, report.wait_typical_s) == ("never", None)
    assert report.why.startswith("it starts with 14+1: ")
    assert "JobId=14+1 " in report.remedy


def test_a_running_job_ends_by_its_history_and_by_how_long_it_has_run(service):
    jobs = service.by_id(
        [
            running(1, 1000, name="slow"),
            running(2, 6000, name="slow"),
            running(3, 7000, name="slow"),
            running(4, 1000, name="slow", limit_s=3600.0),
            job(5, name="slow", state="SUSPENDED", elapsed_s=1000),
        ]
    )
    assert jobs["1"].left_typical_s == pytest.approx(5500, abs=400)
    assert jobs["2"].left_typical_s == pytest.approx(500, abs=400)
    assert jobs["1"].warning is None
    assert jobs["3"].warning
    assert jobs["4"].warning == "it will probably hit its limit of 60 min"
    assert (jobs["5"].elapsed_s, jobs["5"].left_typical_s) == (1000, None)


def test_a_job_is_warned_near_its_limit_and_gets_no_time_past_it(service):
    jobs = service.by_id([running(1, 7150), running(2, 20_000)])
    assert jobs["1"].warning == "it will probably hit its limit of 2 h"
    assert jobs["2"].warning == "it is past its limit of 2 h, and may be stopped at any time"
    assert (jobs["1"].left_latest_s, jobs["2"].left_latest_s) == (50, None)


def test_a_limit_that_auto_will_raise_brings_no_warning(service):
    auto_job = AutoJob(NOW - 60, "sbxalice", "slow", "main", "", 3600, 7200)
    service.marks.shortened[1] = Shortened(auto_job, 3600)
    report = service.by_id([running(1, 1000, name="slow", limit_s=3600.0)])["1"]
    assert (report.limit_s, report.auto_limit_s, report.warning) == (7200, 3600, None)


def test_a_running_job_is_forecast_by_its_request_and_not_by_what_it_was_given(service):
    store_jobs(service.state, ["1"], state="RUNNING", end=math.nan)
    assert service.by_id([running(1, 5, tres={"cpu": 128, "node": 1})])["1"].cpus == 1


def test_an_ended_job_gets_the_advice_of_suggest_once_accounting_has_it(service):
    queue = [job(1, state="COMPLETED", end=NOW - 30, elapsed_s=20)]
    assert service.by_id(queue)["1"].next_options is None
    store_jobs(service.state, ["1"], cpu_s=10.0)
    report = service.by_id(queue)["1"]
    assert (report.peak_mem_mb, report.mem_mb, report.cpu_efficiency) == (60, 100, 0.5)
    question = {"user_name": "sbxalice", "name": "quick", "time_limit": "120", "partition": "main"}
    question |= {"min_mem_per_node": "100", "comment": "walltime=explain"}
    assert f"#SBATCH {report.next_options[0]}\n" in service.respond(queue, question).reply.text


def test_cpu_use_is_a_share_of_what_the_job_was_given(service):
    store_jobs(service.state, ["1"], cpus=1.0, allocated_cpus=64.0, cpu_s=20.0)
    assert "  CPU        2% of 64" in full_lines(service.ask([], "1"))


def test_a_requeued_job_is_listed_once_and_as_waiting(service):
    store_jobs(service.state, ["1"], state="REQUEUED")
    reports = service.ask([job(1, submit=NOW - 30)]).jobs
    assert [report.phase for report in reports if report.job_id == "1"] == ["waiting"]


def test_an_array_takes_one_line_and_each_task_can_be_asked_for(service):
    store_jobs(service.state, ["7_0", "7_1"], state=["COMPLETED", "FAILED"], peak_mem_mb=[60, 90])
    queue = [running("7_2", 5), running("7_3", 9), job("7_[4-6,9]")]
    (line,) = (report for report in service.ask(queue).jobs if report.job_id.startswith("7"))
    assert (line.job_id, line.phase, line.elapsed_s) == ("7", "running", 9)
    assert line.tasks == {"PENDING": 4, "RUNNING": 2, "COMPLETED": 1, "FAILED": 1}
    assert service.ask(queue, "7").jobs[-1].peak_mem_mb == 90
    found = {task: service.ask(queue, f"7_{task}").jobs for task in (1, 2, 5, 8)}
    assert {task: [report.state for report in found[task]] for task in found} == {
        1: ["FAILED"],
        2: ["RUNNING"],
        5: ["PENDING"],
        8: [],
    }


def stuck(job_id):
    return job(job_id, reason="DependencyNeverSatisfied", eligible=math.nan)


def every_other_task(array_id):
    """Return the id that the queue has for --array=0-39998:2."""
    return f"{array_id}_[{','.join(map(str, range(0, 40_000, 2)))}]"


@pytest.mark.parametrize(
    ("queue", "cancelled", "updated"),
    [
        ([running("17_1", 5), stuck("17_2")], "17_2", "17_2"),
        ([job("17_1"), stuck("17_[3-5,9]"), stuck("17_2")], "'17_[2-5,9]'", "'17_[2-5,9]'"),
        ([running("17_1", 5), stuck("17_[2-6:2%1]")], "'17_[2,4,6]'", "'17_[2,4,6]'"),
        ([stuck("17_1"), stuck("17_[2-9]")], "17", "17"),
        ([stuck("17+1")], "17", "17+1"),
    ],
)
def test_a_remedy_names_only_what_is_stuck(service, queue, cancelled, updated):
    (remedy,) = (report.remedy for report in service.ask(queue).jobs if report.remedy)
    assert f"`scancel {cancelled}`" in remedy
    assert f" JobId={updated} " in remedy


def test_a_remedy_releases_only_the_tasks_that_are_held(service):
    held = job("17_2", reason="JobHeldUser", eligible=math.nan)
    assert "release 17_2`" in service.ask([running("17_1", 5), held], "17").jobs[1].remedy


def test_a_remedy_says_how_many_tasks_it_has_no_room_for(service):
    remedy = service.ask([running("50_1", 5), stuck(every_other_task(50))], "50").jobs[1].remedy
    assert ",36,38]'`" in remedy
    assert remedy.endswith("for 19,980 more of its tasks")


@pytest.mark.parametrize("other", [job("17_1"), running("17_1", 5)])
def test_tasks_that_can_never_start_have_a_line_of_their_own(service, other):
    queue = [other, stuck("17_[2-4]")]
    listing = service.ask(queue)
    rows = [row for row in list_lines(listing) if row.startswith("17_*")]
    assert ["never, for 3 tasks" in row for row in rows] == [True, False]
    assert listing.counts["waiting"] + listing.counts["running"] == 2
    assert [report.stuck_tasks for report in service.ask(queue, "17").jobs] == [None, 3]


def test_a_long_id_is_parsed_at_the_poll_and_not_for_a_question(service, monkeypatch):
    lister = JobLister(service.state, [job(every_other_task(50))], NOW, {})
    monkeypatch.delattr(spellings, "array_tasks")
    guard = JobGuard(SITE, Limits(), [], NOW)

    def ask(job_id):
        model = service.model.snapshot()
        return lister.listing("sbxalice", job_id, NOW, model, guard, service.marks).jobs

    assert ask("")[0].tasks == {"PENDING": 20_000}
    assert [index for index in (0, 37, 38, 39_998, 40_000) if ask(f"50_{index}")] == [0, 38, 39_998]


def test_ten_thousand_jobs_are_counted_and_those_that_are_stuck_leave_room(service):
    doomed = map(stuck, range(1, 1001))
    listing = service.ask(
        [*doomed, *(job(number, priority=number) for number in range(1001, 10_001))]
    )
    assert listing.counts["waiting"] == 10_000
    assert listing.waiting_reasons == {"Priority": 9000, "DependencyNeverSatisfied": 1000}
    assert [report.job_id for report in listing.jobs[9:11]] == ["10", "10000"]


def test_a_service_that_is_short_of_time_lists_every_line_and_forecasts_some(service, monkeypatch):
    monkeypatch.setattr(job_lister, "FORECASTING_S", 0)
    listing = service.ask([running(number, 5, limit_s=600.0 * number) for number in range(1, 11)])
    left = [report.left_typical_s for report in listing.jobs if report.phase == "running"]
    assert (len(left), left.count(None)) == (10, 5)
    assert "no time to forecast every job" in listing.notes[0]


def test_forecasts_are_made_beforehand_and_again_only_after_news(service, monkeypatch):
    monkeypatch.setattr(job_lister, "_FORECASTING_AHEAD_S", math.inf)
    service.prepared = {}
    queue = [running(1, 5)]
    first = service.by_id(queue)["1"]
    with monkeypatch.context() as patch:
        patch.delattr(Forecaster, "forecasts")
        assert service.by_id(queue)["1"] == first
    longer = {"submit": NOW - 3100, "start": NOW - 3030, "elapsed_s": 3000.0}
    store_jobs(service.state, [str(number) for number in range(10, 40)], **longer)
    assert service.by_id(queue)["1"].left_latest_s > 10 * first.left_latest_s


def test_a_job_that_only_runs_on_is_no_news(service):
    def revision_after(**changes):
        store_jobs(service.state, ["1"], **{"state": "RUNNING", "end": math.nan} | changes)
        service.recent.follow_store(NOW)
        return service.recent.revisions["sbxalice"]

    first = revision_after(elapsed_s=5.0)
    assert revision_after(elapsed_s=15.0) == first < service.state.store().revision()
    assert revision_after(state="COMPLETED", end=NOW - 30) > first


@pytest.mark.parametrize(("revision", "index"), [(0, "PRIMARY KEY"), (1, "jobs_by_revision")])
def test_the_revision_index_is_used_only_to_read_changes(state, revision, index):
    plans = []

    def explain(connection, cursor, statement, values, *_):
        if "FROM walltime_jobs" in statement and "WHERE" in statement:
            plan = cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", values)
            plans.append(str(plan.fetchall()))

    store = state.store()
    sa.event.listen(sa.Engine, "before_cursor_execute", explain)
    try:
        store.ran_since(0, 10, revision)
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", explain)
    assert [index in plan for plan in plans] == [True, True]


def test_users_take_turns_when_a_poll_has_no_time_for_all(service, monkeypatch):
    monkeypatch.setattr(job_lister, "_FORECASTING_AHEAD_S", 0)
    service.prepared = {}
    users = {"sbxalice", "sbxbob", "carol"}
    served = set()
    for poll in range(len(users)):
        # At each poll every user has another running job, so all need new forecasts.
        service.ask([running(10 * poll + n, 5, user=user) for n, user in enumerate(users)])
        served |= {user for user, one in service.prepared.items() if one.basis}
    assert served == users


def test_the_reply_fits_whatever_the_names(service):
    def noise():
        return "".join(chr(random.randrange(0x10000, 0x30000)) for _ in range(250))

    listing = service.ask([job(number, name=noise(), reason=noise()) for number in range(1, 50)])
    assert listing.counts["waiting"] == 49
    assert listing.jobs


def test_without_a_model_jobs_are_listed_and_not_forecast(service):
    shutil.rmtree(service.state.folder / "models")
    listing = service.ask([job(1), running(2, 5)])
    assert [report.phase for report in listing.jobs[:3]] == ["waiting", "running", "ended"]
    assert listing.jobs[1].left_typical_s is listing.jobs[2].next_options is None
    assert listing.notes == ["no forecasts: there is no model yet"]


def test_what_is_logged_about_another_users_job_is_not_shown(service):
    with Spool(service.log.spool_folder) as spool:
        earlier = Answer(NOW - 9000, Request("sbxbob", name="secret"), Outcome.QUIET, "secret")
        spool.write(Entry(as_row(earlier), None, 0))
    service.log.take_in_spools()
    service.log.match([job(1, user="sbxbob", name="secret", submit=NOW - 9000)])
    yielded = "more would take it past a job that has waited 5.2 h"
    service.log.add(
        [
            QueueDecision(NOW - 8000, 1, "1", "order", 1, 0, "secret"),
            QueueDecision(NOW - 30, 1, "1", "order", 1, 0, yielded),
        ]
    )
    (event,) = service.ask([job(1)], "1").events
    assert event.details == ["more would take it past a job that has waited long"]


def test_a_locked_decision_log_is_not_waited_for(service):
    service.ask([job(1)])
    with closing(sqlite3.connect(service.state.folder / "decisions.sqlite")) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        listing = service.ask([job(1)], "1")
    assert (len(listing.jobs), listing.events) == (1, None)
    assert "decision log is busy" in listing.notes[0]


@pytest.mark.parametrize("fields", [{}, {"array_inx": "1-5"}, {"array_inx": "1%4000001"}])
def test_the_comment_is_no_way_round_the_guards_on_time_min(service, fields):
    site = replace(SITE, settings=SITE.settings | {"SchedulerParameters": "time_min_as_soft_limit"})
    question = {"user_name": "sbxalice", "comment": "walltime=explain,jobs", "partition": "main"}
    service.config = Config(stage="soft")
    reply = service.respond([], question | {"time_min": "1"} | fields, site).reply
    assert reply.action is Action.DELAY
    assert "listing" not in reply.text


def test_a_throttle_that_the_site_adds_to_the_test_job_does_no_harm(service):
    question = probe_question("sbxalice")
    question["array_inx"] += "%50"
    assert '{"listing": ' in service.respond([], question).reply.text


@pytest.mark.parametrize(
    ("owner", "method", "is_listed"),
    [
        (JobLister, "__init__", False),
        (JobLister, "forecast_ahead", True),
        (RecentJobs, "follow_store", True),
        (LiveModel, "follow_queue", True),
    ],
)
def test_a_bug_in_what_only_informs_stops_no_poll(
    state, monkeypatch, caplog, owner, method, is_listed
):
    def fail(*_):
        raise RuntimeError("a bug")

    view = View(NOW, [job(1)], JobGuard(SITE, Limits(), [], NOW))
    advisors = []
    guarded = []
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(QueueKeeper, "_look", lambda *_: view)
    monkeypatch.setattr(QueueKeeper, "_decide", lambda _, view, *rest: guarded.append(view) or [])
    monkeypatch.setattr(IngestProcess, "start_if_due", lambda _: None)
    monkeypatch.setattr(Answerers, "replace", lambda _, advisor, *rest: advisors.append(advisor))
    monkeypatch.setattr(owner, method, fail)
    with ExitStack() as resources:
        recorder = resources.enter_context(closing(loop.Recorder(state)))
        polling = loop.Service(
            state, Marks(state.marks_file), recorder, resources, lambda seconds: None
        )
        polling.poll()
        polling.poll()
    assert guarded == [view, view]
    assert caplog.text.count("RuntimeError: a bug") == 1
    reply = advisors[-1].answer(probe_question("sbxalice"), NOW).reply
    assert ("listing" in reply.text) is is_listed
