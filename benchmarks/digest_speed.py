"""Times `walltime digest` on synthetic stores, start-up included, beside Job Defense Shield.

    python benchmarks/digest_speed.py [--jobs 1000 100000 1000000] [--peer PROGRAM]

The jobs span eight weeks. The peer runs its alert on excessive time limits for the same last week,
and gets those jobs from a stand-in for sacct that only prints a file. Neither sends any mail.
"""

import argparse
import base64
import gzip
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
from timed_command import walltime

import ingest
from scheduler_ext.state import State

WEEK_S = 7 * 86_400
# The peer leaves out any job without a summary from Jobstats in its AdminComment.
JOBSTATS = "JS1:" + base64.b64encode(gzip.compress(b'{"nodes": {}, "total_time": 1}')).decode()
PEERS_SETTINGS = """
violation-logs-path: {folder}/violations/
email-files-path: {folder}/
email-method: simple
email-domain-name: "@example.edu"
sender: hpc@example.edu
reply-to: hpc@example.edu
greeting-method: basic
workday-method: always
report-emails: [hpc@example.edu]
verbose: False
excessive-time-cpu-1:
  cluster: synthetic
  partitions: [main]
  absolute_thres_hours: 100
  overall_ratio_threshold: 0.5
  num_top_users: 10000
  email_file: mail.txt
"""


def as_peer_asks_sacct(jobs):
    def whole(column):
        return column.astype("int64").astype(str)

    fields = [
        jobs.job_id, jobs.index.to_series().astype(str), jobs.user, jobs.cluster, jobs.account,
        jobs.partition, whole(jobs.cpus * jobs.elapsed_s), whole(jobs.elapsed_s),
        whole(jobs.limit_s / 60), whole(jobs.nodes), whole(jobs.cpus), "cpu=" + whole(jobs.cpus),
        *(whole(jobs[moment]) for moment in ("submit", "eligible", "start", "end")),
        jobs.qos, jobs.state, pd.Series(JOBSTATS, jobs.index), jobs.name,
    ]  # fmt: skip
    return pd.concat(fields, axis=1).to_csv(sep="|", header=False, index=False)


def time_peer(program, jobs, folder):
    (folder / "jobs").write_text(as_peer_asks_sacct(jobs[jobs.end >= jobs.end.max() - WEEK_S]))
    (folder / "sacct").write_text(f"#!/bin/sh\ncat {folder}/jobs\n")
    (folder / "sacct").chmod(0o700)
    (folder / "mail.txt").write_text("<GREETING>\n<TABLE>\n")
    (folder / "config.yaml").write_text(PEERS_SETTINGS.format(folder=folder))
    command = [program, "--excessive-time-cpu", "--config-file", folder / "config.yaml"]
    began = time.monotonic()
    printed = subprocess.check_output(command, env={"PATH": f"{folder}:{os.environ['PATH']}"})
    assert b"user00" in printed, printed.decode()
    return time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    parser.add_argument("--peer", help="Its program, job_defense_shield.")
    options = parser.parse_args()
    for count in options.jobs:
        with tempfile.TemporaryDirectory() as folder:
            jobs = ingest.synthetic_jobs(count, 56, seed=12)
            State(Path(folder)).store().add(jobs)
            walltime("train", "--state", folder)
            ours = min(walltime("digest", "--state", folder) for _ in range(2))
            print(f"{count:,} jobs of {jobs.user.nunique()} users: {ours}", flush=True)
            if options.peer:
                peer_s = min(time_peer(options.peer, jobs, Path(folder)) for _ in range(2))
                print(f"    the peer: {peer_s:.2f} s", flush=True)


if __name__ == "__main__":
    main()
