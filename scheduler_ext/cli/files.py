"""Where a command's jobs come from, and where its tables go."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import forecast
import ingest
from scheduler_ext.state import State

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = r"^([=+\-@\t\r])"


def jobs_of(file: Path | None, state: State, newest: int | None = None) -> pd.DataFrame:
    """All of a file's jobs, or the store's newest."""
    if file:
        return forecast.without_future(_of_one_cluster(file, state.config.cluster))
    jobs = forecast.without_future(state.store().jobs(newest=newest))
    if jobs.empty:
        raise ingest.WalltimeError("the store holds no jobs: run `walltime ingest`, or name a file")
    return jobs


def _of_one_cluster(file: Path, wanted: str | None) -> pd.DataFrame:
    reading = ingest.read_jobs(file)
    for reason in reading.tally.reasons():
        typer.echo(f"walltime: set aside {reason}", err=True)
    jobs, clusters = reading.jobs, sorted(reading.jobs.cluster.dropna().unique())
    if len(clusters) < 2:
        return jobs
    if wanted not in clusters:
        raise ingest.WalltimeError(
            f"{file} holds several clusters, {clusters}: export one, or set `cluster` in"
            " walltime.toml"
        )
    return jobs[jobs.cluster == wanted].reset_index(drop=True)


def check_output(output: Path | None, file: Path | None) -> None:
    """Before minutes of work, not after."""
    if output and file and output.resolve() == file.resolve():
        raise typer.BadParameter(f"writing {output} would destroy the log")
    if output and not os.access(output if output.exists() else output.parent, os.W_OK):
        raise ingest.WalltimeError(f"cannot write {output}: check its folder")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Parquet by that suffix, else CSV, in which text that looks like a formula stays text."""
    import pyarrow as pa
    from pyarrow import csv

    if path.suffix.lower() == ".parquet":
        table.to_parquet(path, index=False)
        return
    texts = [str(name) for name, kind in table.dtypes.items() if kind == "str"]
    safe = {name: table[name].str.replace(_FORMULA, r"'\1", regex=True) for name in texts}
    with pa.output_stream(path) as file:  # compressed if the suffix says so
        columns = pa.Table.from_pandas(table.assign(**safe), preserve_index=False)
        csv.write_csv(columns, file, csv.WriteOptions(quoting_header="none"))
