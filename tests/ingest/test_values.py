"""Spellings that have broken other accounting tools, each with its right value."""

import itertools
from datetime import datetime
from math import inf, nan
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ingest
from ingest import WalltimeError, spellings
from ingest.records.cells import Cells
from tests.ingest.exports import JOB, T0, assert_same, export

# The job has 4 CPUs on 2 nodes.
VALUES = {
    ("ReqMem", "mem_mb"): {
        "4000Mc": 16000, "16Gn": 32768, "0n": nan, "16?": nan, "": nan, "500M": 500, "1.5G": 1536,
    },
    ("Timelimit", "limit_s"): {
        "UNLIMITED": inf, "Partition_Limit": nan, "PARTITION_LIMIT": nan, "partition_limit": nan,
        "INVALID": nan, "": nan, "30:00": 1800, "2-12": 216_000, "90": 5400, "1-00:30": 88_200,
        "1:02:03": 3723, "365-00:00:00": inf, "1,440": 86400, "60.0": 3600,
    },
    ("State", "state"): {
        "CANCELLED by 1001": "CANCELLED", "CANCELLED+": "CANCELLED", "OUT_OF_ME+": "OUT_OF_MEMORY",
        "TO": "TIMEOUT", "completed": "COMPLETED", "MELTED": "MELTED",
    },
    ("Start", "elapsed_s"): {"None": nan, "Unknown": nan, "": nan, T0 + 100: 10},
    ("Suspended", "elapsed_s"): {"00:00:30": 70, "00:00:00": 100},
    ("ReqCPUS", "cpus"): {"2K": 2048, "0": nan, "": nan, "1 024": 1024},
    ("ReqTRES", "gpus"): {
        "cpu=1": 0, "gres/gpu=2": 2, "gres/gpu:a100=2,gres/gpu=2": 2,
        "gres/gpu:a=1,gres/gpu:b=2": 3, "gres/gpumem=8G": 0, "": nan,
    },
    ("ConsumedEnergyRaw", "energy_j"): {"1500": 1500, "0": nan, "18446744073709551614": nan},
    ("Submit", "submit"): dict.fromkeys(
        ("2026-09-21T00:00:00", "2026-09-21 02:00:00+02:00", "21/09/2026 00:00", "46286",
         "46286.0", "21 Sep 2026 00:00:00", "1789948800"),
        1_789_948_800,
    ),
}  # fmt: skip


@pytest.mark.parametrize(("field", "column"), VALUES)
def test_each_spelling_has_its_value(read, field, column):
    cases = VALUES[field, column]
    reading = read(export(*({"JobID": n, field: text} for n, text in enumerate(cases))))
    assert not reading.set_aside
    found = reading.jobs.set_index("job_id")[column]
    np.testing.assert_equal({text: found[str(n)] for n, text in enumerate(cases)}, cases)


@given(
    st.lists(
        st.from_regex(r"(([0-9]{1,3}-)?[0-9]{2}:)?[0-9]{2}:[0-9]{2}(\.[0-9]{3})?", fullmatch=True)
    )
)
def test_durations_read_in_bulk_equal_those_read_one_by_one(texts):
    cells = Cells(pa.table({"TotalCPU": pa.array([*texts, ""], pa.string())}))
    np.testing.assert_allclose(
        cells.durations("TotalCPU"), [*map(spellings.duration_s, texts), nan]
    )


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        ({"Timelimit": "#VALUE!"}, "with an unreadable Timelimit"),
        ({"Timelimit": "0.041667"}, "with an unreadable Timelimit"),
        ({"JobID": "Total"}, "with an unreadable JobID"),
        ({"JobID": "9.batch"}, "steps without their job"),
        ({"End": T0}, "that end before they start (another time zone?)"),
        ({"End": "Unknown"}, "that ended at an unknown time"),
        ({"State": "REVOKED"}, "that another cluster of the federation ran"),
        ({"State": "RUNNING", "Start": T0 - 10**7},
         "runaway jobs, shown as running long past their limit"),
        ({"JobID": "3_[0-999999999]"}, "ranges of unstarted tasks, cut short or too large to list"),
    ],
)  # fmt: skip
def test_a_record_that_cannot_be_trusted_is_set_aside_and_counted(read, record, reason):
    reading = read(export({}, {"JobID": 2} | record))
    assert (reading.jobs.job_id.tolist(), reading.set_aside) == (["1"], {reason: 1})
    assert reading.rows_read == 2


def test_only_a_completed_job_is_an_event(read):
    states = ["COMPLETED", "TIMEOUT", "FAILED", "CANCELLED by 7", "MELTED", "RUNNING"]
    records = ({"JobID": n, "State": state, "ElapsedRaw": 100} for n, state in enumerate(states))
    observed = ingest.observations(read(export(*records)).jobs)
    assert observed.event.tolist() == [True, False, False, False, False, False]
    assert observed.time_s.tolist() == [100] * 6


