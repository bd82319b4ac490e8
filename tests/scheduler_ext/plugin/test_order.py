"""The boost, and taking it back, on real Slurm."""

import json

import pytest

from scheduler_ext.hook.protocol import ask
from tests.scheduler_ext.plugin.installation import QUICK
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
    wait_until(lambda: plugin.time_min(quick) == {int(plugin.slurm.version >= (23, 11))})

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
    (obstacle := plugin.state.marks_file).unlink()
    obstacle.mkdir()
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
        failed = {name: c for name, c in plugin.doctor().items() if c["status"] == "fail"}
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


def priority(plugin, job_id):
    return int(plugin.slurm.field(job_id, "PriorityLong"))


def test_the_default_boost_is_in_the_sites_scale_and_stays_within_a_qos(plugin):
    slurm = plugin.slurm
    weights = "PriorityWeightFairshare=20000000", "PriorityWeightQOS=25000000"
    add = "sacctmgr -i add qos high Priority=10", "sacctmgr -i delete qos high"
    allow = [f"sacctmgr -i modify account lab set QOS{sign}=high" for sign in "+-"]
    with slurm.changed(*add), slurm.changed(*allow), plugin.slurm_conf(*weights):
        plugin.configure("order")
        _, slow, quick = race(plugin)
        high = slurm.sbatch("-Jslow", "-t120", "--qos=high")
        wait_until(lambda: plugin.boost(high))
        assert (
            1_000_000 < plugin.boost(quick) - plugin.boost(slow) < plugin.boost(quick) < 5_000_000
        )
        assert priority(plugin, high) > priority(plugin, quick)
        check = plugin.doctor()["priority"]
        assert (check["status"], "at most 4,998,999" in check["found"]) == ("ok", True)

        (plugin.state.folder / "policy.toml").write_text("max_boost = 500")
        plugin.configure("order", policy_file="policy.toml")
        assert 0 < plugin.boost(slow) < plugin.boost(quick) < 500
        assert "hardly change the order" in plugin.doctor()["priority"]["fix"]
        slurm.clear_queue()


def test_with_all_weights_at_zero_a_new_job_does_not_pass_an_older_twin(plugin):
    (plugin.state.folder / "policy.toml").write_text("ageing_h = 0.05")
    with plugin.slurm_conf("PriorityWeightAge=0", "PriorityWeightFairshare=0"):
        plugin.configure("order", policy_file="policy.toml")
        plugin.slurm.occupy("-n32")
        older = plugin.slurm.sbatch("-Jslow", "-t120")
        first = wait_until(lambda: plugin.boost(older))
        wait_until(lambda: plugin.boost(older) > first + 1000)
        newer = plugin.slurm.sbatch("-Jslow", "-t120")
        wait_until(lambda: plugin.boost(newer))
        story = json.loads(plugin.walltime("explain", newer, "--json").stdout)
        assert story["queue"][0]["boost"] < first + 1000


def test_a_job_that_an_accrue_limit_holds_back_gains_nothing_by_waiting(plugin):
    (plugin.state.folder / "policy.toml").write_text("ageing_h = 0.02")
    limit = "sacctmgr -i modify qos normal set MaxJobsAccruePerUser="
    with plugin.slurm.changed(f"{limit}1", f"{limit}-1"):
        plugin.configure("order", policy_file="policy.toml")
        plugin.slurm.occupy("-n32")
        accruing, held_back = (plugin.slurm.sbatch("-Jslow", "-t120") for _ in range(2))
        first = wait_until(lambda: plugin.boost(held_back))
        wait_until(lambda: plugin.boost(accruing) > first + 1000)
        assert plugin.boost(held_back) == first


def test_declining_or_being_excluded_costs_no_priority(plugin):
    (plugin.state.folder / "policy.toml").write_text("[exclude]\nusers = ['sbxbob']")
    plugin.configure("order", policy_file="policy.toml")
    plugin.slurm.occupy("-n32")
    twin = plugin.slurm.sbatch(*QUICK)
    declined = plugin.slurm.sbatch(*QUICK, "--comment=walltime=off")
    excluded = plugin.slurm.sbatch(*QUICK, user="sbxbob")
    boost = wait_until(lambda: plugin.boost(twin))
    wait_until(lambda: plugin.boost(declined) == plugin.boost(excluded) == boost, seconds=20)


def test_doctor_checks_bf_continue(plugin):
    assert plugin.doctor()["bf_continue"]["status"] == "warn"
    with plugin.slurm_conf("SchedulerParameters=bf_continue"):
        assert plugin.doctor()["bf_continue"]["status"] == "ok"
