"""Files and stores that hold two clusters."""

import json
import shutil

import pandas as pd
import pytest
from typer.main import get_command

from ingest import WalltimeError, synthetic_jobs, write_sacct
from scheduler_ext.cli import app
from scheduler_ext.cli.machine import cluster_of
from scheduler_ext.cluster_choice import CLUSTER_VARIABLE
from scheduler_ext.state import State

JOBS = {"north": 300, "south": 200}
BOTH = "'north' (300 jobs), 'south' (200 jobs). Pick one with --cluster-name NAME"


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for seed, (name, count) in enumerate(JOBS.items()):
        write_sacct(synthetic_jobs(count, days=20, seed=seed).assign(cluster=name), folder / name)
    (folder / "both").write_text((folder / "north").read_text() + (folder / "south").read_text())
    return folder


@pytest.fixture
def slurm_runs(monkeypatch):
    """Call it with the ClusterName of the Slurm on this machine. Until then there is none."""

    def no_slurm():
        raise WalltimeError("scontrol is not on PATH")

    def use(name):
        monkeypatch.setattr("scheduler_ext.slurm.site.read_settings", lambda: {"ClusterName": name})

    monkeypatch.setattr("scheduler_ext.slurm.site.read_settings", no_slurm)
    return use


@pytest.fixture
def run(walltime, exports, tmp_path, monkeypatch, slurm_runs):
    """Like a new process each time: the variable that the option sets does not outlive it."""
    shutil.copytree(exports, tmp_path, dirs_exist_ok=True)
    configure()

    def run(line, variable=""):
        with monkeypatch.context() as patch:
            patch.setenv(CLUSTER_VARIABLE, variable)
            return walltime(*line.split())

    return run


def configure(line=""):
    State().write_private("walltime.toml", f"{line}\n[model]\ntrees = 4\n")


def jobs_learnt(state):
    """To the nearest hundred, since a model does not count the few jobs that never ran."""
    return round(state.models().load().jobs, -2)


@pytest.mark.parametrize(
    "line",
    [
        "evaluate both",
        "cluster both",
        "digest both",
        "replay both",
        "tune both",
        "report both",
        "export both out.csv",
    ],
)
def test_a_file_of_two_clusters_needs_a_name_that_it_holds(run, line):
    assert run(line).err == f"walltime: both holds several clusters: {BOTH}\n"
    assert f"no cluster 'nort', only {BOTH}" in run(f"{line} --cluster-name nort").err


@pytest.mark.parametrize(
    "line", ["train", "evaluate", "replay", "tune", "report", "export out.csv", "nightly both"]
)
def test_a_store_of_two_clusters_needs_a_name_that_it_holds(run, line):
    run("ingest both")
    assert run(line).err == f"walltime: the store holds several clusters: {BOTH}\n"
    assert f"no cluster 'nort', only {BOTH}" in run(f"{line} --cluster-name nort").err
    assert not list(State().folder.rglob("*nort*"))


@pytest.mark.parametrize("source", ["both", ""], ids=["file", "store"])
def test_the_option_outranks_the_variable_which_outranks_the_configuration(run, source):
    def exported(line, variable=""):
        assert run(line, variable).status == 0
        return pd.read_csv("out.csv")

    run("ingest both")
    south = exported("export south out.csv")
    configure('cluster = "north"')
    command = f"export {source} out.csv"
    assert exported(command).equals(exported("export north out.csv"))
    assert exported(command, "south").equals(south)
    assert exported(f"{command} --cluster-name south", "north").equals(south)
    assert exported(f"--cluster-name south {command}", "north").equals(south)


def test_a_file_of_one_cluster_is_checked_against_the_option_but_not_the_configuration(run):
    configure('cluster = "north"')
    assert run("export south out.csv").status == 0
    assert "only 'south' (200 jobs)" in run("export south out.csv --cluster-name north").err


def test_a_name_given_in_place_of_a_cluster_file_points_to_the_right_option(run):
    assert "use --cluster-name" in run("replay both --cluster west").err


def test_every_command_that_reads_jobs_or_models_takes_the_option():
    lacking = {
        name
        for name, command in get_command(app).commands.items()
        if not any("--cluster-name" in option.opts for option in command.params)
    }
    assert lacking == {"setup", "demo", "off", "resume"}


def test_the_only_cluster_with_a_model_gives_advice_unasked_and_says_so(run):
    run("ingest both")
    assert "jobs of cluster 'south'" in run("train --cluster-name south").out
    state = State().for_advice()
    assert (state.store().count(), jobs_learnt(state)) == (200, 200)
    assert "for cluster 'south'; --cluster-name" in state.cluster_caveat()
    assert json.loads(run("models --json").out)["current"] == 1
    untrained = State().for_advice("north")
    assert untrained.promoted_at is None
    assert "`walltime train --cluster-name north`" in untrained.without_model()


