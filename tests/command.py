"""The `walltime` fixture: the command, run in this process."""

import sys
from typing import NamedTuple

import pytest

from scheduler_ext.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def walltime(monkeypatch, capsys, tmp_path):
    """It runs in tmp_path, and its state is tmp_path / "state"."""
    monkeypatch.setenv("WALLTIME_STATE", str(tmp_path / "state"))
    monkeypatch.setenv("WALLTIME_CLUSTER_NAME", "")  # so that --cluster-name ends with the test
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["walltime", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        code = stopped.value.code
        if isinstance(code, str):
            return Outcome(1, out, f"{err}{code}\n")
        return Outcome(code, out, err)

    return run
