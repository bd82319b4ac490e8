"""The state folder: configuration, store, models and decisions. Everything loads on first use."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import forecast
import ingest

if TYPE_CHECKING:
    from scheduler_ext.config import Config

SYSTEM_FOLDER = Path("/var/lib/walltime")


def default_folder() -> Path:
    """The cluster's folder for root and for whoever owns it; a private one for anyone else."""
    if os.geteuid() == 0 or os.access(SYSTEM_FOLDER, os.W_OK):
        return SYSTEM_FOLDER
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "walltime"


class State:
    def __init__(self, folder: Path | None = None) -> None:
        chosen = folder or os.environ.get("WALLTIME_STATE") or default_folder()
        self.folder = Path(chosen).expanduser().absolute()
        self.config_file = self.folder / "walltime.toml"

    @cached_property
    def config(self) -> Config:
        from scheduler_ext.config import Config

        return Config.read(self.config_file)

    @property
    def settings(self) -> forecast.Settings:
        return forecast.Settings(**self.config.model.model_dump(exclude={"max_age_days"}))

    def private_file(self, name: str) -> Path:
        """A file in the folder, made empty if missing, that only its owner can read."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / name
        # Opening an existing database only to close it would drop this process's SQLite locks.
        if not path.exists():
            path.touch(mode=0o600)
        return path

    def private_folder(self, name: str) -> Path:
        for path in (self.folder, self.folder / name):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.folder / name

    def store(self) -> ingest.Store:
        if secret := self.config.store_url:
            return ingest.Store(secret.get_secret_value(), self.config.cluster)
        return ingest.Store(f"sqlite:///{self.private_file('jobs.sqlite')}", self.config.cluster)

    def models(self) -> forecast.Models:
        return forecast.Models(self.private_folder("models"))
