"""What a user is told, given their own jobs on a synthetic cluster."""

import math
from dataclasses import replace

import numpy as np
import pytest

from forecast import Forecaster, Reason, Verdict, local_forecast, train
from ingest import Request, Store, WalltimeError
from tests.forecast.histories import (
    ASKED,
    DAY,
    END,
    HOUR,
    SETTINGS,
    STEADY,
    cluster,
    joined,
    model,
    runs,
    told,
)


def ending_with(state, elapsed_s, **columns):
    return runs([*STEADY, elapsed_s], state=["COMPLETED"] * 20 + [state], **columns)


def test_a_padded_request_is_shortened_with_the_users_own_jobs_as_evidence():
    found = told(own := runs(STEADY))
    assert found.verdict is Verdict.SHORTEN
    assert 0 < found.risk <= 0.05
    assert max(STEADY) < found.suggested_s < 2.5 * HOUR
    assert found.typical_s == pytest.approx(HOUR, rel=0.15)
    assert [job.job_id for job in found.similar] == own.job_id.tolist()[:-6:-1]


@pytest.mark.parametrize("user", ["tester", "newcomer"])
def test_thin_history_keeps_the_request_and_shows_no_one_elses_jobs(user):
    found = told(runs([60, 60]), user=user)
    assert (found.verdict, found.suggested_s) == (Verdict.THIN_HISTORY, 12 * HOUR)
    assert len(found.similar) == (2 if user == "tester" else 0)


@pytest.mark.parametrize("limit_s", [math.nan, math.inf])
def test_a_job_without_a_limit_is_given_one(limit_s):
    found = told(runs(STEADY, limit_s=limit_s), limit_s=limit_s)
    assert found.verdict is Verdict.SET
    assert max(STEADY) < found.suggested_s < 3 * HOUR


def test_one_timeout_raises_no_limit_but_no_choice_is_as_short_again():
    own = ending_with("TIMEOUT", 2 * HOUR, limit_s=2 * HOUR, peak_mem_mb=15_000)
    found = told(own, limit_s=2 * HOUR)
    assert (found.suggested_s, found.suggested_mem_mb) == (2 * HOUR, None)
    assert found.verdict is not Verdict.ABOUT_RIGHT
    assert told(own).options[0].limit_s > 2 * HOUR


def test_a_longer_limit_stays_within_the_partitions_maximum():
    assert told(runs(STEADY), 1.1 * HOUR, limit_s=HOUR / 2).suggested_s == pytest.approx(1.1 * HOUR)
    assert told(runs(STEADY), HOUR / 2, limit_s=HOUR / 2).reason is Reason.AT_MAXIMUM


def test_a_request_below_what_the_job_has_always_taken_is_raised():
    found = told(runs(STEADY), limit_s=HOUR / 2)
    assert found.verdict is Verdict.EXTEND
    assert min(STEADY) < found.typical_s < max(STEADY) < found.suggested_s


def test_arrays_that_keep_timing_out_will_probably_time_out_again():
    arrays = (
        runs([HOUR] * 30, at, submit=at, start=at, end=at + HOUR, limit_s=HOUR, state="TIMEOUT")
        for at in END - DAY * np.arange(1, 5)
    )
    jobs, asked = joined(cluster().jobs, *arrays), replace(ASKED, limit_s=HOUR)
    found = Forecaster(train(jobs, SETTINGS), jobs, SETTINGS).forecast(asked, END)
    assert (found.verdict, found.suggested_s >= 1.5 * HOUR) == (Verdict.EXTEND, True)
    assert found.timeout_risk > 0.5


def test_after_an_out_of_memory_kill_only_the_memory_grows():
    own = ending_with("OUT_OF_MEMORY", 900, limit_s=1.2 * HOUR, peak_mem_mb=15_000)
    found = told(own, limit_s=1.2 * HOUR)
    assert found.suggested_s == 1.2 * HOUR
    assert found.suggested_mem_mb >= 24_000


