"""Where the state folder is, and how files are made in it so that only its owner can read them."""

import atexit
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ingest.atomic import Access, write_atomically

SYSTEM_FOLDER = Path("/var/lib/walltime")
_OWN_NAMES = (
    "walltime.toml", "walltime*.prom", "jobs.sqlite*", "decisions.sqlite*", "marks.json",
    "service.lock", "nightly.lock", "hook.sock", "ingest.log", "*report.html*", "tuning.json",
    "paused-*.txt", "*.soft-limits", "models", "clusters", "spool", "tuning", "cache",
    "digest.sqlite*",
)  # fmt: skip


def default_folder() -> Path:
    """The cluster's folder for root and for whoever owns it; a private one for anyone else."""
    if os.geteuid() == 0 or os.access(SYSTEM_FOLDER, os.W_OK):
        return SYSTEM_FOLDER
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "walltime"


class StateFolder:
    """The folder as a place for files. It knows nothing of what they hold."""

    def __init__(self, folder: Path | None = None) -> None:
        chosen = folder or os.environ.get("WALLTIME_STATE") or default_folder()
        self.folder = Path(chosen).expanduser().absolute()
        self.config_file = self.folder / "walltime.toml"
        self.marks_file = self.folder / "marks.json"
        self.spool_folder = self.folder / "spool"

    def private_file(self, name: str) -> Path:
        """A file in the folder, made empty if missing, that only its owner can read."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / name
        # Opening an existing database only to close it would drop this process's SQLite locks.
        if not path.exists():
            path.touch(mode=0o600)
            self._hand_over()
        return path

    def write_private(self, name: str | Path, text: str) -> Path:
        """Make or replace a file in the folder, atomically, that only its owner can read."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / name
        write_atomically(path, text, Access.private_to_owner_of(self.folder))
        return path

    def private_folder(self, name: str | Path) -> Path:
        for path in (self.folder, self.folder / name):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._hand_over()
        atexit.register(self._hand_over)
        return path

    def own_entries(self) -> list[Path]:
        """What walltime makes in the folder, which may hold other things too."""
        return [path for name in _OWN_NAMES for path in self.folder.glob(name)]

    def own_paths(self) -> Iterator[Path]:
        """The same, with all that is inside them."""
        for entry in self.own_entries():
            yield entry
            if entry.is_dir() and not entry.is_symlink():
                yield from entry.rglob("*")

    def _hand_over(self) -> None:
        """The service's user must still read what root makes here with a command run by hand."""
        with suppress(OSError):
            owner = self.folder.stat()
            for path in self.own_paths() if os.geteuid() == 0 and owner.st_uid else ():
                with suppress(FileNotFoundError):
                    if path.lstat().st_uid == 0:
                        os.lchown(path, owner.st_uid, owner.st_gid)
