"""The state folder: configuration, store, models and decisions. Everything loads on first use."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import forecast
import ingest
import policies
from scheduler_ext.state_folder import StateFolder

if TYPE_CHECKING:
    from scheduler_ext.config import Config


class State(StateFolder):
    """The folder, with the configuration, store and models that it holds."""

    @cached_property
    def config(self) -> Config:
        from scheduler_ext.config import Config

        return Config.read(self.config_file)

    @property
    def settings(self) -> forecast.Settings:
        return forecast.Settings(**self.config.model.model_dump(exclude={"max_age_days"}))

    @property
    def socket(self) -> Path:
        return self.folder / self.config.service.socket

    @property
    def promoted_at(self) -> float | None:
        """When the current model became so. None where there is none that this user can read."""
        try:
            return (self.folder / "models" / "current").stat().st_mtime
        except FileNotFoundError, NotADirectoryError, PermissionError:
            return None

    def policy(self) -> policies.Policy:
        file = self.config.policy_file
        return policies.Policy.load(self.folder / file) if file else policies.Policy()

    def store(self) -> ingest.Store:
        from scheduler_ext.journal.requested import RequestedStore

        if secret := self.config.store_url:
            url = secret.get_secret_value()
        else:
            url = f"sqlite:///{self.private_file('jobs.sqlite')}"
        return RequestedStore(url, self.config.cluster, self)

    def accounting(self) -> ingest.Accounting:
        if self.config.service.backend == "pyslurm":
            from scheduler_ext.slurm.binding import PyslurmAccounting

            return PyslurmAccounting(self.config.cluster)
        return ingest.Sacct(self.config.cluster)

    def models(self) -> forecast.Models:
        return forecast.Models(self.private_folder("models"))
