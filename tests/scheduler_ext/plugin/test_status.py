"""`walltime status` on real Slurm, as a site goes up through the stages."""

import json

from tests.scheduler_ext.plugin.installation import QUICK
from tests.slurm.cluster import wait_until

AUTO = "--comment=walltime=auto"
REFUSE_SLOW = 'if job_rec.name == "slow" then return slurm.ESLURM_ACCESS_DENIED end'


def status(plugin):
    return json.loads(plugin.walltime("status", "--json").stdout)


def test_it_tells_what_each_stage_did(plugin):
    slurm = plugin.slurm
    blocker = slurm.occupy("-n32", "--comment=walltime=off")
    waiting = slurm.sbatch(*QUICK)
    slurm.sbatch(*QUICK)
    plugin.settle()
    plugin.walltime("jobs", waiting, "--user", "sbxalice")
    record = status(plugin)
    assert (record["stage"], record["attention"], record["model"]["number"]) == ("shadow", [], 1)
    assert (record["shadow"]["advice"], record["advice"]["shown"]) == (1, 0)
    assert record["boosts"]["would_apply"] >= 2
    assert record["boosts"]["applied"] == 0
    assert record["starts_given"]["still_open"] == 1
    assert record["starts_not_given"]["still_open"] >= 2
    assert "bf_continue" in [lack["name"] for lack in record["later_stages"][1]["missing"]]
    slurm.run("scancel", blocker)

    plugin.configure("advise")
    said = plugin.submit(*QUICK, "--wrap=true")[1]
    advised = said.partition("#SBATCH ")[2].split()[0]
    follower = slurm.sbatch("-Jquick", advised)
    slurm.wait_for_accounting(follower)
    slurm.run("sbatch", "--test-only", *QUICK, AUTO, "--wrap=true", user="sbxalice")
    wait_until(lambda: status(plugin)["auto"]["limits_set"] == 0)  # once a poll finds no such job
    automatic = slurm.occupy(*QUICK, AUTO, user="sbxalice")
    (first_limit,) = plugin.limits(automatic)
    # With polls so far apart, the job would reach its limit before the next but one.
    poll_s = (1.5 * 60 * int(first_limit.removesuffix(":00")) - 150) / 2
    plugin.configure("advise", service={"poll_seconds": poll_s}, cluster="sandbox", wait=False)
    wait_until(lambda: status(plugin)["raised_when_near"]["applied"], seconds=60)
    plugin.stop()
    plugin.walltime("ingest", "--recent")
    record = status(plugin)
    advice = record["advice"]
    assert (advice["shown"], advice["followed"], advice["endings"]["completed"]) == (1, 1, 1)
    assert 6600 < advice["given_back_s"] < 7200
    assert (record["auto"]["limits_set"], record["auto"]["endings"]["not_yet"]) == (1, 1)
    assert (record["raised_when_near"]["applied"], record["whole_requests"]["applied"]) == (1, 1)
    assert record["starts_given"]["in_time"] + record["starts_given"]["late"] == 1
    assert record["attention"][0]["name"] == "service"
    slurm.run("scancel", automatic)

    plugin.configure("advise")
    plugin.start()
    plugin.settle()
    with plugin.site_rule(REFUSE_SLOW):
        slurm.occupy("-n32")
        plugin.configure("order")
        slurm.sbatch("-Jslow", "-t120")
        boosted = slurm.sbatch(*QUICK)
        wait_until(lambda: plugin.boost(boosted))
        plugin.settle()
        record = status(plugin)
    assert [change["stage"] for change in record["stage_changes"]] == ["shadow", "advise", "order"]
    (refused,) = record["boosts"]["refused"]
    assert (record["boosts"]["applied"], refused["jobs"]) == (1, 1)
    assert "slurm_job_modify" in refused["reason"]
    assert "refusals" in [concern["name"] for concern in record["attention"]]
    assert "Applied to 1 job, refused for 1." in plugin.walltime("status").stdout


def test_it_counts_soft_limits_that_were_set_and_withheld(full):
    before = status(full)["soft_limits"]["applied"]
    single = full.slurm.sbatch(*QUICK)
    full.slurm.sbatch(*QUICK, "--array=1-3")
    wait_until(lambda: full.time_min(single) != {0})
    full.settle()
    soft_limits = status(full)["soft_limits"]
    assert soft_limits["applied"] == before + 1
    assert {"reason": "the job is an array or heterogeneous", "jobs": 1} in soft_limits["withheld"]
