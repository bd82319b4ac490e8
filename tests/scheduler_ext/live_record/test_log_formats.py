"""The released log of format 1, its upgrade, and the salvage and pruning of the new tables."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from ingest import Request
from scheduler_ext.journal.actions import Action, Result
from scheduler_ext.journal.decisions import DecisionLog
from scheduler_ext.journal.log_file import RECORD_TABLES
from scheduler_ext.journal.record_log import JobAction, RecordLog
from scheduler_ext.journal.spool import Answer, Outcome, StartForecast, as_row
from scheduler_ext.live_record import headline, parts, read_live_record
from scheduler_ext.live_record.record import Updates
from scheduler_ext.state import State
from tests.scheduler_ext.live_record.synthetic_site import DAY, HOUR, NOW

ROUNDS = 30
FORMAT_1 = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE answers (
        at REAL, user TEXT, name TEXT, outcome TEXT, detail TEXT, request TEXT,
        asked_s REAL, set_s REAL, family INTEGER, UNIQUE (user, at));
    CREATE INDEX answers_by_family ON answers (family);
    CREATE INDEX limits_set ON answers (at) WHERE set_s IS NOT NULL;
    CREATE TABLE queue (
        at REAL, family INTEGER, job_id TEXT, stage TEXT, boost INTEGER, soft_s INTEGER,
        reasons TEXT);
    CREATE INDEX queue_by_family ON queue (family);
    PRAGMA user_version = 1;
"""


def old_answer(at, outcome, detail, name="align", limit_s=7200):
    row = as_row(Answer(at, Request("cy", name=name, limit_s=limit_s), Outcome(outcome), detail))
    request = json.loads(row.request)
    del request["qos"]  # that release had none
    return row._replace(request=json.dumps(request))


@pytest.fixture
def released(tmp_path):
    state = State(tmp_path / "state")
    at = NOW - HOUR
    answers = [
        (*old_answer(at, "advised", "shorten to 6 min at 3% risk"), 1),
        (*old_answer(at + 50, "quiet", "keep", limit_s=360), 2),
        (*old_answer(at + 60, "shadow", "would have set its limit to 9 min", "blast"), 3),
        (*old_answer(at + 70, "advised", "keep", "cram"), 4),
    ]
    soft = "soft limit 1 min\nsoft limit not set: soft limits need Slurm 23.11 or later"
    decisions = [
        (at + 1, 1, "1", "shadow", 5, 0, "boost 5 of 9\nno soft limit: the policy sets none"),
        (at + 2, 1, "1", "order", 7, 0, "boost 7 of 9\nno soft limit: the policy sets none"),
        (at + 61, 3, "3", "shadow", 5, 60, f"boost 5 of 9\n{soft}"),
    ]
    with closing(sqlite3.connect(state.private_file("decisions.sqlite"))) as log, log:
        log.executescript(FORMAT_1)
        log.executemany("INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", answers)
        log.executemany("INSERT INTO queue VALUES (?, ?, ?, ?, ?, ?, ?)", decisions)
    line = [old_answer(NOW - 5, "advised", "shorten to 9 min at 3% risk", "dock"), 0.001, 0]
    (state.private_folder("spool") / "1.jsonl").write_text(f"\n{json.dumps(line)}")
    return state


def rows(state, *tables):
    with closing(sqlite3.connect(state.folder / "decisions.sqlite")) as log:
        return [log.execute(f"SELECT * FROM {table}").fetchall() for table in tables]


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_the_released_log_opens_whole_and_its_rows_count(released, is_upgraded):
    before = rows(released, "answers", "queue")
    if is_upgraded:
        with closing(RecordLog(released)) as log:
            log.add_stage(NOW - 1, "order", {})
    record = read_live_record(released, NOW, ask_slurm=False)
    assert rows(released, "answers", "queue") == before
    assert rows(released, "pragma_user_version") == [[(2 if is_upgraded else 1,)]]
    advice = record.advice
    assert (advice.shown, advice.followed, advice.without_limit, advice.no_like_job) == (3, 1, 1, 1)
    assert record.shadow.auto_limits == 1
    assert record.boosts == Updates(decided=1, would_apply=1)
    assert record.soft_limits == Updates(would_apply=1)
    assert "a boost was decided for 1 job" in headline(record)
    with closing(DecisionLog(released)) as log:
        assert len(log.take_in_spools(in_use=set())) == 1
        assert log.about("1")[0].detail == "shorten to 6 min at 3% risk"


def test_a_job_from_before_the_upgrade_is_not_counted_again_after_it(released):
    with closing(RecordLog(released)) as log:
        log.add_stage(NOW - 1, "order", {})
        log.add_actions([JobAction(NOW, 1, NOW - HOUR, False, Action.BOOST, Result.APPLIED)])
    boosts = read_live_record(released, NOW, ask_slurm=False).boosts
    assert boosts == Updates(applied=1, would_apply=1)


def fill(site, at):
    site.answer(at, "advised", advised_s=600)
    site.poll()
    site.record_log.add_stage(at, "order" if at > NOW - DAY else "advise", {})
    site.record_log.add_actions([JobAction(at, 1, at, False, Action.BOOST, Result.APPLIED)])
    site.record_log.add_starts([StartForecast(at, 1, "1", at, 1, 2, True)])


def test_pruning_keeps_every_change_of_stage(site):
    fill(site, NOW - 100 * DAY)
    fill(site, NOW)
    site.record_log.prune(NOW, keep_days=90)
    kept = dict(zip(RECORD_TABLES, map(len, rows(site.state, *RECORD_TABLES)), strict=True))
    assert kept == {"stages": 2, "actions": 1, "figures": 1, "starts": 1}


def test_the_salvage_of_a_damaged_log_keeps_the_new_tables(site):
    fill(site, NOW)
    before = rows(site.state, *RECORD_TABLES)
    ((page,),) = rows(site.state, "(SELECT rootpage FROM sqlite_master WHERE name = 'queue')")[0]
    site.close()
    with (site.state.folder / "decisions.sqlite").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    assert site.read().is_log_unread
    site.log.prune(NOW, keep_days=90, window_days=365)
    assert len(list(site.state.folder.glob("decisions.sqlite.damaged-*"))) == 1
    assert rows(site.state, *RECORD_TABLES) == before
    assert site.read().boosts.applied == 1


def test_changed_bytes_in_the_log_never_end_in_a_traceback(released):
    with closing(RecordLog(released)) as log:
        log.add_stage(NOW - 1, "order", {"gpu": "shadow"})
        log.add_actions([JobAction(NOW, 9, NOW - HOUR, False, Action.BOOST, Result.APPLIED)])
        log.add_starts([StartForecast(NOW, 9, "9", NOW - HOUR, 1, 2, True)])
    path = released.folder / "decisions.sqlite"
    whole = path.read_bytes()
    used = [place for place in range(4096, len(whole)) if whole[place]]
    noise = random.Random(0)
    unread = 0
    for _ in range(ROUNDS):
        damaged = bytearray(whole)
        for place in noise.sample(used, 4):
            damaged[place] = noise.randrange(256)
        path.write_bytes(damaged)
        record = read_live_record(released, NOW, ask_slurm=False)
        assert parts(record)
        unread += record.is_log_unread
    assert 0 < unread < ROUNDS
