"""The compiled history, beside a plain search of the job table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest import History, Request, job_table, observations
from ingest.history.features import FEATURE_NAMES, RECENT
from ingest.job_names import name_stem
from tests.forecast.histories import END, HOUR, as_known_at, cluster, joined, runs


def features_at_submit(jobs):
    history = History(jobs, keep_features=True)
    history.record(jobs)
    return pd.DataFrame(history.arrays.at_submit[: len(jobs)], columns=FEATURE_NAMES)


def random_jobs(seed, count=60):
    random = np.random.default_rng(seed)
    submit = END + 10 * random.integers(0, 150, count)
    start, elapsed_s = submit + 10 * random.integers(0, 9, count), random.uniform(1, 200, count)
    table = {
        "job_id": np.arange(count), "submit": submit, "start": start, "end": start + elapsed_s,
        "elapsed_s": elapsed_s, "user": random.choice(["a", "b"], count),
        "name": random.choice(["x1", "x2", "y"], count),
        "limit_s": random.choice([300, 600], count),
        "state": random.choice(["COMPLETED", "TIMEOUT", "FAILED", "NODE_FAIL"], count),
    }  # fmt: skip
    return job_table(pd.DataFrame(table))


def plainly(job, like):
    now = job.submit
    ended = like[(like.end <= now) & (like.state != "NODE_FAIL")].sort_values("end")[::-1][:RECENT]
    times, weights = np.log(ended.elapsed_s.to_numpy()), 0.75 ** np.arange(len(ended))
    running = like[(like.start < now) & (like.end > now)]
    expected = {
        "ended": len(ended),
        "waiting": np.log1p(((like.submit < now) & (like.start >= now)).sum()),
        "running": np.log1p(len(running)),
        "running_for": np.log1p(now - running.start.mean()),
        "since_submit": np.log1p(now - like.submit[like.submit < now].max()),
        "since_end": np.log1p(now - ended.end.max()),
        "longest_share": np.log(ended.elapsed_s / ended.limit_s).max(),
    }
    if len(ended):
        expected |= {
            "last": times[0], "longest": times.max(), "shortest": times.min(),
            "median": np.sort(times)[len(times) // 2], "trend": np.average(times, weights=weights),
            "timeouts": np.average(ended.state == "TIMEOUT", weights=weights),
            "failures": np.average(ended.state == "FAILED", weights=weights),
        }  # fmt: skip
    return expected


@given(st.integers(0, 999))
def test_features_are_those_of_a_plain_search(seed):
    jobs = random_jobs(seed)
    found, stems = features_at_submit(jobs), jobs.name.str[0]
    for job in jobs[seed % 20 :: 20].itertuples():
        own = jobs.user == job.user
        alike = {"user": own, "stem": stems == job.name[0], "limit": jobs.limit_s == job.limit_s}
        for key, same in alike.items():
            expected = {f"{key}_{n}": v for n, v in plainly(job, jobs[own & same]).items()}
            got = found.loc[job.Index, list(expected)].to_dict()
            assert got == pytest.approx(expected, abs=1e-3, nan_ok=True)


def test_a_request_is_described_as_its_record_later_is():
    jobs = cluster().jobs
    recorded = features_at_submit(jobs)
    firsts = jobs[~jobs.submit.duplicated()][1000::400]
    for place, job in firsts.iterrows():
        before = as_known_at(jobs, job.submit - 0.5)
        before = pd.concat(
            [before[jobs.end[before.index] != job.submit], jobs[jobs.end == job.submit]]
        )
        history = History(before := job_table(before))
        history.record(before)
        fields = job[list(Request.__slots__)].dropna().to_dict()
        described = history.describe(Request(**fields), job.submit).features
        np.testing.assert_allclose(described, recorded.loc[place], atol=1e-4)


def test_the_tasks_of_an_array_do_not_see_each_other():
    array = runs([60] * 5, END + 9 * HOUR, submit=END + 9 * HOUR, array_size=5)
    assert len(features_at_submit(joined(runs([50, 70]), array))[2:].drop_duplicates()) == 1


def test_a_job_cancelled_in_the_queue_is_no_run_time():
    found = features_at_submit(runs([500, 0, 300], state=["COMPLETED", "CANCELLED", "COMPLETED"]))
    assert (found.user_ended[2], found.user_waiting[2]) == (1, 0)
    assert found.user_last[2] == pytest.approx(np.log(500))


def test_a_script_in_a_new_folder_is_likened_to_itself_and_not_to_the_last_job():
    names, folders = ["slow", "quick", "slow"], ["/a", "/a", "/b"]
    found = features_at_submit(runs([6000, 20, 6000], name=names, work_dir=folders))
    assert found.like_last[2] == pytest.approx(np.log(6000))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("align_017", "Align_9"),
        ("nf-3fa85f64-5717-4562-b3fc-2c963f66afa6", "nf-0b1c2d3e-aaaa-4bbb-8ccc-123456789abc"),
        ("snakejob.a94f3c2e.sh", "snakejob.77be01d4.sh"),
    ],
)
def test_names_that_differ_by_a_counter_or_hash_share_a_stem(one, other):
    assert name_stem(one) == name_stem(other) != name_stem("deface")


def test_only_a_completion_is_an_event_and_a_job_that_never_started_is_no_observation():
    states = ["COMPLETED", "TIMEOUT", "FAILED", "RUNNING", "PENDING"]
    jobs = runs([100, 200, 300, 400, 500], state=states, cpu_s=400, peak_mem_mb=900)
    jobs.loc[3:, "end"], jobs.loc[4, ["start", "elapsed_s"]] = np.nan, np.nan
    found = observations(jobs)
    assert found.time_s.tolist() == [100, 200, 300, 400]
    assert found.event.tolist() == [True, False, False, False]
    assert found.characteristics.iloc[0, :2].to_dict() == {
        "peak_mem_mb": 900,
        "cpu_efficiency": 0.5,
    }
