"""A store of format 0001 opens whole, on SQLite and on real PostgreSQL and MariaDB servers."""

from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ingest import Added, Store, WalltimeError
from ingest.attempts import in_id_order
from ingest.store import database, schema
from tests.ingest.databases import as_reader
from tests.ingest.exports import T0, assert_same


def engine_of(url):
    address = database._parse(url)
    is_mariadb = address.get_backend_name() == "mariadb"
    password = {"password": address.password.encode()} if is_mariadb else {}
    return sa.create_engine(address, poolclass=sa.NullPool, connect_args=password)


def format_of(url):
    with engine_of(url).connect() as connection:
        return connection.exec_driver_sql(f"SELECT * FROM {schema.VERSION_TABLE}").scalar()


@pytest.fixture
def stored(url, history):
    """Fills the store at `url` as format 0001 did, and gives its jobs."""
    jobs = in_id_order(history[:120]).assign(cluster="north", peak_gpu_utilisation=0.5)
    jobs.loc[119, ["state", "end"]] = "RUNNING", np.nan
    settings = config.Config()
    folder = Path(database.__file__).with_name("migrations")
    settings.set_main_option("script_location", str(folder))
    with engine_of(url).begin() as connection:
        settings.attributes["connection"] = connection
        command.upgrade(settings, "0001")
        tables = sa.MetaData()
        tables.reflect(connection)
        cluster = {"id": 1, "name": "north", "jobs": len(jobs), "revision": 7, "swept_to": T0}
        connection.execute(tables.tables["walltime_clusters"].insert(), cluster)
        rows = jobs.assign(cluster_id=1, revision=7, gpu_utilisation=0.5).replace(np.inf, -1)
        rows = rows[tables.tables["walltime_jobs"].c.keys()].astype(object)
        records = rows.where(rows.notna(), None).to_dict("records")
        connection.execute(tables.tables["walltime_jobs"].insert(), records)
    return jobs


def assert_whole(store, jobs):
    assert_same(store.jobs(), jobs)
    assert_same(store.jobs(user=jobs.user[0]), jobs[jobs.user == jobs.user[0]])
    assert_same(store.open_jobs(), jobs[jobs.end.isna()])
    assert_same(store.changed_since(6)[0], jobs)
    assert len(store.submitted_at(jobs.submit.unique())) == len(jobs)
    assert (store.count(), store.revision(), store.progress().swept_to) == (len(jobs), 7, T0)


def test_the_first_format_is_upgraded_with_all_that_it_holds(url, stored):
    store = Store(url)
    assert format_of(url) == "0002"
    assert_whole(store, stored)
    assert store.add(stored) == Added(0, 0)
    with engine_of(url).connect() as connection:
        options = {"version_table": schema.VERSION_TABLE}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, schema.metadata) == []
        key = sa.inspect(connection).get_pk_constraint("walltime_jobs")["constrained_columns"]
        assert key == schema.jobs.primary_key.columns.keys()


def test_a_user_who_can_only_read_gets_every_job_before_and_after_the_upgrade(
    url, stored, monkeypatch
):
    monkeypatch.setattr("ingest.store.store._READ_JOBS", 50)
    reader = Store(as_reader(url, engine_of(url)))
    assert_whole(reader, stored)
    with pytest.raises(WalltimeError, match=r"the store .*(readonly|denied|owner)"):
        reader.add(stored)
    assert format_of(url) == "0001"
    Store(url)
    assert_whole(reader, stored)


def test_an_upgrade_that_is_interrupted_after_any_statement_loses_nothing(url, stored):
    reader_url = as_reader(url, engine_of(url))
    interrupted_after = set()

    def interrupt(connection, cursor, statement, *_):
        changes = statement.lstrip().startswith(("ALTER", "CREATE", "DROP", "INSERT", "UPDATE"))
        if changes and statement not in interrupted_after:
            interrupted_after.add(statement)
            raise KeyboardInterrupt

    while format_of(url) == "0001":
        sa.event.listen(sa.Engine, "after_cursor_execute", interrupt)
        try:
            Store(url)
        except KeyboardInterrupt:
            pass
        finally:
            sa.event.remove(sa.Engine, "after_cursor_execute", interrupt)
        assert_whole(Store(reader_url), stored)
    assert len(interrupted_after) >= 2
    assert_whole(Store(url), stored)
