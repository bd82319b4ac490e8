"""One set of tests, on SQLite and on real PostgreSQL and MariaDB servers."""

import logging
import sqlite3
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pandas as pd
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import ingest
from ingest import Added, Store, WalltimeError
from ingest.attempts import in_id_order
from ingest.store import schema
from ingest.store.database import Database
from ingest.store.store import Progress
from tests.ingest.databases import PASSWORD
from tests.ingest.exports import T0, assert_same, export, recorded


def test_jobs_read_back_exactly_and_adding_them_again_changes_nothing(url, history):
    store = Store(url)
    assert store.jobs().empty and store.add(history) == Added(len(history), 0)
    revision = store.revision()
    assert Store(url).add(history) == Added(0, 0)
    assert (store.revision(), store.count()) == (revision, len(history))
    assert_same(store.jobs(), in_id_order(history))


def test_sweeps_of_a_few_columns_agree_with_whole_rows(url, history, monkeypatch):
    monkeypatch.setattr("ingest.store.sweeps._PAGE_JOBS", 100)
    store = Store(url)
    store.add(history)
    since = history.submit.median()
    outlines = store.outlines(since).sort_values(["submit", "job_id"], ignore_index=True)
    whole = history[history.submit >= since].sort_values(["submit", "job_id"], ignore_index=True)
    pd.testing.assert_frame_equal(outlines, whole[outlines.columns])
    lasting = history[history.start.notna() & ~(history.end < since)]
    assert sorted(store.occupancy(since).start) == sorted(lasting.start)


def test_the_store_holds_what_reading_the_files_gives(url, saved):
    files = [saved(recorded(f"26.05/{name}")) for name in ("jobcomp.txt", "all.psv")]
    ingest.ingest_files(store := Store(url), files)
    assert_same(store.jobs(), ingest.read_jobs(files).jobs)
    assert ingest.ingest_files(store, files).added == Added(0, 0)


def test_an_array_is_counted_whole_though_it_comes_in_parts(url, history):
    tasks = history[history.job_id.str.contains("_")][:40].assign(array_size=float("nan"))
    store = Store(url)
    assert store.add(tasks[::2]) + store.add(tasks[1::2]) == Added(40, 0)
    arrays = store.jobs().groupby(store.jobs().job_id.str.partition("_")[0]).array_size
    assert arrays.min().tolist() == arrays.size().tolist()


def test_any_text_stays_text(url, read):
    names = ["'); DROP TABLE walltime_jobs; --", "100% %s ?", "模拟 🚀\n\\", "a\0b", "x" * 5000]
    jobs = read(export(*({"JobID": n} for n in range(5)))).jobs
    store = Store(url)
    store.add(jobs.assign(name=names, user=["ann", "Ann", "änn", "a%", "o'neil"]))
    assert store.jobs().name.tolist() == [*names[:3], "ab", "x" * 4096]
    assert [len(store.jobs(user=user)) for user in ("ann", "a%", "o'neil", "\udcff")] == [
        1,
        1,
        1,
        0,
    ]


def test_a_later_record_completes_a_job_and_an_older_one_never_reopens_it(url, read):
    waiting = {"State": "PENDING", "Start": "Unknown", "End": "Unknown"}
    records = waiting, waiting | {"Timelimit": 90}, {"State": "RUNNING", "End": "Unknown"}, {}
    queued, changed, running, done = (read(export(record)).jobs for record in records)
    store = Store(url)
    store.add(queued)
    assert store.add(changed.assign(array_size=float("nan"))) == Added(0, 1)
    assert store.open_jobs().limit_s.tolist() == [5400]
    store.add(running)
    revision = store.revision()
    assert store.add(done) == Added(0, 1) and store.add(running) == Added(0, 0)
    assert store.open_jobs().empty
    assert_same(store.changed_since(revision)[0], done)
    assert store.changed_since(store.revision())[0].empty


def test_a_window_a_user_or_the_newest_can_be_asked_for(url, history):
    store, jobs = Store(url), in_id_order(history)
    store.add(history)
    since, until = jobs.submit[[300, 900]]
    assert_same(store.jobs(since=since, until=until), jobs[jobs.submit.between(since, until)])
    assert_same(store.jobs(user="user002"), jobs[jobs.user == "user002"])
    assert store.jobs(newest=70).submit.tolist() == jobs.submit[-70:].tolist()


