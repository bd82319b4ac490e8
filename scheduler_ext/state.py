"""The state folder: configuration, store, models and decisions. Everything loads on first use."""

import copy
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import quote

import forecast
import ingest
import policies
from scheduler_ext.state_folder import StateFolder

if TYPE_CHECKING:
    from scheduler_ext.config import Config

CLUSTER_VARIABLE = "WALLTIME_CLUSTER_NAME"
_OWNER_FILE = "models/cluster"  # names the cluster whose models are in models/


class State(StateFolder):
    """The folder, with the configuration, store and models that it holds.

    The store may hold several clusters, but a State shows the jobs and the models of only one.
    """

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__(folder)
        self.picked_cluster = os.environ.get(CLUSTER_VARIABLE) or None
        self._local_cluster: str | None = None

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
            (self.folder / "models").stat()  # a login node has none, and need open no store
            return (self.cluster_folder / "models" / "current").stat().st_mtime
        except FileNotFoundError, NotADirectoryError, PermissionError:
            return None

    def policy(self) -> policies.Policy:
        file = self.config.policy_file
        return policies.Policy.load(self.folder / file) if file else policies.Policy()

    def store(self) -> ingest.Store:
        return self._open_store(self.cluster)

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

    @property
    def named_cluster(self) -> str | None:
        """The cluster that the command or the configuration names."""
        return self.picked_cluster or self.config.cluster

    @property
    def cluster(self) -> str | None:
        """The cluster that is named, else the store's only one, else the one that Slurm runs here.

        None if it has no name or cannot be told. This never fails, because the service must start
        and guard its jobs whatever the store holds. Commands call `of_one_cluster` first.
        """
        if self.named_cluster:
            return self.named_cluster
        with suppress(ingest.WalltimeError):
            return self._default_among(self.stored_clusters())
        return None

    @property
    def cluster_folder(self) -> Path:
        """Where the cluster's models, tuning and nightly report are.

        The first cluster to have any keeps them in the state folder itself.
        """
        if not (name := self.cluster):
            return self.folder
        own_folder = self.folder / "clusters" / quote(name, safe="").replace(".", "%2E")
        if own_folder.exists() or self._folder_owner() not in (None, name):
            return own_folder
        return self.folder

    def claim_cluster_folder(self) -> None:
        """Call this before writing there, so that no other cluster takes the files for its own."""
        self.private_folder(self.cluster_folder / "models")
        owner = self._folder_owner() or self.cluster
        if owner and owner in self.stored_clusters() and not (self.folder / _OWNER_FILE).exists():
            self.private_folder("models")
            self.write_private(_OWNER_FILE, f"{owner}\n")

    def stored_clusters(self) -> dict[str, int]:
        """The number of jobs of each cluster that has any, in the order that they came in.

        A store whose records name no cluster has one that is called "".
        """
        if not (self.config.store_url or (self.folder / "jobs.sqlite").exists()):
            return {}
        return _count_jobs(self._open_store(None))

    def of_one_cluster(self) -> Self:
        """Return this state with its cluster settled, for a command that reads stored jobs.

        Raises:
            WalltimeError: The store lacks the named cluster, or holds several and none is meant.
        """
        stored = self.stored_clusters()
        name = self.named_cluster or self._default_among(stored)
        check_cluster(name, stored, "the store")
        return self._picking(name if name in stored else None)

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

    def cluster_caveat(self, job_cluster: str = "") -> str:
        """Say whose jobs the advice comes from, unless it is plain that they are the right ones."""
        name = self.cluster
        if not name or name == job_cluster:
            return ""
        if job_cluster:
            return f"this advice is from the jobs of cluster {name!r}, not of {job_cluster!r}"
        is_named = os.environ.get(CLUSTER_VARIABLE) or self.config.cluster
        if is_named or len(self.stored_clusters()) < 2 or name == self._ask_local_cluster():
            return ""
        return f"this advice is for cluster {name!r}; --cluster-name picks another"

    def without_model(self) -> str:
        """Say that this cluster has no model, and how to make one."""
        if self.picked_cluster and self.picked_cluster in self.stored_clusters():
            train = f"walltime train --cluster-name {shlex.quote(self.picked_cluster)}"
            return f"no model of cluster {self.picked_cluster!r} in {self.folder}: run `{train}`"
        return f"no model in {self.folder}: run `walltime ingest`, then `walltime train`"

    def is_of_another_cluster(self) -> bool:
        """Whether the store holds several clusters, and this one is not the one that runs here."""
        if not self.cluster or len(self.stored_clusters()) < 2:
            return False
        return self.cluster != (self.config.cluster or self._ask_local_cluster())

    def _picking(self, name: str | None) -> Self:
        state = copy.copy(self)
        state.picked_cluster = name or None
        return state

    def _default_among(self, stored: Mapping[str, int]) -> str | None:
        if len(stored) < 2:
            return next(iter(stored), None) or None
        local = self._ask_local_cluster()
        return local if local in stored else None

    def _ask_local_cluster(self) -> str | None:
        """Slurm's ClusterName. None where there is no Slurm, or slurmctld does not answer."""
        from scheduler_ext.slurm.site import read_settings

        with suppress(ingest.WalltimeError):
            self._local_cluster = self._local_cluster or read_settings().get("ClusterName")
        return self._local_cluster

    def _folder_owner(self) -> str | None:
        """The cluster whose files are in the state folder itself. None: it is still free."""
        with suppress(FileNotFoundError):
            return (self.folder / _OWNER_FILE).read_text("utf-8", "replace").removesuffix("\n")
        if not forecast.Models(self.folder / "models").numbers():
            return None
        # Models with no such file are of the configured cluster, or from when the store had one.
        with suppress(ingest.WalltimeError):
            return self.config.cluster or next(iter(self.stored_clusters()), None) or None
        return None

    def _open_store(self, cluster: str | None) -> ingest.Store:
        from scheduler_ext.journal.requested import RequestedStore

        if secret := self.config.store_url:
            url = secret.get_secret_value()
        else:
            url = f"sqlite:///{self.private_file('jobs.sqlite')}"
        return RequestedStore(url, cluster, self)


def check_cluster(name: str | None, job_counts: Mapping[str, int], source: str) -> None:
    """Raise WalltimeError unless `name` picks one of the clusters that a file or the store holds.

    An only cluster answers to no name, and if it has none itself (""), to any.
    """
    if name in job_counts or not any(job_counts) or (not name and len(job_counts) == 1):
        return
    listing = ", ".join(
        f"{cluster!r} ({count:,} {'job' if count == 1 else 'jobs'})"
        for cluster, count in sorted(job_counts.items())
    )
    problem = f"has no cluster {name!r}, only" if name else "holds several clusters:"
    raise ingest.WalltimeError(f"{source} {problem} {listing}. Pick one with --cluster-name NAME")


def _check_in_accounting(name: str) -> None:
    """Asked about a cluster that does not exist, sacct just shows no jobs."""
    from scheduler_ext.slurm.site import accounted_clusters

    if name not in (known := accounted_clusters()):
        listing = ", ".join(map(repr, known))
        raise ingest.WalltimeError(
            f"accounting has no cluster {name!r}, only {listing}. Pick one with --cluster-name NAME"
        )


def _count_jobs(store: ingest.Store) -> dict[str, int]:
    from ingest.store.schema import clusters

    with store._database.reading() as connection:
        found = connection.execute(clusters.select().order_by(clusters.c.id))
        return {cluster.name: cluster.jobs for cluster in found if cluster.jobs}
