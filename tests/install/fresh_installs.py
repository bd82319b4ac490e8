"""Installs the last commit outside the checkout, and uses it as someone who cannot write to it.

It takes minutes, so pytest runs it only by name:

    pytest tests/install/fresh_installs.py

INSTALL_PYTHONS lists the interpreters to try. Every user must be able to run them.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.slurm.cluster import wait_until

CHECKOUT = Path(__file__).resolve().parents[2]
USER = "sbxalice"  # who has no home, like Slurm's own user
PYTHONS = os.environ.get("INSTALL_PYTHONS", "").split() or [os.path.realpath(sys.executable)]
WAYS = [("pip", "wheel"), ("pip", "git"), ("uv", "wheel"), ("uv", "git")]


def run(*command, **options):
    outside = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, check=True, env=outside | options)


@pytest.fixture(scope="module")
def place(slurm_session):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        place = Path(name)
        place.chmod(0o755)
        run("git", "clone", "--quiet", CHECKOUT, place / "clone")
        run(find_uv_bin(), "build", "--quiet", place / "clone", "--out-dir", place / "dist")
        (place / "own").mkdir()
        shutil.chown(place / "own", USER)
        yield place


def install(place, python, tool, source):
    """Always to one path, so that only the first install for each Python has to compile."""
    environment = place / "tools/slurm-walltime"
    shutil.rmtree(place / "tools", ignore_errors=True)
    wanted = next(place.glob("dist/*.whl")) if source == "wheel" else f"git+file://{place}/clone"
    if tool == "pip":
        run(python, "-m", "venv", environment)
        run(environment / "bin/pip", "install", "--quiet", wanted)
        return environment / "bin/walltime"
    folders = {"UV_TOOL_DIR": str(environment.parent), "UV_TOOL_BIN_DIR": str(place / "tools/bin")}
    options = "--quiet", "--compile-bytecode", "--python", python
    run(find_uv_bin(), "tool", "install", *options, wanted, **folders)
    return place / "tools/bin/walltime"


@pytest.mark.parametrize(("tool", "source"), WAYS)
@pytest.mark.parametrize("python", PYTHONS)
def test_an_install_runs_for_a_user_who_cannot_write_to_it(place, slurm, python, tool, source):
    program, own = install(place, python, tool, source), place / "own"
    state = own / "demo"
    as_cron = {"PATH": os.defpath, "HOME": "/nonexistent", "SLURM_CONF": os.environ["SLURM_CONF"]}
    as_user = {"user": USER, "group": USER, "extra_groups": [], "cwd": own, "text": True}

    def walltime(*arguments, **env):
        done = subprocess.run(
            [program, *arguments], env=as_cron | env, capture_output=True, **as_user
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout

    assert "report.html" in walltime("demo", "--state", state).splitlines()[-1]
    again = walltime("train", "--state", state, NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in again
    assert "data saved" not in again
    assert not list((place / "tools").rglob("*.nbi"))

    home = Path(tempfile.mkdtemp(dir=own))
    shutil.chown(home, USER)
    walltime("setup", "--yes", "--slurm-dir", home, "--prefix", home, "--state", state)
    assert str(state / "hook.sock") in (home / "walltime.lua").read_text()
    assert f"{program} serve" in (home / "etc/systemd/system/walltime.service").read_text()
    metrics = state / "walltime.prom"
    metrics.unlink(missing_ok=True)
    with subprocess.Popen([program, "serve", "--state", state], env=as_cron, **as_user) as service:
        try:
            wait_until(lambda: metrics.exists() or service.poll() is not None, seconds=600)
            assert (state / "hook.sock").is_socket()
            assert "walltime_model_version 3.0" in metrics.read_text()
        finally:
            service.terminate()
    assert service.returncode == 0

    for job_id in [slurm.sbatch("--time=60", "--job-name=mine", command="sleep 1") for _ in "123"]:
        slurm.wait_for_accounting(job_id)
    at_home = {"HOME": str(home), "XDG_CACHE_HOME": str(state / "cache")}
    assert walltime("nightly", **at_home) == ""
    assert (home / ".local/state/walltime/report.html").exists()
    advice = json.loads(walltime("suggest", "--job-name=mine", "--time=60", "--json", **at_home))
    assert {job["name"] for job in advice["similar"]} == {"mine"}

    words = {"_WALLTIME_COMPLETE": "complete_bash", "COMP_WORDS": "walltime nig", "COMP_CWORD": "1"}
    assert walltime(**words).split() == ["nightly"]
