"""Connections, migrations, and errors that never show a password."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from ingest.errors import WalltimeError
from ingest.store import first_format
from ingest.store.schema import VERSION, VERSION_TABLE

_DRIVERS = {"sqlite": "pysqlite", "postgresql": "psycopg", "mariadb": "pymysql", "mysql": "pymysql"}
_SQLITE_WAIT_S = 120  # for another process's write
_CONNECT_WAIT_S = 20
_SIGNS_OF_DAMAGE = ("Could not decode to UTF-8", "no such column", "unsupported file format")
# One writer at a time. A server lets go when the connection closes, however it ends.
_WRITE_LOCKS = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('walltime'))",
    **dict.fromkeys(("mariadb", "mysql"), "SELECT GET_LOCK(CONCAT('walltime', DATABASE()), 86400)"),
}


class DamagedRowError(Exception):
    """A row holds what we never write. SQLite has no checksums, so it may not notice by itself."""


class Database:
    def __init__(self, address: str) -> None:
        url = _parse(address)
        secrets = [url.password, *(url.query[key] for key in url.query if "pass" in key.lower())]
        self._secrets = [str(secret) for secret in secrets if secret]
        self.is_sqlite = url.get_backend_name() == "sqlite"
        shown = url.set(query={}).render_as_string(hide_password=True)
        self.name = str(url.database) if self.is_sqlite else shown
        options: dict[str, object] = dict(
            {"timeout": _SQLITE_WAIT_S} if self.is_sqlite else {"connect_timeout": _CONNECT_WAIT_S}
        )
        options = {key: wait for key, wait in options.items() if key not in url.query}
        if url.get_driver_name() == "pymysql" and url.password:
            options["password"] = url.password.encode()  # PyMySQL would send it as Latin-1
        # A driver refuses an option in the URL that it does not know with Python's own errors.
        self._failures: tuple[type[Exception], ...] = (
            sa.exc.SQLAlchemyError,
            TypeError,
            ValueError,
        )
        with self._explained():
            # No pool: the service runs for years and forks, which a connection would not survive.
            self._engine = sa.create_engine(
                url,
                poolclass=sa.NullPool,
                paramstyle="qmark" if self.is_sqlite else "format",
                hide_parameters=True,
                connect_args=options,
                **({} if self.is_sqlite else {"isolation_level": "READ COMMITTED"}),
            )
        with self.reading() as connection:
            if self.is_sqlite:
                _use_rollback_journal(connection)
            version = _version(connection)
        # Rows are fetched straight from the driver, whose errors SQLAlchemy then does not wrap.
        self._failures = (
            sa.exc.SQLAlchemyError,
            self._engine.dialect.loaded_dbapi.Error,
            DamagedRowError,
            UnicodeDecodeError,  # SQLite's own message may quote damaged bytes
        )
        self._is_current = version == VERSION
        if not self._is_current:
            try:
                self._upgrade()
            except WalltimeError:
                # A user who may not upgrade the store can still read it. A write tries again.
                if version != first_format.VERSION:
                    raise

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        with self._explained(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """All of the block's changes are kept, or none."""
        if not self._is_current:
            self._upgrade()
        with self._transaction() as connection:
            yield connection

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._explained(), self._engine.begin() as connection:
            if self.is_sqlite:
                _use_rollback_journal(connection)
                connection.exec_driver_sql("PRAGMA cache_size = -65536")
            connection.exec_driver_sql(_WRITE_LOCKS[connection.dialect.name])
            yield connection

    def _upgrade(self) -> None:
        from alembic import command, config, util

        settings = config.Config()
        folder = str(Path(__file__).with_name("migrations"))
        settings.set_main_option("script_location", folder.replace("%", "%%"))
        with self._transaction() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise WalltimeError(
                    f"the store {self.name} has format {_version(connection)}, and this release "
                    f"knows formats up to {VERSION}. Upgrade walltime"
                ) from None
        self._is_current = True

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            extra = "postgresql" if self.name.startswith("postgresql") else "mariadb"
            raise WalltimeError(
                f"the store {self.name} needs {error.name}: install walltime's [{extra}] extra"
            ) from None
        except self._failures as error:
            original = getattr(error, "orig", None) or error
            cause = " ".join(str(original).split())
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
            if self.is_sqlite and _is_damage(original):
                raise WalltimeError(
                    f"the store {self.name}: it is damaged ({cause:.200}). Restore it from a "
                    "backup, or move it away and run `walltime ingest --days N`"
                ) from None
            advice = "its disk and permissions" if self.is_sqlite else "the server and store_url"
            raise WalltimeError(f"the store {self.name}: {cause}. Check {advice}") from None


def _use_rollback_journal(connection: sa.Connection) -> None:
    """Take a file out of WAL mode, which needs shared memory and so is unsafe on NFS.

    SQLite first moves what the -wal file holds into the database. It cannot while another process
    has the file open, or if we may only read it. It works as it is, and a later call tries again.
    """
    try:
        connection.exec_driver_sql("PRAGMA journal_mode = DELETE").close()
    except sa.exc.OperationalError:
        if connection.exec_driver_sql("PRAGMA journal_mode").scalar() != "wal":
            raise


def _is_damage(error: BaseException) -> bool:
    # We look a key up before we insert it, so a constraint fails only where a lookup was misled.
    if isinstance(error, DamagedRowError | UnicodeDecodeError | sqlite3.IntegrityError):
        return True
    if str(error).startswith(_SIGNS_OF_DAMAGE):
        return True
    # Python's driver gives the plain DatabaseError for SQLITE_CORRUPT and SQLITE_NOTADB alone.
    return type(error) is sqlite3.DatabaseError


def _parse(address: str) -> sa.URL:
    """Says nothing of an address that it cannot read: any part of it may be the password."""
    try:
        url = sa.make_url(address)
        driver = _DRIVERS[url.get_backend_name()]
    except sa.exc.ArgumentError, ValueError, KeyError:
        raise WalltimeError(
            "store_url must look like sqlite:////path/jobs.sqlite, postgresql://user:password@host/"
            "database or mariadb://user:password@host/database"
        ) from None
    if re.match(r"[^/]*//[^:/]*:[^@]*@.*@", address):
        raise WalltimeError("store_url has a second @; in a password, write it as %40")
    return url if "+" in url.drivername else url.set(drivername=f"{url.drivername}+{driver}")


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