def test_clusters_share_a_store_without_mixing(url, history):
    north, south = Store(url, "north"), Store(url, "south")
    north.add(history[:50].assign(cluster=None))
    north.add(history[:20].assign(cluster="south", user="bob"))
    north.save_progress(Progress(swept_to=T0))
    assert (north.count(), south.count()) == (50, 20)
    assert set(south.jobs().user) == {"bob"} and "bob" not in set(north.jobs().user)
    assert (north.progress().swept_to, south.progress().swept_to) == (T0, None)
    assert Store(url, "west").jobs().empty
    with pytest.raises(WalltimeError, match=r"'north', 'south'\. Set `cluster`"):
        Store(url).jobs()


def test_writers_that_start_at_once_store_each_job_once(url, history, saved):
    ingest.write_sacct(history[:300], path := saved(""))
    code = f"import ingest; print(ingest.ingest_files(ingest.Store({url!r}), '{path}').added.new)"
    command = [sys.executable, "-c", code]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    assert sum(int(writer.communicate()[0]) for writer in writers) == 300
    with ThreadPoolExecutor(3) as pool:
        added = sum(pool.map(Store(url).add, [history[:600]] * 3), Added())
    assert (added.new, Store(url).count(), len(Store(url).jobs())) == (300, 600, 600)


def test_a_write_that_fails_halfway_leaves_nothing(url, history, monkeypatch):
    store = Store(url)
    store.add(history[:10].assign(end=float("nan")))
    before = store.jobs()
    monkeypatch.setattr("ingest.store.store._update", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        store.add(history[:50])
    assert_same(store.jobs(), before)


def test_the_migrations_make_the_schema_and_a_newer_one_is_refused(url):
    with Database(url).writing() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": schema.VERSION_TABLE}
        )
        assert compare_metadata(context, schema.metadata) == []
        connection.exec_driver_sql(f"UPDATE {schema.VERSION_TABLE} SET version_num = '9999'")
    with pytest.raises(WalltimeError, match=r"has format 9999.*Upgrade walltime"):
        Store(url)


def test_an_export_in_the_wrong_zone_is_not_stored_twice(url, saved):
    def shifted(by_s):
        moments = {"Submit": T0 + by_s, "Start": T0 + by_s, "End": T0 + by_s + 9}
        return saved(export(*(moments | {"JobID": n} for n in range(4))))

    ingest.ingest_files(store := Store(url), shifted(0))
    with pytest.raises(WalltimeError, match="2 h apart"):
        ingest.ingest_files(store, shifted(-7200))
    assert store.count() == 4


def refusal_of(action):
    with pytest.raises(WalltimeError) as refusal:
        action()
    return "".join(traceback.format_exception(refusal.value))


def test_a_password_reaches_no_message_or_log(server, history, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "sqlalchemy")
    store = Store(url := server.new_url())
    store.add(history[:5])
    spelled = quote(PASSWORD, safe="")
    wrong = [
        url.replace(spelled, "s3cr-wrong"), url.replace(spelled, PASSWORD), url + "&sslmod=on",
        url.replace(f":{spelled}", "") + "&password=s3cr", url.replace("@/", ""),
        url.replace("://", ":"),
    ]  # fmt: skip
    messages = [refusal_of(lambda address=address: Store(address)) for address in wrong]
    server.stop()
    try:
        messages.append(refusal_of(store.jobs))
    finally:
        server.start()
    assert store.count() == 5
    assert caplog.text and "s3cr" not in "".join(messages) + caplog.text + repr(vars(store))


def test_the_sqlite_of_older_systems_is_enough(tmp_path, history):
    def limit(connection, _):
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    sa.event.listen(sa.Engine, "connect", limit)
    try:
        jobs = history.assign(submit=T0 + pd.RangeIndex(len(history)))
        store = Store(f"sqlite:///{tmp_path}/jobs.sqlite")
        assert (store.add(jobs), store.add(jobs)) == (Added(len(jobs), 0), Added(0, 0))
    finally:
        sa.event.remove(sa.Engine, "connect", limit)


def test_a_damaged_sqlite_file_is_named(tmp_path, history):
    store = Store(f"sqlite:///{(path := tmp_path / 'jobs.sqlite')}")
    store.add(history)
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 8192 * 4096)
        file.write(b"\xff" * 40960)
    with pytest.raises(WalltimeError, match=f"the store {path}: .*malformed"):
        store.jobs()
