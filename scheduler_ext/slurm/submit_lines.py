"""Asks accounting which jobs gave `--signal` on their command line. Nothing else shows it."""

import re
from collections.abc import Set
from contextlib import suppress

from ingest import WalltimeError
from scheduler_ext.slurm.commands import JOBS_IN_A_CALL, sacct

_SIGNAL_OPTION = re.compile(r" --sig(n|na|nal)?[ =]")  # Slurm takes abbreviations


class SubmitLines:
    def __init__(self) -> None:
        self._has_signal: dict[int, bool] = {}

    def with_signal(self, families: Set[int]) -> set[int]:
        """Those of these jobs or arrays that are known to have asked for a signal."""
        if unknown := sorted(families - self._has_signal.keys())[-JOBS_IN_A_CALL:]:
            with suppress(WalltimeError):
                for job_id, line in sacct(("JobID", "SubmitLine"), unknown):
                    family = int(job_id.partition("_")[0])
                    self._has_signal[family] = bool(_SIGNAL_OPTION.search(line))
        self._has_signal = {key: has for key, has in self._has_signal.items() if key in families}
        return {family for family, has_signal in self._has_signal.items() if has_signal}
