"""Advice, automatic limits and stage shadow, on cases whose right counts are known."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ingest import job_table
from ingest.history import keys
from ingest.job_kinds import number_kinds
from scheduler_ext.journal.spool import AUTO_DECLINED
from scheduler_ext.live_record.record import Advice, AutoLimits, Endings, ShadowAnswers
from tests.scheduler_ext.live_record.synthetic_site import DAY, HOUR, NOW

EARLIER = NOW - 5 * HOUR


def test_each_piece_of_advice_is_judged_by_the_next_job_of_its_kind(site):
    for job_id, name in enumerate(["align_1", "blast", "cram", "dock", "emit", "fold"]):
        site.submit(job_id, EARLIER + job_id, "advised", name=name, advised_s=600)
    site.submit(10, EARLIER + 100, name="align_2", limit_s=600)
    site.submit(11, EARLIER + 110, name="blast", limit_s=900, ended="TIMEOUT")
    site.submit(12, EARLIER + 120, name="cram")
    site.submit(13, EARLIER + 130, name="cram", limit_s=600)  # not the next one
    site.submit(14, EARLIER + 140, "limit_set", name="dock", set_s=600)
    site.submit(15, EARLIER + 150, name="emit", limit_s=600, user="di")  # another user's
    site.account(16, EARLIER + 160, name="emit", limit_s=600, cpus=8)  # of another size
    site.submit(17, EARLIER + 170, name="fold", limit_s=600, ended=None)
    assert site.read().advice == Advice(
        shown=6,
        followed=3,
        moved_to_auto=1,
        not_followed=1,
        no_like_job=1,
        endings=Endings(completed=1, timed_out=1, not_yet=1),
        given_back_s=6600 + 6300 + 6600,
    )


@pytest.mark.parametrize(
    ("before_min", "advised_min", "next_min", "followed"),
    [
        (120, 2, 5, 1),
        (120, 2, 10, 0),
        (600, 100, 150, 1),
        (600, 100, 160, 0),
        (600, 100, 30, 0),
        (130, 100, 130, 0),  # near the advice, but unchanged
        (60, 120, 120, 1),
        (float("inf"), 60, 60, 1),
    ],
)
def test_about_the_advised_limit(site, before_min, advised_min, next_min, followed):
    site.submit(1, EARLIER, "advised", limit_s=60 * before_min, advised_s=60 * advised_min)
    site.submit(2, EARLIER + 100, limit_s=60 * next_min)
    advice = site.read().advice
    assert (advice.followed, advice.not_followed) == (followed, 1 - followed)
    assert 0 <= advice.given_back_s < DAY


def test_a_test_only_submission_is_neither_advised_nor_a_follower(site):
    site.answer(EARLIER, "advised", name="probe", advised_s=600)
    site.answer(EARLIER + 20, "limit_set", name="probe", set_s=600)
    site.submit(1, EARLIER + 50, "advised", advised_s=600)
    site.answer(EARLIER + 100, limit_s=600)
    record = site.read()
    assert (record.advice, record.auto) == (Advice(shown=1, no_like_job=1), AutoLimits())


def test_an_array_is_one_job_and_all_its_tasks_give_time_back(site):
    site.submit(1, EARLIER, "advised", advised_s=600, tasks=3)
    assert site.read().advice == Advice(shown=1, no_like_job=1)
    site.submit(5, EARLIER + 100, limit_s=600, tasks=3)
    site.account("5_3", EARLIER + 100, "TIMEOUT", limit_s=600)
    advice = site.read().advice
    assert (advice.endings, advice.given_back_s) == (Endings(timed_out=1), 4 * 6600)


def test_a_requeued_job_is_not_its_own_follower_and_ends_as_its_last_run(site):
    site.submit(1, EARLIER, "advised", advised_s=600, ended="REQUEUED")
    site.account(1, EARLIER + 62)
    site.submit(2, EARLIER + 1, "limit_set", name="blast", set_s=600, ended="REQUEUED")
    site.account(2, EARLIER + 62, name="blast")
    record = site.read()
    assert record.advice == Advice(shown=1, no_like_job=1)
    assert record.auto.endings == Endings(completed=1)


def test_a_reused_id_is_another_job(site):
    site.submit(1, NOW - 9 * DAY, "limit_set", set_s=600, ended="FAILED")
    site.submit(1, NOW - 2 * DAY, "limit_set", set_s=600)
    assert site.read().auto == AutoLimits(2, 0, Endings(completed=1, other=1))
    assert site.read(days=3).auto == AutoLimits(1, 0, Endings(completed=1))


def test_limits_that_are_only_in_the_spool_show_at_once_and_only_once(site):
    site.metrics(last_poll_timestamp_seconds=NOW - 70)
    for number in range(6):
        site.answer(NOW - 60 + number / 10, "limit_set", set_s=600)
    assert site.read().auto == AutoLimits(6, 6, Endings(not_yet=6))
    site.log.take_in_spools()
    assert site.read().auto == AutoLimits(6, 6, Endings(not_yet=6))
    for job_id in range(4):  # they reach accounting, though no service saw them
        site.account(job_id, NOW - 60, ran_s=5)
    assert site.read().auto == AutoLimits(6, 2, Endings(completed=4, not_yet=2))


def test_shadow_advises_a_kind_once_a_day_and_counts_only_tested_limits(site):
    def would_advise(job_id, at, **more):
        site.submit(job_id, at, "shadow", advised_s=600, **more)

    would_advise(1, NOW - 3 * DAY)
    would_advise(2, NOW - 3 * DAY + 20 * HOUR, ran_s=5000)  # silenced
    would_advise(3, NOW - 2 * DAY + HOUR, ran_s=601)
    would_advise(4, EARLIER, name="blast", ended="FAILED")
    would_advise(5, NOW - 100, name="cram", ran_s=10)  # its limit has not run out yet
    would_advise(6, EARLIER + 50, name="dock", detail="would have set its limit to 10 min")
    assert site.read().shadow == ShadowAnswers(advice=4, tested=2, too_short=1, auto_limits=1)


JOBS = st.fixed_dictionaries(
    {
        "user": st.sampled_from(["cy", "di"]),
        "name": st.sampled_from(["a_1", "A_2", "b", "wrap", "nf-x_(1)", "nf-x_(2)", "", None]),
        "comment": st.sampled_from([None, "rule_x_wildcards_1", "rule_y_wildcards_1", "other"]),
        "work_dir": st.sampled_from([None, "/home/cy", "/runs/1", "/runs/2"]),
        "cpus": st.sampled_from([None, 1, 2]),
        "gpus": st.sampled_from([None, 0, 1]),
    }
)


@given(st.lists(JOBS, min_size=2, max_size=25))
@settings(max_examples=60, derandomize=True, deadline=None)
def test_kinds_are_those_of_the_model(rows):
    jobs = job_table(pd.DataFrame(rows))
    expected = pd.factorize(keys.kinds(keys.encode_jobs(jobs)))[0]
    assert pd.factorize(number_kinds(jobs))[0].tolist() == expected.tolist()


def test_it_says_why_auto_and_the_advice_did_nothing(site, walltime):
    thin = f"thin history; {AUTO_DECLINED}: too little history: no run of this script has ended yet"
    site.submit(1, EARLIER, detail=thin)
    site.submit(2, EARLIER + 9, detail=thin, ended=None)
    site.submit(
        3,
        EARLIER + 20,
        detail=f"shorten; {AUTO_DECLINED}: 5 like jobs are still waiting or running",
    )
    site.submit(4, EARLIER + 30, detail="thin history; nothing to act on")
    site.answer(EARLIER + 40, detail=thin)  # with --test-only
    record = site.read()
    assert [(one.reason[:12], one.jobs) for one in record.auto.declined] == [
        ("the script h", 2),
        ("too many lik", 1),
    ]
    assert record.advice.too_little_history == 3
    assert "and kept their limit" in walltime("status").out
