"""`walltime nightly` and `walltime models`, as cron and an admin meet them."""

import fcntl
import json
import os
import pwd
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import forecast
import ingest
from scheduler_ext.nightly import versions
from tests.slurm.cluster import require


def metrics(path):
    families = text_string_to_metric_families(path.read_text())
    return {one.name.removeprefix("walltime_nightly_"): one.samples[0].value for one in families}


def statuses(walltime):
    listed = json.loads(walltime("models", "--json").out)["models"]
    return {one["version"]: one["status"] for one in listed}


def add_models(site, count):
    models = site.state.models()
    for _ in range(count):
        replaced = models.current_version()
        models.promote(models.save(replace(models.load(), notes={"replaced": replaced})))


def test_a_night_from_cron_does_everything_in_silence(site, walltime):
    assert walltime("nightly", site.exports.last_days) == (0, "", "")

    assert site.state.store().count() == len(site.exports.jobs)
    assert site.serving == 2
    assert site.state.models().load().through == forecast.last_moment(site.exports.jobs)
    page = site.folder / "report.html"
    assert "Model history" in page.read_text()
    assert page.stat().st_mode & 0o777 == 0o600
    told = metrics(site.folder / "walltime-nightly.prom")
    assert (told["success"], told["refused"], told["model_version"]) == (1, 0, 2)
    assert (
        f"{told['check_loss']:.3f}  {told['check_rival_loss']:.3f} (model 1)"
        in walltime("models").out
    )


def test_on_a_terminal_it_tells_each_step(site, walltime, monkeypatch):
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda self: True)
    export = site.folder / "export"
    export.write_text(site.exports.last_days.read_text().replace("\n", "\nhalf a|row\n", 1))
    stored, set_aside, promoted = walltime("nightly", export, "--no-report").out.splitlines()
    assert stored.startswith("Stored ")
    assert set_aside.startswith("Set aside 1 ")
    assert promoted.startswith("Promoted model 2, refitted on all")


def test_the_first_model_was_checked_against_requests(yesterday):
    (first,) = versions.list_versions(yesterday.state.models())
    assert first.check.against is None
    assert first.check.jobs > 100
    assert first.check.loss < first.check.rival_loss


def test_a_bad_setting_is_refused_and_the_old_model_stays(site, walltime):
    site.configure("window_days = 0.1")

    done = walltime("nightly", site.exports.last_days, "--no-report")

    assert done.status == 1
    assert done.err.startswith("walltime: refused model 2: its ")
    assert "Model 1 stays" in done.err
    assert done.err.count("\n") == 1
    assert site.serving == 1
    assert statuses(walltime) == {2: "refused", 1: "current"}
    assert "Model 2 was refused: its " in walltime("models").out
    told = metrics(site.folder / "walltime-nightly.prom")
    assert (told["success"], told["refused"], told["model_version"]) == (0, 1, 1)


