"""Runs that share an id are told apart, windows are joined, and every row is accounted for."""

import itertools
import json
import random

import pytest

import ingest
from ingest import Added, Store
from tests.ingest.exports import CASES, JOB, T0, assert_same, export

HOUR_S = 3600
WAITING = {"State": "PENDING", "Start": "Unknown", "End": "Unknown"}
TIMES = ["start", "end", "elapsed_s", "state"]


@pytest.fixture
def store(tmp_path):
    return Store(f"sqlite:///{tmp_path}/jobs.sqlite")


def stretch(start_s, end_s, state="COMPLETED", **more):
    times = {"Start": T0 + start_s, "End": T0 + end_s, "ElapsedRaw": end_s - start_s}
    return times | {"State": state, "NNodes": 1} | more


def test_runs_that_share_an_id_and_a_submit_time_are_all_stored(url, saved, monkeypatch):
    monkeypatch.setattr("ingest.store.store._READ_JOBS", 2)
    header, *lines = (CASES / "same_id.psv").read_text().splitlines(keepends=True)
    store = Store(url)
    for line in reversed(lines):
        assert ingest.ingest_files(store, saved(header + line)).added == Added(1, 0)
    assert store.jobs().elapsed_s.tolist() == [3600, 600, 1800]
    assert_same(store.jobs(), ingest.read_jobs(CASES / "same_id.psv").jobs)
    assert ingest.ingest_files(store, CASES / "same_id.psv").added.unchanged == store.count() == 3


def test_runs_that_start_in_one_second_are_told_apart_by_their_ends(store, saved):
    path = saved(export(*(stretch(0, end_s) for end_s in range(300, 100, -1))))
    assert ingest.ingest_files(store, path).added == Added(200, 0)
    assert ingest.ingest_files(store, path).added.unchanged == store.count() == 200


@pytest.mark.parametrize("field", ["User", "JobName"])
def test_runs_of_different_jobs_are_not_taken_for_windows(read, field):
    records = stretch(0, 600, **{field: "a"}), stretch(600, 900, **{field: "b"})
    assert read(export(*records)).jobs.elapsed_s.tolist() == [600, 300]


def test_a_run_that_goes_on_is_completed_beside_others_of_its_id(store, saved):
    running = {"Start": T0 + 50, "End": "Unknown", "State": "RUNNING", "ElapsedRaw": 20}
    for record in WAITING, stretch(0, 600), running, stretch(50, 90, "FAILED"), running, WAITING:
        ingest.ingest_files(store, saved(export(record)))
    assert store.jobs()[["elapsed_s", "state"]].to_numpy().tolist() == [
        [600, "COMPLETED"],
        [40, "FAILED"],
    ]


def test_a_start_that_slurm_corrects_after_booting_nodes_replaces_the_first(read):
    booting = {"Start": T0, "End": "Unknown", "State": "RUNNING", "ElapsedRaw": 30}
    jobs = read(export(booting), export(stretch(200, 500))).jobs
    assert jobs[TIMES].to_numpy().tolist() == [[T0 + 200, T0 + 500, 300, "COMPLETED"]]


def test_a_run_that_follows_a_failed_one_at_once_is_its_own(read):
    jobs = read(export(stretch(0, 60, "NODE_FAIL"), stretch(60, 200))).jobs
    assert jobs.elapsed_s.tolist() == [60, 140]


def test_the_windows_of_sacct_truncate_are_one_run():
    reading = ingest.read_jobs(CASES / "truncated.psv")
    assert reading.jobs[["elapsed_s", "state"]].to_numpy().tolist() == [[7200, "COMPLETED"]]
    assert (reading.rows_read, reading.merged) == (2, 1)


WINDOWS = {
    "exported as each closed": [(0, 100, "RUNNING"), (100, 200, "RUNNING"), (200, 300)],
    "exported afterwards": [(0, 100), (100, 200), (200, 300)],
    "ending at 23:59:59": [(0, 99), (100, 199), (200, 300)],
    "overlapping": [(0, 150, "RUNNING"), (100, 250, "RUNNING"), (200, 300)],
    "one missing": [(0, 100, "RUNNING"), (200, 300)],
    "beside the whole run": [(0, 100), (100, 200), (0, 300)],
}