def test_the_stub_of_a_short_job_gives_way_to_its_full_record(read):
    stub = export({"JobName": "allocation", "QOS": "Unknown", "ReqMem": "16?"})
    assert read(stub).jobs.loc[0, ["name", "qos", "mem_mb"]].isna().all()
    jobs = read(export({"QOS": "normal", "ReqMem": "1G"}), stub).jobs
    assert jobs[["name", "qos", "mem_mb"]].to_numpy().tolist() == [["fit", "normal", 1024]]


def test_without_a_state_the_limit_and_the_exit_code_tell(read):
    runs = [(3541, 60, "0:0"), (3539, 60, "0:0"), (271, 5, "1:0"), (269, 5, "1:0")]
    records = (
        {"JobID": n, "State": None, "End": T0 + 10 + run_s, "Timelimit": limit, "ExitCode": code}
        for n, (run_s, limit, code) in enumerate(runs)
    )
    reading = read(export(*records))
    assert reading.jobs.state.tolist() == ["TIMEOUT", "COMPLETED", "TIMEOUT", "FAILED"]
    assert reading.tally.lacking == {"State"}


@pytest.mark.parametrize("times", [("Start", "End"), ("Start", "Elapsed"), ("End", "Elapsed")])
def test_an_id_and_two_times_are_enough(read, times):
    known = {"Start": T0, "End": T0 + 90, "Elapsed": "00:01:30"}
    job = read(export({name: known[name] for name in times}, base={"JobID": 1})).jobs.iloc[0]
    assert (job.start, job.end, job.elapsed_s, job.state) == (T0, T0 + 90, 90, "COMPLETED")
    assert job[["user", "cpus", "limit_s", "gpus", "peak_mem_mb"]].isna().all()


def test_arrays_het_jobs_and_steps_are_told_apart(read):
    waiting = {"State": "PENDING", "Start": "Unknown", "End": "Unknown"}
    ids = ({"JobID": job_id} for job_id in ("12_0", "14+0", "14+1", "17", "17.extern"))
    reading = read(export({"JobID": "12_[2-20:2%1]"} | waiting, *ids))
    tasks = [f"12_{task}" for task in range(2, 21, 2)]
    assert reading.jobs.job_id.tolist() == [*tasks, "12_0", "14+0", "14+1", "17"]
    assert reading.jobs.array_size.tolist() == [11] * 11 + [1] * 3
    assert reading.jobs.array_throttle[:11].tolist() == [1] * 11
    assert (reading.tally.steps, reading.rows_read) == (1, 6)


def test_an_id_reused_a_year_later_is_another_job_with_its_own_steps(read):
    later = {name: T0 + 365 * 86400 + s for name, s in (("Submit", 0), ("Start", 1), ("End", 8))}
    step = {"JobID": "1.batch", "NNodes": 1}
    records = {}, step | {"MaxRSS": "5M"}, later, step | later | {"MaxRSS": "9M"}
    jobs = read(export(*records, base=JOB | {"NNodes": 1})).jobs
    assert jobs[["elapsed_s", "peak_mem_mb"]].to_numpy().tolist() == [[100, 5], [7, 9]]


@pytest.mark.parametrize("last_start", [T0 + 10, T0 + 70])
def test_a_job_resized_twice_is_one_run(read, last_start):
    jobs = read(
        export(
            {"State": "RESIZING", "End": T0 + 40},
            {"State": "RESIZING", "Submit": T0 + 40, "Start": T0 + 40, "End": T0 + 70, "NNodes": 1},
            {"JobID": 2, "Submit": T0 + 50, "Start": T0 + 50},
            {"State": "TIMEOUT", "Submit": T0 + 70, "Start": last_start, "NNodes": 1},
        )
    ).jobs
    columns = ["job_id", "state", "submit", "end", "elapsed_s", "nodes"]
    assert jobs.loc[0, columns].tolist() == ["1", "TIMEOUT", T0, T0 + 110, 100, 2]
    assert jobs.job_id.tolist() == ["1", "2"]


def test_overlapping_files_give_the_same_jobs_in_any_order(read):
    files = [
        export({"State": "PENDING", "Start": "Unknown", "End": "Unknown"}),
        export({"State": "RUNNING", "End": "Unknown"}, {"JobID": 2}),
        export({"Suspended": "00:00:40", "Account": "lab"}, {"JobID": 10}),
        export({}),
    ]
    first, *others = (read(*order).jobs for order in itertools.permutations(files))
    assert first.job_id.tolist() == ["1", "2", "10"]
    assert first.loc[0, ["state", "elapsed_s", "account"]].tolist() == ["COMPLETED", 60, "lab"]
    for jobs in others:
        assert_same(jobs, first)


