"""The atomic writer: the order of its steps, what a failure leaves, and modes and owners."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import pytest

from ingest.atomic import PRIVATE, PUBLIC, Access, synced_draft, write_atomically

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a file away")


@pytest.fixture
def path(tmp_path: Path) -> Path:
    (tmp_path / "file").write_text("old")
    return tmp_path / "file"


@pytest.fixture
def strict_umask() -> Iterator[None]:
    before = os.umask(0o027)
    yield
    os.umask(before)


def mode_of(path: Path) -> int:
    return stat.S_IMODE(path.stat().st_mode)


def test_the_whole_draft_is_synced_before_the_rename_and_the_folder_after_it(path, monkeypatch):
    syncs = []

    def note(descriptor: int) -> None:
        found = os.fstat(descriptor)
        what = "folder" if os.path.samestat(found, path.parent.stat()) else f"{found.st_size} bytes"
        syncs.append((what, path.read_text()))

    monkeypatch.setattr(os, "fsync", note)
    write_atomically(path, "newer")
    assert syncs == [("5 bytes", "old"), ("folder", "newer")]


@pytest.mark.parametrize("step", ["fchmod", "fsync", "replace"])
def test_a_failed_step_leaves_the_old_file_and_no_draft(path, monkeypatch, step):
    def fail(*arguments: object) -> None:
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, step, fail)
    with pytest.raises(OSError, match="No space"):
        write_atomically(path, "new", PUBLIC)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"


def test_an_interrupt_halfway_leaves_the_old_file_and_no_draft(path):
    def write_half(file: BinaryIO) -> None:
        file.write(b"ne")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_atomically(path, write_half)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("access", "mode"), [(PRIVATE, 0o600), (PUBLIC, 0o644), (Access(mode=None), 0o640)]
)
def test_the_draft_has_its_mode_before_it_has_its_name(path, strict_umask, access, mode):
    with synced_draft(path, "new", access) as draft:
        assert mode_of(draft) == mode


def test_a_file_can_keep_its_mode(path, strict_umask):
    path.chmod(0o664)
    write_atomically(path, "new", Access.like(path))
    assert mode_of(path) == 0o664


@as_root
def test_root_can_leave_a_file_to_its_owner(path):
    os.chown(path, 1234, 5678)
    write_atomically(path, "new", Access.like(path))
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@as_root
def test_root_can_give_a_file_to_the_owner_of_its_folder(path):
    os.chown(path.parent, 1234, 5678)
    write_atomically(path, "new", Access.private_to_owner_of(path.parent))
    assert (path.stat().st_uid, mode_of(path)) == (1234, 0o600)


def test_two_writers_of_one_file_do_not_share_a_draft(path):
    with synced_draft(path, "slow") as draft:
        write_atomically(path, "quick")
        draft.replace(path)
    assert path.read_text() == "slow"


def test_only_old_drafts_of_the_same_file_are_cleared_away(path):
    abandoned = path.with_name(".file.0123.draft")
    of_another_file = path.with_name(".notes.0123.draft")
    last_week = time.time() - 7 * 86_400
    for draft in (abandoned, of_another_file):
        draft.touch()
        os.utime(draft, (last_week, last_week))
    write_atomically(path, "new")
    assert set(path.parent.iterdir()) == {path, of_another_file}


def test_a_file_system_that_cannot_sync_folders_is_still_written_to(path, monkeypatch):
    def sync_only_files(descriptor: int) -> None:
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync_only_files)
    write_atomically(path, "new")
    assert path.read_text() == "new"


def test_a_file_may_have_the_longest_name(tmp_path):
    write_atomically(tmp_path / ("x" * 255), "é")
    assert (tmp_path / ("x" * 255)).read_bytes() == "é".encode()
