"""On real Slurm, no job has a TimeMin without a time limit, since that would hang slurmctld.

Slurm gives a TimeMin of its own to a job that has a deadline and no --time. It needs that TimeMin
wherever it goes on to fill in a limit that passes the deadline, or it would cancel the job.
"""

from contextlib import ExitStack, contextmanager

import pytest

from tests.slurm.cluster import wait_until

DEADLINE = "--deadline=now+1day"
ADD_CAPPED = "add qos capped MaxWall=2-0", "delete qos capped"
# Each is a command of sacctmgr's, and the one that undoes it.
DENY = "modify qos normal set Flags=DenyOnLimit", "modify qos normal set Flags-=DenyOnLimit"
INHERIT = "modify user sbxalice set QOS="
ONLY_CAPPED = "modify user sbxalice set QOS=capped", INHERIT
MAY_USE_CAPPED = "modify user sbxalice set QOS+=capped", INHERIT
MAY_USE_FREE = "modify user sbxalice set QOS+=free", INHERIT


def setting(owner, name, value="2880"):
    return f"modify {owner} set {name}={value}", f"modify {owner} set {name}=-1"


def max_wall_in(partition):
    association = f"user sbxalice account=lab partition={partition}"
    return f"add {association} MaxWall=2-0", f"delete {association}"


# The site's settings, the job's options, and whether Slurm then fills in a limit.
SITES = {
    "no limits": ([], [], False),
    "a QOS's MaxWall": ([setting("qos normal", "MaxWall")], [], True),
    "a QOS's GrpWall": ([setting("qos normal", "GrpWall")], [], True),
    "a user's MaxWall": ([setting("user sbxalice", "MaxWall")], [], True),
    "another user's": ([setting("user sbxbob", "MaxWall")], [], False),
    "the GrpWall of an account above": ([setting("account root", "GrpWall")], [], True),
    "a user's MaxWall in this partition": ([max_wall_in("open")], [], True),
    "that in another": ([max_wall_in("main")], [], False),
    "a user's only QOS": ([ADD_CAPPED, ONLY_CAPPED], [], True),
    "a QOS that the job names": ([ADD_CAPPED, MAY_USE_CAPPED], ["--qos=Capped"], True),
    "one that it does not": ([ADD_CAPPED, MAY_USE_CAPPED], [], False),
    "the default QOS's, where the job names another": (
        [("add qos free", "delete qos free"), MAY_USE_FREE, setting("qos normal", "MaxWall")],
        ["--qos=free"],
        False,
    ),
    "CPU minutes": ([setting("qos normal", "GrpTRESRunMins=cpu")], [], False),
    "those with DenyOnLimit": ([setting("account lab", "MaxTRESMins=cpu"), DENY], [], True),
    "minutes of an unused TRES": ([setting("qos normal", "MaxTRESMins=energy"), DENY], [], False),
}  # fmt: skip


@contextmanager
def accounting(plugin, *changes):
    with ExitStack() as undoing:
        for do, undo in changes:
            undoing.enter_context(plugin.slurm.changed(f"sacctmgr -i {do}", f"sacctmgr -i {undo}"))
        undoing.callback(plugin.slurm.clear_queue)
        yield


def assert_guarded(plugin, is_filled_in, *options):
    held = plugin.slurm.sbatch("--hold", DEADLINE, *options)
    has_limit = plugin.limits(held) != {"UNLIMITED"}
    assert (has_limit, plugin.time_min(held)) == (is_filled_in, {int(is_filled_in)})
    plugin.slurm.wait(plugin.slurm.sbatch(DEADLINE, *options), "COMPLETED", 30)


@pytest.mark.parametrize(("changes", "options", "is_filled_in"), SITES.values(), ids=SITES)
def test_slurm_gives_its_own_time_min_only_beside_a_limit(soft, changes, options, is_filled_in):
    with accounting(soft, *changes):
        soft.configure("shadow")
        assert_guarded(soft, is_filled_in, "-popen", *options)


@pytest.mark.parametrize("site", ["no limits", "a QOS's MaxWall"])
def test_that_holds_while_the_service_is_stopped(soft, site):
    changes, _, is_filled_in = SITES[site]
    with accounting(soft, *changes):
        soft.settle()
        soft.stop()
        assert_guarded(soft, is_filled_in, "-popen")


def test_a_max_wall_that_is_not_enforced_fills_in_nothing(soft):
    unenforced = soft.slurm_conf(*soft.slurm.extra[1:], "AccountingStorageEnforce=associations")
    with unenforced, accounting(soft, setting("qos normal", "MaxWall")):
        soft.settle()
        assert_guarded(soft, False, "-popen")


def test_the_max_wall_of_a_partitions_qos_does(soft):
    capped = "PartitionName=capped Nodes=ALL QOS=capped Default=YES"
    with accounting(soft, ADD_CAPPED), soft.slurm_conf(*soft.slurm.extra[1:], capped):
        soft.settle()
        assert_guarded(soft, True, "-pcapped")
        assert_guarded(soft, True)
        assert_guarded(soft, False, "-popen")


def test_the_default_partitions_default_time_is_not_counted_on_in_a_reservation(soft):
    reserve = "scontrol create reservation Reservation=r Users=sbxalice PartitionName=open"
    reserve += " Nodes=n1 StartTime=now Duration=UNLIMITED Flags=IGNORE_JOBS"
    with soft.slurm.changed(reserve, "scontrol delete Reservation=r"), accounting(soft):
        assert_guarded(soft, False, "--reservation=r")


def test_nor_where_slurm_sends_the_job_to_an_alternate_partition(soft):
    closed = "PartitionName=closed Nodes=ALL DefaultTime=10 State=INACTIVE Alternate=open"
    with soft.slurm_conf(*soft.slurm.extra[1:], closed), accounting(soft):
        soft.settle()
        assert_guarded(soft, False, "-pclosed")


def test_an_owners_time_min_stays_only_where_each_partition_has_a_default_time(soft):
    soft.configure("shadow")
    ways = "-pmain", "-popen,main"
    job_ids = [soft.slurm.sbatch("--hold", "--time-min=5", way) for way in ways]
    assert [soft.time_min(job_id) for job_id in job_ids] == [{5}, {0}]


@pytest.mark.parametrize("stage", ["shadow", "soft"])
@pytest.mark.parametrize("max_wall", ["2-0", "3-0"], ids=["below MaxTime", "at MaxTime"])
def test_a_time_min_comes_off_once_slurm_has_taken_the_limit_away(soft, stage, max_wall):
    held = "--hold", "-pshort", DEADLINE
    with soft.slurm_conf(*soft.slurm.extra[1:], "PartitionName=short Nodes=ALL MaxTime=3-0"):
        do, undo = setting("qos normal", "MaxWall", max_wall)
        with soft.slurm.changed(f"sacctmgr -i {do}", f"sacctmgr -i {undo}"):
            soft.configure(stage)
            filled_in = soft.slurm.sbatch(*held)
            soft.slurm.wait_for_accounting(filled_in, "PENDING")
            soft.settle()
            assert soft.time_min(filled_in) == {1}
        own = soft.slurm.sbatch(*held, "-t3-0", "--time-min=5")
        wait_until(lambda: soft.time_min(filled_in) == {0}, 30)
        # squeue shows both jobs with the partition's MaxTime.
        assert soft.limits(filled_in) == soft.limits(own) == {"3-00:00:00"}
        soft.settle()
        assert soft.time_min(own) == {5}
        soft.slurm.clear_queue()
