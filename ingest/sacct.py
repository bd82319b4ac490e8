"""Slurm's accounting, asked through `sacct`."""

import os
import re
import secrets
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import IO

import pandas as pd

from ingest.errors import WalltimeError
from ingest.formats.delimited import Header, read_delimited
from ingest.formats.text import line_blocks
from ingest.records.clock import Clock
from ingest.records.conversion import convert
from ingest.records.fields import WANTED, field_named
from ingest.spellings import ENDED_STATES
from ingest.tally import Tally

_TIMEOUT_S = 1800
_IDS_IN_A_CALL = 500
_OLDER_NAMES = {"ElapsedRaw": "Elapsed", "TimelimitRaw": "Timelimit"}
_LOST = re.compile("error:.*(slurmdbd|persist|connect|database|DBD_|timed out)", re.IGNORECASE)


class Sacct:
    """Reads every user's jobs that Slurm lets the caller see, of `cluster` or the local one."""

    def __init__(self, cluster: str | None = None) -> None:
        self._scope = [f"--clusters={cluster}"] if cluster else ["--local"]

    def ended(self, since: float, until: float, tally: Tally) -> Iterator[pd.DataFrame]:
        return self._jobs(tally, *_window(since, until), f"--state={','.join(ENDED_STATES)}")

    def active(self, since: float, until: float, tally: Tally) -> Iterator[pd.DataFrame]:
        return self._jobs(tally, *_window(since, until), "--allocations")

    def by_id(self, job_ids: Sequence[str], tally: Tally) -> Iterator[pd.DataFrame]:
        for first in range(0, len(job_ids), _IDS_IN_A_CALL):
            yield from self._jobs(
                tally, f"--jobs={','.join(job_ids[first : first + _IDS_IN_A_CALL])}"
            )

    @cached_property
    def _fields(self) -> list[str]:
        with _reply("--helpformat") as listing:
            offered = set(map(field_named, listing.read().split()))
        names = (name if name in offered else _OLDER_NAMES.get(name, "") for name in WANTED)
        return [name for name in names if name in offered and name]

    def _jobs(self, tally: Tally, *selection: str) -> Iterator[pd.DataFrame]:
        # No user can put into a name a delimiter that is made up for each call.
        delimiter = f"<{secrets.token_hex(4)}>"
        layout = ("--parsable", f"--delimiter={delimiter}", f"--format={','.join(self._fields)}")
        options = ("--allusers", "--duplicates", "--noconvert", *self._scope, *layout, *selection)
        with _reply(*options) as reply:
            header, ending = reply.readline(), f"{delimiter}\n".encode()
            size = os.fstat(reply.fileno()).st_size
            if os.pread(reply.fileno(), len(ending), max(size - len(ending), 0)) != ending:
                raise WalltimeError("sacct's reply was cut short. The next ingest will ask again")
            names = [field_named(heading) for heading in header.split(delimiter)]
            records = read_delimited(line_blocks("", reply), Header(names, delimiter), tally)
            yield from convert(records, Clock(), tally)


def _window(since: float, until: float) -> tuple[str, str]:
    return f"--starttime=uts{int(since)}", f"--endtime=uts{int(until)}"


@contextmanager
def _reply(*options: str) -> Iterator[IO[str]]:
    """Through a file, so that nothing is stored from a call that fails halfway."""
    environment = {name: text for name, text in os.environ.items() if not name.startswith("SACCT_")}
    environment |= {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace", newline="\n") as reply:
        try:
            done = subprocess.run(
                ["sacct", *options],
                stdin=subprocess.DEVNULL,
                stdout=reply,
                stderr=subprocess.PIPE,
                env=environment,
                timeout=_TIMEOUT_S,
                check=False,
            )
        except FileNotFoundError:
            raise WalltimeError(
                "sacct is not on the PATH. Run this where Slurm is installed, or name an export: "
                "walltime ingest FILE"
            ) from None
        except subprocess.TimeoutExpired:
            raise WalltimeError(f"sacct gave no answer in {_TIMEOUT_S} s. Check slurmdbd") from None
        complaint = " ".join(done.stderr.decode(errors="replace").split())
        # sacct can report a lost connection, print what it has, and still exit with 0.
        if done.returncode or _LOST.search(complaint):
            raise WalltimeError(
                f"sacct failed: {complaint[:400] or f'exit status {done.returncode}'}. "
                "Check that slurmdbd answers; the next ingest will catch up"
            )
        reply.seek(0)
        yield reply
