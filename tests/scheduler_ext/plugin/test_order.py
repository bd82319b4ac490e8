"""The boost, and taking it back, on real Slurm."""

import json

import pytest

from scheduler_ext.hook.protocol import ask
from tests.slurm.cluster import wait_until


def race(plugin):
    """A long job and then a short one wait for the one CPU that will come free."""
    plugin.slurm.occupy("-n31")
    blocker = plugin.slurm.occupy()
    ids = [
        plugin.slurm.sbatch("-t120", f"-J{name}", command=f"echo {name} >>order{blocker}")
        for name in ("slow", "quick")
    ]
    for job_id in ids:
        plugin.boost(job_id)  # we set none until Slurm shows it
    plugin.settle()
    return blocker, *ids


@pytest.mark.parametrize(("stage", "first"), [("advise", "slow"), ("order", "quick")])
def test_the_boost_changes_which_job_starts_first(plugin, stage, first):
    plugin.configure(stages={"main": stage})
    blocker, slow, quick = race(plugin)
    assert (plugin.boost(quick) > plugin.boost(slow) > 0) == (stage == "order")
    assert plugin.time_min(quick) == {0}
    plugin.slurm.run("scancel", blocker)
    for job_id in (slow, quick):
        plugin.slurm.wait(job_id, "COMPLETED")
    assert (plugin.slurm.work / f"order{blocker}").read_text().split()[0] == first


def test_only_changed_values_are_sent_and_other_fields_are_left_alone(plugin):
    plugin.configure("order")
    _, slow, quick = race(plugin)
    plugin.slurm.run("scontrol", "update", f"JobId={slow}", "SiteFactor=77", "AdminComment=theirs")
    plugin.settle()
    sent = plugin.metric('job_updates_total{field="site_factor"}')
    plugin.settle()
    assert plugin.metric('job_updates_total{field="site_factor"}') == sent > 0
    assert (plugin.boost(slow), plugin.slurm.field(slow, "admin_comment")) == (77, "theirs")
    assert plugin.slurm.field(quick, "admin_comment") in ("", "(null)")
    story = json.loads(plugin.walltime("explain", quick, "--json").stdout)
    assert story["queue"][-1]["boost"] == plugin.boost(quick)


@pytest.mark.parametrize("way", ["shadow", "old model", "stop", "off", "kill, then off"])
def test_our_values_come_off_and_the_sites_stay(plugin, way):
    plugin.configure("soft")
    _, slow, quick = race(plugin)
    array = plugin.slurm.sbatch("-Jquick", "-t120", "--array=1-50")
    plugin.slurm.run("scontrol", "update", f"JobId={slow}", "SiteFactor=77")
    plugin.settle()
    plugin.slurm.run("scontrol", "hold", quick)
    wait_until(lambda: plugin.boost(array))
    assert plugin.time_min(array) == {int(plugin.slurm.version >= (24, 5, 5))}

    if way == "shadow":
        plugin.configure("shadow")
    elif way == "old model":
        plugin.configure("soft", model={"max_age_days": 1e-9})
    else:
        if way == "kill, then off":
            plugin.kill()
            plugin.state.config_file.write_text("not TOML")
        if way != "stop":
            assert ("Stopped the service" in plugin.walltime("off").stdout) == (way == "off")
        plugin.stop()
        plugin.configure()
    plugin.slurm.run("scontrol", "release", quick)
    assert [plugin.boost(job_id) for job_id in (slow, quick, array)] == [77, 0, 0]
    assert plugin.time_min(quick) == plugin.time_min(array) == {0}


def test_a_service_that_cannot_write_its_marks_withdraws_and_fails(plugin):
    plugin.configure("order")
    *_, quick = race(plugin)
    assert plugin.boost(quick) > 0
    (obstacle := plugin.state.folder / "marks.new").mkdir()
    try:
        later = plugin.slurm.sbatch("-Jquick", "-t120")
        assert plugin.process.wait(120) == 1
    finally:
        plugin.stop()
        obstacle.rmdir()
    assert plugin.boost(quick) == plugin.boost(later) == 0


def test_a_second_service_is_refused(plugin):
    plugin.configure()
    second = plugin.walltime("serve", check=False)
    assert (second.returncode, "is running on" in second.stderr) == (1, True)
    assert ask(str(plugin.state.socket), {"event": "status"}, 60).text == ""


def test_doctor_passes_a_sound_installation_and_names_each_fix(plugin):
    def faults():
        done = plugin.walltime("doctor", "--json", check=False)
        failed = {c["name"]: c for c in json.loads(done.stdout)["checks"] if c["status"] == "fail"}
        assert done.returncode == bool(failed)
        assert all(check["fix"] for check in failed.values())
        return set(failed)

    plugin.configure("order")
    assert faults() == set()
    plugin.stop()
    plugin.configure(stages={"mian": "order"}, model={"max_age_days": 1e-9})
    plugin.state.folder.chmod(0o755)
    try:
        assert faults() == {"model", "service", "partitions", "permissions", "round trip"}
    finally:
        plugin.state.folder.chmod(0o700)
