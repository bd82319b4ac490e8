"""Slurm's accounting, asked through `sacct`."""

import re
import secrets
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ingest.errors import WalltimeError
from ingest.records.clock import Clock
from ingest.records.conversion import convert
from ingest.records.fields import WANTED, check_fields, field_named
from ingest.slurm_command import NoAnswerError, NotInstalledError, run_slurm
from ingest.spellings import ENDED_STATES
from ingest.tally import Tally

_TIMEOUT_S = 1800
_IDS_IN_A_CALL = 500
_BATCH_RECORDS = 100_000
_ENDED = f"--state={','.join(ENDED_STATES)}"
_TOO_WIDE = "Too wide of a date range"
_NARROWEST_S = 86_400
_OLDER_NAMES = {"ElapsedRaw": "Elapsed", "TimelimitRaw": "Timelimit"}
_LOST = re.compile("error:.*(slurmdbd|persist|connect|database|DBD_|timed out)", re.IGNORECASE)


class Sacct:
    """Reads every user's jobs that Slurm lets the caller see, of `cluster` or the local one."""

    def __init__(self, cluster: str | None = None) -> None:
        self._scope = [f"--clusters={cluster}"] if cluster else ["--local"]

    def ended(self, since: float, until: float, tally: Tally) -> Iterator[pd.DataFrame]:
        return self._jobs(tally, *_window(since, until), _ENDED)

    def active(self, since: float, until: float, tally: Tally) -> Iterator[pd.DataFrame]:
        return self._jobs(tally, *_window(since, until), "--allocations")

    def by_id(self, job_ids: Sequence[str], tally: Tally) -> Iterator[pd.DataFrame]:
        for first in range(0, len(job_ids), _IDS_IN_A_CALL):
            yield from self._jobs(
                tally, f"--jobs={','.join(job_ids[first : first + _IDS_IN_A_CALL])}"
            )

    def ended_of_user(
        self, user: str, since: float, until: float, tally: Tally
    ) -> Iterator[pd.DataFrame]:
        """In one call, or in as many as the site's MaxQueryTimeRange makes necessary."""
        try:
            yield from self._jobs(tally, *_window(since, until), _ENDED, owner=f"--user={user}")
        except WalltimeError as error:
            if _TOO_WIDE not in str(error) or until - since < _NARROWEST_S:
                raise
            middle = (since + until) / 2
            yield from self.ended_of_user(user, since, middle, tally)
            yield from self.ended_of_user(user, middle, until, tally)

    @cached_property
    def _fields(self) -> list[str]:
        offered = set(map(field_named, _reply("--helpformat").decode(errors="replace").split()))
        names = (name if name in offered else _OLDER_NAMES.get(name, "") for name in WANTED)
        return [name for name in names if name in offered and name]

    def _jobs(
        self, tally: Tally, *selection: str, owner: str = "--allusers"
    ) -> Iterator[pd.DataFrame]:
        # No user can put into a name a delimiter that is made up for each call.
        delimiter = f"<{secrets.token_hex(4)}>"
        layout = ("--parsable", f"--delimiter={delimiter}", f"--format={','.join(self._fields)}")
        options = (owner, "--duplicates", "--noconvert", *self._scope, *layout, *selection)
        return convert(_records(_reply(*options), delimiter, self._fields), Clock(), tally)


def _records(reply: bytes, delimiter: str, names: list[str]) -> Iterator[pa.Table]:
    """Fields are counted, never lines, so any text in a name stays where it is."""
    check_fields(names)
    text = reply.decode(errors="surrogateescape").encode(errors="replace")
    fields = pc.split_pattern(pa.array([text], pa.large_string()), delimiter).flatten()
    if len(fields) == 1 or len(fields) % len(names) != 1 or fields[-1].as_py() != "\n":
        raise WalltimeError("sacct's reply was cut short. Try again: nothing is lost")
    starts = np.arange(len(names), len(fields) - 1, len(names))  # after the header
    for first in range(0, len(starts), _BATCH_RECORDS):
        batch = starts[first : first + _BATCH_RECORDS]
        columns = [fields.take(batch + place).cast(pa.string()) for place in range(len(names))]
        columns[0] = pc.utf8_ltrim(columns[0], "\n")
        yield pa.table(columns, names=names)


def _window(since: float, until: float) -> tuple[str, str]:
    return f"--starttime=uts{int(since)}", f"--endtime=uts{int(until)}"


def _reply(*options: str) -> bytes:
    """Whole, so that nothing is stored from a call that fails halfway."""
    try:
        done = run_slurm("sacct", *options, timeout_s=_TIMEOUT_S)
    except NotInstalledError:
        raise WalltimeError(
            "sacct is not on the PATH. Run this where Slurm is installed, or name an export: "
            "walltime ingest FILE"
        ) from None
    except NoAnswerError as error:
        raise WalltimeError(f"{error}. Check slurmdbd") from None
    complaint = " ".join(done.stderr.split())
    # sacct can report a lost connection, print what it has, and still exit with 0.
    if done.returncode or _LOST.search(complaint):
        raise WalltimeError(
            f"sacct failed: {complaint[:400] or f'exit status {done.returncode}'}. "
            "Check that slurmdbd answers, and try again: nothing is lost"
        )
    return done.stdout_bytes
