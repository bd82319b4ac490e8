"""What `doctor` says of page cache, on what `scontrol show config` printed."""

import gzip
import re
from pathlib import Path

import pytest

from scheduler_ext.admin.doctor import page_cache
from scheduler_ext.slurm.site import Site, read_settings

RECORDED = Path(__file__).with_name("recorded")


@pytest.fixture
def check(monkeypatch):
    """Check a recorded listing, with these settings in place of its own."""

    def check(recording, **changes):
        listing = gzip.decompress((RECORDED / f"config-{recording}.txt.gz").read_bytes()).decode()
        for name, value in changes.items():
            listing, count = re.subn(rf"^({name} *= ).*", rf"\g<1>{value}", listing, flags=re.M)
            assert count == 1
        monkeypatch.setattr("scheduler_ext.slurm.site.run", lambda *command: listing)
        return page_cache(Site(read_settings(), {}))

    return check


@pytest.mark.parametrize("recording", ["22.05-cgroup", "24.11", "26.05"])
def test_the_linux_plugin_and_early_releases_leave_it_out(check, recording):
    assert check(recording).status == "ok"


def test_the_remark_says_what_it_does_to_advice_and_what_to_set(check):
    old = check("24.11", JobAcctGatherType="jobacct_gather/cgroup")
    new = check("26.05", JobAcctGatherType="jobacct_gather/cgroup")
    assert (old.status, new.status) == ("note", "note")
    assert new.found.startswith("MaxRSS includes page cache, so memory advice errs high")
    assert "upgrade to Slurm 25.11.1 or later and add no_file_cache" in old.fix
    assert "cgroup/v2, add no_file_cache to JobAcctGatherParams" in new.fix


@pytest.mark.parametrize(
    ("version", "plugin", "parameters", "expected"),
    [
        ("23.02.7", "cgroup/v2", "(null)", "leaves it out"),
        ("23.11.0", "cgroup/v2", "(null)", "includes page cache,"),
        ("24.05.8", "cgroup/v1", "(null)", "leaves it out"),
        ("24.05.8", "autodetect", "(null)", "on nodes with cgroup/v2"),
        ("24.11.0", "cgroup/v1", "(null)", "includes page cache,"),
        ("24.11.5", "cgroup/v2", "UsePss", "includes page cache,"),
        ("25.11.0", "cgroup/v2", "no_file_cache", "includes page cache,"),
        ("25.11.1", "cgroup/v2", "DisableGPUAcct,No_File_Cache", "leaves it out"),
        ("26.05.5", "cgroup/v1", "no_file_cache", "includes page cache,"),
        ("26.05.5", "autodetect", "no_file_cache", "on nodes with cgroup/v1"),
    ],
)
def test_it_depends_on_the_release_the_cgroup_version_and_no_file_cache(
    check, version, plugin, parameters, expected
):
    settings = {"SLURM_VERSION": version, "CgroupPlugin": plugin, "JobAcctGatherParams": parameters}
    assert expected in check("22.05-cgroup", **settings).found
