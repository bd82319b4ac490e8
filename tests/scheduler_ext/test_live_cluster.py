"""The running cluster, as `--cluster live` reads it."""

import re

import pytest

from ingest import WalltimeError
from policies.replay.associations import USE_PARENT
from policies.replay.cluster import Limit
from scheduler_ext.live_cluster import read_cluster, reading, soft_limits_of
from scheduler_ext.slurm.accounting import Accounting, Association
from tests.policies.logs import fair_share_factors, starts, table
from tests.slurm.cluster import wait_until

QOS_NAMES = "high,capped,over"
# Below the root are science and arts, and below science are optics and lasers.
TREE = (
    f"add qos {QOS_NAMES}",
    f"add account science,arts Cluster=sandbox QOS=normal,{QOS_NAMES}",
    "add account optics,lasers Cluster=sandbox Parent=science",
    "add user sbxalice,sbxbob Account=optics,lasers,arts Cluster=sandbox",
)


@pytest.fixture
def sacctmgr(slurm):
    """Makes changes to TREE, which all go when the test ends."""

    def change(*commands):
        for command in commands:
            slurm.run("sacctmgr", "--immediate", *command.split())

    change(*TREE)
    yield change
    slurm.tidy()
    # slurmdbd refuses for as long as it believes that one of their jobs runs.
    wait_until(lambda: not slurm.run("sacct", "-anX", "-sR,PD", "-Aoptics,lasers,arts").stdout)
    slurm.run("sacctmgr", "--immediate", "delete", "user", "sbxdormant,sbxbarred", check=False)
    change(
        "delete user where Account=optics,lasers,arts",
        "delete account optics,lasers",
        "delete account science,arts",
        f"delete qos {QOS_NAMES}",
    )


def test_the_running_cluster_is_read_as_it_is_configured(slurm):
    slurm.configure("SchedulerParameters=bf_interval=7,bf_window=99", "PriorityWeightJobSize=5")
    cluster = read_cluster()
    assert [(one.count, one.cpus, one.memory_mb) for one in cluster.nodes] == [(2, 16, 16_000)]
    assert set(cluster.partitions) == {"main", "open"}
    assert cluster.partitions["open"].max_time_minutes is None
    assert (cluster.backfill.bf_interval, cluster.backfill.bf_window) == (7, 99)
    priority = cluster.priority
    assert (priority.weight_fairshare, priority.weight_job_size) == (10_000, 5)
    assert (priority.max_age_h, priority.calc_period_s, priority.shares["lab"]) == (168, 300, 1)
    assert cluster.soft_limits == soft_limits_of(slurm.version)
    assert (cluster.limits, cluster.ignored) == ((), ())


def test_soft_limits_follow_the_version():
    versions = (23, 2, 8), (23, 11, 0), (25, 5, 3), (25, 5, 4)
    assert [*map(soft_limits_of, versions)] == ["off", "waiting", "waiting", "running"]


def test_backfills_depths_are_read(slurm):
    depths = {"bf_max_job_user": 3, "bf_max_job_start": 4, "bf_max_job_array_resv": 5}
    options = ",".join(f"{name}={depth}" for name, depth in depths.items())
    slurm.configure(f"SchedulerParameters={options},bf_max_job_user_part=2")
    assert read_cluster().backfill.model_dump(include=set(depths)) == depths


def test_a_qos_has_the_points_that_sprio_shows(slurm, sacctmgr):
    sacctmgr("modify qos high set Priority=40", "modify qos capped set Priority=10")
    slurm.configure("PriorityWeightQOS=2000")
    slurm.occupy("-n32")
    cluster = read_cluster()
    for qos, points in (("normal", 0), ("capped", 500), ("high", 2000)):
        job_id = slurm.sbatch("-Aarts", f"-q{qos}")
        shown = slurm.run("sprio", "-h", f"-j{job_id}", "-o%Q").stdout
        assert cluster.qos[qos].priority == int(shown) == points


def test_limits_are_read_with_their_units_and_only_where_enforced(slurm, sacctmgr):
    sacctmgr(
        "modify qos high set GrpJobs=9 GrpTRES=cpu=2048,mem=1536G MaxWall=1-2",
        "modify qos capped set MaxTRESPerUser=node=1 MaxJobsPerAccount=4",
        "modify account science set GrpTRES=mem=1500M",
        "modify account arts set MaxWall=90",
    )
    others = ("capped", "normal", "over")
    expected = {
        Limit(qos=["high"], jobs=9, cpus=2048, memory_mb=1536 * 1024, max_wall_minutes=26 * 60),
        Limit(qos=["capped"], per="user", cpus=16, memory_mb=16_000),
        Limit(qos=["capped"], per="account", jobs=4),
        Limit(qos=others, accounts=["lasers", "optics", "science"], memory_mb=1500),
        Limit(qos=others, accounts=["arts"], per="association", max_wall_minutes=90),
    }
    slurm.configure("AccountingStorageEnforce=safe")
    assert set(read_cluster().limits) == expected
    slurm.configure("AccountingStorageEnforce=associations,qos")
    assert read_cluster().limits == ()


