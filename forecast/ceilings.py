"""What each partition seems to allow, where there is no Slurm to ask.

Advice beyond it would be refused at submit. One user's exception is no evidence, so it is the most
that three users have been given; in a partition with fewer users, nothing is known.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ingest.history import keys

_USERS = 3
_NO_PARTITION = -1


class Ceilings(NamedTuple):
    partitions: NDArray[np.float64]  # their codes, ascending
    most: NDArray[np.float64]  # (partitions, 2) as `asked` gives; inf where not known

    def of(self, requests: NDArray[np.float64]) -> NDArray[np.float64]:
        """(2, jobs): the longest limit and the most memory a node. Never below the job's own."""
        codes = np.fmax(requests[:, keys.PARTITION], _NO_PARTITION)
        places = np.searchsorted(self.partitions, codes)
        known = np.append(self.partitions, np.nan)[places] == codes
        most = np.full((2, len(requests)), np.inf)
        most[:, known] = self.most[places[known]].T
        return np.fmax(most, asked(requests))


def asked(requests: NDArray[np.float64]) -> NDArray[np.float64]:
    """(2, jobs): the limit in seconds, and the megabytes on each node."""
    node_mb = requests[:, keys.MEMORY] / np.fmax(requests[:, keys.NODES], 1)
    return np.array([requests[:, keys.LIMIT], node_mb])


def find_ceilings(requests: NDArray[np.float64]) -> Ceilings:
    """From the requests of jobs that have started."""
    partitions = np.fmax(requests[:, keys.PARTITION], _NO_PARTITION)
    by_user = pd.DataFrame(asked(requests).T).groupby([partitions, requests[:, keys.USER]]).max()
    by_rank = by_user.groupby(level=0).rank(method="first", ascending=False)
    most = by_user.where(by_rank == _USERS).groupby(level=0).max().fillna(np.inf)
    return Ceilings(most.index.to_numpy(float, copy=True), most.to_numpy(float, copy=True))
