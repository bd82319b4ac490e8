"""The store as a file: its journal, its locks, and damage to it."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from ingest import Added, Store, WalltimeError
from ingest.attempts import in_id_order
from ingest.store import rows
from tests.ingest.exports import assert_same

PAGE_BYTES = 4096


@pytest.fixture
def path(tmp_path, history):
    file = tmp_path / "jobs.sqlite"
    opened(file).add(history[:300])
    return file


def opened(path):
    """It waits for a lock only briefly, so that a test of locks fails and does not hang."""
    return Store(f"sqlite:///{path}?timeout=0.2")


def journal_mode(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA journal_mode").fetchone()[0]


def holding_a_change_in_wal(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("UPDATE walltime_jobs SET name = 'from the log'")
    return closing(connection)


def test_a_new_store_has_a_rollback_journal(path):
    assert journal_mode(path) == "delete"


def test_a_store_left_in_wal_mode_opens_whole_and_is_converted(path, tmp_path):
    crashed = tmp_path / "crashed.sqlite"
    with holding_a_change_in_wal(path):
        shutil.copy(path, crashed)
        shutil.copy(f"{path}-wal", f"{crashed}-wal")
    assert opened(crashed).jobs().name.tolist() == ["from the log"] * 300
    assert list(tmp_path.glob("crashed*")) == [crashed]
    assert journal_mode(crashed) == "delete"


def test_a_wal_store_that_is_open_elsewhere_works_and_is_converted_later(path, history):
    with holding_a_change_in_wal(path):
        store = opened(path)
        assert store.jobs().name.tolist() == ["from the log"] * 300
        assert store.add(history[300:310]).new == 10
    assert store.add(history[310:320]).new == 10
    assert (journal_mode(path), len(store.jobs())) == ("delete", 320)


def test_a_long_read_lets_a_writer_in_between_its_pages(path, history, monkeypatch):
    store = opened(path)
    before = store.jobs()
    fetch = rows.fetch
    waiting = [history[1000:1001], history[1100:1101]]
    written = []

    def fetch_and_write(*arguments):
        page = fetch(*arguments)
        if waiting and len(page) == 100:
            written.append(opened(path).add(waiting.pop()))
        return page

    monkeypatch.setattr("ingest.store.store._READ_JOBS", 100)
    monkeypatch.setattr(rows, "fetch", fetch_and_write)
    assert_same(store.jobs(), before)
    assert written == [Added(1, 0)] * 2


def test_a_write_does_not_hold_up_readers_until_it_commits(path, history, monkeypatch):
    insert = rows.insert
    seen = []

    def insert_and_read(*arguments):
        insert(*arguments)
        seen.append(len(opened(path).jobs()))

    monkeypatch.setattr(rows, "insert", insert_and_read)
    opened(path).add(history[300:])
    assert seen == [300]


def test_pages_may_end_among_jobs_of_one_moment(tmp_path, history, monkeypatch):
    monkeypatch.setattr("ingest.store.store._READ_JOBS", 7)
    jobs = history[:70].assign(submit=history.submit[:70] // 20_000 * 20_000)
    store = opened(tmp_path / "jobs.sqlite")
    store.add(jobs)
    assert_same(store.jobs(), in_id_order(jobs), ["job_id", "submit"])
    assert store.jobs(newest=30).submit.tolist() == jobs.submit[-30:].tolist()
    assert len(store.jobs(newest=10**23)) == 70


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE walltime_jobs SET cpus = 'many'",
        "UPDATE walltime_jobs SET name = x'ff'",
        "UPDATE walltime_jobs SET name = CAST(x'ff' AS TEXT)",
        "UPDATE walltime_jobs SET submit = 'noon' || submit",
        "UPDATE walltime_clusters SET revision = 'x'",
    ],
)
def test_a_value_of_the_wrong_type_is_reported_as_damage(path, history, damage):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(damage)
    for use in (Store.jobs, lambda store: store.add(history)):
        with pytest.raises(WalltimeError, match=r"it is damaged .* Restore it from a backup"):
            use(opened(path))


def test_damage_to_any_page_is_reported_or_goes_unnoticed(path, history):
    whole = path.read_bytes()
    chance = random.Random(0)
    uses = [
        Store.jobs,
        Store.open_jobs,
        lambda store: store.changed_since(0),
        lambda store: store.jobs(user="user002"),
        lambda store: store.add(history[250:350]),
    ]
    messages = []
    for page_start in range(0, len(whole), PAGE_BYTES):
        damaged = bytearray(whole)
        for place in chance.sample(range(PAGE_BYTES), 40):
            damaged[page_start + place] = chance.randrange(256)
        path.write_bytes(damaged)
        for use in uses:
            try:
                use(opened(path))
            except WalltimeError as error:
                messages.append(str(error))
    assert messages
    assert all(message.startswith(f"the store {path}") for message in messages)
