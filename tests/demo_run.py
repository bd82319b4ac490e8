"""The `demo` fixture: `walltime demo`, run once."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest


class Demo(NamedTuple):
    folder: Path  # its state; copy it to change it
    printed: str
    users_state: Path  # what WALLTIME_STATE named meanwhile


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    place = tmp_path_factory.mktemp("demo")
    done = subprocess.run(
        [sys.executable, "-m", "scheduler_ext", "demo"],
        cwd=place,
        env=os.environ | {"WALLTIME_STATE": str(place / "state")},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return Demo(place / "walltime-demo", done.stdout, place / "state")
