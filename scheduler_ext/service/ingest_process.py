"""`walltime ingest` in a process of its own, so that a hung slurmdbd cannot delay a guard."""

import math
import subprocess
import sys
import time

from ingest import WalltimeError
from scheduler_ext.state import State


class IngestProcess:
    def __init__(self, state: State) -> None:
        self._state = state
        self._process: subprocess.Popen[bytes] | None = None
        self._errors = state.private_file("ingest.log")
        self.began = time.time()
        self._started_at = -math.inf
        self.read_through = 0.0  # when the last run that succeeded began

    def start_if_due(self) -> None:
        if (
            self._process
            or abs(time.time() - self._started_at) < self._state.config.service.ingest_seconds
        ):
            return
        self._started_at = time.time()
        command = "nice", sys.executable, "-P", "-m", "scheduler_ext", "ingest", "--recent"
        with self._errors.open("w") as errors:
            self._process = subprocess.Popen(
                [*command, "--state", self._state.folder],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )

    def has_finished(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def check(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode:
            message = self._errors.read_text(errors="replace").strip().rpartition("\n")[2]
            raise WalltimeError(message.removeprefix("walltime: ") or "it was killed")
        self.read_through = self._started_at

    def close(self) -> None:
        if self._process:
            self._process.kill()  # the store commits whole pages, so nothing is lost
            self._process.wait()
