"""Users turn the mails off by submitting a job of a certain name.

They cannot write to the state folder, and the controller may not see their homes. But a job's name
reaches every accounting database and every export, and Slurm vouches for whose it is.
"""

from collections.abc import Mapping

import pandas as pd

from forecast import without_future
from scheduler_ext.digest.ledger import Wish
from scheduler_ext.state import State

OFF = "walltime-digest-off"
ON = "walltime-digest-on"
NAMES = (OFF, ON)
COMMAND = f"sbatch --job-name={OFF} --time=1 --output=/dev/null --wrap=true"


def stored_wish_jobs(state: State) -> pd.DataFrame:
    """A wish counts on every cluster, and however long ago it was made."""
    return pd.concat(store.jobs(names=NAMES) for store in state.stores_of_all_clusters())


def newest_wishes(jobs: pd.DataFrame, earlier: Mapping[str, Wish]) -> dict[str, Wish]:
    """Return each user's last wish, among these jobs and those that are known already."""
    wishes = dict(earlier)
    asking = without_future(jobs[jobs.name.isin(NAMES)])[["user", "submit", "name"]].dropna()
    for user, at, name in asking.to_numpy():
        if user not in wishes or at >= wishes[user].at:
            wishes[user] = Wish(at, name == ON)
    return wishes
