import shutil

import pytest

from forecast import Forecaster, Wait
from scheduler_ext.state import State
from tests.scheduler_ext.plugin.installation import PROLOG, SOFT_LIMITS, installed, train_state


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A state folder with a store and a model. Copy it to change it."""
    train_state(folder := tmp_path_factory.mktemp("trained"))
    return folder


@pytest.fixture
def state(trained, tmp_path):
    return State(shutil.copytree(trained, tmp_path / "state"))


@pytest.fixture
def known_wait(monkeypatch):
    monkeypatch.setattr(
        Forecaster, "waits", lambda _, jobs, now: [Wait(600, 3000, now)] * len(jobs)
    )


@pytest.fixture(scope="module")
def installation(slurm_session, trained):
    with installed(slurm_session, trained, SOFT_LIMITS, PROLOG) as plugin:
        yield plugin


@pytest.fixture
def plugin(installation):
    """A running service. Each test sets its own stage, and leaves an empty queue."""
    if not installation.process:
        installation.start()
    yield installation
    installation.slurm.clear_queue()
    for pause in installation.state.folder.glob("paused-*"):
        pause.unlink()


@pytest.fixture
def soft(plugin):
    if plugin.slurm.version < (23, 11):
        pytest.skip("soft limits need Slurm 23.11: see tests/slurm/on")
    plugin.configure("soft")
    return plugin


@pytest.fixture
def full(soft):
    """At stage soft, with every CPU taken."""
    soft.slurm.occupy("-n32", "-t600")
    return soft
