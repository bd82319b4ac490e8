"""The queue's features, beside a plain twin that reads them off the job table."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest import History, Request, job_table
from ingest.history.keys import encode_request
from ingest.history.queue.features import QUEUE_FEATURE_NAMES
from tests.forecast.histories import END, HOUR, as_known_at

NEVER = np.nan
job_rows = st.fixed_dictionaries(
    {
        "submit": st.integers(0, 20),
        "held": st.sampled_from([0, 0, 0, 3, NEVER]),
        "wait": st.integers(0, 12),
        "run": st.sampled_from([0, 1, 5, 20]),  # 0: cancelled while it waits
        "user": st.sampled_from("ab"),
        "partition": st.sampled_from("pq"),
        "cpus": st.sampled_from([1, 4, 16]),
        "limit_s": st.sampled_from([HOUR, 4 * HOUR]),
    }
)


def table(rows):
    """Each step of time is 100 s. The first job shows that the site records Eligible."""
    first = rows[0] | {"submit": -1, "held": 0}
    drawn = pd.DataFrame([first, *rows[1:]])
    submit = END + 100.0 * drawn.submit
    eligible = submit + 100 * drawn.held
    left_queue = eligible.fillna(submit) + 100 * drawn.wait
    start = left_queue.where((drawn.run > 0) & eligible.notna())
    moments = {"submit": submit, "eligible": eligible, "start": start}
    moments["end"] = (start + 100 * drawn.run).fillna(left_queue)
    drawn = drawn.assign(job_id=drawn.index.astype(str), state="COMPLETED", **moments)
    return job_table(drawn.assign(elapsed_s=drawn.end - start))


def history_of(jobs, until=np.inf):
    history = History(jobs)
    history.record(jobs, until)
    return history


def named(row):
    return pd.Series(row, QUEUE_FEATURE_NAMES).filter(regex="(?<!_label)$")


def plain_features(jobs, asked, now):
    """Some of the features of a request, each worked out on its own."""
    open_jobs = jobs[~(jobs.end <= now)]
    waiting = open_jobs[(open_jobs.eligible <= now) & ~(open_jobs.start <= now)]
    running = open_jobs[open_jobs.start <= now]
    found = {}
    for name, field in ("pool", None), ("partition", "partition"), ("user", "user"):
        waits, runs, everything = (
            part[part[field] == getattr(asked, field)] if field else part
            for part in (waiting, running, jobs)
        )
        left_s = (runs.start + runs.limit_s - now) @ runs.cpus / (runs.cpus.sum() or np.nan)
        found |= {
            f"{name}_waiting": len(waits),
            f"{name}_waiting_size": waits.cpus.sum(),
            f"{name}_waiting_for": (now - waits.eligible).mean(),
            f"{name}_running_size": runs.cpus.sum(),
            f"{name}_planned_left": left_s,
            f"{name}_since_start": now - everything.start[everything.start <= now].max(),
        }
        if name != "user":
            easier = waits[(waits.cpus <= asked.cpus) & (waits.limit_s <= asked.limit_s)]
            own = runs[runs.user == asked.user]
            found |= {
                f"{name}_ahead": len(waits),
                f"{name}_own_ahead": (waits.user == asked.user).sum(),
                f"{name}_longest_wait": now - waits.eligible.min(),
                f"{name}_easier": len(easier),
                f"{name}_easier_shortest_wait": now - easier.eligible.max(),
                f"{name}_own_next_end": (own.start + own.limit_s).min() - now,
            }
    return np.log1p(pd.Series(found, dtype=float))


@given(st.lists(job_rows, min_size=1, max_size=25), st.integers(0, 40))
def test_the_features_of_a_request_are_those_of_the_table(rows, step):
    jobs = table(rows)
    now = END + 100 * step + 50
    history = history_of(jobs)
    history.queue.catch_up(history.arrays, now)
    asked = Request("a", partition="p", cpus=4, limit_s=HOUR)
    found = named(history.queue.describe_requests(encode_request(asked), now)[0])
    expected = plain_features(jobs, asked, now)
    np.testing.assert_allclose(found[expected.index], expected, rtol=1e-5)


@given(st.lists(job_rows, min_size=1, max_size=25), st.lists(st.integers(0, 50), max_size=4))
def test_catching_up_in_steps_gives_what_a_fresh_load_does(rows, steps):
    jobs = table(rows)
    stepped = history_of(jobs)
    fresh = history_of(jobs)
    for step in steps:  # in any order, so it must also go back
        stepped.queue.catch_up(stepped.arrays, END + 100 * step)
    found = []
    for history in stepped, fresh:
        history.queue.catch_up(history.arrays, END + 2000)
        found.append(history.queue.describe_jobs(history.arrays, np.arange(len(jobs)), END + 2000))
    np.testing.assert_array_equal(*found)


@given(st.lists(job_rows, min_size=1, max_size=25), st.integers(0, 20))
def test_a_job_is_described_by_what_was_known_at_its_submission(rows, step):
    jobs = table(rows)
    now = END + 100 * step
    known = as_known_at(jobs, now)
    found = []
    for one in jobs, known:
        history = history_of(one)
        numbers = np.arange(len(known))
        found.append(history.queue.catch_up(history.arrays, np.inf, numbers, known.submit.values))
    np.testing.assert_array_equal(*found)


def waiting_jobs(count, **columns):
    ids = np.arange(count).astype(str)
    usual = {"job_id": ids, "user": "a", "submit": END, "cpus": 4, "limit_s": HOUR}
    return job_table(pd.DataFrame(usual | columns))


def seen_by(asked, jobs):
    history = history_of(jobs)
    history.queue.catch_up(history.arrays, END + 60)
    return np.expm1(named(history.queue.describe_requests(encode_request(asked), END + 60)[0]))


def test_held_jobs_and_those_that_begin_later_are_not_in_the_queue():
    jobs = waiting_jobs(4, eligible=[END, NEVER, END + HOUR, END + 30])
    assert seen_by(Request("a"), jobs).pool_waiting == pytest.approx(2)


def test_in_a_log_without_eligible_every_job_waits_from_its_submission():
    assert seen_by(Request("a"), waiting_jobs(4)).pool_waiting == pytest.approx(4)


def test_a_job_that_asks_for_gpus_competes_for_those():
    jobs = waiting_jobs(3, gpus=[2, 1, np.nan])
    assert seen_by(Request("a", cpus=8, gpus=1), jobs).pool_waiting_size == pytest.approx(3)
    assert seen_by(Request("a", cpus=8), jobs).pool_waiting_size == pytest.approx(4)


def test_each_qos_has_its_own_queue():
    jobs = waiting_jobs(3, qos=["long", "long", "debug"])
    assert seen_by(Request("a", qos="long"), jobs).qos_waiting == pytest.approx(2)
    assert seen_by(Request("a", qos="new"), jobs).qos_waiting == 0


def test_a_long_queue_is_counted_from_a_sample():
    jobs = waiting_jobs(20_000, user=np.random.default_rng(0).choice(["a", "b"], 20_000))
    found = seen_by(Request("a"), jobs)
    assert found.pool_ahead == pytest.approx(20_000, rel=0.01)
    assert found.pool_own_ahead == pytest.approx(10_000, rel=0.2)


def test_a_waiting_job_has_only_the_earlier_ones_ahead():
    history = history_of(waiting_jobs(5))
    history.queue.catch_up(history.arrays, END)
    found = np.expm1(named(history.queue.describe_jobs(history.arrays, np.array([3]), END + 90)[0]))
    assert (found.pool_ahead, found.waited) == pytest.approx((3, 90))


def test_a_job_that_is_moved_counts_in_its_new_partition():
    jobs = waiting_jobs(2, partition="p")
    history = history_of(jobs)
    history.queue.catch_up(history.arrays, END)
    history.revise(jobs[:1].assign(partition="q"), np.array([0]))
    history.queue.catch_up(history.arrays, END)
    for partition in "pq":
        row = history.queue.describe_requests(encode_request(Request(partition=partition)), END)[0]
        assert np.expm1(named(row).partition_waiting) == pytest.approx(1)


def test_room_comes_when_enough_running_jobs_reach_their_limits():
    limits_s = [HOUR, 4 * HOUR, 16 * HOUR]
    jobs = waiting_jobs(3, start=END, limit_s=limits_s)
    for cpus, limit_s in zip((3, 7, 11), limits_s, strict=True):
        found = seen_by(Request("b", cpus=cpus), jobs)
        assert found.pool_room_in == pytest.approx(limit_s, rel=0.3)