def test_suggest_takes_the_cluster_from_the_option_the_job_or_the_only_model(run):
    run("ingest both")
    run("train --cluster-name south")
    assert "advice is for cluster 'south'" in run("suggest --wrap=true").err
    assert run("suggest -M west --wrap=true").status == 0
    assert run("suggest -M south --wrap=true").status == 0
    assert "no model of cluster 'north'" in run("suggest --wrap=true --cluster-name north").err


def test_each_cluster_has_its_own_models_and_a_job_may_name_one(run):
    run("ingest both")
    run("train --cluster-name south")
    run("train --cluster-name north")
    for name, expected in JOBS.items():
        state = State().for_advice(name)
        assert (state.store().count(), jobs_learnt(state)) == (expected, expected)
        assert state.cluster_caveat(name) == ""
    with pytest.raises(WalltimeError, match="several clusters"):
        State().for_advice()


def test_a_job_for_a_cluster_that_is_not_stored_is_advised_with_a_caveat(run):
    run("ingest north")
    run("train")
    state = State().for_advice("west")
    assert jobs_learnt(state) == 300
    assert "of cluster 'north', not of 'west'" in state.cluster_caveat("west")


def test_a_store_that_names_no_cluster_answers_for_any_and_keeps_its_model_once_named(run):
    State().store().add(synthetic_jobs(100, days=20).assign(cluster=None))
    run("train --cluster-name west")
    state = State().for_advice("east")
    assert (jobs_learnt(state), state.cluster_caveat("east")) == (100, "")
    run("ingest north")
    assert jobs_learnt(State()) == 100


def test_a_model_does_not_follow_the_configuration_to_another_cluster(run):
    run("ingest north")
    run("train")
    run("ingest south")
    configure('cluster = "south"')
    assert State().promoted_at is None


@pytest.mark.parametrize("is_released_layout", [False, True])
def test_a_second_cluster_leaves_the_local_ones_model_and_metrics_alone(
    run, slurm_runs, is_released_layout
):
    slurm_runs("north")
    run("nightly north --no-report")
    service = State()
    if is_released_layout:
        (service.folder / "models" / "cluster").unlink()
    store = service.store()
    promoted_at = service.promoted_at
    metrics = (service.folder / "walltime-nightly.prom").read_text()

    assert run("nightly both --no-report --cluster-name south").status == 0
    assert run("train --cluster-name south").status == 0

    assert (service.promoted_at, jobs_learnt(service), store.count()) == (promoted_at, 300, 300)
    assert (service.folder / "walltime-nightly.prom").read_text() == metrics
    souths_metrics = (service.folder / "walltime-nightly-south.prom").read_text()
    assert 'walltime_nightly_success{cluster="south"} 1.0' in souths_metrics
    assert "jobs of cluster 'north'" in run("train").out


def test_a_night_that_brings_in_the_local_cluster_trains_for_it(run, slurm_runs):
    slurm_runs("north")
    run("ingest south")
    run("train")
    assert run("nightly north --no-report").status == 0
    assert jobs_learnt(State()) == 300
    assert jobs_learnt(State().for_advice("south")) == 200


def test_the_running_slurm_and_its_decisions_are_not_taken_for_another_clusters(run, slurm_runs):
    slurm_runs("north")
    run("ingest both")
    assert "controller of 'south'" in run("explain 17 --cluster-name south").err
    assert f"no cluster 'nort', only {BOTH}" in run("status --cluster-name nort").err
    assert "controller of 'south'" in run("status --cluster-name south").err
    assert "Nothing is recorded yet" in run("status --cluster-name north").out
    state = State()
    state.picked_cluster = "south"
    assert cluster_of(None, None, None, state).live is None


@pytest.mark.slurm
def test_live_ingest_lists_accountings_clusters_for_a_mistyped_name(run, slurm, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm.etc / "slurm.conf"))
    refused = run("ingest --days 1 --cluster-name sandbx")
    assert "accounting has no cluster 'sandbx', only 'sandbox'" in refused.err
    assert run("ingest --days 1 --cluster-name sandbox").status == 0


def test_a_clusters_name_cannot_lead_out_of_the_state_folder(run):
    run("ingest north")
    run("train")
    state = State()
    for state.picked_cluster in ("..", "../../x", "/x"):
        assert state.cluster_folder.resolve().parent == state.folder / "clusters"
