"""One run of the digest: all letters are written first, and then sent one by one."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from forecast import Model
from ingest import WalltimeError
from scheduler_ext.config import DigestConfig
from scheduler_ext.digest import opt_out
from scheduler_ext.digest.addresses import Addresses
from scheduler_ext.digest.ledger import Ledger, Memory
from scheduler_ext.digest.letters import OWN_TEMPLATE, Letter, Template, write_letters
from scheduler_ext.digest.mailer import Mailer, NotSentError, RefusedError
from scheduler_ext.digest.selection import Selection, Silence, Summary
from scheduler_ext.state import State

_NO_ADDRESS = "the name gives no sure address; add one under [digest.addresses]"


@dataclass(frozen=True, slots=True)
class Drafts:
    letters: Sequence[Letter]
    silences: Mapping[str, Silence]  # by user, for those who get no mail


@dataclass(slots=True)
class Posted:
    sent: list[str] = field(default_factory=list)  # users
    failures: dict[str, str] = field(default_factory=dict)  # by user

    def failures_in_words(self) -> list[str]:
        return [f"no digest went to user {user!r}: {why}" for user, why in self.failures.items()]


class Digest:
    """Mistakes in the template, and with `will_send` in the settings for mail, show at once."""

    def __init__(self, state: State, will_send: bool) -> None:
        self._state = state
        self._config = config = state.config.digest
        self._ledger = Ledger(state)
        self._template = Template(state.folder / (config.template_file or OWN_TEMPLATE))
        self._mailer = Mailer(config, state.folder, state.config_file) if will_send else None

    def write(
        self,
        jobs: pd.DataFrame,
        wish_jobs: pd.DataFrame,
        get_model: Callable[[], Model | None],
        days: float | None = None,
        user: str | None = None,
    ) -> Drafts:
        """Return the letters that are due.

        One `user` who is not to be mailed gets a letter all the same, unless it is for sending.

        Args:
            wish_jobs: Jobs of any age and cluster, among which are all that opt out or in again.
        """
        state = self._state
        days = days or self._config.days
        selection = Selection(jobs, days, state.config, state.settings, get_model)
        if user is not None and user not in selection.users:
            raise WalltimeError(f"no job of user {user!r} ended in the last {days:g} days of jobs")
        memory = self._memory(wish_jobs)
        if self._mailer:
            _check_exclusions(self._config, jobs)
            if selection.last < time.time() - days * 86_400:
                return Drafts((), dict.fromkeys(selection.users, Silence.STALE))
        summaries = []
        silences = {}
        for name in selection.users if user is None else [user]:
            chosen = selection.for_mail(name, memory)
            if isinstance(chosen, Summary):
                summaries.append(chosen)
                continue
            silences[name] = chosen
            if user is not None and not self._mailer:
                summaries.append(selection.regardless(name))
        return Drafts(write_letters(summaries, selection, self._template), silences)

    def send(self, letters: Sequence[Letter], jobs: pd.DataFrame) -> Posted:
        """Raises WalltimeError if the mail system fails. The next run sends the rest."""
        assert self._mailer
        addresses = Addresses(self._config, jobs)
        self._ledger.forget_old_mails(time.time())
        posted = Posted()
        for letter in letters:
            if not (address := addresses.of(letter.user)):
                posted.failures[letter.user] = _NO_ADDRESS
                continue
            try:
                if self._send_once(self._mailer, letter, address):
                    posted.sent.append(letter.user)
            except RefusedError as error:
                posted.failures[letter.user] = str(error)
            except WalltimeError as error:
                raise WalltimeError(
                    f"{error}. Digests sent before that: {len(posted.sent):,}. The next run sends "
                    "the rest, and none twice"
                ) from None
        return posted

    def _send_once(self, mailer: Mailer, letter: Letter, address: str) -> bool:
        message = mailer.message(letter, address)
        now = time.time()
        if not self._ledger.claim(letter.user, letter.topics, now):
            return False
        try:
            mailer.send(message, address)
        except NotSentError:
            self._ledger.release(letter.user, now)
            raise
        return True

    def _memory(self, jobs: pd.DataFrame) -> Memory:
        memory = self._ledger.recall(time.time())
        wishes = opt_out.newest_wishes(jobs, memory.wishes)
        if self._mailer:
            self._ledger.keep_wishes(wishes)
        return memory._replace(wishes=wishes)


def _check_exclusions(config: DigestConfig, jobs: pd.DataFrame) -> None:
    """An exclusion that cannot be applied would let the very mails through that it is to stop."""
    for key, names, column, sacct_field in (
        ("exclude_accounts", config.exclude_accounts, jobs.account, "Account"),
        ("exclude_partitions", config.exclude_partitions, jobs.partition, "Partition"),
        ("exclude_qos", config.exclude_qos, jobs.qos, "QOS"),
    ):
        if names and column.isna().all():
            raise WalltimeError(f"{key} is set, but the records lack the field {sacct_field}")
