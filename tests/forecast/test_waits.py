"""The wait curve, on synthetic queues whose waits are known."""

import math
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abrsf.attention import attend, new_attended
from forecast import Forecaster, Models, evaluate, local_forecast, train, walk_forward
from forecast.wait_advice import clear_saving_s, waits_at_limits
from forecast.waits.curve import LATE, wait_quantiles
from forecast.waits.scores import Waited, score_waits
from forecast.walk import WAIT_COLUMNS
from ingest import History, Request, Store, job_table
from ingest.history.keys import encode_request
from tests.forecast.histories import (
    DAY,
    END,
    HOUR,
    SETTINGS,
    as_known_at,
    cluster,
    model,
    queued,
    strict_site,
)

ASKED = Request("user1", name="solve", limit_s=12 * HOUR, cpus=8, nodes=1)
NOW = END - DAY


def forecaster_of(jobs, now=NOW):
    known = as_known_at(jobs, now)
    forecaster = Forecaster(train(known, SETTINGS, now), known, SETTINGS)
    forecaster.catch_up(now)
    return forecaster


@cache
def strict():
    return forecaster_of(strict_site())


def told(forecaster, request=ASKED, **more):
    return forecaster.with_waits(forecaster.forecast(request, NOW), request, NOW, **more)


@cache
def cluster_history():
    jobs = cluster().jobs
    history = History(jobs)
    history.record(jobs)
    return history


def test_a_limit_that_decides_the_wait_is_told_with_its_saving():
    found = told(strict())
    assert found.wait.typical_s == pytest.approx(3 * HOUR, rel=0.05)
    assert found.wait.typical_s < found.wait.latest_s < 3.5 * HOUR
    assert found.suggested_s <= 1800
    assert [found.options[0].wait_typical_s, found.options[-1].wait_typical_s] == [
        0,
        found.wait.typical_s,
    ]
    assert found.sooner_s == found.wait.typical_s


def test_a_deferred_job_gets_its_wait_but_no_saving():
    found = told(strict(), is_deferred=True)
    assert found.wait == told(strict()).wait
    assert found.sooner_s is None


def test_no_saving_is_claimed_where_the_limit_makes_no_difference():
    random = np.random.default_rng(0)
    limits_s = random.choice([900, 12 * HOUR], 1900)
    found = told(forecaster_of(queued(random.exponential(HOUR, 1900), limit_s=limits_s)))
    assert found.new_limit_s < HOUR
    assert found.sooner_s is None


@pytest.mark.parametrize(
    ("wait_s", "shorter_wait_s", "saving_s"),
    [(3 * HOUR, 0, 3 * HOUR), (3 * HOUR, HOUR, None), (600, 0, None), (0, 0, None)],
)
def test_only_a_large_and_clear_saving_is_claimed(wait_s, shorter_wait_s, saving_s):
    assert clear_saving_s(wait_s, shorter_wait_s) == saving_s


@given(
    st.integers(0, 7999),
    st.lists(st.integers(1, 4000), max_size=6, unique=True).map(sorted),
    st.sampled_from([math.nan, 600, 4 * HOUR, DAY]),
)
def test_a_shorter_limit_never_shows_a_longer_wait(number, minutes, limit_s):
    job = cluster().jobs.iloc[number]
    history = cluster_history()
    history.queue.catch_up(history.arrays, job.submit)
    request = encode_request(Request(job.user, cpus=job.cpus, limit_s=limit_s))[0]
    limits_s = [60.0 * one for one in minutes]
    wait, typical_s = waits_at_limits(model(), history, request, limits_s, job.submit)
    own = math.inf if math.isnan(limit_s) else limit_s
    rows = sorted([(own, wait.typical_s), *zip(limits_s, typical_s, strict=True)])
    assert all(shorter[1] <= longer[1] for shorter, longer in pairwise(rows))
    assert 0 <= wait.typical_s <= wait.latest_s


def test_a_job_that_has_waited_is_told_what_remains():
    forecaster = strict()
    known = as_known_at(strict_site(), NOW)
    waiting = known[known.start.isna()]
    waits = forecaster.waits(forecaster.numbers(waiting), NOW)
    remaining_s = 3 * HOUR - (NOW - waiting.submit)
    assert np.ptp(remaining_s) > 1.5 * HOUR
    assert np.mean(np.abs([wait.typical_s for wait in waits] - remaining_s)) < 0.5 * HOUR


