"""The report that the nightly run leaves in the state folder."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from forecast import Model
from ingest import WalltimeError
from scheduler_ext.background import in_background
from scheduler_ext.nightly.night import WriteReport
from scheduler_ext.nightly.versions import list_versions
from scheduler_ext.state import State


def start_report(state: State, jobs: pd.DataFrame, live: bool) -> WriteReport:
    """Start the replays, which need no model, and return the function that writes report.html.

    With `live`, the replays are of the running cluster.
    """
    from policies import ToFit
    from scheduler_ext.live_cluster import read_cluster
    from scheduler_ext.live_record import read_live_record
    from scheduler_ext.report.findings import Examination

    def begin() -> Examination:
        cluster = None
        with suppress(WalltimeError):  # the page then says that it went by the jobs alone
            cluster = read_cluster() if live else None
        return Examination(jobs, state, ToFit(cluster))

    # Its errors wait for `write`, so that a fault in the report cannot hold back the model.
    examination = in_background(begin, state.settings.workers)

    def write(model: Model | None) -> Path:
        # The plotting library is loaded only now, so that it takes no memory from training.
        from scheduler_ext.report.page import render_page

        findings = examination().finish(model, list_versions(state.models()))
        record = read_live_record(state, time.time(), ask_slurm=live, last_night=False)
        findings = replace(findings, live=record)
        return state.write_private(state.cluster_folder / "report.html", render_page(findings))

    return write
