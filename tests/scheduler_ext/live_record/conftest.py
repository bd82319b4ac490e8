import pytest

from scheduler_ext.state import State
from tests.scheduler_ext.live_record.synthetic_site import SyntheticSite


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Its state folder is the one that the `walltime` fixture uses. It has no Slurm."""
    monkeypatch.setenv("PATH", str(tmp_path))
    site = SyntheticSite(State(tmp_path / "state"))
    yield site
    site.close()