def test_a_limit_on_nodes_stays_one_where_jobs_take_whole_nodes(slurm, sacctmgr):
    sacctmgr("modify qos capped set MaxTRESPerUser=node=1")
    slurm.configure("PartitionName=whole Nodes=ALL OverSubscribe=EXCLUSIVE QOS=capped")
    assert Limit(partitions=["whole"], per="user", nodes=1) in read_cluster().limits


def test_another_clusters_associations_are_left_out(slurm, sacctmgr):
    before = read_cluster()
    with slurm.changed("sacctmgr -i add cluster other", "sacctmgr -i delete cluster other"):
        sacctmgr("add account arts Cluster=other GrpJobs=1 Fairshare=7")
        assert read_cluster() == before


# Changes by sacctmgr, and then jobs of one CPU: how many, user, account, QOS and partition.
CASES = {
    "an account's limit counts the accounts below it": (
        ["modify account science set GrpTRES=cpu=3", "modify account arts set MaxJobs=1"],
        [
            "2 sbxalice optics normal main",
            "2 sbxbob lasers normal main",
            "2 sbxalice arts normal main",
            "2 sbxbob arts normal main",
        ],
    ),
    "a partition's QOS goes before a job's, unless that has OverPartQOS": (
        [
            "modify qos capped set MaxJobsPerUser=2",
            "modify qos high set MaxJobsPerUser=1",
            "modify qos over set MaxJobsPerUser=3 Flags=OverPartQOS",
        ],
        ["3 sbxalice arts high small", "4 sbxbob arts over small", "2 sbxbob arts high main"],
    ),
    "a QOS goes before an association": (
        [
            "modify account arts set MaxJobs=1",
            "modify account science set GrpJobs=1",
            "modify qos high set MaxJobsPerAccount=3",
            "modify qos capped set GrpJobs=2",
        ],
        ["4 sbxalice arts high main", "2 sbxbob arts normal main", "3 sbxbob optics normal small"],
    ),
    "a user has an association for one partition": (
        [
            "modify user sbxalice where Account=arts set MaxJobs=1",
            "add user sbxalice Account=arts Cluster=sandbox Partition=open MaxJobs=2",
        ],
        ["3 sbxalice arts normal open", "2 sbxalice arts normal main"],
    ),
}


@pytest.mark.parametrize(("changes", "submissions"), CASES.values(), ids=CASES)
def test_the_replay_holds_back_the_jobs_that_slurm_does(slurm, sacctmgr, changes, submissions):
    sacctmgr(*changes)
    slurm.configure("PartitionName=small Nodes=ALL QOS=capped", "PriorityWeightFairshare=0")
    owners = []
    for count, *owner in map(str.split, submissions):
        owners += [owner] * int(count)
    for user, account, qos, partition in owners:
        slurm.sbatch(f"-A{account}", f"-q{qos}", f"-p{partition}", command="sleep 900", user=user)

    def settled():
        jobs = slurm.run("squeue", "-h", "--sort=i", "-o%T %r").stdout.splitlines()
        is_held = [job.startswith(("PENDING QOS", "PENDING Assoc", "PENDING Max")) for job in jobs]
        is_running = [job.startswith("RUNNING") for job in jobs]
        return sum(is_held) + sum(is_running) == len(owners) and is_held

    is_held = wait_until(settled, seconds=15)
    columns = dict(
        zip(("user", "account", "qos", "partition"), zip(*owners, strict=True), strict=True)
    )
    jobs = table(*[(0, 900, 3600, 1)] * len(owners), **columns)
    assert any(is_held)
    assert [start > 0 for start in starts(jobs, read_cluster())] == is_held


