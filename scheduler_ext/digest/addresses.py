"""Each user's mail address."""

import pwd
import re

import pandas as pd

from scheduler_ext.config import MAILBOX, DigestConfig


class Addresses:
    def __init__(self, config: DigestConfig, jobs: pd.DataFrame) -> None:
        self._config = config
        self._named_as_users = set(jobs.user[jobs.user != jobs.account].dropna().unique())

    def of(self, user: str) -> str | None:
        """None where NAME@domain is no address, or may be somebody else's."""
        if listed := self._config.addresses.get(user):
            return listed
        if not re.fullmatch(MAILBOX, user):
            return None
        # In an export without the field User, a job's user is its uid or its account.
        is_doubtful = user.isdecimal() or user not in self._named_as_users
        if is_doubtful and not _is_login(user):
            return None
        return f"{user}@{self._config.domain}"


def _is_login(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except KeyError:
        return False
    return True