@pytest.mark.parametrize("state", ["PREEMPTED", "NODE_FAIL"])
def test_after_an_interruption_nothing_changes(state):
    before, after = (
        told(runs(STEADY, peak_mem_mb=3000)),
        told(ending_with(state, 60, peak_mem_mb=3000)),
    )
    assert after.suggested_s == pytest.approx(before.suggested_s, rel=0.2)
    assert after.suggested_mem_mb == pytest.approx(before.suggested_mem_mb, rel=0.1)


def test_a_checkpointing_chain_is_left_alone():
    found = told(runs([12 * HOUR] * 5, gap_s=5, state="TIMEOUT"))
    assert (found.verdict, found.suggested_s) == (Verdict.RUNS_TO_LIMIT, 12 * HOUR)


def test_memory_advice_covers_the_peaks_and_not_the_mean():
    found = told(runs(STEADY, peak_mem_mb=[2000, 2100, 3900, 2050] * 5))
    assert 3900 < found.suggested_mem_mb < 10_000
    assert 0 < found.mem_risk <= 0.05


def test_idle_cores_are_pointed_out():
    idle, busy = (told(runs(STEADY, cpu_s=np.multiply(STEADY, cores))) for cores in (1, 7.6))
    assert idle.cpu_efficiency < 0.35 < 0.8 < busy.cpu_efficiency
    assert (idle.suggested_cpus <= 4, busy.suggested_cpus) == (True, None)


def test_a_size_hint_tells_large_inputs_from_small():
    hints = ["walltime=size:1", "walltime=size:40"]
    own = runs([600, 5 * HOUR] * 10, comment=hints * 10)
    small, large = (told(own, comment=hint) for hint in hints)
    assert small.typical_s == pytest.approx(600, rel=0.2)
    assert large.typical_s == pytest.approx(5 * HOUR, rel=0.2)
    assert large.suggested_s > 5 * HOUR


@pytest.mark.parametrize("size", [5, 10, 20, 32])
def test_a_size_hint_scales_the_advice(size):
    sizes = [4, 16, 2, 8, 12, 1, 24, 6, 18]
    own = runs(np.multiply(sizes, 600), comment=[f"walltime=size:{one}" for one in sizes])
    found = told(own, comment=f"walltime=size:{size}")
    assert found.typical_s == pytest.approx(600 * size, rel=0.05)
    assert 600 * size < found.suggested_s < 1.7 * 600 * size


def test_a_size_far_beyond_the_record_keeps_the_request():
    own = runs([600, 2 * HOUR] * 10, comment=["walltime=size:1", "walltime=size:40"] * 10)
    found = told(own, comment="walltime=size:4000")
    assert (found.reason, found.suggested_s) == (Reason.NEW_SIZE, 12 * HOUR)
    assert (found.options, found.typical_s) == ((), None)
    assert told(own, comment="walltime=size:39").suggested_s > 2 * HOUR


def test_each_job_has_its_own_risk_and_longer_choices_are_safer():
    noisy = np.exp(np.random.default_rng(0).normal(np.log(HOUR), 0.5, 20)).round()
    found = [told(runs(elapsed_s)) for elapsed_s in (STEADY, noisy)]
    assert found[0].risk != found[1].risk
    assert found[0].suggested_s < found[1].suggested_s
    for one in found:
        limits_s = [option.limit_s for option in one.options]
        risks = [option.risk for option in one.options]
        assert len(risks) >= 3
        assert (limits_s, risks) == (sorted(limits_s), sorted(risks, reverse=True))
        assert limits_s[-1] == ASKED.limit_s
        assert risks[limits_s.index(one.suggested_s)] == one.risk <= 0.05 < risks[0] <= 0.2


def test_a_site_that_accepts_more_risk_gets_shorter_limits():
    own = runs(np.exp(np.random.default_rng(0).normal(np.log(HOUR), 0.1, 20)).round())
    limits_s = []
    for risk in 0.02, 0.05, 0.2:
        forecaster = Forecaster(model(), own, replace(SETTINGS, risk=risk))
        found = forecaster.forecast(ASKED, own.end.max() + HOUR)
        assert found.risk <= risk
        limits_s.append(found.suggested_s)
    assert limits_s[0] > limits_s[1] >= limits_s[2]


