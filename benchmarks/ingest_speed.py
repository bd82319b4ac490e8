"""First ingest of a synthetic `sacct -P --format=ALL` export with steps, beside slurm2sql.

    python -m venv /tmp/peer && /tmp/peer/bin/pip install slurm2sql
    python benchmarks/ingest_speed.py /tmp/exports --peer /tmp/peer/bin/python

Each time is one whole process, start-up included, that fills a new SQLite file.
"""

import argparse
import gzip
import json
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import ingest
from ingest.records.clock import MOMENTS
from ingest.synthetic.sacct_text import as_lines, sacct_records

# Slurm 26.05's own output gives the columns, and the values of those that we do not generate.
RECORDED = Path(__file__).parents[1] / "tests/ingest/recorded/26.05/all.psv.gz"
PEER = """
import csv, sys, slurm2sql
rows = csv.DictReader(open(sys.argv[1]), delimiter="|", quoting=csv.QUOTE_NONE)
sys.exit(slurm2sql.main([sys.argv[2], "--quiet"], csv_input=rows))
"""
# A child's peak memory starts from its parent's, so a small process does the measuring.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def write_export(path: Path, count: int, odd_share: float) -> None:
    """`odd_share` of the jobs have a `|` and a line break in their submit line."""
    with gzip.open(RECORDED, "rt") as recorded:
        names, job, step = (recorded.readline().rstrip("\n").split("|") for _ in range(3))
    jobs = ingest.synthetic_jobs(count, days=365, end=1_798_761_600)
    random = np.random.default_rng(0)
    with path.open("w") as file:
        file.write("|".join(names) + "\n")
        for first in range(0, count, 50_000):
            records = sacct_records(jobs[first : first + 50_000])
            is_step = pc.match_substring(records["JobID"], ".")
            columns = {
                name: pc.if_else(is_step, s, j) for name, j, s in zip(names, job, step, strict=True)
            }
            columns |= as_sacct_prints(records, is_step, random, odd_share)
            file.write(as_lines(pa.table(columns)))


def as_sacct_prints(
    records: pa.Table, is_step: pa.Array, random: np.random.Generator, odd_share: float
) -> dict[str, pa.Array]:
    """Local time stamps, and usage that differs from step to step as real usage does."""

    def join(*parts: pa.Array | str) -> pa.Array:
        return pc.binary_join_element_wise(*parts, "")

    def digits(low: int, high: int) -> pa.Array:
        return pa.array(random.integers(low, high, len(records))).cast(pa.string())

    columns = dict(zip(records.column_names, records.columns, strict=True))
    for name in MOMENTS:
        seconds = pc.if_else(pc.equal(records[name], "Unknown"), None, records[name]).cast("int64")
        stamps = pc.replace_substring(seconds.cast(pa.timestamp("s")).cast(pa.string()), " ", "T")
        columns[name] = stamps.fill_null("Unknown")
    usage = join(
        "cpu=", records["TotalCPU"], ",fs/disk=", digits(10**4, 10**10), ",",
        records["TRESUsageInTot"], ",vmem=", digits(10**4, 10**8), "K",
    )  # fmt: skip
    wrapped = pc.if_else(random.random(len(records)) < odd_share, " --wrap a | b\nc", ".sh")
    return columns | {
        "TotalCPU": pc.replace_substring_regex(
            join(records["TotalCPU"], ".", digits(100, 1000)), r"^00:(.*)|(.*)\..*", r"\1\2"
        ),
        "SubmitLine": pc.if_else(is_step, "", join("sbatch -J ", records["JobName"], wrapped)),
        **dict.fromkeys(("TRESUsageInTot", "TRESUsageInMax", "TRESUsageInAve"), usage),
    }


def measure(*command: object) -> tuple[float, float, list[str]]:
    """Seconds, peak megabytes, and what the command printed."""
    arguments = [sys.executable, "-c", MEASURE, *map(str, command)]
    done = subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True)
    *printed, cost = done.stdout.splitlines()
    seconds, megabytes = map(float, cost.split())
    return seconds, megabytes, printed


def ours(export: Path, state: str) -> tuple[float, float, int]:
    walltime = Path(sys.executable).with_name("walltime")
    seconds, megabytes, printed = measure(walltime, "ingest", export, "--state", state, "--json")
    return seconds, megabytes, json.loads(printed[0])["new"]


def peer(export: Path, state: str, python: Path) -> tuple[float, float, int]:
    seconds, megabytes, _ = measure(python, "-c", PEER, export, f"{state}/peer.sqlite")
    with closing(sqlite3.connect(f"{state}/peer.sqlite")) as database:
        return seconds, megabytes, *database.execute("SELECT count(*) FROM allocations").fetchone()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the exports are written, and reused")
    parser.add_argument("--jobs", type=int, nargs="+", default=[10_000, 200_000, 1_000_000])
    parser.add_argument("--peer", type=Path, help="a Python that has slurm2sql")
    parser.add_argument("--peer-up-to", type=int, default=200_000, metavar="JOBS")
    parser.add_argument("--odd-share", type=float, default=0, help="of jobs that need mending")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    print("| Jobs | File | Tool | Seconds | Jobs/s | Peak memory |\n|---|---|---|---|---|---|")
    for count in options.jobs:
        export = options.folder / f"{count}-{options.odd_share:g}.psv"
        if not export.exists():
            write_export(export, count, options.odd_share)
        with tempfile.TemporaryDirectory(dir=options.folder) as state:
            results = {"walltime": ours(export, state)}
            if options.peer and count <= options.peer_up_to:
                results["slurm2sql"] = peer(export, state, options.peer)
        for tool, (seconds, megabytes, stored) in results.items():
            if stored != count:
                sys.exit(f"{tool} stored {stored:,} of {count:,} jobs")
            print(
                f"| {count:,} | {export.stat().st_size / 1e6:,.0f} MB | {tool} | {seconds:.1f} "
                f"| {count / seconds:,.0f} | {megabytes:,.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