def test_the_account_tree_gives_the_fair_share_that_sshare_shows(slurm, sacctmgr):
    sacctmgr(
        "modify account science set Fairshare=5",
        "modify account lasers set Fairshare=parent",
        "modify user sbxalice where Account=arts set Fairshare=parent",
        "modify user sbxbob where Account=lasers set Fairshare=4",
        "add user sbxdormant Account=optics Cluster=sandbox Fairshare=3",
        "add user sbxbarred Account=optics Cluster=sandbox Fairshare=0",
    )
    slurm.configure("PriorityDecayHalfLife=0", "PriorityUsageResetPeriod=YEARLY")
    job_ids = [
        slurm.sbatch(f"-A{account}", f"-n{cpus}", command="sleep 3", user=user)
        for user, account, cpus in (
            ("sbxalice", "optics", 7),
            ("sbxbob", "optics", 1),
            ("sbxalice", "lasers", 3),
            ("sbxbob", "lasers", 5),
            ("sbxalice", "arts", 11),
            ("sbxbob", "arts", 2),
        )
    ]
    for job_id in job_ids:
        slurm.wait(job_id, "COMPLETED")
    slurm.sandbox("restart")  # Slurm works out fair share as it starts, and then only in minutes

    listing = slurm.run("sshare", "-anP", "-oAccount,User,RawUsage,FairShare").stdout
    rows = [line.strip().split("|") for line in listing.splitlines()]
    usage = {(account, user): int(used) for account, user, used, _ in rows if user}
    shown = {(account, user): float(factor) for account, user, _, factor in rows if user}
    priority = read_cluster().priority
    assert priority.parents == {"optics": "science", "lasers": "science"}
    assert priority.users["arts"] == {"sbxalice": USE_PARENT, "sbxbob": 1}
    assert len(set(shown.values())) >= 7
    assert fair_share_factors(priority, usage) == pytest.approx(shown, abs=1e-5)


def test_settings_that_are_not_modelled_are_named(slurm, sacctmgr):
    sacctmgr(
        "modify qos high,over set GrpTRESRunMins=cpu=1000",
        "modify qos capped set UsageFactor=2 MaxTRESPerUser=billing=5 Flags=NoReserve",
        "modify account arts set GrpTRESMins=cpu=1000",
        "add user sbxalice Account=arts Cluster=sandbox Partition=open",
    )
    slurm.configure(
        "PreemptType=preempt/qos",
        "PreemptMode=REQUEUE",
        "PriorityWeightTRES=CPU=1000",
        "PriorityFlags=NO_FAIR_TREE,SMALL_RELATIVE_TO_TIME",
        "OverTimeLimit=5",
        "SchedulerParameters=bf_max_job_part=9,bf_min_age_reserve=0,default_queue_depth=100,defer",
        "PartitionName=billed Nodes=ALL TRESBillingWeights=CPU=2 ExclusiveUser=YES",
    )
    exclusive = "Exclusive" if slurm.version >= (26, 5) else "ExclusiveUser"
    assert set(read_cluster().ignored) == {
        "PreemptType=preempt/qos",
        "PriorityWeightTRES",
        "PriorityFlags=NO_FAIR_TREE",
        "OverTimeLimit",
        "bf_max_job_part",
        "defer",
        "TRESBillingWeights of 1 partition",
        f"{exclusive} of 1 partition",
        "GrpTRESRunMins of 2 QOSes",
        "UsageFactor of 1 QOS",
        "MaxTRESPerUser=billing of 1 QOS",
        "Flags=NoReserve of 1 QOS",
        "GrpTRESMins of 1 association",
        "Fairshare by partition of 1 association",
    }


def test_a_site_without_slurmdbd_is_read(slurm):
    if slurm.version < (23, 11):
        pytest.skip("before 23.11, `scontrol reconfigure` keeps the accounting plugin")
    file = slurm.etc / "slurm.conf"
    original = file.read_text()
    without = re.sub(r"(?m)^AccountingStor.*$", "", original)
    file.write_text(without.replace("priority/multifactor", "priority/basic"))
    try:
        slurm.run("scontrol", "reconfigure")
        cluster = read_cluster()
    finally:
        file.write_text(original)
        slurm.sandbox("restart")
    assert (cluster.cpus, cluster.priority.weight_fairshare) == (32, 0)
    assert (cluster.qos, cluster.limits, cluster.ignored) == ({}, (), ())


def test_associations_that_cannot_be_read_are_named(slurm, monkeypatch):
    def fail(cluster):
        raise WalltimeError("sacctmgr failed")

    monkeypatch.setattr(reading, "read_accounting", fail)
    assert read_cluster().ignored == ("QOSes and associations (sacctmgr failed)",)
    only_ours = Accounting(associations=(Association("lab", "sbxalice"),))
    monkeypatch.setattr(reading, "read_accounting", lambda cluster: only_ours)
    assert read_cluster().ignored == ("associations that PrivateData hides",)
