import itertools
import time

import pytest

import ingest
from tests.ingest.databases import running_server
from tests.ingest.exports import T0


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Writes text or bytes to a new file, whose name says nothing of its format."""
    folder, numbers = tmp_path_factory.mktemp("exports"), itertools.count()

    def save(content):
        path = folder / str(next(numbers))
        is_text = isinstance(content, str)
        path.write_bytes(content.encode(errors="surrogateescape") if is_text else content)
        return path

    return save


@pytest.fixture(scope="session")
def read(saved):
    return lambda *contents, **hints: ingest.read_jobs(map(saved, contents), ingest.Hints(**hints))


@pytest.fixture(scope="session")
def history():
    return ingest.synthetic_jobs(1500, days=30, end=T0)


@pytest.fixture(scope="session")
def history_text(history, saved):
    ingest.write_sacct(history, path := saved(""))
    return path.read_text()


@pytest.fixture
def small_blocks(monkeypatch):
    """Puts the edges of blocks and batches everywhere in a small file."""
    monkeypatch.setattr("ingest.formats.detection._HEAD_CHARACTERS", 5000)
    monkeypatch.setattr("ingest.formats.text.BLOCK_CHARACTERS", 3000)
    monkeypatch.setattr("ingest.formats.json_jobs._READ_CHARACTERS", 3000)
    monkeypatch.setattr("ingest.records.conversion._LEAST_RECORDS", 1)


@pytest.fixture(autouse=True, scope="package")
def clocks_in_utc():
    """As the machine that made the recordings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture(scope="package")
def postgresql():
    with running_server("postgresql") as server:
        yield server


@pytest.fixture(scope="package")
def mariadb():
    with running_server("mariadb") as server:
        yield server


@pytest.fixture(params=["postgresql", "mariadb"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/jobs.sqlite"
    return request.getfixturevalue(request.param).new_url()
