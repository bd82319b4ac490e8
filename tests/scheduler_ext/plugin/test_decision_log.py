"""The decision log and its spool: what they keep, and that damage to them stops nothing."""

import json
import random
import sqlite3
from contextlib import closing
from itertools import accumulate, batched

import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from ingest import Request, job_table
from scheduler_ext.journal.decisions import DecisionLog, QueueDecision
from scheduler_ext.journal.marks import Marks
from scheduler_ext.journal.spool import Answer, Entry, Outcome, Spool, as_row
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.state import State

DAY_S = 86_400
PAGE = 4096
REQUEST = Request(user="cy", name="x", limit_s=7200)


@pytest.fixture
def state(tmp_path):
    return State(tmp_path / "state")


@pytest.fixture
def log(state):
    with closing(DecisionLog(state)) as log:
        yield log


def log_answers(log, *answers):
    with Spool(log.spool_folder) as spool:
        for one in answers:
            spool.write(Entry(as_row(one), None, 0))
    log.take_in_spools(in_use=set())


def test_the_store_undoes_our_limits_for_seen_unseen_and_requeued_jobs(state, log):
    request = Request(user="cy", name="x", limit_s=7200)
    log_answers(log, *(Answer(at, request, Outcome.LIMIT_SET, "", 60) for at in (1000.5, 2000.9)))
    log.match([QueuedJob("1_[0-9]", 1, user="cy", name="x", submit=1000, limit_s=60)])
    runs = [("1_3", 1000), ("1_3", 90_000), ("2", 2001), ("3", 5000)]
    for job_id, submit in runs:
        job = {"job_id": job_id, "submit": submit, "user": "cy", "name": "x", "limit_s": 60}
        state.store().add(job_table(pd.DataFrame([job])))
    assert state.store().jobs(user="cy").limit_s.tolist() == [7200, 7200, 60, 7200]


def test_a_question_is_not_taken_for_the_job_submitted_after_it(log):
    request = Request(user="cy", name="x", limit_s=60)
    log_answers(
        log, Answer(9.1, request, Outcome.EXPLAINED, ""), Answer(9.5, request, Outcome.QUIET, "")
    )
    log.match([QueuedJob("1", 1, user="cy", name="x", submit=9, limit_s=60)])
    assert log.about("1")[0].outcome is Outcome.QUIET


