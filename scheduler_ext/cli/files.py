"""Where a command's jobs come from, and where its results go."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import typer

import forecast
import ingest
import policies
from ingest.atomic import Access, Content, write_atomically, write_content
from scheduler_ext.cluster_choice import check_cluster
from scheduler_ext.state import State

if TYPE_CHECKING:
    import pandas as pd

_TRAINED_ON = 100_000  # the newest jobs
_FORMULA = r"^([=+\-@\t\r])"
_COMPRESSIONS = {".bz2": "bz2", ".gz": "gzip", ".lz4": "lz4", ".zst": "zstd"}


def state_for(file: Path | None) -> State:
    """The state of a command that reads this file, or else the store."""
    return State() if file else State().of_one_cluster()


def jobs_of(
    file: Path | None, hints: ingest.Hints, state: State, newest: int | None = None
) -> pd.DataFrame:
    """One cluster's jobs: all of a file's, or the store's newest."""
    if file:
        return of_one_cluster(read_file(file, hints), state, file)
    jobs = forecast.without_future(state.store().jobs(newest=newest))
    if jobs.empty:
        raise ingest.WalltimeError("the store holds no jobs: run `walltime ingest`, or name a file")
    return jobs


def read_file(file: Path, hints: ingest.Hints) -> pd.DataFrame:
    """The jobs of all its clusters."""
    reading = ingest.read_jobs(file, hints)
    for reason in reading.tally.reasons():
        typer.echo(f"walltime: set aside {reason}", err=True)
    return forecast.without_future(reading.jobs)


def model_for(file: Path | None, jobs: pd.DataFrame, state: State) -> forecast.Model | None:
    """The store's model. For a file, or where there is none, one that is trained on the jobs."""
    if not file and state.promoted_at is not None:
        return state.models().load()
    with suppress(ingest.WalltimeError):  # no job has ended
        return forecast.train(jobs.tail(_TRAINED_ON).reset_index(drop=True), state.settings)
    return None


def of_one_cluster(jobs: pd.DataFrame, state: State, file: Path) -> pd.DataFrame:
    counts = {str(name): count for name, count in jobs.cluster.value_counts().items()}
    # The configuration is about the store. It does not stop anyone from looking at another log.
    configured = state.config.cluster if state.config.cluster in counts else None
    name = state.picked_cluster or configured
    check_cluster(name, counts, "standard input" if str(file) == "-" else str(file))
    if len(counts) < 2:
        return jobs
    left_out = len(jobs) - counts[str(name)]
    typer.echo(f"walltime: using cluster {name!r}. Other jobs, left out: {left_out:,}", err=True)
    return jobs[jobs.cluster == name].reset_index(drop=True)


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
        write_output(path, lambda file: table.to_parquet(file, index=False))
        return
    texts = [str(name) for name, kind in table.dtypes.items() if kind == "str"]
    safe = {name: table[name].str.replace(_FORMULA, r"'\1", regex=True) for name in texts}
    columns = pa.Table.from_pandas(table.assign(**safe), preserve_index=False)

    def write_csv(file: BinaryIO) -> None:
        # Arrow closes the file that it is given, so it gets a descriptor of its own.
        with (
            os.fdopen(os.dup(file.fileno()), "wb") as duplicate,
            pa.output_stream(duplicate, compression=_COMPRESSIONS.get(path.suffix)) as stream,
        ):
            csv.write_csv(columns, stream, csv.WriteOptions(quoting_header="none"))

    write_output(path, write_csv)


def write_output(path: Path, content: Content) -> None:
    """Write a file that the user has named, atomically wherever a rename can replace it.

    A pipe, a device, a link and another user's file must stay what they are, and a folder may take
    no new files. In those cases the content is written in place.
    """
    is_special = path.is_symlink() or (path.exists() and not path.is_file())
    is_anothers = path.exists() and os.geteuid() not in (0, path.stat().st_uid)
    if is_special or is_anothers or not os.access(path.parent, os.W_OK):
        with path.open("wb") as file:
            write_content(file, content)
    else:
        write_atomically(path, content, Access.like(path))


def write_policy(policy: policies.Policy, path: Path) -> bool:
    """Return False where the file says the same already: it then keeps its comments."""
    with suppress(ingest.WalltimeError):
        if path.is_file() and policies.Policy.load(path) == policy:
            return False
    # The service may be reading this very file, so it is never written in place.
    write_atomically(path, policy.to_toml(), Access.like(path))
    return True