@pytest.mark.parametrize("state", ["FAILED", "CANCELLED"])
@pytest.mark.parametrize("crashes", [1, 15, 200])
def test_crashes_never_push_the_real_runs_out(state, crashes):
    own = runs([6 * HOUR] * 10 + [5] * crashes, state=["COMPLETED"] * 10 + [state] * crashes)
    found = told(own)
    assert min(option.limit_s for option in found.options) > 6 * HOUR
    assert found.typical_s == pytest.approx(6 * HOUR, rel=0.01)


@pytest.mark.parametrize(("state", "trials"), [("TIMEOUT", 1), ("COMPLETED", 30)])
def test_short_trials_never_push_the_real_runs_out(state, trials):
    own = runs(
        STEADY + [600 if state == "TIMEOUT" else 100] * trials,
        state=["COMPLETED"] * 20 + [state] * trials,
        limit_s=[12 * HOUR] * 20 + [600] * trials,
    )
    assert told(own).suggested_s > max(STEADY)
    if state == "TIMEOUT":
        assert told(own, limit_s=600).suggested_s > max(STEADY)


@pytest.mark.parametrize(("state", "limit_s"), [("FAILED", 12 * HOUR), ("COMPLETED", 600)])
@pytest.mark.parametrize("killed", ["TIMEOUT", "OUT_OF_MEMORY"])
def test_a_crash_or_a_trial_does_not_erase_a_kill(killed, state, limit_s):
    own = runs(
        [*STEADY, 12 * HOUR if killed == "TIMEOUT" else HOUR, 60],
        state=["COMPLETED"] * 20 + [killed, state],
        limit_s=[12 * HOUR] * 21 + [limit_s],
        peak_mem_mb=[2000] * 20 + [14_000, 100],
    )
    found = told(own, limit_s=DAY)
    if killed == "TIMEOUT":
        assert (found.reason, found.suggested_s) == (Reason.TIMED_OUT_SINCE, DAY)
        assert [option.limit_s for option in found.options] == [DAY]
        assert (found.suggested_mem_mb or math.inf) > 14_000
    else:
        assert found.suggested_mem_mb >= 24_000
        assert told(own, mem_mb=32_000).suggested_mem_mb is None


@pytest.mark.parametrize("state", ["COMPLETED", "TIMEOUT"])
def test_the_first_full_run_after_trials_keeps_its_time_and_memory(state):
    found = told(
        runs([60 if state == "COMPLETED" else 600] * 5, limit_s=600, state=state, peak_mem_mb=200)
    )
    assert (found.verdict, found.suggested_s) == (Verdict.THIN_HISTORY, 12 * HOUR)
    assert (found.suggested_mem_mb, found.typical_s) == (None, None)


def test_trials_that_time_out_one_after_another_are_no_chain():
    states = ["COMPLETED"] * 20 + ["TIMEOUT"] * 12
    own = runs(STEADY + [600] * 12, gap_s=5, state=states, limit_s=[12 * HOUR] * 20 + [600] * 12)
    assert told(own).verdict is not Verdict.RUNS_TO_LIMIT


@pytest.mark.parametrize("elapsed_s", [[6 * HOUR] * 14 + [30], [6 * HOUR] * 2])
def test_a_request_below_most_real_runs_is_raised_to_cover_them(elapsed_s):
    found = told(runs(elapsed_s), limit_s=HOUR)
    assert (found.reason, found.suggested_s > 6 * HOUR) == (Reason.TOOK_LONGER, True)


def test_a_longer_limit_passes_those_that_have_timed_out():
    own = runs(
        STEADY + [4 * HOUR] * 3, state=["COMPLETED"] * 20 + ["TIMEOUT"] * 3, limit_s=4 * HOUR
    )
    assert told(own, limit_s=HOUR / 2).suggested_s == 6 * HOUR


def test_growth_that_fixed_costs_hide_is_followed_above_the_largest_size():
    sizes = np.array([1, 2, 3, 5, 10, 20, 40, 70, 100])
    own = runs(600 + sizes**2, limit_s=2 * DAY, comment=[f"walltime=size:{one}" for one in sizes])
    found = told(own, comment="walltime=size:250", limit_s=2 * DAY)
    assert found.suggested_s > 600 + 250**2