@given(
    gaps_s=st.lists(st.floats(0.005, 0.7), min_size=1, max_size=30),
    stamp_lag_s=st.floats(-0.01, 0.2),  # below 0 where Slurm's clock is a tick behind
    jobs_a_poll=st.integers(1, 30),
)
@example(gaps_s=[0.999, 0.03], stamp_lag_s=0.002, jobs_a_poll=1)
@example(gaps_s=[1.002, 0.03], stamp_lag_s=-0.004, jobs_a_poll=2)
def test_like_jobs_get_their_own_answers_wherever_a_second_ends(
    tmp_path_factory, gaps_s, stamp_lag_s, jobs_a_poll
):
    moments = [1000 + since_s for since_s in accumulate(gaps_s)]
    jobs = [
        QueuedJob(str(number), number, user="cy", name="x", submit=(at + stamp_lag_s) // 1)
        for number, at in enumerate(moments)
    ]
    never_a_job = 997
    with closing(DecisionLog(State(tmp_path_factory.mktemp("log")))) as log:
        log_answers(
            log, *(Answer(at, REQUEST, Outcome.QUIET, "") for at in (never_a_job, *moments))
        )
        for new_jobs in batched(jobs, jobs_a_poll, strict=False):
            log.match(new_jobs)
        assert [log.about(job.job_id)[0].at for job in jobs] == moments


def test_a_job_that_waited_for_the_controllers_lock_gets_the_last_answer_before_it(log):
    log_answers(log, *(Answer(at, REQUEST, Outcome.QUIET, "") for at in (92, 97)))
    log.match([QueuedJob("1", 1, user="cy", name="x", submit=100)])
    assert log.about("1")[0].at == 97


def test_old_decisions_are_pruned_but_not_requests_that_training_needs(log):
    request = Request(user="cy", name="x", limit_s=60)
    log_answers(
        log, Answer(1, request, Outcome.LIMIT_SET, "", 60), Answer(99, request, Outcome.QUIET, "")
    )
    log.match(QueuedJob(str(at), at, user="cy", name="x", submit=at) for at in (1, 99))
    now = 100 * DAY_S
    log.add(QueueDecision(at, 5, "5", "order", 1, 0, "") for at in range(now - 30, now))
    log.add([QueueDecision(99, 99, "99", "order", 1, 0, "")])
    log.prune(now, keep_days=90, window_days=365)
    assert (log.about("1")[0].set_s, log.about("99")) == (60, (None, []))
    assert log._file.read("SELECT count(*) FROM queue", ()) == [(10,)]


def stored_limits(state, *submits_and_limits):
    jobs = pd.DataFrame(submits_and_limits, columns=["submit", "limit_s"]).assign(user="cy")
    state.store().add(job_table(jobs.assign(name="x", job_id=jobs.submit.astype(str))))
    return state.store().jobs(user="cy").limit_s.tolist()


def test_the_store_undoes_every_step_that_a_limit_was_raised_to_but_no_owners_edit(state, log):
    log_answers(log, *(Answer(at, REQUEST, Outcome.LIMIT_SET, "", 360) for at in (100, 200, 300)))
    assert stored_limits(state, (100, 720), (200, 5760), (300, 600)) == [7200, 7200, 600]


@pytest.mark.parametrize("is_seen", [True, False])
def test_the_store_undoes_a_limit_that_slurm_stamped_with_the_second_before(state, log, is_seen):
    log_answers(log, Answer(101.002, REQUEST, Outcome.LIMIT_SET, "", 360))
    if is_seen:
        log.match([QueuedJob("100", 100, user="cy", name="x", submit=100, limit_s=360)])
    assert stored_limits(state, (100, 360)) == [7200]


@pytest.mark.parametrize("seed", range(12))
def test_damaged_pages_stop_neither_ingest_nor_the_service(state, log, seed):
    log_answers(
        log, *(Answer(at, REQUEST, Outcome.LIMIT_SET, "", 60) for at in range(0, 90_000, 30))
    )
    path, noise = state.folder / "decisions.sqlite", random.Random(seed)
    log.close()
    with path.open("r+b") as file:
        for page in [seed, *noise.sample(range(path.stat().st_size // PAGE), 5)]:
            file.seek(page * PAGE)
            file.write(noise.randbytes(PAGE))

    limits = stored_limits(state, *((at, 60) for at in range(30, 90_000, 30)))
    log.prune(100_000, keep_days=90, window_days=365)
    log.add([QueueDecision(99_000, 5, "5", "order", 1, 0, "")])
    assert len(log.about("5")[1]) == 1
    assert len(list(state.folder.glob("decisions.sqlite.damaged-*"))) == 1
    if seed > 1:  # the first two pages say where the answers are
        assert limits.count(7200) > len(limits) / 2


def test_a_log_in_wal_mode_opens_whole_and_leaves_that_mode(state, log):
    log.close()
    with closing(sqlite3.connect(state.folder / "decisions.sqlite")) as old:
        old.execute("PRAGMA journal_mode = WAL")
        with old:
            old.execute("INSERT INTO queue VALUES (1, 5, '5', 'order', 1, 0, '')")
        assert len(log.about("5")[1]) == 1  # while an older release has it open
        log.close()
    assert len(log.about("5")[1]) == 1
    assert [path.name for path in state.folder.glob("decisions*")] == ["decisions.sqlite"]
    assert (state.folder / "decisions.sqlite").read_bytes()[18] == 1  # 2 would be WAL


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "a", "\udc80"]),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=12,
)
GOOD_ROW = [*as_row(Answer(5, REQUEST, Outcome.QUIET, ""))]


@given(ANY_JSON, st.integers(0, 12))
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_a_spool_line_of_the_wrong_shape_spoils_no_other(state, log, wrong, place):
    row, line = GOOD_ROW.copy(), [None, None, 0, None, None]
    if place < len(row):
        row[place], line[0] = wrong, row
    else:
        line[place - len(row)] = wrong
    lines = wrong, line, [GOOD_ROW, None, 7]
    (log.spool_folder / "1.jsonl").write_text("\n".join(map(json.dumps, lines)))
    Marks(state.marks_file).take_in_spools(log.spool_folder)
    assert log.take_in_spools(in_use=set())[-1].failures == 7
    log.match([QueuedJob("1", 1, user="cy", name="x", submit=5, limit_s=7200)])
    assert log.about("1")[0].request.user == "cy"
