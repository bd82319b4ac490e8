"""A small synthetic site, whose last days have not been ingested yet."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest

import ingest
from scheduler_ext.nightly.night import run_night
from scheduler_ext.nightly_report import start_report
from scheduler_ext.state import State


class Exports(NamedTuple):
    jobs: pd.DataFrame
    earlier: Path
    last_days: Path


@dataclass
class Site:
    folder: Path
    exports: Exports

    @property
    def state(self):
        return State(self.folder)

    @property
    def serving(self):
        """The current model's number, if all of it loads."""
        models = self.state.models()
        return models.load() and models.current_version()

    def configure(self, *model_lines):
        self.state.config_file.write_text(
            "\n".join(("[model]", "trees = 8", "threads = 1", *model_lines, ""))
        )

    def night(self, with_report=False):
        report = start_report if with_report else None
        return run_night(self.state, [self.exports.last_days], report, print, print)

    def copy(self, folder):
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)
        return Site(folder, self.exports)


def after_first_night(tmp_path_factory, jobs):
    folder, made = tmp_path_factory.mktemp("exports"), ingest.synthetic_history(jobs, 16, seed=3)
    exports = Exports(made.jobs, folder / "earlier.sacct", folder / "last-days.sacct")
    earlier = made.jobs.end <= made.end - 2.5 * 86_400
    ingest.write_sacct(made.jobs[earlier], exports.earlier)
    ingest.write_sacct(made.jobs[~earlier], exports.last_days)
    site = Site(tmp_path_factory.mktemp("yesterday"), exports)
    site.configure()
    run_night(site.state, [exports.earlier], None, print, print)
    return site


@pytest.fixture(scope="session")
def yesterday(tmp_path_factory):
    """Do not change it."""
    return after_first_night(tmp_path_factory, 2500)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The same, for tests that take many nights."""
    return after_first_night(tmp_path_factory, 300)


@pytest.fixture(scope="session")
def exports(yesterday):
    return yesterday.exports


@pytest.fixture
def site(yesterday, tmp_path):
    return yesterday.copy(tmp_path / "state")
