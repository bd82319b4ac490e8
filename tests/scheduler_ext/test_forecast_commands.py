import json

import pandas as pd
import pytest

from ingest import synthetic_jobs, write_sacct
from scheduler_ext.cli.files import write_table


@pytest.fixture
def log(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "walltime.toml").write_text("[model]\ntrees = 8")
    write_sacct(synthetic_jobs(900, days=20), tmp_path / "jobs.sacct")
    return tmp_path / "jobs.sacct"


def test_train_makes_each_new_model_the_current_one(walltime, log):
    walltime("ingest", log)
    assert [json.loads(walltime("train", "--json").out)["version"] for _ in range(2)] == [1, 2]
    assert (log.parent / "state" / "models" / "current").read_text() == "2\n"


@pytest.mark.parametrize("command", ["train", "evaluate", "export out.csv"])
def test_an_empty_store_says_what_to_do(walltime, command):
    status, _, complaint = walltime(*command.split())
    assert (status, "`walltime ingest`" in complaint) == (1, True)


def test_csv_and_parquet_exports_hold_the_same_observations(walltime, log):
    walltime("ingest", log)
    walltime("export", "runs.csv"), walltime("export", "runs.parquet")
    csv, parquet = pd.read_csv("runs.csv", dtype={"job_id": str}), pd.read_parquet("runs.parquet")
    assert list(csv)[:3] == ["job_id", "time_s", "event"]
    assert 800 < len(csv) <= 900
    pd.testing.assert_frame_equal(csv, parquet, check_dtype=False)


def test_a_formula_stays_text_in_a_csv(tmp_path):
    names = pd.DataFrame({"name": ["=cmd()", "+1", "-2", "@sum", "a=b"], "number": -1})
    write_table(names, tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv")
    assert written.name.tolist() == ["'=cmd()", "'+1", "'-2", "'@sum", "a=b"]
    assert written.number.tolist() == [-1] * 5


def test_evaluate_answers_for_every_job_and_prints_both_of_the_papers_tables(walltime, log):
    printed = walltime("evaluate", log, "--forecasts", "forecasts.csv", "--peers").out
    for method in "attention off", "last two", "max of 15", "ridge", "ARFBE 20%, no request":
        assert f" {method} " in f" {printed}".replace("\n", " ")
    quantiles = pd.read_csv("forecasts.csv", index_col="job_id").filter(like="held_q")
    assert quantiles.shape == (900, 7)
    assert (quantiles.diff(axis=1).iloc[:, 1:] >= 0).all(axis=None)


def test_evaluate_will_not_write_over_its_log(walltime, log):
    before = log.read_bytes()
    assert walltime("evaluate", log, "--forecasts", log).status == 2
    assert log.read_bytes() == before


@pytest.mark.parametrize(
    "rows",
    [
        ["1|a|100|110|200|60|COMPLETED"],
        ["1|a|100|Unknown|Unknown|60|PENDING"],
        [f"{n}|a|{n}00000|{n}00000|{n}03600|60|TIMEOUT" for n in range(1, 40)],
        [f"{n}|a|{n}00000|{n}00000|{n}00{n:03}|UNLIMITED|COMPLETED" for n in range(1, 40)],
    ],
    ids=["one job", "none started", "all censored", "no limits"],
)
def test_evaluate_copes_with_odd_histories(walltime, tmp_path, rows):
    stamped = [row.split("|") for row in rows]
    for row in stamped:
        row[2:5] = (str(1_700_000_000 + int(at)) if at.isdigit() else at for at in row[2:5])
    lines = ["JobID|User|Submit|Start|End|TimelimitRaw|State", *map("|".join, stamped)]
    (tmp_path / "odd.psv").write_text("\n".join(lines) + "\n")
    assert walltime("evaluate", "odd.psv").status == 0
    found = json.loads(walltime("evaluate", "odd.psv", "--peers", "--json").out)
    assert not found["cut_short"]
    assert bool(found["methods"]) == ("PENDING" not in rows[0])


def test_a_file_of_two_clusters_is_not_mixed_and_rows_set_aside_are_told(walltime, log):
    rows = ["a|1|u|{}|{}|{}|9", "b|2|u|{}|{}|{}|9", "b|3|u|never|{}|{}|9"]
    moments = "2024-01-01T00:00:00", "2024-01-01T00:01:00", "2024-01-01T00:02:00"
    header = "Cluster|JobID|User|Submit|Start|End|TimelimitRaw"
    log.write_text("".join(f"{row.format(*moments)}\n" for row in [header, *rows]))
    refused = walltime("evaluate", log)
    assert (refused.status, "several clusters" in refused.err) == (1, True)
    (log.parent / "state" / "walltime.toml").write_text('cluster = "b"')
    assert "set aside 1 " in walltime("evaluate", log, "--forecasts", "out.csv").err
    assert pd.read_csv("out.csv").job_id.tolist() == [2]