def test_a_job_without_a_limit_is_told_if_its_partition_allows_too_little():
    assert told(runs(STEADY), HOUR / 2, limit_s=math.inf).reason is Reason.AT_MAXIMUM


def test_the_first_run_of_a_script_keeps_its_request():
    found = told(runs(STEADY), name="another")
    assert (found.reason, found.suggested_s) == (Reason.FIRST_RUN, 12 * HOUR)
    assert (found.similar, found.typical_s, found.suggested_mem_mb) == ((), None, None)


def test_a_job_that_has_never_finished_has_no_typical_time():
    found = told(runs([HOUR] * 4, gap_s=DAY, limit_s=HOUR, state="TIMEOUT"), limit_s=HOUR)
    assert found.typical_s is None
    assert found.suggested_s >= HOUR


def test_a_limit_is_about_right_only_if_its_runs_use_most_of_it():
    assert told(runs(STEADY, limit_s=1.2 * HOUR), limit_s=1.2 * HOUR).reason is Reason.ABOUT_RIGHT
    mostly_brief = runs([600, 700, 4000, 650] * 5, limit_s=1.2 * HOUR)
    assert told(mostly_brief, limit_s=1.2 * HOUR).reason is not Reason.ABOUT_RIGHT


def test_a_limit_that_often_runs_out_is_not_called_about_right():
    states = ["COMPLETED", "COMPLETED", "TIMEOUT", "COMPLETED"] * 5
    own = runs([3000, 3300, HOUR, 3100] * 5, limit_s=HOUR, state=states)
    assert told(own, limit_s=HOUR).reason is Reason.MAY_TIME_OUT


@pytest.mark.parametrize("limit_s", [math.nan, math.inf])
def test_a_short_trial_does_not_set_the_limit_of_a_job_without_one(limit_s):
    found = told(runs([*STEADY, 30], limit_s=[12 * HOUR] * 20 + [600]), limit_s=limit_s)
    assert (found.suggested_s or math.inf) > max(STEADY)


def test_without_a_limit_or_a_safe_one_no_risk_is_stated():
    crashes = runs([60] * 9, state="FAILED", limit_s=math.inf)
    found = told(crashes, limit_s=math.inf)
    assert (found.suggested_s, found.risk, found.timeout_risk) == (None, None, None)


def test_jobs_that_always_crash_are_not_called_about_right():
    jobs = runs([5] * 20, state="FAILED")
    found = Forecaster(train(jobs, SETTINGS), jobs, SETTINGS).forecast(ASKED, END + DAY)
    assert (found.reason, found.typical_s) == (Reason.NEVER_FINISHED, None)


def test_advice_stays_within_what_three_users_were_given_whatever_one_was():
    others = runs(
        [60] * 3, END - DAY, user=["a", "b", "c"], limit_s=[3 * HOUR, 3 * HOUR, DAY], mem_mb=20_000
    )
    for own in runs([2.9 * HOUR] * 5), ending_with("OUT_OF_MEMORY", 900, limit_s=2.5 * HOUR):
        jobs = joined(others, own.assign(limit_s=3 * HOUR))
        forecaster = Forecaster(train(jobs, SETTINGS), jobs, SETTINGS)
        found = forecaster.forecast(replace(ASKED, limit_s=2.5 * HOUR), END + 3 * DAY)
        assert found.suggested_s == 3 * HOUR or found.suggested_mem_mb == 20_000


def test_one_question_to_the_store_is_answered_as_the_service_would(tmp_path):
    """Even where the script asks for GPUs, which this accounting does not record."""
    jobs = cluster().jobs.assign(gpus=np.nan)
    trained, store = train(jobs, SETTINGS), Store(f"sqlite:///{tmp_path}/jobs.sqlite")
    store.add(jobs)
    last = jobs[jobs.state == "COMPLETED"].iloc[-1]
    asked = Request(**last[list(Request.__slots__)].dropna().to_dict())
    served = Forecaster(trained, store.jobs(), SETTINGS).forecast(asked, trained.through + 1)
    local = local_forecast(store, trained, replace(asked, gpus=1), SETTINGS)
    np.testing.assert_array_equal(local.outlook, served.outlook)


