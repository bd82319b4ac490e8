"""Small exports written by hand, and those that real Slurms printed."""

import gzip
from pathlib import Path

import pandas as pd

RECORDED = Path(__file__).with_name("recorded")
CASES = Path(__file__).with_name("cases")  # made up, after traits that sites have reported
VERSIONS = ("22.05", "24.11", "26.05")
T0 = 1_790_000_000
JOB = {
    "JobID": "1", "User": "ann", "State": "COMPLETED", "Submit": T0, "Start": T0 + 10,
    "End": T0 + 110, "Timelimit": "01:00:00", "ReqCPUS": 4, "NNodes": 2, "JobName": "fit",
}  # fmt: skip


def export(*records, base=JOB):
    """`sacct -P` text. Each record says how it differs from `base`; None leaves a column out."""
    rows = [base | record for record in records]
    names = [
        name for name in {k: 0 for row in rows for k in row} if rows[0].get(name, 0) is not None
    ]
    lines = [names, *([row.get(name, "") for name in names] for row in rows)]
    return "".join("|".join(map(str, line)) + "\n" for line in lines)


def recorded(name):
    return gzip.decompress((RECORDED / f"{name}.gz").read_bytes())


def assert_same(jobs, expected, columns=None):
    columns = list(columns or expected.columns)
    assert len(expected)
    pd.testing.assert_frame_equal(
        jobs[columns].reset_index(drop=True), expected[columns].reset_index(drop=True), rtol=1e-12
    )
