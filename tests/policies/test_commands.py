"""`walltime cluster`, `replay` and `tune`, as an admin calls them."""

import json
import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

from ingest import WalltimeError, read_jobs, synthetic_history, write_sacct
from policies import Cluster, Goal, Policy, Workers, tune
from policies.tuning.trials import Bench
from scheduler_ext.cli.files import write_policy
from scheduler_ext.live_cluster import soft_limits_of
from scheduler_ext.slurm.workers import SlurmWorkers
from tests.policies.logs import table
from tests.policies.test_closed_loop import END, QUICK
from tests.slurm.cluster import require, wait_until

HISTORY = synthetic_history(2500, 28, seed=2, end=END)
POOL = Cluster(size=HISTORY.cpus)
UNLIMITED = Goal(limits={}, replays=2)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    write_sacct(HISTORY.jobs, path := tmp_path_factory.mktemp("log") / "jobs.sacct")
    return path


@pytest.fixture
def printed_by(walltime, tmp_path):
    """With a small forest."""
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "walltime.toml").write_text("[model]\ntrees = 8\nthreads = 1")

    def run(*arguments, status=0):
        outcome = walltime(*arguments)
        assert outcome.status == status, outcome.err
        return outcome.err if status else outcome.out

    return run


def test_replay_prints_the_comparison(printed_by, log):
    printed = " ".join(printed_by("replay", log, "--shakes=1").split())
    for words in (
        "The policy would", "Really happened", "Without walltime", "Order by request",
        "Clairvoyant", "by CPUs", "gain most", "a fitted cluster of", "Share of the machine",
    ):  # fmt: skip
        assert words in printed


def test_a_log_of_one_job_that_counts_only_nodes_is_replayed(printed_by, tmp_path):
    columns = "JobID,User,Submit,Start,End,TimelimitRaw,NNodes"
    (tmp_path / "one.csv").write_text(f"{columns}\n1,[b]ann,{END:.0f},{END:.0f},{END + 9:.0f},5,3")
    printed = " ".join(printed_by("replay", "one.csv").split())
    assert "records no waits" in printed and "a fitted cluster of 3 nodes" in printed


def test_the_written_schedule_is_the_one_that_is_scored(printed_by, log):
    options = ("--size", HISTORY.cpus, "--scheduler=EASY", "--schedule=waits.csv", "--json")
    for policy, run in (("off", "off"), ("default", "policy")):
        found = json.loads(printed_by("replay", log, "--policy", policy, *options))
        waits = pd.read_csv("waits.csv", dtype={"job_id": str})
        assert list(waits) == ["job_id", "wait_s"] and len(waits) == found["jobs"]
        assert waits.wait_s.mean() / 3600 == pytest.approx(found["runs"][run]["mean_wait_h"])
        assert set(waits.job_id) <= set(HISTORY.jobs.job_id)


def test_a_policy_that_does_nothing_changes_no_wait(printed_by, log, tmp_path):
    (tmp_path / "p.toml").write_text("max_boost = 0")
    (tmp_path / "c.toml").write_text("[[nodes]]\ncount = 14\ncpus = 32")
    options = ("--policy=p.toml", "--cluster=c.toml", "--soft-limits=off", "--shakes=0", "--json")
    found = json.loads(printed_by("replay", log, *options))
    assert found["cpus"] == 448 and found["runs"]["off"]["mean_wait_h"] > 0
    assert found["runs"]["policy"] == found["runs"]["off"] and not found["helps"]


def test_the_written_cluster_file_is_the_twin_that_a_replay_fits(printed_by, log, tmp_path):
    summary = printed_by("cluster", log, "--output=twin.toml")
    assert "The replay agrees with the log" in summary and "Wrote twin.toml" in summary
    assert printed_by("cluster", log) == (tmp_path / "twin.toml").read_text()
    options = ("replay", log, "--policy=off", "--shakes=1", "--json")
    fitted = json.loads(printed_by(*options))
    from_file = json.loads(printed_by(*options, "--cluster=twin.toml"))
    assert fitted["runs"] == from_file["runs"]
    assert fitted["cpus"] == pytest.approx(HISTORY.cpus, rel=0.1)
    assert json.loads(printed_by("cluster", log, "--json"))["agreement"] == fitted["agreement"]


