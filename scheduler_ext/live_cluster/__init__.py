"""The running cluster, described for a replay.

`reading` asks Slurm. `shares` and `limits` put its QOSes and associations in the replay's terms,
the latter through `precedence` and `merging`. `ignored` names what the replay has no terms for.
"""

from scheduler_ext.live_cluster.reading import read_cluster, soft_limits_of

__all__ = ["read_cluster", "soft_limits_of"]