@pytest.mark.parametrize("kind", WINDOWS)
def test_windows_are_joined_in_any_order_and_across_ingests(kind, saved, tmp_path):
    # Slurm shows the whole CPU time of a step in each window.
    files = [saved(export(stretch(*window, TotalCPU=1100))) for window in WINDOWS[kind]]
    for number, order in enumerate(itertools.permutations(files)):
        store = Store(f"sqlite:///{tmp_path}/{number}.sqlite")
        ingest.ingest_files(store, order)
        for jobs in store.jobs(), ingest.read_jobs(order).jobs:
            assert jobs[TIMES].to_numpy().tolist() == [[T0, T0 + 300, 300, "COMPLETED"]]
            assert jobs.cpu_s.tolist() == [1100]
        assert (ingest.ingest_files(store, files).added, store.count()) == (Added(0, 0), 1)


def test_windows_that_hold_different_steps_give_no_cpu_time_but_the_whole_run_does(store, saved):
    windows = saved(export(stretch(0, 100, TotalCPU=300), stretch(100, 200, TotalCPU=350)))
    ingest.ingest_files(store, [windows, windows])
    assert store.jobs().cpu_s.isna().tolist() == [True]
    ingest.ingest_files(store, [saved(export(stretch(0, 200, TotalCPU=640))), windows])
    assert store.jobs().cpu_s.tolist() == [640]


def test_joined_windows_leave_out_the_time_that_a_job_was_suspended(read):
    first = stretch(0, 100, "RUNNING", ElapsedRaw=70, Suspended=30)
    second = stretch(100, 200, ElapsedRaw=90, Suspended=10)
    assert read(export(second, first)).jobs.elapsed_s.tolist() == [160]


def test_ids_that_became_decimals_are_jobs():
    reading = ingest.read_jobs(CASES / "float_ids.csv")
    assert (sorted(reading.jobs.job_id), reading.set_aside) == (["101", "102", "103"], {})


@pytest.mark.parametrize(
    ("records", "jobs", "steps"),
    [
        ([{"JobID": "7"}, {"JobID": "7.0"}], ["7"], 1),
        ([{"JobID": "7.0"}, {"JobID": "7.0", "User": ""}, {"JobID": "7.1", "User": ""}], ["7"], 2),
        ([{"JobID": "7"}, {"JobID": "7.batch"}, {"JobID": "7", "User": ""}], ["7"], 2),
        ([{"JobID": "6"}, {"JobID": "7", "User": ""}], ["6", "7"], 0),
        ([{"JobID": "6"}, {"JobID": "7.0"}, {"JobID": "8,00"}], ["6", "7", "8"], 0),
        ([{"JobID": "6"}, {"JobID": "7.0", "User": ""}], ["6"], 0),
        ([{"JobID": "7.0", "User": None, "Timelimit": None}, {"JobID": "8.0"}], ["7", "8"], 0),
    ],
)
def test_a_first_step_is_told_from_a_job_whose_id_became_a_decimal(read, records, jobs, steps):
    reading = read(export(*records))
    assert (reading.jobs.job_id.tolist(), reading.tally.steps) == (jobs, steps)


def test_a_job_with_a_decimal_id_stays_a_job_in_every_batch(read, small_blocks):
    reading = read(export(*[{"JobID": "7.0"}] * 300))
    assert (reading.tally.kept, reading.jobs.job_id.tolist()) == (300, ["7"])


def test_ids_that_sacct_cut_short_are_named_with_the_remedy(walltime):
    printed = walltime("ingest", CASES / "cut_ids.txt").out
    assert "5 whose JobID sacct cut short to fit its column (export with sacct -P)" in printed


def test_ids_that_a_spreadsheet_rounded_are_named_with_the_remedy(read):
    with pytest.raises(ingest.WalltimeError, match=r"a spreadsheet rounded .*sacct -P"):
        read(export({"JobID": "1.23457E+07"}))


