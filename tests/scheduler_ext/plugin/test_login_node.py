"""`walltime suggest` where there is no model to read: what it answers, and what it says if not."""

import json

import pytest

from tests.scheduler_ext.plugin.installation import UNDER_TEN_MINUTES
from tests.scheduler_ext.plugin.plain_user import run_as_user

SCRIPT = "#!/bin/sh\n#SBATCH -J quick -t 2:00:00\n"


def suggest(slurm, *words, script=SCRIPT, **options):
    """Run the command as a plain user, in a folder that holds the script as job.sh."""
    (slurm.work / "job.sh").write_text(script, newline="")
    done = run_as_user(slurm, ["suggest", *words], ["suggest", "--time=never"], **options)
    assert "walltime ingest" not in done.stderr
    return done


def test_a_cluster_without_the_hook_points_to_a_model_of_ones_own(slurm):
    done = suggest(slurm, "job.sh")
    assert done.returncode == 1
    assert "does not have walltime's hook" in done.stderr
    assert "`walltime nightly` learns a model from your own jobs" in done.stderr


def test_an_unreadable_state_folder_is_named(slurm, trained):
    assert f"you may not read {trained}" in suggest(slurm, "job.sh", "--state", trained).stderr


@pytest.mark.parametrize(
    ("option", "wrong", "look_up"),
    [
        ("--partition=mian", "invalid partition specified: mian", "sinfo --summarize"),
        ("--account=lba", "Invalid account", "sacctmgr show associations user=sbxalice"),
        ("--qos=hihg", "Invalid qos", "sacctmgr show associations user=sbxalice"),
        ("--reservation=none", "reservation is invalid", "scontrol show reservations"),
        ("--cluster=north", "north", "sacctmgr show clusters"),
    ],
)
def test_a_mistyped_name_is_answered_with_where_to_look_it_up(plugin, option, wrong, look_up):
    said = suggest(plugin.slurm, option, "job.sh").stderr
    assert wrong in said
    assert look_up in said
    assert "nightly" not in said


@pytest.mark.parametrize(
    ("words", "script", "remark"),
    [
        ("job.sh", SCRIPT, ""),
        ("-HQ --comm mine job.sh --help -- --json", SCRIPT, ""),
        ("job.sh -t 8 -c config.yaml", SCRIPT, "options for sbatch go before job.sh"),
        ("job.sh", "#!/bin/sh\n#PBS -N quick -l walltime=2:00:00\n", ""),
        ("job.sh", SCRIPT + "#SBATCH --quiet --cluster=sandbox\n", ""),
        ("job.sh", SCRIPT + "#SBATCH --array=[1-10]%2\n", ""),
        ("job.sh", SCRIPT + "#SBATCH hetjob\n#SBATCH -n2\n", ""),
        ("job.sh", SCRIPT + "#SBATCH --container-image=/img.sqsh\n", "unrecognized option"),
        ("--container-image img.sqsh job.sh", SCRIPT, "unrecognized option"),
        ("job.sh", "\ufeff" + SCRIPT.replace("\n", "\r\n"), "sbatch will refuse job.sh"),
        ("-", SCRIPT, ""),
    ],
)
def test_the_service_advises_every_script_whose_meaning_is_plain(plugin, words, script, remark):
    done = suggest(plugin.slurm, *words.split(), script=script, input=script)
    assert done.stdout.startswith(UNDER_TEN_MINUTES), done.stderr
    assert "the 2 h that it asks for" in done.stdout
    assert remark in done.stderr
    assert bool(done.stderr) == bool(remark)
    assert plugin.slurm.run("squeue", "-h").stdout == ""


def test_the_service_answers_despite_an_unreadable_state_folder(plugin, trained):
    done = suggest(plugin.slurm, "job.sh", "--state", trained, "--json")
    assert json.loads(done.stdout)["requested_s"] == 7200


def test_a_stopped_service_is_for_the_administrator(plugin):
    plugin.stop()
    done = suggest(plugin.slurm, "job.sh")
    assert done.returncode == 1
    assert "service did not answer" in done.stderr
    assert "tell your administrator" in done.stderr


@pytest.mark.parametrize(
    ("complaint", "way_out"),
    [
        ("allocation failure: Unable to contact slurm controller", "scontrol ping"),
        ("sbatch: error: There is a problem talking to the database", "Slurm does not answer"),
        ("sbatch: fatal: Could not establish a configuration source", "walltime train"),
        ("sbatch: error: the site wants a --wckey", "Slurm would refuse this job"),
    ],
)  # fmt: skip
def test_a_failure_of_sbatch_is_passed_on(walltime, tmp_path, monkeypatch, complaint, way_out):
    (sbatch := tmp_path / "sbatch").write_text(f"#!/bin/sh\necho '{complaint}' >&2\nexit 1\n")
    sbatch.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    outcome = walltime("suggest", "-t5")
    assert outcome.status == 1
    assert complaint in outcome.err
    assert way_out in outcome.err
