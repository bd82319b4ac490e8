"""What `walltime jobs` costs the hook and the service's poll.

Run as root from the checkout: python -m benchmarks.job_listing DIR
DIR gets a store of synthetic jobs and their model, once. Slurm is the tests' private sandbox.
"""

import argparse
import json
import os
import re
import time
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks.inside_slurm import SLURM_CONF, TIMED_SCRIPT, median_seconds, prepare, time_hook
from scheduler_ext.hook.job_lister import JobLister
from scheduler_ext.hook.job_probe import JOBS_WISH, REFUSED_JOB, read_listing
from scheduler_ext.jobs.accounted import RecentJobs
from scheduler_ext.journal.decisions import DecisionLog
from scheduler_ext.journal.marks import Marks
from scheduler_ext.live_model import LiveModel
from scheduler_ext.safety.guards import JobGuard
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.slurm.site import Site
from scheduler_ext.state import State
from tests.scheduler_ext.plugin.installation import installed
from tests.slurm.cluster import running_cluster

HOOK_PAUSE_S = 10


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def measure_poll(state, count):
    """Time what a poll does for the listing, on a queue that five users share."""
    now = time.time()
    site = Site({"SLURM_VERSION": "24.11.5"}, {})
    queue = [
        QueuedJob(
            str(number),
            number,
            user=f"user{number % 5:03}",
            name=f"job{number % 50}",
            submit=now - 60,
            eligible=now - 60,
            priority=number,
        )
        for number in range(10**7, 10**7 + count)
    ]
    guard = JobGuard(site, Limits(), [], now)
    marks = Marks(state.marks_file)
    prepared = {}
    recent = RecentJobs(state)
    read_s = seconds(lambda: recent.follow_store(now))
    print(f"Reading {sum(map(len, recent.by_user.values())):,} recent jobs, once: {read_s:.2f} s")
    with closing(DecisionLog(state)) as log:
        model = LiveModel(state, log)
        model.follow_promotions()
        model.follow_store()

        def poll():
            recent.follow_store(now)
            model.follow_queue(queue, site, now)
            jobs = JobLister(state, queue, now, recent.by_user)
            jobs.forecast_ahead(prepared, recent.revisions, model.snapshot(), guard, marks)

        print(f"A poll that first sees {count:,} waiting jobs: {seconds(poll):.2f} s more")
        print(f"Each later poll: {np.median([seconds(poll) for _ in range(9)]):.2f} s more")


def time_questions(plugin, label, job_id="", count=100):
    """The questions are so far apart that many are the first that a new answerer gets."""
    times = plugin.slurm.etc / "times"
    os.truncate(times, 0)
    comment = f"--comment={JOBS_WISH}" + (f":{job_id}" if job_id else "")
    sizes = []
    cut_short = 0
    for _ in range(count):
        time.sleep(0.7)
        probe = "sbatch", "--test-only", comment, *REFUSED_JOB
        said = plugin.slurm.run(*probe, user="sbxalice", check=False).stderr
        if found := re.search(r"\{.*\}", said):
            sizes.append(len(found[0]))
            cut_short += bool(read_listing(json.loads(found[0])).notes)
    ms = np.loadtxt(times) * 1000
    print(
        f"{label:34} median {np.median(ms):.1f} ms, longest {ms.max():.1f} ms,"
        f" {max(sizes):,} bytes; of {count}, {count - len(sizes)} unanswered"
        f" and {cut_short} short of forecasts"
    )


def measure_hook(plugin, requests, jobs, waiting):
    slurm = plugin.slurm
    plugin.stop()
    (slurm.etc / "job_submit.lua").write_text(TIMED_SCRIPT.format(etc=slurm.etc))
    slurm.configure(*SLURM_CONF)
    own = [options for user, *options in requests if user == "sbxalice"]
    # Every line of the listing is filled, and no two running jobs can share a forecast.
    for minutes, (name, *_) in enumerate(own[:16], start=600):
        slurm.occupy(name, f"-t{minutes}", "-n2", user="sbxalice", seconds=7200)
    for count in np.diff([*range(0, waiting, 500), waiting]):  # each call has a time limit
        lines = "\n".join(map(" ".join, islice(cycle(own), count)))
        submit = "xargs", "-L1", "-P2", "sbatch", "--parsable", "-o/dev/null", "--wrap=true"
        job_id = slurm.run(*submit, input=lines, user="sbxalice").stdout.split()[-1]
    service = {"poll_seconds": 5, "ingest_seconds": 60}
    plugin.configure("advise", service, cluster="sandbox", model={"window_jobs": jobs})
    plugin.start()
    plugin.settle()
    time.sleep(HOOK_PAUSE_S)  # calls that came before the service listened have paused the hook
    print(f"One user has {plugin.metric('waiting_jobs'):,.0f} waiting jobs")
    print(f"Load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    command = "jobs", "--user=sbxalice", "--state", slurm.folder / "none"
    print(f"The command on a login node: {median_seconds(plugin, *command):.2f} s")
    time_questions(plugin, "walltime jobs")
    time_questions(plugin, "walltime jobs ID", job_id, count=30)
    time_hook(plugin, "A submission", requests, 500)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=200_000)
    parser.add_argument("--waiting", type=int, default=10_000, help="of one user, in Slurm")
    parser.add_argument("--queue", type=int, default=50_000, help="for the poll, without Slurm")
    options = parser.parse_args()
    requests = prepare(options.folder, options.jobs)
    measure_poll(State(options.folder), options.queue)
    with running_cluster() as slurm, installed(slurm, options.folder) as plugin:
        print("Slurm", ".".join(map(str, slurm.version)))
        measure_hook(plugin, requests, options.jobs, options.waiting)


if __name__ == "__main__":
    main()