def test_tune_adopts_nothing_on_a_twin_that_is_far_from_the_log(printed_by, tmp_path):
    jobs = HISTORY.jobs.copy()
    jobs.loc[1500:, ["start", "end"]] += 86_400
    write_sacct(jobs.assign(eligible=jobs.submit), log := tmp_path / "held.sacct")
    found = json.loads(printed_by("tune", log, "--trials=2", "--shakes=1", "--json"))
    assert "cannot tell" in found["verdict"] and not found["adopted"]


def test_wrong_calls_are_refused_before_any_work(printed_by, log):
    assert "not both" in printed_by("replay", log, "--size=4", "--cluster=c.toml", status=2)
    assert "destroy the log" in printed_by("replay", log, "--schedule", log, status=2)
    assert "destroy the log" in printed_by("cluster", log, "--output", log, status=2)
    assert "NAME=VALUE" in printed_by("tune", log, "--sbatch=short", status=2)
    for arguments, message in (
        (("replay", "--size=4"), "run `walltime ingest`"),
        (("replay", log, "--policy=none.toml"), "cannot read none.toml"),
        (("tune", log, "--output=no/p.toml"), "cannot write"),
        (("tune", log, "--newest=150"), "too little history"),
    ):
        assert message in printed_by(*arguments, status=1)


def test_tune_replaces_a_bad_policy_and_keeps_what_it_does_not_search(printed_by, tmp_path):
    # Every day, a minute's job comes behind ten of an hour, on one CPU.
    day = [(0, 3600, 7200, 1)] * 10 + [(600, 60, 300, 1)] * 10
    jobs = table(*((END + 86_400 * n + at, *job) for n in range(20) for at, *job in day))
    jobs = jobs.assign(start=jobs.submit, end=jobs.submit + jobs.elapsed_s, state="COMPLETED")
    write_sacct(jobs, log := tmp_path / "daily.sacct")
    bad = "starving_h = 0.001\nmax_boost = 777\n[exclude]\nusers = ['bob']"
    (tmp_path / "bad.toml").write_text(bad)
    limits = [f"--{name}-limit=9" for name in ("p99", "longest", "area")]
    options = ("--policy=bad.toml", "--scheduler=easy", "--trials=8", "--shakes=2", *limits)
    options += ("--size=1",)
    printed = printed_by("tune", log, *options)
    assert "beats the current policy" in printed and 'policy_file = "tuned-policy.toml"' in printed
    chosen = Policy.load(tmp_path / "tuned-policy.toml")
    assert chosen.starving_h >= 4 and (chosen.max_boost, chosen.exclude.users) == (777, ("bob",))
    found = json.loads(printed_by("tune", log, *options, "--json"))
    assert found["trials"] == 8 and 1 < found["gain_interval"][0] <= found["gain_interval"][1]
    front = pd.DataFrame(one["figures"] for one in found["front"])
    assert front.slowdown.is_monotonic_increasing and front.max_wait_h.is_monotonic_decreasing


def test_tune_keeps_the_current_policy_when_no_trial_keeps_the_limits(printed_by, log, tmp_path):
    printed = printed_by("tune", log, "--trials=2", "--shakes=1", "--longest-limit=0.01")
    assert "Keeping the current policy: no trial keeps the limits" in printed
    assert Policy.load(tmp_path / "tuned-policy.toml") == Policy()


