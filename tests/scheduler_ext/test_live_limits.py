"""How sacctmgr's listings become the replay's limits, without a Slurm."""

import itertools
import random

import pytest
from hypothesis import given

from ingest import WalltimeError
from policies import Cluster
from policies.replay.cluster import Limit, NodeGroup, Priority
from scheduler_ext.live_cluster.limits import running_limits
from scheduler_ext.live_cluster.shares import with_account_tree
from scheduler_ext.slurm import accounting
from scheduler_ext.slurm.accounting import Accounting, Association, QosRecord, read_accounting
from tests.policies.logs import seeds

NORMAL = (QosRecord("normal"),)
PARENTS = {"root": "", "science": "root", "optics": "science", "arts": "root", "law": "root"}
USERS = ("ann", "bob")
PARTITIONS = ("short", "long", "gpu")
HOLDERS = {
    "GrpJobs": "all",
    "GrpTRES": "all",
    "MaxJobsPerUser": "user",
    "MaxJobsPerAccount": "account",
    "MaxTRESPerUser": "user",
}
# For each limit of an association, those of a QOS that go before it.
OVERRIDDEN_BY = {
    "GrpJobs": ["GrpJobs"],
    "GrpTRES": ["GrpTRES"],
    "MaxJobs": ["MaxJobsPerUser", "MaxJobsPerAccount"],
}


def random_site(seed):
    """Amounts are few, so that many limits are equal, and are merged."""
    draw = random.Random(seed)

    def settings(*names):
        return {
            name: f"cpu={draw.randint(1, 3)}" if "TRES" in name else str(draw.randint(1, 3))
            for name in names
            if draw.random() < 0.3
        }

    qos = [
        QosRecord(name, 0, frozenset(draw.choice([[], ["OverPartQOS"]])), settings(*HOLDERS))
        for name in ("normal", "high", "part")
    ]
    associations = []
    for account, parent in PARENTS.items():
        associations.append(Association(account, parent=parent, settings=settings(*OVERRIDDEN_BY)))
        for user in USERS:
            for partition in draw.choice([[""], ["", "gpu"]]):
                own = settings(*OVERRIDDEN_BY)
                associations.append(Association(account, user, partition, settings=own))
    qos_of_partition = {name: draw.choice(["N/A", "part", "high"]) for name in PARTITIONS}
    return Accounting(tuple(qos), tuple(associations)), qos_of_partition


def plainly_bound_by(site, qos_of_partition, partition, qos, account, user):
    """Return each limit that Slurm checks for this job, as a holder, a resource and an amount."""
    records = {one.name: one for one in site.qos}
    order = [records.get(qos_of_partition[partition], QosRecord("")), records[qos]]
    if "OverPartQOS" in records[qos].flags:
        order.reverse()
    of_qos = order[1].settings | order[0].settings
    checked = [(HOLDERS[name], name, text) for name, text in of_qos.items()]
    associations = {(one.account, one.user, one.partition): one for one in site.associations}
    own = associations.get((account, user, partition)) or associations[account, user, ""]
    of_associations = [("association", name, text) for name, text in own.settings.items()]
    while account:
        above = associations[account, "", ""].settings
        per = "all" if account in PARENTS.values() else "account"
        of_associations += [(per, name, above[name]) for name in above if name.startswith("Grp")]
        account = PARENTS[account]
    for per, name, text in of_associations:
        if of_qos.keys().isdisjoint(OVERRIDDEN_BY[name]):
            checked.append((per, name, text))
    return [
        (per, "cpus" if "TRES" in name else "jobs", int(text[-1])) for per, name, text in checked
    ]


def tightest(bounds):
    return {(per, resource): most for per, resource, most in sorted(bounds, reverse=True)}


