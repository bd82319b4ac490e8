"""Runs `walltime` as a user would, and measures it from outside, start-up included."""

import subprocess
import sys
import tempfile
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # peak resident, of the largest process

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} CPU-s, {self.megabytes:,.0f} MB"


# A child's peak memory starts at its parent's, so a small process stands between.
_MEASURE = """
import resource, subprocess, sys, time
began = time.monotonic()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.monotonic() - began, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
sys.exit(status)
"""


def walltime(*arguments):
    command = [sys.executable, "-m", "scheduler_ext", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        measured = subprocess.check_output([sys.executable, "-c", _MEASURE, *command], cwd=folder)
    return Cost(*map(float, measured.split()))
