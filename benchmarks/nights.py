"""Time one night, report included, on synthetic stores; and the demo, with and without compiling.

    python benchmarks/nights.py FOLDER [--millions 1 10] [--live] [--demo] [--prepare]

FOLDER keeps the stores for the next run: 0.3 GB for each million jobs. The cluster runs 20,000
jobs a day. The night's export has those, and the day before again, as live ingest would read it.
With --live, the report also has a live record of all those jobs, and every user is due a digest.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from status_speed import fill_log
from timed_command import walltime

import ingest
from scheduler_ext.state import State

MILLION, NEW_JOBS = 1_000_000, 20_000
DAYS = (MILLION + NEW_JOBS) // NEW_JOBS


def prepare(folder, millions):
    """Yesterday's state. Each earlier million is the last one again, moved back in time."""
    jobs = ingest.synthetic_jobs(MILLION + NEW_JOBS, DAYS, seed=11)
    by_end = jobs.sort_values("end", kind="stable").index
    state, stored = State(folder / "state"), jobs.loc[by_end[:MILLION]].sort_index()
    for age in reversed(range(millions)):
        moments = ("submit", "eligible", "start", "end")
        state.store().add(stored.assign(**{m: stored[m] - age * DAYS * 86_400 for m in moments}))
    walltime("train", "--state", state.folder)
    ingest.write_sacct(jobs.loc[by_end[-2 * NEW_JOBS :]].sort_index(), folder / "night.sacct")


def go_live(state):
    fill_log(state, state.store().jobs(newest=MILLION))
    mail = 'nightly = true\ndomain = "example.edu"\nmail_program = "/bin/true"'
    state.write_private(state.config_file, f"[digest]\n{mail}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--millions", type=int, nargs="*", default=[1, 10])
    parser.add_argument("--live", action="store_true")
    parser.add_argument("--demo", action="store_true")
    parser.add_argument("--prepare", action="store_true", help="Only make the stores.")
    options = parser.parse_args()
    if options.demo:
        caches = options.folder.absolute() / "caches"
        shutil.rmtree(caches, ignore_errors=True)
        os.environ |= dict.fromkeys(("NUMBA_CACHE_DIR", "MPLCONFIGDIR"), str(caches))
        for run in ("first", "second"):
            print(f"demo, {run} run: {walltime('demo')}", flush=True)
    for millions in options.millions:
        folder = options.folder.absolute() / f"{millions}-million"
        if not (folder / "night.sacct").exists():
            shutil.rmtree(folder, ignore_errors=True)
            prepare(folder, millions)
        if not options.prepare:
            with tempfile.TemporaryDirectory(dir=folder) as tonight:
                shutil.copytree(folder / "state", tonight, dirs_exist_ok=True)
                if options.live:
                    go_live(State(Path(tonight)))
                os.sync()
                cost = walltime("nightly", folder / "night.sacct", "--state", tonight)
            print(f"a night on {millions} million: {cost}", flush=True)


if __name__ == "__main__":
    main()
