import shutil

import pytest

from scheduler_ext.state import State
from tests.scheduler_ext.plugin.installation import SOFT_LIMITS, installed, train_state


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A state folder with a store and a model. Copy it to change it."""
    train_state(folder := tmp_path_factory.mktemp("trained"))
    return folder


@pytest.fixture
def state(trained, tmp_path):
    return State(shutil.copytree(trained, tmp_path / "state"))


@pytest.fixture(scope="module")
def installation(slurm_session, trained):
    with installed(slurm_session, trained, SOFT_LIMITS) as plugin:
        yield plugin


@pytest.fixture
def plugin(installation):
    """A running service. Each test sets its own stage, and leaves an empty queue."""
    if not installation.process:
        installation.start()
    yield installation
    installation.slurm.clear_queue()