def test_a_large_array_gets_more_cautious_advice():
    assert told(runs(STEADY), array_size=300).suggested_s > told(runs(STEADY)).suggested_s


@pytest.mark.parametrize(
    "retrained", [True, False], ids=["everyone follows", "the first to follow"]
)
def test_a_user_who_follows_the_advice_for_months_keeps_the_promised_risk(retrained):
    """Each timeout hides how long the job needed, which could drag the advice ever lower."""
    random, users, days = np.random.default_rng(0), 24, 120
    usual_s, spreads = np.exp(random.uniform(7, 9, users)), random.uniform(0.1, 0.6, users)
    names, limits_s = [f"user{place}" for place in range(users)], [20 * HOUR] * users
    jobs, outcomes = runs([1])[:0], []
    forecaster = Forecaster(None if retrained else model(), jobs, SETTINGS)
    for day in range(days):
        now = END + day * DAY
        if retrained and day % 14 == 7:
            forecaster.with_model(train(jobs, SETTINGS, now))
        for user, name in enumerate(names):
            asked = replace(ASKED, user=name, limit_s=limits_s[user])
            limits_s[user] = forecaster.forecast(asked, now, 20 * HOUR).suggested_s
        needed_s = np.ceil(usual_s * np.exp(spreads * random.normal(size=users)))
        held_s, late = np.minimum(needed_s, limits_s), needed_s > limits_s
        today = runs(
            held_s, now, submit=now, start=now, end=now + held_s, user=names, limit_s=limits_s,
            state=np.where(late, "TIMEOUT", "COMPLETED"),
        )  # fmt: skip
        forecaster.observe(today)
        jobs = joined(jobs, today)
        outcomes.append((late.mean(), np.median(limits_s / usual_s)))
    late, padding = np.transpose(outcomes)
    assert max(late[7:60].mean(), late[60:].mean()) <= 0.06
    assert padding[-30:].mean() < 3


@pytest.mark.parametrize(
    "jobs",
    [
        runs([100]),
        runs(STEADY),
        runs([12 * HOUR] * 9, state="TIMEOUT"),
        runs(STEADY, state="FAILED"),
    ],
    ids=["one job", "one user", "all timeouts", "all failures"],
)
def test_a_tiny_or_wholly_censored_history_never_cuts_a_job_short(jobs):
    found = Forecaster(train(jobs, SETTINGS), jobs, SETTINGS).forecast(ASKED, jobs.end.max() + 9)
    assert found.suggested_s >= jobs.elapsed_s.max()
    assert (found.suggested_s < 12 * HOUR) == ((jobs.state == "COMPLETED").sum() > 1)


@pytest.mark.parametrize("jobs", [runs([1])[:0], runs([100], end=np.nan, state="RUNNING")])
def test_training_needs_an_ended_job(jobs):
    with pytest.raises(WalltimeError, match="nothing to learn from"):
        train(jobs, SETTINGS)


def test_a_default_name_is_advised_above_every_command_that_ran_in_its_folder():
    place = {"name": "wrap", "work_dir": "/data/project"}
    long = runs([3 * HOUR] * 3, peak_mem_mb=11_000, **place)
    short = runs([600] * 120, first=long.end.max() + HOUR, gap_s=600, peak_mem_mb=260, **place)
    alone = told(short, **place)
    assert (alone.suggested_s < 2 * HOUR, alone.suggested_mem_mb < 900) == (True, True)
    mixed = told(joined(long, short), **place)
    assert (mixed.suggested_s > 3 * HOUR, mixed.suggested_mem_mb > 11_000) == (True, True)


def test_a_kind_that_was_never_measured_borrows_no_usage_from_its_owners_other_jobs():
    idle = runs(STEADY, name="other", cpu_s=STEADY, peak_mem_mb=100)
    found = told(joined(idle, runs(STEADY, first=idle.end.max() + HOUR)))
    assert (found.cpu_efficiency, found.suggested_cpus, found.suggested_mem_mb) == (None,) * 3


def test_each_run_under_one_id_and_submit_time_is_observed():
    own = runs([HOUR] * 3, job_id="7", submit=END, run=[np.nan, 1, 2])
    assert len(told(own).similar) == 3
