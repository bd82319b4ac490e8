"""Users turn the mails off by submitting a job of a certain name.

They cannot write to the state folder, and the controller may not see their homes. But a job's name
reaches every accounting database and every export, and Slurm vouches for whose it is.
"""

from collections.abc import Mapping

import pandas as pd

from scheduler_ext.digest.ledger import Wish

OFF = "walltime-digest-off"
ON = "walltime-digest-on"
COMMAND = f"sbatch --job-name={OFF} --time=1 --output=/dev/null --wrap=true"


def newest_wishes(jobs: pd.DataFrame, earlier: Mapping[str, Wish]) -> dict[str, Wish]:
    """Return each user's last wish, among these jobs and those that are known already."""
    wishes = dict(earlier)
    asking = jobs.loc[jobs.name.isin([OFF, ON]), ["user", "submit", "name"]].dropna()
    for user, at, name in asking.to_numpy():
        if user not in wishes or at >= wishes[user].at:
            wishes[user] = Wish(at, name == ON)
    return wishes