def in_local_time(zone, moments):
    def stamp(moment):
        return f"{datetime.fromtimestamp(moment, ZoneInfo(zone)):%Y-%m-%dT%H:%M:%S}"

    return export(
        *(
            {"JobID": n, "ElapsedRaw": run[2] - run[1]}
            | dict(zip(("Submit", "Start", "End"), map(stamp, run), strict=True))
            for n, run in enumerate(moments)
        )
    )


@pytest.mark.parametrize("change", [1_774_746_000, 1_792_890_000], ids=["spring", "autumn"])
def test_local_times_across_a_clock_change_are_the_true_moments(read, change):
    submits = range(change - 7000, change + 7000, 700)
    moments = [[at, at + 60, at + 60 + run_s] for at in submits for run_s in (30, 2000, 9000)]
    jobs = read(in_local_time("Europe/Paris", moments), timezone="Europe/Paris").jobs
    assert jobs[["submit", "start", "end"]].to_numpy().tolist() == moments


def test_the_same_jobs_in_another_zone_are_refused_until_the_zone_is_given(read):
    moments = [[T0 + n, T0 + 50, T0 + 99] for n in range(5)]
    files = in_local_time("Asia/Kolkata", moments), in_local_time("UTC", moments)
    with pytest.raises(WalltimeError, match=r"5\.5 h apart.*--timezone"):
        read(*files)
    assert_same(read(files[0], timezone="Asia/Kolkata").jobs, read(files[1]).jobs)
    with pytest.raises(WalltimeError, match="unknown time zone 'Paris'"):
        read(files[0], timezone="Paris")


def test_hourly_scrontab_runs_are_not_taken_for_another_zone(read):
    def hours(first):
        return export(
            *(
                {"JobID": n, "Submit": T0 + at, "Start": T0 + at + 3500, "End": T0 + at + 3600}
                for at in (first * 3600, first * 3600 + 3600)
                for n in range(3)
            )
        )

    assert len(read(hours(0), hours(2)).jobs) == 12


def step(name, rss, tasks=1, nodes=1, cpus=None, start=10, end=110, **more):
    return {
        "JobID": f"1.{name}", "MaxRSS": rss, "NTasks": tasks, "NNodes": nodes, "Start": T0 + start,
        "End": T0 + end, "ReqCPUS": cpus or tasks or 4,
    } | more  # fmt: skip


@pytest.mark.parametrize(
    ("steps", "megabytes"),
    [
        ([], nan),
        ([step("batch", "")], nan),
        ([step("batch", "1.50T")], 1.5 * 2**20),
        ([step("batch", 3 << 20)], 3),
        ([step("batch", "10M", cpus=2), step("extern", "1M"), step("0", "100M", 4, 2)], 211),
        ([step("batch", "10M", cpus=3), step("0", "100M", 4, 2)], 310),
        ([step("0", "100M", 4, TRESUsageInTot="cpu=00:00:01,mem=130M")], 130),
        ([step("0", "100M", end=50, NodeList="a"), step("1", "70M", start=50, NodeList="a")], 100),
        ([step("0", "100M", NodeList="n1"), step("1", "70M", start=50, NodeList="n1")], 170),
        ([step("0", "100M", NodeList="n1"), step("1", "70M", NodeList="n2")], 100),
        ([step("batch", "10M"), step("0", "100M", tasks="")], nan),
    ],
)  # fmt: skip
def test_peak_memory_is_what_the_fullest_node_held(read, steps, megabytes):
    listed = {step.get("NodeList") for step in steps}
    nodes = max([len(listed), *(step["NNodes"] for step in steps)])
    assert read(export({"NNodes": nodes}, *steps)).jobs.peak_mem_mb[0] == pytest.approx(
        megabytes, nan_ok=True
    )


def test_peak_gpu_use_is_a_share_of_the_jobs_gpus(read):
    used = step("batch", "1M", TRESUsageInTot="gres/gpumem=9G,gres/gpuutil=150,mem=1M")
    assert (
        read(export({"ReqTRES": "gres/gpu=2", "NNodes": 1}, used)).jobs.peak_gpu_utilisation[0]
        == 0.75
    )


def test_names_that_are_all_unique_still_share_a_history(read):
    def features(name):
        runs = (
            {"JobID": n, "Submit": T0 + 200 * n, "Start": T0 + 200 * n, "End": T0 + 201 * n + 9}
            | {"JobName": name(n)}
            for n in range(20)
        )
        return ingest.observations(read(export(*runs)).jobs).features.filter(
            regex="^(stem|kind)_(?!label)"
        )

    unique = features(lambda n: f"nf-ALIGN_(sample{n})_{7919**5 * (n + 1):x}")
    assert unique.iloc[-1].notna().any()
    assert_same(unique, features(lambda n: "align"))
