"""The report that the nightly run leaves in the state folder."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from forecast import Model
from ingest import WalltimeError
from scheduler_ext.nightly.versions import list_versions
from scheduler_ext.state import State


def write_report(state: State, jobs: pd.DataFrame, model: Model | None, live: bool) -> Path:
    """Write report.html. With `live`, its replay is of the running cluster."""
    # The plotting library is loaded only now, so that it takes no memory from training.
    from scheduler_ext.live_cluster import read_cluster
    from scheduler_ext.report.findings import examine
    from scheduler_ext.report.page import render_page

    cluster = None
    with suppress(WalltimeError):  # the page then says that it went by the jobs alone
        cluster = read_cluster() if live else None
    findings = examine(jobs, state, cluster, model, list_versions(state.models()))
    return state.write_private(state.cluster_folder / "report.html", render_page(findings))
