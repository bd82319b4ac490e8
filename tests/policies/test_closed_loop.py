"""The model in the loop: what it may know, and when."""

from functools import cache

import numpy as np
import pytest

from forecast import Settings
from ingest import History, synthetic_history
from policies import Cluster, Policy, compare
from policies.replay import closed_loop
from policies.replay.closed_loop import DAY_S, ClosedLoop, replay_learning, replay_with_models
from policies.replay.records import NEVER, NONE
from policies.replay.simulation import replay_by_requests, schedule_of
from policies.replay.workload import lay_out
from tests.forecast.histories import END, model
from tests.policies.logs import FIRST_COME, exact_cluster, table

QUICK = Settings(trees=8, threads=1)


@cache
def history():
    return synthetic_history(2500, 28, seed=2, end=END)


def laid_out(jobs):
    return lay_out(jobs, Cluster(size=history().cpus, priority=FIRST_COME))


@cache
def learned():
    workload, models = laid_out(history().jobs), []
    return workload, models, replay_learning(workload, Policy(), QUICK, [0, 1], keep=models.append)


def test_the_same_seed_gives_the_same_schedule_and_it_fits_the_cluster():
    workload, _, schedules = learned()
    cpus, run_s = workload.jobs["cpus"], workload.jobs["run_s"]
    again = replay_learning(workload, Policy(), QUICK, [0, 1])
    for one, other in zip(schedules, again, strict=True):
        assert (one.start == other.start).all() and (one.start >= one.eligible).all()
        changes = np.r_[-cpus, cpus][np.argsort(np.r_[one.start + run_s, one.start], kind="stable")]
        assert changes.cumsum().max() <= history().cpus


def test_requests_rule_until_the_first_model_and_then_it_takes_over():
    workload, models, (ours, _) = learned()
    by_request = replay_by_requests(workload, Policy())
    early = ours.start < models[0].through
    assert early.any() and (ours.start == by_request.start)[early].all()
    assert (ours.start != by_request.start).any()


def test_the_logs_own_starts_and_ends_are_not_used():
    workload, _, (ours, _) = learned()
    jobs = workload.table.assign(start=workload.table.submit, end=workload.table.submit + 1)
    assert (replay_learning(laid_out(jobs), Policy(), QUICK)[0].start == ours.start).all()


def test_what_has_not_ended_in_the_replay_changes_nothing():
    workload, _, (ours, _) = learned()
    cut = END - 10 * DAY_S
    jobs = workload.table.copy()
    unended = ours.start + workload.jobs["run_s"] > cut
    jobs.loc[unended, "elapsed_s"] = np.maximum(jobs.limit_s, jobs.elapsed_s)
    jobs.loc[unended, "state"] = "FAILED"
    other = replay_learning(laid_out(jobs), Policy(), QUICK)[0]
    assert (other.start == ours.start)[ours.start < cut].all()
    assert (other.start != ours.start).any()


def test_a_borrowed_model_waits_until_its_runs_have_happened_here_too():
    workload, models, (lender, _) = learned()
    run_s, delays_s = workload.jobs["run_s"], []
    loop = ClosedLoop(workload, Policy(size_weight=4), History(workload.table), 3)
    for lent in models:
        loop.borrow(lent, lender.start)
        now = int(lent.through)
        while loop.model is not lent:
            loop.run_until(now := now + 600)
        starts = schedule_of(loop.replay).start
        seen_here = np.where(starts == NONE, 0, np.minimum(now - starts, run_s))
        assert (seen_here >= np.minimum(lent.through - lender.start, run_s)).all()
        delays_s.append(now - lent.through)
    assert max(delays_s) > 3600


def test_a_replay_of_the_earlier_weeks_is_the_start_of_the_whole():
    workload, models, (lender, _) = learned()
    cut, known = int(END - 10 * DAY_S), History(workload.table)
    part, whole = (
        replay_with_models(workload, Policy(), known, models, lender.start, 2, until).start
        for until in (cut, NEVER)
    )
    assert len(part) < len(whole) and (part == whole[: len(part)])[part < cut].all()


@pytest.mark.parametrize(("refresh_s", "moments"), [(60, [30, 120, 240]), (600, [30, 600])])
def test_a_waiting_job_is_forecast_again_only_after_a_sibling_and_once_an_interval(
    refresh_s, moments
):
    # Two siblings end at 100 and 200, and a stranger at 300, while the last job waits.
    rows = (0, 100, 900, 1), (0, 200, 900, 1), (0, 300, 900, 1), (0, 900, 900, 1), (1, 9, 900, 1)
    jobs = table(
        *rows[:4], *[(0, 900, 900, 4)] * 2, rows[4], user=list("aabbcca"), state="COMPLETED"
    )
    workload = lay_out(jobs, exact_cluster(size=4, backfill={"bf_max_job_test": 0}))
    loop = ClosedLoop(workload, Policy(refresh_s=refresh_s, max_boost=0), History(jobs), 0)
    loop.model, seen = model(), set()
    for now in range(31, 900, 30):
        loop.run_until(now)
        seen.add(int(loop.replay.machine.jobs["forecast_at"][-1]))
    assert sorted(seen) == moments


def test_a_comparison_sets_five_schedules_side_by_side():
    jobs = history().jobs
    found = compare(jobs, Cluster(size=history().cpus), Policy(), QUICK, scheduler="easy", shakes=1)
    assert list(found.runs) == ["actual", "off", "requests", "policy", "clairvoyant"]
    slowdowns = {name: figures.slowdown for name, figures in found.runs.items()}
    assert slowdowns["clairvoyant"] < slowdowns["policy"] < slowdowns["off"] / 1.1
    assert sum(width.jobs for width in found.widths) == found.jobs == len(jobs) - found.left_out
    assert found.winners[0].mean_wait_h["policy"] < found.winners[0].mean_wait_h["off"]
    assert all(one.mean_wait_h["policy"] > one.mean_wait_h["off"] for one in found.losers)
    assert not any("far from the real" in warning for warning in found.warnings)


def test_only_the_newest_jobs_are_replayed_by_a_model_of_those_before(monkeypatch):
    fit, known = closed_loop.fit_model, []

    def watched(*arguments, **options):
        known.append((fitted := fit(*arguments, **options)).jobs)
        return fitted

    monkeypatch.setattr(closed_loop, "fit_model", watched)
    jobs = history().jobs
    found = compare(jobs, Cluster(size=history().cpus), Policy(), QUICK, shakes=0, newest=400)
    assert found.jobs + found.left_out == 400
    assert 1500 < known[0] <= (jobs.end < jobs.submit.iloc[-400:].max()).sum() - 100


def test_it_says_when_it_would_not_help_and_when_it_is_far_from_the_truth():
    jobs = history().jobs[:600]
    found = compare(jobs.assign(start=jobs.eligible), Cluster(size=10**6), Policy(), QUICK)
    assert not found.helps and "would not help" in found.verdict
    found = compare(jobs.assign(start=jobs.submit + DAY_S), Cluster(size=10**6), Policy(), QUICK)
    assert not found.helps and "cannot tell" in found.verdict
    assert "far from the real waits" in found.warnings[0]