def test_two_runs_cannot_overlap(site, walltime):
    with (site.folder / "nightly.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = walltime("nightly", site.exports.last_days)
    assert done.status == 1
    assert "another nightly run" in done.err
    assert site.state.store().count() < len(site.exports.jobs)


def test_a_night_without_new_jobs_still_renews_the_model(site, walltime):
    done = json.loads(walltime("nightly", site.exports.earlier, "--no-report", "--json").out)
    assert (done["new_jobs"], done["promoted"]) == (0, 2)


def test_one_job_is_enough_and_none_is_explained(exports, walltime, tmp_path):
    ingest.write_sacct(exports.jobs[:0], tmp_path / "none")
    done = walltime("nightly", "none")
    assert done.status == 1
    assert "nothing to learn from yet" in done.err

    ingest.write_sacct(exports.jobs[:1], tmp_path / "one")
    assert walltime("nightly", "one") == (0, "", "")
    assert statuses(walltime) == {1: "current"}


def test_every_metric_is_in_the_docs(yesterday):
    page = (Path(__file__).resolve().parents[3] / "docs/nightly.md").read_text()
    names = metrics(yesterday.folder / "walltime-nightly.prom")
    assert len(names) > 10
    assert [name for name in names if f"`{name}`" not in page] == []


def test_a_damaged_model_is_replaced_even_if_the_night_then_fails(site, walltime):
    add_models(site, 1)
    os.truncate(site.folder / "models/000002.npz", 1000)
    done = walltime("nightly", "missing.sacct")
    assert done.status == 1
    assert "Went back to model 1" in done.err
    assert statuses(walltime) == {2: "damaged", 1: "current"}


def test_a_bad_checksum_shows_as_damage_and_is_never_rolled_back_to(site, walltime):
    add_models(site, 2)
    for name in ("000002.npz", "000003.npz"):
        path = site.folder / "models" / name
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 0xFF
        path.write_bytes(content)
    listed = walltime("models")
    assert listed.out.splitlines()[1].split()[:2] == ["3", "damaged"]
    assert "model 3 should be in use, but is damaged" in listed.err
    assert statuses(walltime) == {3: "damaged", 2: "damaged", 1: "kept"}
    assert json.loads(walltime("models", "--json").out)["current"] is None
    assert "is damaged" in walltime("models", "--use", 2).err
    assert walltime("models", "--rollback").out.startswith("Model 1 is the current one")


def test_rollback_skips_what_was_rolled_back_before(site, walltime):
    add_models(site, 1)
    assert walltime("models", "--rollback").out.startswith("Model 1 is the current one")
    add_models(site, 1)
    walltime("models", "--rollback")
    assert site.serving == 1
    assert "no earlier model" in walltime("models", "--rollback").err
    assert walltime("models", "--use", 3).status == 0
    assert "there is no model 9" in walltime("models", "--use", 9).err
    assert walltime("models", "--use", 1, "--rollback").status == 2
    assert site.serving == 3


@pytest.mark.parametrize("threads", [1, 2])
def test_a_report_that_cannot_start_does_not_hold_back_the_model(site, walltime, threads):
    (site.folder / "policy.toml").write_text("max_boost = -1\n")
    site.state.config_file.write_text(
        f'policy_file = "policy.toml"\n[model]\ntrees = 8\nthreads = {threads}\n'
    )
    ran = walltime("nightly", site.exports.last_days)
    assert ran.status == 1
    assert "max_boost" in ran.err
    assert site.serving == 2


def test_a_model_chosen_during_the_run_is_not_overridden(site, walltime, monkeypatch):
    add_models(site, 1)
    read_window = forecast.training_window

    def roll_back_meanwhile(*arguments):
        versions.roll_back(site.state.models())
        return read_window(*arguments)

    monkeypatch.setattr(forecast, "training_window", roll_back_meanwhile)
    assert "was not promoted" in walltime("nightly", site.exports.last_days, "--no-report").err
    assert site.serving == 1


def test_pruning_keeps_the_newest_ten_the_current_one_and_its_way_back(site):
    add_models(site, 14)
    models = site.state.models()
    models.promote(3)
    abandoned, in_use = models.folder / "a.draft", models.folder / "b.draft"
    abandoned.touch()
    in_use.touch()
    os.utime(abandoned, (0, 0))
    versions.prune(models)
    assert models.numbers() == [2, 3, *range(6, 16)]
    assert list(models.folder.glob("*.draft")) == [in_use]


def test_metrics_outside_the_state_folder_are_open_to_the_exporter(site, tmp_path):
    site.configure("[service]", f"metrics_file = '{tmp_path}/walltime.prom'")
    site.night()
    assert (tmp_path / "walltime-nightly.prom").stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize("name", ["report.html", "nightly.lock", "models/current"])
def test_what_root_makes_by_hand_belongs_to_the_services_user(night_by_root, name):
    assert (night_by_root / name).owner() == "nobody"


@pytest.fixture(scope="module")
def night_by_root(yesterday, tmp_path_factory):
    require(os.geteuid() == 0, "root")
    site = yesterday.copy(tmp_path_factory.mktemp("owned"))
    (site.folder / "nightly.lock").unlink()
    os.chown(site.folder, *pwd.getpwnam("nobody")[2:4])
    site.night(with_report=True)
    return site.folder