def test_cancelled_jobs_count_as_having_waited_at_least_so_long():
    """All would start after four hours, but most are cancelled in their first."""
    jobs = queued(np.full(1900, 4 * HOUR))
    cancelled = np.random.default_rng(0).random(len(jobs)) < 0.7
    jobs.loc[cancelled, ["start", "elapsed_s"]] = np.nan
    jobs.loc[cancelled, "end"] = jobs.submit + HOUR
    assert told(forecaster_of(jobs)).wait.typical_s == pytest.approx(4 * HOUR, rel=0.05)


@pytest.mark.parametrize("waits_s", [np.zeros(1900), np.full(20, 300)])
def test_a_log_without_waits_or_with_few_jobs_gives_no_forecast_and_no_score(waits_s):
    jobs = queued(waits_s)
    assert told(forecaster_of(jobs)).wait is None
    assert evaluate(jobs, SETTINGS).waits == ()


def test_jobs_from_before_the_first_model_are_not_scored():
    jobs = queued(np.full(1000, HOUR))
    ours, _ = evaluate(jobs, SETTINGS).waits
    assert ours.jobs == (jobs.submit >= jobs.submit[0] + 7 * DAY).sum()
    assert ours.started_by_latest == 1


def test_time_spent_held_is_no_wait():
    jobs = queued(np.full(1900, 5 * HOUR + 600))
    jobs["eligible"] += 5 * HOUR
    assert told(forecaster_of(jobs)).wait.typical_s == pytest.approx(600, rel=0.05)


def test_each_qos_is_told_its_own_wait():
    qos = np.random.default_rng(0).choice(["normal", "low"], 1900)
    forecaster = forecaster_of(queued(np.where(qos == "low", 6 * HOUR, 300), qos=qos))
    assert told(forecaster, replace(ASKED, qos="normal")).wait.typical_s == 300
    low = told(forecaster, replace(ASKED, qos="low"))
    assert low.wait.typical_s == pytest.approx(6 * HOUR, rel=0.05)


def test_the_late_bound_moves_out_when_recent_jobs_outwaited_it():
    waits_s = np.random.default_rng(0).exponential(600, 1900)
    steady = train(queued(waits_s), SETTINGS)
    worsening = train(queued(waits_s * np.where(np.arange(1900) > 1600, 10, 1)), SETTINGS)
    assert steady.waits.levels[0, LATE] == pytest.approx(0.9, abs=0.04)
    assert worsening.waits.levels[0, LATE] == pytest.approx(0.97)


def test_the_quantiles_are_those_of_the_attended_rows():
    history = cluster_history()
    numbers = np.arange(5000, 8000, 100)
    moments = cluster().jobs.submit.to_numpy()[numbers]
    features = history.queue.from_the_beginning().catch_up(history.arrays, END, numbers, moments)
    waits = model().waits
    attended = new_attended(waits.forest)
    found_s = wait_quantiles(waits, features)
    assert np.ptp(found_s[:, LATE]) > HOUR
    for row, quantiles_s in zip(features, found_s, strict=True):
        attend(waits.forest, row, attended)
        times_s, chances = [], []
        for share, (first, stop) in zip(
            attended.tree_weights, pairwise(attended.starts), strict=True
        ):
            own_s = waits.waits_s[attended.rows[first:stop]]
            masses = attended.masses[first:stop]
            times_s += [*own_s, 2 * own_s[-1]]
            chances += [*(share * masses), share * max(1 - masses.sum(), 0)]
        plain_s = np.quantile(times_s, waits.levels[0], weights=chances, method="inverted_cdf")
        np.testing.assert_allclose(quantiles_s, plain_s, rtol=0.07, atol=1)