@given(seeds)
def test_each_job_is_bound_by_the_limits_that_slurm_would_check(seed):
    site, qos_of_partition = random_site(seed)
    limits = running_limits(site, qos_of_partition, [])
    for job in itertools.product(PARTITIONS, ("normal", "high"), PARENTS, USERS):
        bound_by = []
        for limit in limits:
            lists = limit.partitions, limit.qos, limit.accounts, limit.users
            if all(name in names or not names for name, names in zip(job, lists, strict=True)):
                amounts = limit.model_dump(include={"jobs", "cpus"}, exclude_none=True)
                bound_by += [(limit.per, *amount) for amount in amounts.items()]
        assert tightest(bound_by) == tightest(plainly_bound_by(site, qos_of_partition, *job))


def test_equal_limits_are_merged_only_where_each_account_has_its_own():
    parents = PARENTS | {"poetry": "arts", "music": "root"}
    associations = [Association(account, "ann") for account in parents]
    for account, parent in parents.items():
        settings = {"GrpJobs": "5"} if parent == "root" else {}
        associations.append(Association(account, parent=parent, settings=settings))
    assert set(running_limits(Accounting(NORMAL, tuple(associations)), {"main": "N/A"}, [])) == {
        Limit(accounts=["optics", "science"], jobs=5),
        Limit(accounts=["arts", "poetry"], jobs=5),
        Limit(accounts=["law", "music"], per="account", jobs=5),
    }


def test_a_partitions_limit_on_any_account_is_not_merged_with_an_equal_one_of_one_account():
    qos = (*NORMAL, QosRecord("part", settings={"MaxJobsPerAccount": "5"}))
    associations = (Association("law", settings={"GrpJobs": "5"}), Association("arts", "ann"))
    limits = running_limits(Accounting(qos, associations), {"main": "part"}, [])
    assert Limit(per="account", jobs=5) in limits


def of_one_qos(settings, flags=(), shared_nodes=()):
    qos = QosRecord("normal", flags=frozenset(flags), settings=settings)
    return running_limits(Accounting((qos,)), {"main": "N/A"}, shared_nodes)


def test_a_limit_on_nodes_that_jobs_share_becomes_what_those_nodes_hold():
    settings = {"GrpTRES": "cpu=20,node=2"}
    nodes = NodeGroup(count=9, cpus=16, gpus=4, partitions=["main"])
    assert of_one_qos(settings) == (Limit(cpus=20, nodes=2),)
    assert of_one_qos(settings, shared_nodes=[nodes]) == (Limit(cpus=20, gpus=8),)


def test_a_limit_of_zero_or_in_percent_is_left_out():
    settings = {"GrpJobs": "0", "GrpTRES": "cpu=50,gres/gpu=0", "MaxJobsPerUser": "3"}
    assert of_one_qos(settings) == (Limit(cpus=50), Limit(per="user", jobs=3))
    assert of_one_qos(settings, ["Relative"]) == (Limit(per="user", jobs=3),)


def test_ten_thousand_associations_make_a_small_file(tmp_path):
    associations = [Association("root")]
    for number in range(1000):
        account = f"project{number}"
        settings = {"GrpTRES": f"cpu={100 + number}"}
        associations.append(Association(account, parent="root", settings=settings))
        for user in range(9):
            settings = {"MaxJobs": "50", "MaxWall": "2-00:00:00"}
            associations.append(Association(account, f"user{number}x{user}", settings=settings))
    site = Accounting(NORMAL, tuple(associations))
    limits = running_limits(site, {"main": "N/A"}, [])
    assert len(limits) == 1001
    assert Limit(per="association", jobs=50, max_wall_minutes=2880) in limits
    cluster = Cluster(size=9, limits=limits, priority=with_account_tree(Priority(), site))
    (file := tmp_path / "cluster.toml").write_text(cluster.to_toml())
    assert file.stat().st_size < 500_000
    assert Cluster.load(file) == cluster


def test_a_listing_of_another_shape_is_refused(monkeypatch):
    monkeypatch.setattr(accounting, "run", lambda *command, timeout_s: "normal|0\n")
    with pytest.raises(WalltimeError, match="sacctmgr listed 2 fields"):
        read_accounting("sandbox")
