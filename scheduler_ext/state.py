"""The state folder: configuration, store, models and decisions. Everything loads on first use."""

import shlex
from pathlib import Path
from typing import Self

import forecast
import ingest
import policies
from scheduler_ext.cluster_choice import ClusterChoice


class State(ClusterChoice):
    """The folder, with the configuration, store and models that it holds.

    The store may hold several clusters, but a State shows the jobs and the models of only one.
    """

    @property
    def settings(self) -> forecast.Settings:
        return forecast.Settings(**self.config.model.model_dump(exclude={"max_age_days"}))

    @property
    def socket(self) -> Path:
        return self.folder / self.config.service.socket

    @property
    def metrics_file(self) -> Path:
        return self.folder / self.config.service.metrics_file

    @property
    def nightly_metrics_file(self) -> Path:
        """Beside the service's. Each further cluster has its own."""
        stem = f"{self.metrics_file.stem}-nightly"
        if (folder := self.cluster_folder) != self.folder:
            stem += f"-{folder.name}"
        return self.metrics_file.with_stem(stem)

    @property
    def promoted_at(self) -> float | None:
        """When the current model became so. None where there is none that this user can read."""
        try:
            (self.folder / "models").stat()  # a login node has none, and need open no store
            return (self.cluster_folder / "models" / "current").stat().st_mtime
        except FileNotFoundError, NotADirectoryError, PermissionError:
            return None

    def policy(self) -> policies.Policy:
        file = self.config.policy_file
        return policies.Policy.load(self.folder / file) if file else policies.Policy()

    def store(self) -> ingest.Store:
        return self._open_store(self.cluster)

    def stores_of_all_clusters(self) -> list[ingest.Store]:
        return [self._open_store(name or None) for name in self.stored_clusters()]

    def accounting(self) -> ingest.Accounting:
        if self.picked_cluster:
            _check_in_accounting(self.picked_cluster)
        if self.config.service.backend == "pyslurm":
            from scheduler_ext.slurm.binding import PyslurmAccounting

            return PyslurmAccounting(self.named_cluster)
        return ingest.Sacct(self.named_cluster)

    def models(self) -> forecast.Models:
        self.private_folder("models")
        return forecast.Models(self.cluster_folder / "models")

    def for_advice(self, job_cluster: str = "") -> Self:
        """Return the state whose model answers for a job that names this cluster, or none.

        The name counts only if the store holds that cluster. Where nothing names one, a
        cluster that alone has a model is meant.

        Raises:
            WalltimeError: As `of_one_cluster` does, but only once there is a model.
        """
        if not (self.folder / "models").exists():
            return self
        stored = self.stored_clusters()
        trained = [name for name in stored if self._picking(name).promoted_at is not None]
        if not trained:
            return self
        asked = job_cluster if job_cluster in stored else None
        name = self.picked_cluster or asked or self.config.cluster
        if not name and len(trained) == 1:
            name = trained[0]
        return self._picking(name).of_one_cluster()

    def without_model(self) -> str:
        """Say that this cluster has no model, and how to make one."""
        if self.picked_cluster and self.picked_cluster in self.stored_clusters():
            train = f"walltime train --cluster-name {shlex.quote(self.picked_cluster)}"
            return f"no model of cluster {self.picked_cluster!r} in {self.folder}: run `{train}`"
        return f"no model in {self.folder}: run `walltime ingest`, then `walltime train`"


def _check_in_accounting(name: str) -> None:
    """Asked about a cluster that does not exist, sacct just shows no jobs."""
    from scheduler_ext.slurm.site import accounted_clusters

    if name not in (known := accounted_clusters()):
        listing = ", ".join(map(repr, known))
        raise ingest.WalltimeError(
            f"accounting has no cluster {name!r}, only {listing}. Pick one with --cluster-name NAME"
        )
