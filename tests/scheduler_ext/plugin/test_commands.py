"""suggest, setup, help and completion, with no Slurm."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from scheduler_ext.cli import app
from scheduler_ext.config import Config
from tests.scheduler_ext.plugin.installation import UNDER_TEN_MINUTES, walltime
from tests.slurm.cluster import require


@pytest.fixture
def suggest(trained, monkeypatch):
    monkeypatch.setenv("WALLTIME_STATE", str(trained))
    return lambda *words: CliRunner().invoke(
        app, ["suggest", *map(str, words)], catch_exceptions=False
    )


def test_suggest_reads_the_script_and_options_outrank_it(suggest, tmp_path):
    (script := tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH --job-name quick -t 0-2\n")
    lines = suggest(script, "--user", "sbxalice").stdout.splitlines()
    assert lines[0].startswith(UNDER_TEN_MINUTES)
    assert all(
        "quick" in line for line in lines[lines.index("Your last runs of this script:") + 1 :]
    )
    slow = json.loads(suggest("-Jslow", "--time", "30", script, "--json", "--user=sbxalice").stdout)
    assert (slow["verdict"], slow["requested_s"]) == ("extend", 1800)
    assert slow["suggested_s"] > 6500


def test_suggest_advises_a_job_with_no_time(suggest):
    found = json.loads(suggest("-J", "secret", "--user", "sbxbob", "--json").stdout)
    assert (found["verdict"], found["requested_s"]) == ("set", None)
    assert 315 < found["suggested_s"] < 900


def test_suggest_keeps_a_strangers_request_and_says_why(suggest):
    done = suggest("-t90", "--user", "nobody")
    assert done.stdout.startswith("#SBATCH --time=01:30:00\nToo little history")
    assert "no job of user 'nobody'" in done.stderr


def test_suggest_with_neither_model_nor_slurm_says_what_to_do(tmp_path):
    done = walltime("suggest", "--state", tmp_path / "s", env={"PATH": str(tmp_path)}, check=False)
    assert (done.returncode, "walltime train" in done.stderr) == (1, True)


def test_a_service_that_cannot_start_says_why_even_if_slurm_is_out_of_reach(tmp_path):
    (tmp_path / "walltime.toml").write_text('stage = "sfot"')
    done = walltime("serve", "--state", tmp_path, env={"PATH": str(tmp_path)}, check=False)
    assert (done.returncode, "sfot" in done.stderr.splitlines()[-1]) == (1, True)


def test_help_and_a_login_nodes_suggest_load_no_heavy_library():
    code = "import sys, scheduler_ext.cli, scheduler_ext.suggestion; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "pydantic", "rich", "sqlalchemy"} & set(loaded)


def test_bash_completes_commands_and_options():
    require(shutil.which("bash"), "bash")
    script = """
        eval "$(walltime --show-completion)"
        tab() { COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _walltime_completion $1; }
        tab walltime doc; echo $COMPREPLY
        tab walltime setup --sl; echo $COMPREPLY
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    output = subprocess.check_output(["bash", "-c", script], env=env, text=True)
    assert output.split() == ["doctor", "--slurm-dir"]


@pytest.fixture
def setup(tmp_path_factory, monkeypatch):
    monkeypatch.delenv("WALLTIME_STATE", raising=False)
    root = tmp_path_factory.mktemp("a b")
    (root / "slurm.conf").write_text("JobSubmitPlugins=require_timelimit\n")

    def setup(*options):
        return walltime("setup", "--slurm-dir", root, "--prefix", root, *options, input="").stdout

    setup.root = root
    return setup


def test_setup_shows_its_plan_and_writes_only_when_told(setup):
    assert f"create {setup.root}/walltime.lua" in setup()
    assert [path.name for path in setup.root.iterdir()] == ["slurm.conf"]
    assert "JobSubmitPlugins=require_timelimit,lua" in setup("--yes")
    state = setup.root / "var/lib/walltime"
    assert Config.load(state / "walltime.toml").model_dump() == Config().model_dump()
    assert state.stat().st_mode & 0o777 == 0o700
    unit = (setup.root / "etc/systemd/system/walltime.service").read_text()
    assert f'walltime off --state "{state}"\n' in unit.partition("ExecStopPost=")[2]
    assert (setup.root / "etc/systemd/system/walltime-nightly.timer").exists()
    assert "create" not in setup()


def test_setup_keeps_a_sites_files_and_shows_how_its_own_would_change(setup):
    setup("--yes", "--cron")
    theirs = {"job_submit.lua": "-- ours\n", "var/lib/walltime/walltime.toml": 'stage = "order"'}
    for name, text in theirs.items():
        (setup.root / name).write_text(text)
    module = setup.root / "walltime.lua"
    module.write_text(module.read_text() + "-- stale\n")
    said = setup("--yes", "--cron")
    assert "--- stale" in said
    assert "pcall(walltime, job_desc)" in said
    assert {name: (setup.root / name).read_text() for name in theirs} == theirs
    assert "stale" not in module.read_text()
    assert " nightly --state '" in (setup.root / "etc/cron.d/walltime").read_text()


def test_setup_does_not_take_over_a_folder_with_other_files(setup):
    (setup.root / "cache").mkdir()
    options = "--slurm-dir", setup.root, "--prefix", setup.root, "--state", setup.root, "--yes"
    assert "holds other files" in walltime("setup", *options, check=False).stderr


def test_root_gives_the_folders_owner_what_it_makes_there_and_nothing_else(tmp_path):
    require(os.geteuid() == 0, "root")
    (tmp_path / "notes").touch()
    os.chown(tmp_path, 4321, 4321)
    walltime("models", "--state", tmp_path)
    assert {path.name: path.stat().st_uid for path in tmp_path.iterdir()} == {
        "models": 4321,
        "notes": 0,
    }
