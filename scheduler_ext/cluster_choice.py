"""Which of a store's clusters a command is about, and where that cluster's own files are."""

import copy
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import quote

import forecast
import ingest
from scheduler_ext.state_folder import StateFolder

if TYPE_CHECKING:
    from scheduler_ext.config import Config

CLUSTER_VARIABLE = "WALLTIME_CLUSTER_NAME"
_OWNER_FILE = "models/cluster"  # names the cluster whose models are in models/


class ClusterChoice(StateFolder):
    """The state folder, with the configuration and the store that decide which cluster is meant."""

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__(folder)
        self.picked_cluster = os.environ.get(CLUSTER_VARIABLE) or None
        self._local_cluster: str | None = None

    @cached_property
    def config(self) -> Config:
        from scheduler_ext.config import Config

        return Config.read(self.config_file)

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

    def has_store(self) -> bool:
        """Whether there is one that this user may read. Opening one would make it."""
        if os.access(self.folder / "jobs.sqlite", os.R_OK):
            return True
        # A login node has no configuration, and need not load what reads one.
        return os.access(self.config_file, os.R_OK) and self.config.store_url is not None

    def stored_clusters(self) -> dict[str, int]:
        """The number of jobs of each cluster that has any, in the order that they came in.

        A store whose records name no cluster has one that is called "".
        """
        if not self.has_store():
            return {}
        return self._open_store(None).job_counts()

    def of_one_cluster(self) -> Self:
        """Return this state with its cluster settled, for a command that reads stored jobs.

        Raises:
            WalltimeError: The store lacks the named cluster, or holds several and none is meant.
        """
        stored = self.stored_clusters()
        name = self.named_cluster or self._default_among(stored)
        check_cluster(name, stored, "the store")
        return self._picking(name if name in stored else None)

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

    def is_of_another_cluster(self) -> bool:
        """Whether the store holds several clusters, and this one is not the one that runs here."""
        if len(self.stored_clusters()) < 2 or not self.cluster:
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
