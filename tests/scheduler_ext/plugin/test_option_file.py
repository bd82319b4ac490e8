"""When the service asks slurmdbd what to tell the hook. Real Slurm checks the file's meaning."""

from unittest.mock import Mock

import pytest

from ingest import WalltimeError
from scheduler_ext.config import Config
from scheduler_ext.hook import option_file
from scheduler_ext.slurm.accounting import Accounting, Association, QosRecord
from scheduler_ext.slurm.limits import WALL, Limit, Limits
from scheduler_ext.slurm.site import Partition, Site

SETTINGS = {
    "SLURM_VERSION": "24.11.5",
    "ClusterName": "synthetic",
    "SchedulerParameters": "time_min_as_soft_limit",
    "AccountingStorageEnforce": "limits",
}
SITE = Site(SETTINGS, {"open": Partition("open")})


def max_wall_of(*owners):
    return Limits(tuple(Limit(owner, "MaxWallPJ", WALL, 60) for owner in owners))


@pytest.fixture
def sacctmgr(monkeypatch):
    read = Mock(return_value=Accounting((QosRecord("long", settings={"MaxWall": "01:00:00"}),)))
    monkeypatch.setattr(option_file, "read_accounting", read)
    return read


@pytest.fixture
def told(tmp_path):
    file = option_file.OptionFile(tmp_path / "hook.sock")

    def update(site, limits):
        file.update(Config(), site, limits)
        path = tmp_path / "hook.sock.soft-limits"
        return path.read_text(errors="surrogateescape") if path.exists() else None

    return update


def test_slurmdbd_is_asked_again_only_when_the_limits_change(told, sacctmgr):
    for _ in range(3):
        assert "QOS long: +wall" in told(SITE, max_wall_of("QOS long"))
    assert sacctmgr.call_count == 1
    told(SITE, max_wall_of("QOS long", "account lab"))
    assert sacctmgr.call_count == 2


def test_it_is_not_asked_where_each_partition_has_a_default_time(told, sacctmgr):
    site = Site(SETTINGS, {"main": Partition("main", default_s=60)})
    assert "partition main: +default" in told(site, max_wall_of("QOS long"))
    assert not sacctmgr.called


def test_what_it_last_said_stands_while_it_does_not_answer(told, sacctmgr):
    before = told(SITE, max_wall_of("QOS long"))
    sacctmgr.side_effect = WalltimeError("sacctmgr failed")
    assert told(SITE, max_wall_of("QOS long", "account lab")) == before
    assert sacctmgr.call_count == 2


def test_so_does_what_an_earlier_service_wrote(told, sacctmgr, tmp_path):
    (tmp_path / "hook.sock.soft-limits").write_text("\nQOS long: +wall")
    sacctmgr.side_effect = WalltimeError("sacctmgr failed")
    assert told(SITE, max_wall_of("QOS long")) == "\nQOS long: +wall"


def test_without_either_the_hook_still_learns_of_the_option(told, sacctmgr):
    sacctmgr.side_effect = WalltimeError("sacctmgr failed")
    assert "partition open:" in told(SITE, max_wall_of("QOS long"))


def test_a_partitions_name_need_not_be_utf_8(told, sacctmgr):
    name = b"caf\xe9".decode(errors="surrogateescape")
    assert f"partition {name}:" in told(Site(SETTINGS, {name: Partition(name)}), Limits())


def test_only_users_who_differ_from_most_have_a_line():
    max_wall = {"MaxWall": "01:00:00"}
    usual = [Association("lab", f"user{number}", settings=max_wall) for number in range(100)]
    alice = Association("lab", "alice"), Association("lab", "alice", "gpu", settings=max_wall)
    lines = option_file.option_lines(SITE, Accounting(associations=(*usual, *alice)))
    assert [" ".join(line.split()) for line in lines if "user" in line] == [
        "other users: +wall |",
        "user alice in lab: |",
        "user alice in lab on gpu: +wall |",
    ]


def test_the_file_goes_with_the_option(told, sacctmgr):
    assert told(SITE, Limits())
    assert told(Site(SETTINGS | {"SchedulerParameters": ""}, SITE.partitions), Limits()) is None