def test_a_file_that_root_replaces_keeps_its_owner_and_permissions(tmp_path):
    require(os.geteuid() == 0, "root")
    (file := tmp_path / "p.toml").touch(0o600)
    os.chown(file, 64_030, 64_031)
    assert write_policy(Policy(max_boost=1), file)
    assert (file.stat().st_uid, file.stat().st_gid, file.stat().st_mode) == (
        64_030,
        64_031,
        0o100600,
    )
    assert Policy.load(file).max_boost == 1 and [*tmp_path.iterdir()] == [file]


def test_the_later_weeks_play_no_part_in_the_search(tmp_path):
    jobs = HISTORY.jobs.copy()
    jobs.loc[1800:, "elapsed_s"] = jobs.elapsed_s / 3
    one, other = (
        tune(log, tmp_path, POOL, settings=QUICK, goal=UNLIMITED, trials=3)
        for log in (HISTORY.jobs, jobs)
    )
    assert (one.best.policy, one.best.figures) == (other.best.policy, other.best.figures)
    assert one.best.later != other.best.later


def test_a_killed_search_resumes_without_repeating_its_work(printed_by, log, tmp_path, monkeypatch):
    options = ("tune", str(log), "--shakes=1", "--workers=1")
    with subprocess.Popen(
        [sys.executable, "-m", "scheduler_ext", *options, "--trials=9999"]
    ) as run:
        try:
            wait_until(lambda: finished_trials(tmp_path) >= 3, 300)
            assert "another search is running" in printed_by(*options, status=1)
        finally:
            run.send_signal(signal.SIGKILL)
    done, tried, try_out = finished_trials(tmp_path), [], Bench.try_out
    monkeypatch.setattr(Bench, "build", None)
    monkeypatch.setattr(Bench, "try_out", lambda *all: tried.append(all) or try_out(*all))
    assert json.loads(printed_by(*options, f"--trials={done + 2}", "--json"))["trials"] == done + 2
    assert len(tried) == 3  # the two new trials, and the current policy

    next(tmp_path.rglob("trials.sqlite")).write_bytes(b"damaged" * 1000)
    assert "trials.sqlite is damaged" in printed_by(*options, status=1)


def test_a_search_of_a_live_store_goes_on_until_the_store_has_moved_far(tmp_path):
    def search(count, trials):
        options = {"settings": QUICK, "goal": UNLIMITED, "trials": trials, "growing": True}
        return tune(HISTORY.jobs[:count], tmp_path, **options)

    first = search(1500, 2)
    assert search(1550, 1) == first
    assert search(2000, 1).trials == 1


def finished_trials(folder):
    count = "SELECT COUNT(*) AS n FROM trials WHERE state = 'COMPLETE'"
    try:
        return sum(
            pd.read_sql(count, f"sqlite:///{file}").n[0] for file in folder.rglob("trials.sqlite")
        )
    except pd.errors.DatabaseError:  # its tables are not there yet
        return 0


def test_trials_on_slurm_give_what_local_ones_do(slurm, log):
    jobs, folder = read_jobs(log).jobs, slurm.work / "tuning"

    def search(name, options):
        workers = SlurmWorkers(2, options) if options else Workers(2)
        return tune(
            jobs, folder / name, POOL, settings=QUICK, goal=UNLIMITED, trials=2, workers=workers
        )

    assert search("slurm", {"partition": "open", "mem": "1G"}) == search("local", None)
    assert (
        slurm.run("squeue", "-h", "-tall", "-nwalltime-tune", "-o%P").stdout.split() == ["open"] * 2
    )
    with pytest.raises(WalltimeError, match="nvalid partition"):
        search("refused", {"partition": "nowhere"})


def test_a_log_is_replayed_on_the_running_cluster(slurm, printed_by, log):
    found = json.loads(printed_by("replay", log, "--cluster=live", "--newest=300", "--json"))
    assert (found["cpus"], found["soft_limits"]) == (32, soft_limits_of(slurm.version))
    assert any("far from the real waits" in warning for warning in found["warnings"])
