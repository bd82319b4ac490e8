"""What `walltime replay LOG` shows with no options: the twin's agreement, and the policy's gain.

python -m benchmarks.twin_quality TRACES [--logs KTH ...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.replay_quality import LOGS


def walltime(*arguments):
    """Return a command's JSON and its seconds."""
    with tempfile.TemporaryDirectory() as state:
        command = [sys.executable, "-m", "scheduler_ext", *arguments, "--json", "--state", state]
        began = time.perf_counter()
        printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(printed), time.perf_counter() - began


def measure(log):
    _, fit_s = walltime("cluster", log)
    found, replay_s = walltime("replay", log)
    runs, later = pd.DataFrame(found["runs"]), found["agreement"]["later"]
    gains = runs.off / runs.policy
    shares = pd.DataFrame(found["shares"])
    return {
        "size": found["cpus"],
        "mean wait over the real one": runs.off.mean_wait_h / runs.actual.mean_wait_h,
        "the same, later jobs": later["replay_mean_h"] / later["real_mean_h"],
        "p90 over the real one, later jobs": later["replay_p90_h"] / later["real_p90_h"],
        "cannot tell": bool(found["doubt"]),
        "gain in slowdown": gains.slowdown,
        "gain in mean wait": gains.mean_wait_h,
        "gain in slowdown, by request": runs.off.slowdown / runs.requests.slowdown,
        "gain in slowdown, clairvoyant": runs.off.slowdown / runs.clairvoyant.slowdown,
        "p99 wait, with over without": 1 / gains.p99_wait_h,
        "longest wait": 1 / gains.max_wait_h,
        "area wait": 1 / gains.area_wait_h,
        "largest change of a share, points": 100 * (shares.policy - shares.off).abs().max(),
        "cluster, s": fit_s,
        "replay, s": replay_s,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--logs", nargs="+", choices=LOGS, default=LOGS)
    arguments = parser.parse_args()
    columns = {}
    for log in arguments.logs:
        columns[log] = pd.Series(measure(arguments.traces / LOGS[log][0]), dtype=float)
        print(log, columns[log].round(2).tolist(), file=sys.stderr, flush=True)
    table = pd.DataFrame(columns)
    table["geometric mean"] = np.exp(np.log(table.filter(like="gain", axis=0)).mean(axis=1))
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()