def with_another_future(jobs, moment):
    """Later jobs differ, and those that wait are cancelled, held on or started at other times."""
    random = np.random.default_rng(1)
    jobs = jobs[(jobs.submit <= moment) | (random.random(len(jobs)) < 0.5)].copy()
    jobs.loc[jobs.submit > moment, "cpus"] = 64
    jobs.loc[jobs.eligible > moment, "eligible"] += 7
    waiting = jobs.start > moment
    jobs.loc[waiting, "start"] = np.fmax(jobs.eligible, moment) + random.integers(1, DAY, len(jobs))
    jobs.loc[jobs.end > moment, "end"] = np.fmax(jobs.start, moment) + HOUR
    cancelled = waiting & (random.random(len(jobs)) < 0.3)
    jobs.loc[cancelled, "start"] = np.nan
    jobs.loc[cancelled & (jobs.eligible > moment), "eligible"] = np.nan
    return job_table(
        jobs.assign(elapsed_s=jobs.elapsed_s.mask(jobs.end > moment, jobs.end - jobs.start))
    )


@pytest.mark.parametrize("days_in", [7.1, 12.4])
def test_changing_what_happens_after_a_moment_changes_no_earlier_wait(days_in):
    jobs = strict_site().copy()
    held = np.arange(len(jobs)) % 3 == 1
    jobs.loc[held, ["eligible", "start", "end"]] += 5 * HOUR
    moment = jobs.submit[0] + days_in * DAY
    before = (jobs.submit <= moment).sum()
    original = walk_forward(jobs, SETTINGS)[WAIT_COLUMNS]
    for other in with_another_future(jobs, moment), as_known_at(jobs, moment):
        found = walk_forward(other, SETTINGS)[WAIT_COLUMNS]
        pd.testing.assert_frame_equal(found[:before], original[:before], check_exact=True)
    assert original.wait_q90[:before].max() > HOUR


def test_waits_beat_the_recent_ones_and_keep_their_late_bound():
    ours, recent = evaluate(cluster().jobs, SETTINGS, 14).waits
    assert ours.pinball < 0.7 * recent.pinball
    assert 0.87 <= ours.started_by_latest <= 0.97  # most jobs here start at once


def test_scores_on_a_table_worked_by_hand():
    """Two jobs started, one has outwaited its bound, one has not yet, and one is held."""
    jobs = queued([0, 180, 0, 0, 0], first=END, submit=END, eligible=END)
    jobs["start"] = [END, END + 180, np.nan, np.nan, np.nan]
    jobs["eligible"] = [END, END, END, END + 990, np.nan]
    jobs["end"] = np.nan
    scores = score_waits("", Waited.of_jobs(jobs, END + 1000), np.full((5, 3), 60.0))
    assert scores.jobs == 2
    assert scores.pinball == pytest.approx(0.5 * math.log(2))
    assert scores.typical_factor == pytest.approx(2)
    assert scores.started_by_latest == pytest.approx(1 / 3)


def test_the_store_gives_the_waits_that_the_whole_history_does(tmp_path):
    store = Store(f"sqlite:///{tmp_path}/jobs.sqlite")
    store.add(as_known_at(strict_site(), NOW))
    never_ran = {"user": "other", "eligible": np.nan, "start": np.nan, "elapsed_s": np.nan}
    array = queued(np.zeros(10_000), submit=NOW - 99, end=NOW - 9, state="CANCELLED", **never_ran)
    store.add(array.assign(job_id="9_" + array.job_id))
    found = local_forecast(store, strict().model, ASKED, SETTINGS)
    whole = strict().with_waits(found, ASKED, found.wait.as_of)
    assert (found.wait, found.sooner_s) == (whole.wait, whole.sooner_s)


def test_a_saved_model_keeps_its_waits(tmp_path):
    models = Models(tmp_path)
    np.testing.assert_equal(models.load(models.save(model())).waits, model().waits)


@pytest.mark.parametrize(("saved", "has_waits"), [(1, False), (2, False), (3, True)])
def test_a_model_from_before_waits_serves_without_them(saved, has_waits):
    earlier = Models(Path(__file__).parent / f"saved/format-{saved}").load()
    forecaster = Forecaster(earlier, strict_site(), SETTINGS)
    forecaster.catch_up(NOW)
    assert (told(forecaster).wait is not None) == has_waits
    assert (forecaster.waits([0], NOW) != [None]) == has_waits
