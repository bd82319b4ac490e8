"""`walltime status`: stages, what needs attention, readiness, and what it must never do."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from forecast import Settings, train
from scheduler_ext.admin.check import Check
from scheduler_ext.admin.setup import hook_module
from scheduler_ext.live_record import headline, next_step, parts, read_live_record
from scheduler_ext.service.pauses import Pause, begin_pause
from scheduler_ext.slurm.site import Partition, Site
from scheduler_ext.state import State
from tests.scheduler_ext.live_record.synthetic_site import DAY, HOUR, NOW
from tests.scheduler_ext.plugin.installation import habitual_jobs


@pytest.fixture(scope="module")
def model():
    return train(habitual_jobs(NOW, each=100), Settings(trees=4, threads=1))


@pytest.fixture
def healthy(site, model, monkeypatch):
    """With a model, and a service that answers."""
    monkeypatch.setattr("scheduler_ext.admin.doctor.service", lambda _: Check("service", "ok", ""))
    site.state.models().promote(site.state.models().save(model))
    site.record_log.add_stage(NOW - DAY, "shadow", {})
    return site


def names(concerns):
    return [concern.name for concern in concerns]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_without_a_record_it_says_how_to_get_one_and_makes_nothing(walltime, tmp_path):
    assert "walltime setup" in walltime("status").out
    assert json.loads(walltime("status", "--json").out)["has_record"] is False
    assert read_live_record(State(), NOW) is None
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("days", ["0", "-1", "nan", "inf", "soon"])
def test_a_period_that_is_none_is_refused(walltime, days):
    assert walltime("status", "--days", days).status == 2


def test_it_changes_no_file_fits_a_terminal_and_loads_no_numba(healthy):
    healthy.submit(1, NOW - HOUR, "advised", advised_s=600)
    healthy.submit(2, NOW - 600, limit_s=600)
    healthy.answer(NOW, "limit_set", set_s=600)
    before = contents(healthy.state.folder)
    command = [sys.executable, "-X", "importtime", "-m", "scheduler_ext", "status"]
    command += ["--state", healthy.state.folder]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert contents(healthy.state.folder) == before
    assert "1 followed" in done.stdout
    assert "Slurm's settings were not checked" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 100
    assert " numba" not in done.stderr


def test_the_json_is_strict(site, walltime):
    site.submit(1, NOW - HOUR, "advised", limit_s=float("inf"), advised_s=600)
    site.submit(2, NOW - 600, limit_s=600)
    printed = json.loads(walltime("status", "--json").out, parse_constant=pytest.fail)
    assert (printed["advice"]["followed"], printed["stage"]) == (1, "shadow")
    assert [concern["name"] for concern in printed["attention"]] == ["service", "model"]


def test_the_stage_is_the_one_that_a_service_took_up(healthy):
    healthy.record_log.add_stage(NOW - 300, "advise", {})
    healthy.record_log.add_stage(NOW - 200, "advise", {})  # a restart
    healthy.record_log.add_stage(NOW - 100, "advise", {"gpu": "shadow"})
    healthy.state.config_file.write_text('stage = "order"')
    record = read_live_record(State(healthy.state.folder), NOW, ask_slurm=False)
    assert (record.stage, record.stage_since, len(record.stage_changes)) == ("advise", NOW - 300, 3)
    stage, waiting, model = parts(record)[0].sentences
    assert "shadow in gpu" in stage
    assert "stage order, which no service has taken up yet" in waiting
    assert model.startswith("Model 1 ")


@pytest.mark.parametrize(
    ("metrics", "concerns"),
    [
        ({}, []),
        ({"last_poll_timestamp_seconds": NOW - HOUR}, ["poll"]),
        ({"ingest_lag_seconds": HOUR}, ["ingest"]),
        ({"hook_failures_total": 5, "hook_latency_seconds_count": 50}, ["hook"]),
        ({"hook_failures_total": 5, "hook_latency_seconds_count": 5000}, []),
        ({"hook_failures_total": 1, "hook_latency_seconds_count": 5}, []),
    ],
)
def test_the_services_metrics_say_what_needs_attention(healthy, metrics, concerns):
    healthy.metrics(**metrics)
    assert names(healthy.read().attention) == concerns


def test_a_failed_night_needs_attention_except_in_the_next_nights_report(healthy):
    healthy.metrics("walltime-nightly.prom", nightly_success=0)
    assert next_step(healthy.read()) == "Run `walltime nightly` to see why."
    assert healthy.read(last_night=False).attention == ()


def test_an_old_or_damaged_model_needs_attention(healthy):
    later = read_live_record(healthy.state, NOW + 20 * DAY, ask_slurm=False)
    assert "too old" in later.attention[-1].found
    path = healthy.state.folder / "models" / "000001.npz"
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 0xFF
    path.write_bytes(damaged)
    record = healthy.read()
    assert (record.model, "is damaged" in record.attention[0].found) == (None, True)


@pytest.mark.parametrize("fault", ["locked", "garbage", "deleted", "later"])
def test_a_log_that_cannot_be_read_needs_attention(healthy, monkeypatch, fault):
    monkeypatch.setattr("scheduler_ext.live_record.log_reader._BUSY_TIMEOUT_S", 0)
    path = healthy.state.folder / "decisions.sqlite"
    with closing(sqlite3.connect(path)) as other:
        if fault == "locked":
            other.execute("BEGIN EXCLUSIVE")
        elif fault == "later":
            other.execute("PRAGMA user_version = 99")
        elif fault == "garbage":
            path.write_bytes(b"garbage" * 1000)
        else:
            path.unlink()
        record = healthy.read()
    assert names(record.attention) == ["log"]
    assert "not known" in headline(record)


def test_a_damaged_store_leaves_the_logs_counts(healthy):
    healthy.submit(1, NOW - HOUR, "limit_set", set_s=600)
    (healthy.state.folder / "jobs.sqlite").write_bytes(b"garbage" * 1000)
    record = healthy.read()
    assert (names(record.attention), record.auto.limits_set) == (["store"], 1)


def slurm_with(site, monkeypatch, default_s, modify, **settings):
    folder = site.state.folder.parent
    (folder / "walltime.lua").write_text(hook_module(site.state.socket))
    (folder / "job_submit.lua").write_text(f"pcall(walltime, job_desc)\n{modify}")
    settings |= {"SLURM_CONF": str(folder / "slurm.conf"), "JobSubmitPlugins": "lua"}
    slurm = Site(settings, {"secret": Partition("secret", default_s=default_s)})
    monkeypatch.setattr("scheduler_ext.live_record.readiness.read_site", lambda: slurm)


def test_each_later_stage_lists_what_it_lacks(healthy, monkeypatch):
    slurm_with(healthy, monkeypatch, float("nan"), "", SLURM_VERSION="22.05.8")
    assert [names(one.missing) for one in healthy.read(ask_slurm=True).later_stages] == [
        ["risk"],
        ["priority", "bf_continue"],
        ["hook", "soft limits", "default time"],
    ]


def test_a_site_that_lacks_nothing_is_told_to_go_up_unless_the_advice_misses(healthy, monkeypatch):
    settings = {"SLURM_VERSION": "24.11.5", "PriorityType": "priority/multifactor"}
    settings |= {"SchedulerParameters": "bf_continue,time_min_as_soft_limit"}
    settings |= {"PrologSlurmctld": "/bin/true", "PrEpPlugins": "prep/script"}
    slurm_with(healthy, monkeypatch, 60, "pcall(walltime, job_desc, job_rec)", **settings)
    healthy.metrics(risk_tested_jobs=500, measured_risk=0.04)
    record = healthy.read(ask_slurm=True)
    assert [one.missing for one in record.later_stages] == [(), (), ()]
    assert 'set stage = "advise"' in next_step(record)
    healthy.metrics(risk_tested_jobs=500, measured_risk=0.2)
    assert next_step(healthy.read(ask_slurm=True)).startswith("Stay in shadow")


def test_anonymous_wording_has_no_name_or_path_and_all_wording_is_printable(site, monkeypatch):
    slurm_with(site, monkeypatch, float("nan"), "", SLURM_VERSION="22.05.8")
    (site.state.folder.parent / "walltime.lua").unlink()
    site.record_log.add_stage(NOW, "shadow", {"secret\x1b": "order"})
    begin_pause(site.state, Pause.UPDATES, "the secret \x1b[2J job changed")
    site.state.marks_file.write_text("garbage")
    (site.state.private_folder("models") / "current").write_text("garbage")
    site.submit(1, NOW - HOUR, "advised", name="secret", user="secret", advised_s=600)
    record = site.read(ask_slurm=True)

    def wording(anonymous):
        summary = [headline(record), next_step(record)]
        return str([summary, parts(record, anonymous)])

    assert all(word in wording(False) for word in ("secret", str(site.state.folder)))
    assert not any(word in wording(True) for word in ("secret", str(site.state.folder.parent)))
    assert "x1b" not in wording(False)
