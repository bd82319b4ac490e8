"""Writes a file so that no reader, crash or full disk ever leaves half of it in view.

The content goes to a draft in the same folder. The draft is synced and then given its name, and
the folder is synced so that the name too outlasts a power cut.
"""

import errno
import os
import secrets
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

# Text is written as UTF-8. A function is called with the open file, and must leave it open.
Content = str | bytes | Callable[[BinaryIO], object]

DRAFT_SUFFIX = ".draft"
_ABANDONED_AFTER_S = 86_400  # No write takes a day, so the writer of such a draft was killed.
_NAME_CHARACTERS = 50  # Even at four bytes each, a draft's name then fits into 255 bytes.
_UNCHANGED = -1  # This is how chown is told to leave an owner or a group as it is.


@dataclass(frozen=True, slots=True)
class Access:
    """A file's mode and owner. A mode of None leaves it to the umask."""

    mode: int | None
    uid: int = _UNCHANGED
    gid: int = _UNCHANGED

    @classmethod
    def like(cls, path: Path) -> Self:
        """Return the access of the file at `path`, or that of any new file if there is none."""
        if not path.is_file():
            return cls(mode=None)
        found = path.stat()
        return cls(stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid)

    @classmethod
    def private_to_owner_of(cls, folder: Path) -> Self:
        """Return an access by which the folder's owner can read what root writes into it."""
        if os.geteuid() != 0:
            return cls(0o600)
        found = folder.stat()
        return cls(0o600, found.st_uid, found.st_gid)


PRIVATE = Access(0o600)
PUBLIC = Access(0o644)


def write_atomically(path: Path, content: Content, access: Access = PRIVATE) -> None:
    """Make or replace the file at `path`. It has its mode and owner from the moment it appears."""
    with synced_draft(path, content, access) as draft:
        draft.replace(path)


@contextmanager
def synced_draft(path: Path, content: Content, access: Access = PRIVATE) -> Iterator[Path]:
    """Yield a complete, synced draft beside `path`, for the caller to rename or link.

    Each draft has a name of its own, so writers do not disturb each other. That name is removed
    however the block ends, and the folder is synced if it ends well.
    """
    prefix = f".{path.name[:_NAME_CHARACTERS]}."
    _remove_abandoned_drafts(path.parent, prefix)
    draft = path.with_name(f"{prefix}{secrets.token_hex(8)}{DRAFT_SUFFIX}")
    try:
        with _create(draft, access) as file:
            _grant(file, access)
            write_content(file, content)
            file.flush()
            os.fsync(file.fileno())
        yield draft
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(path.parent)


def write_content(file: BinaryIO, content: Content) -> None:
    """Write to a file that is open already. On its own, this is not atomic."""
    if isinstance(content, str):
        file.write(content.encode())
    elif isinstance(content, bytes):
        file.write(content)
    else:
        content(file)


def _create(draft: Path, access: Access) -> BinaryIO:
    """Open a new file that nobody may read unless they may read the finished one."""
    mode = 0o666 if access.mode is None else 0o600
    return open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode))


def _grant(file: BinaryIO, access: Access) -> None:
    if (access.uid, access.gid) != (_UNCHANGED, _UNCHANGED):
        with suppress(PermissionError):  # Only root may give a file away.
            os.fchown(file.fileno(), access.uid, access.gid)
    if access.mode is not None and access.mode != stat.S_IMODE(os.fstat(file.fileno()).st_mode):
        os.fchmod(file.fileno(), access.mode)


def _sync_folder(folder: Path) -> None:
    """Sync the folder, unless we may only write to it or its file system cannot sync folders."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    finally:
        os.close(descriptor)


def _remove_abandoned_drafts(folder: Path, prefix: str) -> None:
    """Remove what killed writers of the same file left. A failure here must not stop the write."""
    oldest = time.time() - _ABANDONED_AFTER_S
    with suppress(OSError):
        for draft in folder.glob(f".*{DRAFT_SUFFIX}"):
            if draft.name.startswith(prefix) and draft.lstat().st_mtime < oldest:
                draft.unlink()
