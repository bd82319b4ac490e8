"""Real, private database servers, each on a Unix socket and with a password."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sa

from tests.slurm.cluster import require, wait_until

PASSWORD = "s3cr@t/wörd%"
_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses root


class Server:
    def __init__(self, folder, command, scheme, socket_option, first_database):
        self._folder, self._command = folder, command
        self._address = f"{scheme}://walltime:{quote(PASSWORD, safe='')}@/{{}}?{socket_option}"
        driver = "+psycopg" if scheme == "postgresql" else "+pymysql"
        url = self._address.format(first_database).replace(scheme, scheme + driver, 1)
        password = {"password": PASSWORD.encode()} if scheme == "mariadb" else {}
        self._engine = sa.create_engine(
            url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT", connect_args=password
        )
        self._databases, self._is_postgresql = 0, scheme == "postgresql"

    def start(self):
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(self._command, user=_USER, cwd="/", stderr=log)
        wait_until(self._answers)

    def stop(self):
        """As a crash would: a tidy shutdown takes seconds."""
        self._process.send_signal(signal.SIGQUIT if self._is_postgresql else signal.SIGKILL)
        self._process.wait()

    def new_url(self):
        self._databases += 1
        with self._engine.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE store{self._databases}")
        return self._address.format(f"store{self._databases}")

    def _answers(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            self._engine.connect().close()
        except sa.exc.OperationalError:
            return False
        return True


def _postgresql(folder):
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))
    require(initdb, "PostgreSQL")
    (folder / "password").write_text(PASSWORD)
    options = ("-Uwalltime", "-Ascram-sha-256", f"--pwfile={folder}/password", "-EUTF8", "-N")
    _prepare(initdb, *options, "--no-locale", folder / "data")
    command = [Path(initdb).with_name("postgres"), "-D", folder / "data", "-k", folder, "-Fh", ""]
    return Server(folder, command, "postgresql", f"host={folder}", "postgres")


def _mariadb(folder):
    server = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    require(server, "MariaDB")
    options = ("--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=16M")
    _prepare("mariadb-install-db", *options, "--skip-test-db")
    grant = (
        f"GRANT ALL ON *.* TO walltime@localhost IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n"
    )
    (folder / "start.sql").write_text(f"SET NAMES utf8mb4;\n{grant}")
    socket = ("--skip-networking", f"--socket={folder}/sock", f"--init-file={folder}/start.sql")
    return Server(folder, [server, *options, *socket], "mariadb", f"unix_socket={folder}/sock", "")


def _prepare(*command):
    subprocess.run(command, user=_USER, cwd="/", check=True, stdout=subprocess.DEVNULL)


@contextmanager
def running_server(kind):
    # Not pytest's folder: a socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        if _USER:
            shutil.chown(name, _USER)
        server = {"postgresql": _postgresql, "mariadb": _mariadb}[kind](Path(name))
        try:
            server.start()
            yield server
        finally:
            server.stop()


def as_reader(url, engine):
    """The address of the same store for a user who can only read it."""
    if engine.name == "sqlite":
        return f"sqlite:///file:{engine.url.database}?mode=ro&uri=true"
    reader = f"{engine.url.database}_reader"
    if engine.name == "postgresql":
        grant = f"CREATE ROLE {reader} LOGIN PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data"
    else:
        grant = (
            f"GRANT SELECT ON {engine.url.database}.* TO {reader}@localhost "
            f"IDENTIFIED BY '{PASSWORD}'"
        )
    with engine.begin() as connection:
        connection.execute(sa.text(grant))
    return url.replace("//walltime:", f"//{reader}:")