def made_up_job(chance, job_id):
    """The records of a job of some odd kind, and the elapsed times of the runs that they hold."""
    half_s = chance.randrange(100, HOUR_S)
    whole = stretch(0, 2 * half_s)
    running = stretch(0, 50, "RUNNING", End="Unknown")
    later = {"Submit": T0 + half_s}
    state = chance.choice(["RUNNING", "COMPLETED"])
    records, elapsed_s = chance.choice([
        ([whole], [2 * half_s]),
        ([WAITING, running, whole, whole], [2 * half_s]),
        ([whole, stretch(5, 25), stretch(9, 79)], [2 * half_s, 20, 70]),
        ([stretch(0, 50, state), stretch(50, 99, state), stretch(99, half_s)], [half_s]),
        ([stretch(0, half_s, "RESIZING"), stretch(half_s, 2 * half_s) | later], [2 * half_s]),
        ([stretch(0, half_s, "REQUEUED"), stretch(half_s, half_s + 9) | later], [half_s, 9]),
        ([WAITING | {"JobID": f"{job_id}_[1-3]"}, whole | {"JobID": f"{job_id}_2"}], [2 * half_s]),
        ([whole | {"Timelimit": "soon"}, whole | {"JobID": f"{job_id}_1+"}], []),
    ])  # fmt: skip
    return [JOB | {"JobID": job_id, "ElapsedRaw": ""} | record for record in records], elapsed_s


@pytest.mark.parametrize("seed", range(8))
def test_every_row_is_stored_merged_folded_in_or_set_aside(walltime, saved, tmp_path, seed):
    chance = random.Random(seed)
    made_up = [made_up_job(chance, job_id) for job_id in range(1, 60)]
    records = [record for records, _ in made_up for record in records]
    records += chance.sample(records, 20)
    chance.shuffle(records)
    pages = []
    for page in itertools.batched(records, 30, strict=False):
        with_steps = ((record, record | {"JobID": f"{record['JobID']}.batch"}) for record in page)
        rows = [row for pair in with_steps for row in pair[: chance.choice([1, 2])]]
        pages.append(export({"JobID": 0, "ElapsedRaw": 100}, *rows))
    texts = ["".join(pair) for pair in itertools.batched(pages, 2, strict=False)]
    files = list(map(saved, texts))

    stored = 0
    for path, text in list(zip(files, texts, strict=True)) * 2:
        told = json.loads(walltime("ingest", "--json", path).out)
        assert 1 + told["repeated_headers"] + told["rows_read"] == text.count("\n")
        assert told["rows_read"] == told["kept"] + told["steps"] + sum(told["set_aside"].values())
        fates = told["new"] + told["updated"] + told["unchanged"] + told["merged"]
        assert told["kept"] + told["further_tasks"] == fates
        stored += told["new"] - told["joined"]
    store = Store(f"sqlite:///{tmp_path}/state/jobs.sqlite")
    assert stored == store.count() == len(store.changed_since(0)[0])
    assert ingest.ingest_files(store, files).added == Added(0, 0)

    reading = ingest.read_jobs(files)
    assert reading.tally.kept + reading.tally.further_tasks == len(reading.jobs) + reading.merged
    expected_s = [100, *(run_s for _, elapsed_s in made_up for run_s in elapsed_s)]
    assert sorted(reading.jobs.elapsed_s.dropna()) == sorted(expected_s)
    assert_same(store.jobs(), reading.jobs)


def test_the_command_says_what_became_of_rows_that_are_no_new_jobs(walltime, saved):
    walltime("ingest", saved(export({})))
    text = export({}, {"JobID": "2_[1-3]"} | WAITING) + export({"JobID": "2_1"})
    assert walltime("ingest", saved(text)).out.splitlines() == [
        "Rows read: 3. Kept as jobs: 3. Folded in as steps: 0. Set aside: 0.",
        "Repeated headers passed over: 1.",
        "Further tasks in ranges of arrays: 2.",
        "New in the store: 3. Updated: 0.",
        "Already in the store: 1.",
        "Merged with another row of the same run: 1.",
    ]


def test_every_command_works_on_runs_that_share_an_id_and_a_submit_time(walltime, tmp_path):
    jobs = ingest.synthetic_jobs(500, days=20)
    again = jobs[jobs.end.notna() & (jobs.elapsed_s > 60)][::3]
    again = again.assign(start=again.start + 7, end=again.end + 7)
    for name, table in ("first.psv", jobs), ("again.psv", again):
        ingest.write_sacct(table, tmp_path / name)
    (tmp_path / "state").mkdir()
    (tmp_path / "state/walltime.toml").write_text("[model]\ntrees = 8")
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -t 60\n")
    told = json.loads(walltime("ingest", "--json", "first.psv", "again.psv").out)
    assert told["new"] == len(jobs) + len(again)
    suggest = f"suggest --user {again.user.iloc[0]} job.sh"
    for command in "train", "train", "evaluate", suggest, "export runs.csv", "replay", "report":
        status, _, complaint = walltime(*command.split())
        assert not status, complaint
