"""The policy: boosts, soft limits, the starvation guard, and what a user can buy."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forecast import Forecaster, outlook
from ingest import Request, WalltimeError
from policies import Policy, decide, decide_queue
from tests.forecast.histories import HOUR, SETTINGS, model, runs
from tests.policies.logs import seeds, table

WEEK = 168 * HOUR


def curves(*medians_s, spread=0.0):
    """Outlooks whose percentiles rise evenly in log time, by a factor of e ** spread in all."""
    rows = np.zeros((len(medians_s), outlook.OUTLOOK_WIDTH), np.float32)
    steps = np.exp(np.linspace(-0.5, 0.5, outlook.PERCENTILES) * spread)
    rows[:, : outlook.PERCENTILES] = np.outer(medians_s, steps)
    rows[:, [outlook.ARFWT, outlook.ARFBE]] = np.outer(medians_s, [2, 3])
    return rows


def queue(*medians_s, policy=None, spread=0.0, limit_s=WEEK, cpus=1, boostable=None, **columns):
    jobs = table(*[(0, np.nan, 0, 0)] * len(medians_s)).assign(limit_s=limit_s, cpus=cpus)
    jobs = jobs.assign(**{"priority": 0, "waited_s": 0} | columns)
    return decide_queue(jobs, curves(*medians_s, spread=spread), policy or Policy(), boostable)


@given(seeds)
def test_the_boost_is_smiths_rule_on_the_whole_curve(seed):
    random = np.random.default_rng(seed)
    medians_s, cpus = np.exp(random.uniform(2, 11, 9)), random.integers(1, 5000, 9)
    held_s = curves(*medians_s, spread=4)[:, : outlook.PERCENTILES].clip(10)
    cost = held_s.mean(axis=1) / (1 / held_s).mean(axis=1) * cpus**0.6 / 100
    expected = 9999 * (1 - np.log(cost) / np.log((WEEK / 10) ** 2 * 100_000**0.6))
    np.testing.assert_allclose(queue(*medians_s, spread=4, cpus=cpus).boost, expected, atol=1.01)


@pytest.mark.parametrize(
    ("source", "seconds"), [("quantile", 3600 * math.e**0.5), ("arfwt", 7200), ("arfbe", 10_800)]
)
def test_rank_and_soft_limit_come_from_the_estimate_that_the_policy_names(source, seconds):
    policy = Policy(rank_by=source, rank_percentile=99, soft_limit=source, soft_percentile=99)
    decided = queue(3600, policy=policy, spread=1)
    assert decided.soft_limit_s[0] == math.ceil(seconds / 60) * 60
    assert abs(decided.boost[0] - queue(seconds).boost[0]) <= 1


def test_a_soft_limit_needs_a_finite_request_and_a_real_saving():
    decided = queue(*[600] * 4, limit_s=[np.inf, np.nan, 660, 720])
    assert decided.soft_limit_s.tolist() == [0, 0, 0, 600]
    assert "no finite time limit" in decided.reasons(0)[1]
    assert "most of its request" in decided.reasons(2)[1]


def test_waiting_wins_in_the_end():
    policy = Policy(starving_h=1000)
    boost = queue(10, WEEK, WEEK, cpus=[2, 9000, 9000], waited_s=[0, 0, WEEK], policy=policy).boost
    assert boost[1] < boost[0] < boost[2] < 10_000


def test_the_guard_lifts_a_starving_job_and_withdraws_soft_limits_behind_it():
    assert queue(86_400, 60, waited_s=[47 * HOUR, 0]).soft_limit_s[1] == 60
    decided = queue(86_400, 60, waited_s=[48 * HOUR, 0])
    assert decided.boost[0] == 10_000 > decided.boost[1]
    assert decided.soft_limit_s.tolist() == [86_400, 0]
    assert "counts as starving" in decided.reasons(0)[0]
    assert "could delay a job that has waited 48.0 h" in decided.reasons(1)[1]


def test_no_soft_limit_for_a_job_whose_whole_request_could_starve_a_much_wider_one():
    decided = queue(
        *[60] * 5,
        waited_s=[20 * HOUR, 0, 0, 0, 0],
        cpus=[64, 32, 32, 33, 32],
        limit_s=np.array([1, 41, 40, 41, 41]) * HOUR,
        priority=[5, 5, 5, 5, 6],
    )
    assert decided.soft_limit_s.tolist() == [60, 0, 60, 60, 60]
    assert "could starve a wide job that has waited 20.0 h" in decided.reasons(1)[1]


@pytest.mark.parametrize("keep_site_order", [True, False])
def test_the_guard_withdraws_the_boost_that_would_overtake_a_job_that_gets_none(keep_site_order):
    policy, boostable = Policy(keep_site_order=keep_site_order), np.array([False, True])
    decided = queue(
        60, 60, waited_s=[WEEK, 0], priority=[900, 500], policy=policy, boostable=boostable
    )
    assert decided.boost.tolist() == [0, 399]
    assert "more would take it past" in decided.reasons(1)[0]


def test_a_job_that_slurm_ranks_higher_keeps_its_place_unless_the_policy_says_otherwise():
    jobs = {"waited_s": [WEEK, 0], "priority": [100, 5000]}
    kept = queue(60, 60, **jobs)
    assert (kept.boost.tolist(), kept.soft_limit_s[1]) == ([10_000, 10_000], 60)
    assert "keeps its place" in kept.reasons(1)[0]
    overridden = queue(60, 60, policy=Policy(keep_site_order=False), **jobs)
    assert (overridden.boost.tolist(), overridden.soft_limit_s[1]) == ([10_000, 5099], 0)


def random_queue(seed, policy, same_forecast=False):
    random = np.random.default_rng(seed)
    waited_s, priority = random.uniform(0, 60 * HOUR, 12).round(), random.integers(0, 12, 12) * 999
    medians_s = np.full(12, 900) if same_forecast else np.exp(random.uniform(2, 11, 12))
    decided = queue(*medians_s, waited_s=waited_s, priority=priority, policy=policy)
    return waited_s, priority, decided


@given(seeds, st.booleans(), st.sampled_from([0, 1, 500, 10_000]))
def test_no_job_overtakes_a_starving_one_and_boosts_are_bounded(seed, keep_site_order, most):
    policy = Policy(keep_site_order=keep_site_order, max_boost=most)
    waited_s, priority, decided = random_queue(seed, policy)
    total, starving = priority + decided.boost, waited_s >= 48 * HOUR
    assert 0 <= decided.boost.min() <= decided.boost.max() <= most
    for job in np.flatnonzero(starving):
        behind = (priority <= priority[job]) & ~starving
        assert decided.boost[job] == most
        assert (total[behind] <= total[job]).all() and not decided.soft_limit_s[behind].any()


@given(seeds)
def test_waiting_alone_never_reverses_the_sites_order(seed):
    _, priority, decided = random_queue(seed, Policy(), same_forecast=True)
    ahead = priority[:, None] > priority
    assert ((priority + decided.boost)[:, None] > priority + decided.boost)[ahead].all()


def test_partitions_change_only_what_they_name(tmp_path):
    (file := tmp_path / "p.toml").write_text(
        "max_boost = 101\n[partitions.gpu]\nSoft-Limit = 'OFF'"
    )
    policy = Policy.load(file)
    decided = queue(10, 10, 10, waited_s=HOUR, partition=["cpu", "gpu", "gpu,cpu"], policy=policy)
    assert decided.boost.tolist() == [100] * 3
    assert decided.soft_limit_s.tolist() == [60, 0, 0]
    file.write_text(policy.model_copy(update={"max_boost": 7}).to_toml())
    assert Policy.load(file).rules_for("gpu").max_boost == 7


@pytest.mark.parametrize("job", [{"user": "Bob"}, {"account": "lab"}, {"qos": "VIP"}])
def test_an_excluded_job_gets_the_average_boost_whatever_its_forecast(job):
    policy = Policy(exclude={"users": ["Bob"], "accounts": ["Lab"], "qos": ["vip"]})
    columns = {key: [value, value, "bob", "bob"] for key, value in job.items()}
    decided = queue(60, 86_400, 60, 86_400, policy=policy, **columns)
    assert decided.boost[0] == decided.boost[1] == pytest.approx(decided.boost[2:].mean(), abs=1)
    assert decided.soft_limit_s.tolist() == [0, 0, 60, 86_400]


def test_declining_neither_costs_nor_buys_priority():
    decided = queue(60, 86_400, 60, 86_400, comment=["x walltime=off", "walltime=off", "", ""])
    assert decided.boost[0] == decided.boost[2] > decided.boost[1] == decided.boost[3]
    assert decided.soft_limit_s.tolist() == [0, 0, 60, 86_400]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_bost = 1", "did you mean 'max_boost'"),
        ("soft_percentile = 100", "soft_percentile: .* 99, not 100"),
        ("ageing_h = nan", "ageing_h: .*finite"),
        ("[partitions.gpu]\nrefresh_s = 5", "partitions.gpu: unknown key 'refresh_s'"),
        ("version = 2", "version"),
        ("max_boost: 1", "not TOML"),
    ],
)
def test_a_wrong_policy_file_is_named_with_its_fault(tmp_path, text, message):
    (file := tmp_path / "p.toml").write_text(text)
    with pytest.raises(WalltimeError, match=message):
        Policy.load(file)


def asked(typical_s, usual_limit_s, limit_s, **options):
    """The decision on one more job of a user whose 30 have each run within 20% of `typical_s`."""
    past = runs(typical_s * np.random.default_rng(0).uniform(0.8, 1.2, 30), limit_s=usual_limit_s)
    request = Request("tester", name="solve", limit_s=limit_s, cpus=8, nodes=1, mem_mb=16_000)
    forecast = Forecaster(model(), past, SETTINGS).forecast(request, past.end.max() + 600)
    return decide(forecast, request, Policy(), **options), forecast, request


@pytest.mark.parametrize("typical_s", [100, HOUR, 8 * HOUR])
@pytest.mark.parametrize("as_a_habit", [False, True])
def test_neither_padding_nor_trimming_a_request_buys_priority(typical_s, as_a_habit):
    usual_s = 4 * typical_s
    honest = asked(typical_s, usual_s, usual_s)[0].boost
    for limit_s in (1.2 * typical_s, 2 * typical_s, usual_s + 60, 10 * usual_s, math.inf):
        boost = asked(typical_s, limit_s if as_a_habit else usual_s, limit_s)[0].boost
        assert boost <= honest + 10, limit_s
    assert asked(typical_s / 4, usual_s, usual_s)[0].boost > honest + 400


def test_one_job_is_decided_as_it_would_be_in_its_queue():
    alone, forecast, request = asked(HOUR, 12 * HOUR, 12 * HOUR)
    assert alone.suggested_s == forecast.suggested_s
    assert 0.8 * HOUR <= alone.soft_limit_s <= 1.3 * HOUR
    jobs = table((0, np.nan, WEEK, 64), (0, np.nan, request.limit_s, 8))
    jobs = jobs.assign(waited_s=[WEEK, HOUR], priority=0)
    together = decide_queue(jobs, np.array([forecast.outlook] * 2), Policy())
    one = decide(forecast, request, Policy(), waited_s=HOUR, queue=together.summary)
    assert (one.boost, one.soft_limit_s) == (together.boost[1], None)
    assert one.reasons == together.reasons(1)
    declined = decide(forecast, replace(request, comment="walltime=off"), Policy())
    assert (declined.boost, declined.soft_limit_s) == (alone.boost, None)
