"""`walltime jobs` without Slurm or the service: the answers from the store."""

import json
import math

import pytest

from tests.scheduler_ext.plugin.stored_jobs import NOW, store_jobs


@pytest.fixture
def laptop(state, walltime, monkeypatch):
    """The command, with a store and a model, and no Slurm."""
    monkeypatch.setenv("PATH", "")
    unfinished = {"end": math.nan, "peak_mem_mb": math.nan}
    store_jobs(state, ["1"], state="RUNNING", name="slow", **unfinished)
    store_jobs(state, ["2"], state="PENDING", start=math.nan, elapsed_s=math.nan, **unfinished)
    return lambda *words: walltime("jobs", "--user", "sbxalice", *words)


def test_the_store_answers_as_of_its_last_news_and_says_so(laptop, known_wait):
    done = laptop()
    assert "as of the store's last news" in done.out.splitlines()[0]
    assert (done.status, done.err) == (0, "")
    assert "secret" not in done.out
    listing = json.loads(laptop("--json").out)
    assert (listing["source"], listing["now"]) == ("store", NOW - 30)
    waiting, runs, ended, *_ = listing["jobs"]
    assert (waiting["starts"], waiting["wait_typical_s"]) == ("in_turn", 600)
    assert runs["left_typical_s"] == pytest.approx(6500, abs=400)
    assert ended["next_reason"]


def test_the_store_finds_an_old_job_but_not_another_users(laptop, state):
    old = state.store().jobs(user="sbxalice").job_id[0]
    assert f"Job {old}, " in laptop(f"{old}.batch").out
    others = state.store().jobs(user="sbxbob").job_id[0]
    assert laptop(others).err.replace(others, "5") == laptop(5).err != ""


def test_the_store_lists_jobs_although_its_model_is_damaged(laptop, state):
    (state.folder / "models" / "000001.npz").write_bytes(b"PK")
    done = laptop()
    assert "Running" in done.out
    assert "no forecasts" in done.err


def test_with_neither_slurm_nor_a_store_both_are_named(walltime, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    done = walltime("jobs")
    assert done.status == 1
    assert "sbatch is not on PATH" in done.err
    assert "there is no store" in done.err
    assert not (tmp_path / "state").exists()
