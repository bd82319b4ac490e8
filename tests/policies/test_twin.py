"""Fitting a twin: logs are made on a known cluster, and the fit must find that cluster again."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given

from forecast import Settings
from ingest import WalltimeError, job_table
from policies import Cluster, Policy, ToFit, compare, fit_twin
from policies.replay.real_use import Use, use_by_group
from policies.replay.records import NONE
from policies.replay.simulation import replay_unaided
from policies.replay.workload import lay_out
from policies.twin.check import check_twin
from tests.policies.logs import crowded_log, exact_cluster, seeds, table

HOUR_S, DAY_S = 3600, 86_400
BY_AGE = {"weight_fairshare": 0}
QUICK = Settings(trees=8, threads=1)


def demand(seed=0, count=4000, cpus=64, load=0.8, days=60, **columns):
    """Synthetic jobs of twelve users, some far busier than others, who submit in bursts."""
    random = np.random.default_rng(seed)
    burst = np.sort(random.integers(0, count // 3, count))
    sizes = random.choice([1, 2, 4, 8], count)
    runs_s = random.uniform(0.3, 1, count)
    runs_s *= load * cpus * days * DAY_S / (runs_s @ sizes)
    activity = 1 / np.arange(1, 13)
    users = random.choice([f"user{n}" for n in range(12)], count, p=activity / activity.sum())
    jobs = {
        "job_id": np.arange(count).astype(str),
        "user": users[burst],
        "submit": np.sort(random.integers(0, days * DAY_S, count // 3))[burst],
        "elapsed_s": runs_s.round(),
        "limit_s": np.ceil(runs_s.max() / 60) * 60,
        "cpus": sizes,
    }
    return job_table(pd.DataFrame(jobs | columns))


def run_on(jobs, **cluster):
    start = replay_unaided(lay_out(jobs, Cluster(**{"priority": BY_AGE} | cluster))).start
    return jobs.assign(start=start, end=start + jobs.elapsed_s, state="COMPLETED")


def moment(day):
    return datetime.fromtimestamp(day * DAY_S, UTC)


def later_ratio(jobs, cluster):
    later = check_twin(jobs, cluster).agreement.later
    return later.replay_mean_h / later.real_mean_h


def test_a_plain_cluster_is_found_with_nothing_added():
    jobs = run_on(demand(), size=64)
    cluster = fit_twin(jobs).cluster
    assert 63 <= cluster.size <= 66
    assert (cluster.pools, cluster.limits, cluster.partitions) == ((), (), {})
    assert cluster.priority.weight_fairshare == 0
    assert 1 / 1.5 < later_ratio(jobs, cluster) < 1.5


def test_a_heavy_weight_on_fair_share_is_found():
    twin = fit_twin(run_on(demand(load=0.9), size=64, priority={}))
    assert twin.weights.fair_share > twin.weights.age
    assert twin.weights.explained > 0.9


@pytest.mark.parametrize(("column", "key"), [("qos", "qos"), ("partition", "partitions")])
def test_a_qos_or_partition_that_goes_first_is_found(column, key):
    names = np.random.default_rng(1).choice(["high", "normal"], 4000, p=[0.3, 0.7])
    jobs = run_on(
        demand(load=0.9, **{column: names}), size=64, **{key: {"high": {"priority": 10**6}}}
    )
    cluster = fit_twin(jobs).cluster
    assert getattr(cluster, key)["high"].priority > getattr(cluster, key)["normal"].priority
    assert not cluster.pools


@pytest.mark.parametrize(
    "limit",
    [
        {"per": "user", "jobs": 3},
        {"per": "user", "cpus": 12},
        {"per": "account", "cpus": 20},
        {"per": "user", "jobs": 2, "qos": ("long",)},
    ],
    ids=str,
)
def test_a_running_limit_is_found(limit):
    jobs = demand(load=0.4, qos=np.random.default_rng(1).choice(["long", "normal"], 4000))
    jobs["account"] = "lab" + (jobs.user.str[4:].astype(int) % 4).astype(str)
    jobs = run_on(jobs, size=64, limits=[limit])
    cluster = fit_twin(jobs).cluster
    assert limit in [one.model_dump(exclude_defaults=True) for one in cluster.limits]
    assert 1 / 1.5 < later_ratio(jobs, cluster) < 1.5


def test_partitions_with_their_own_nodes_get_their_own_pool():
    cpu = demand(1, partition=np.resize(["short", "long"], 4000))
    gpu = demand(2, count=1500, cpus=16, partition="gpu")
    pools = [{"size": 16, "partitions": ["gpu"]}]
    cluster = fit_twin(run_on(job_table(pd.concat([cpu, gpu])), size=64, pools=pools)).cluster
    assert [pool.partitions for pool in cluster.pools] == [("gpu",)]
    assert 63 <= cluster.size <= 66 and 15 <= cluster.pools[0].size <= 17


def test_an_outage_among_the_later_jobs_is_found():
    jobs = run_on(demand(load=0.6), size=64, outages=[{"start": moment(50), "end": moment(53)}])
    cluster = fit_twin(jobs).cluster
    down = [one for one in cluster.outages if one.usable_cpus < 16]
    assert moment(50) <= down[0].start <= moment(51) and down[-1].end == moment(53)
    assert later_ratio(jobs, cluster) > 1 / 1.5
    assert later_ratio(jobs, cluster.model_copy(update={"outages": ()})) < 0.5


def test_a_machine_that_doubled_is_small_at_first_and_starves_no_wide_job():
    first = demand(1, count=3000, cpus=32, days=45)
    first.loc[::500, "cpus"] = 32
    then = demand(2, count=1500, days=15)
    then["submit"] += 45 * DAY_S
    smaller = {"start": moment(0), "end": moment(45), "usable_cpus": 32}
    jobs = run_on(job_table(pd.concat([first, then])), size=64, outages=[smaller])
    cluster = fit_twin(jobs).cluster
    [growth] = [one for one in cluster.outages if one.before_growth]
    assert 60 <= cluster.size <= 70 and 30 <= growth.usable_cpus <= 35
    assert moment(45) <= growth.end <= moment(46)

    shrunk = cluster.model_copy(
        update={"outages": (growth.model_copy(update={"usable_cpus": 31}),)}
    )
    schedule = replay_unaided(lay_out(jobs, shrunk))
    assert (schedule.start - schedule.submit)[jobs.cpus == 32].max() < 5 * DAY_S


def test_the_later_jobs_waits_set_nothing():
    jobs = run_on(demand(), size=64, limits=[{"per": "user", "jobs": 6}])
    delayed = jobs.copy()
    delayed.loc[2400:, ["start", "end"]] += 5 * HOUR_S
    one, other = (fit_twin(log).cluster.model_dump(exclude="outages") for log in (jobs, delayed))
    assert one == other


def test_waits_that_nothing_explains_are_not_copied_and_the_verdict_says_so():
    jobs = demand(load=0.3)
    held_s = np.random.default_rng(1).exponential(10 * HOUR_S, len(jobs)).round()
    jobs = jobs.assign(start=jobs.submit + held_s, end=jobs.submit + held_s + jobs.elapsed_s)
    found = compare(jobs.assign(state="COMPLETED"), settings=QUICK, shakes=0)
    assert abs(np.corrcoef(found.waits.wait_s, held_s)[0, 1]) < 0.2
    assert "cannot tell" in found.verdict and not found.helps


def test_a_misfit_of_the_earlier_jobs_alone_is_doubted_too():
    jobs = run_on(demand(load=0.1), size=64)
    jobs.loc[:2000, "start"] += DAY_S
    found = compare(jobs, Cluster(size=64), None, shakes=0)
    assert found.agreement.later.real_mean_h < 0.01 and "the mean wait is" in found.doubt


def test_a_log_without_waits_gives_a_verdict_only_with_a_size():
    jobs = demand(count=300, load=0.95, days=5)
    jobs = jobs.assign(start=jobs.submit, end=jobs.submit + jobs.elapsed_s, state="COMPLETED")
    assert "give its size" in compare(jobs, settings=QUICK, shakes=0).verdict
    assert "The policy would" in compare(jobs, Cluster(size=64), settings=QUICK, shakes=0).verdict


def test_a_quiet_beginning_does_not_make_the_twin_larger_than_the_machine():
    then = demand(2, count=1500, days=15, load=0.9)
    then["submit"] += 45 * DAY_S
    jobs = job_table(pd.concat([demand(1, count=3000, load=0.1, days=45), then]))
    assert 60 <= fit_twin(run_on(jobs, size=64)).cluster.size <= 64


def test_no_size_is_fitted_that_would_cut_many_jobs():
    jobs = demand(load=0.05)
    jobs.loc[::7, "cpus"] = 64
    jobs = run_on(jobs, size=64)
    assert fit_twin(jobs.assign(start=jobs.start + DAY_S)).cluster.size == 64


def test_a_wrong_submit_time_or_a_nul_in_a_name_changes_no_twin():
    jobs = demand(count=600, days=9, partition="ab")
    jobs["submit"] += 10**9
    jobs = run_on(jobs, size=64)
    broken = job_table(pd.concat([jobs[:3].assign(submit=0, user=[*"xyz"]), jobs]))
    assert fit_twin(broken.assign(partition="a\0b")).cluster == fit_twin(jobs).cluster


def test_mistakes_in_a_cluster_file_are_named(tmp_path):
    jobs = run_on(demand(count=30, partition="main", qos="normal"), size=64)
    endless = Cluster(size=64, outages=[{"start": moment(1), "end": moment(4000)}])
    with pytest.raises(WalltimeError, match="is that the right date"):
        compare(jobs, endless, None)
    mistyped = Cluster(size=64, limits=[{"qos": ["nromal"], "partitions": ["main"], "jobs": 1}])
    warnings = [one for one in compare(jobs, mistyped, None).warnings if "No job has" in one]
    assert len(warnings) == 1 and "did you mean 'normal'" in warnings[0]
    (file := tmp_path / "cluster.toml").write_text("size = 4\n[limits]\njobs = 1")
    with pytest.raises(WalltimeError, match="double brackets"):
        Cluster.load(file)


def test_what_a_live_slurm_says_is_kept_and_only_events_are_added():
    jobs = run_on(demand(load=0.6), size=64, outages=[{"start": moment(20), "end": moment(23)}])
    live = Cluster(nodes=[{"count": 10, "cpus": 8}], limits=[{"per": "user", "jobs": 99}])
    cluster = fit_twin(jobs, ToFit(live)).cluster
    assert cluster.outages and cluster.chains
    assert cluster.model_copy(update={"outages": (), "chains": False}) == live


def test_a_log_without_starts_needs_a_size():
    with pytest.raises(WalltimeError, match="give the cluster's size"):
        fit_twin(demand(count=30))


@given(seeds)
def test_any_log_gets_a_twin_that_survives_its_file_and_runs_every_job(tmp_path_factory, seed):
    jobs = run_on(crowded_log(seed, 1 + seed % 60), size=40)
    cluster = fit_twin(jobs).cluster
    (file := tmp_path_factory.mktemp("twin") / "cluster.toml").write_text(cluster.to_toml())
    assert Cluster.load(file) == cluster
    schedule = replay_unaided(lay_out(jobs, cluster))
    assert (schedule.start >= schedule.submit).all()


# A second job starts as the first ends, on a machine that a third user has once filled.
CHAIN = (0, 1000, 2000, 1), (10, 500, 2000, 1), (5000, 500, 2000, 8)


def followed(starts=(0, 1005, 5000), users=("ann", "ann", "bob"), cluster=None, **columns):
    jobs = table(*CHAIN, start=starts, user=users, **columns)
    return lay_out(jobs, exact_cluster(size=8, chains=True, **cluster or {}))


def test_a_chained_job_waits_for_the_replayed_end_of_the_one_before_it():
    workload = followed(starts=(3000, 4005, 5000))
    assert workload.jobs["after"].tolist() == [NONE, 0, NONE]
    assert replay_unaided(workload).start.tolist() == [0, 1000, 5000]
    for shake in range(1, 5):
        first, second, _ = replay_unaided(workload, shake).start
        assert second == first + 1000


@pytest.mark.parametrize(
    "other_cause",
    [
        {"users": ("ann", "eve", "bob")},
        {"starts": (0, 1500, 5000)},
        {"eligible": (0, 10, 5000)},
        {"cpus": (8, 1, 8)},
        {"cluster": {"limits": [{"per": "user", "jobs": 1}]}},
    ],
    ids=str,
)
def test_no_chain_is_seen_where_the_wait_had_another_cause(other_cause):
    assert followed().jobs["after"][1] == 0
    assert (followed(**other_cause).jobs["after"] == NONE).all()


@given(seeds)
def test_use_by_group_agrees_with_counting(seed):
    random = np.random.default_rng(seed)
    groups, sizes = random.integers(0, 4, (2, 30))
    starts, lengths, moments = random.integers(0, 20, (3, 30)).astype(float)
    ends = starts + lengths
    counted = [
        sizes[(groups == group) & (starts <= at) & (at < ends)].sum()
        for group, at in zip(groups, moments, strict=True)
    ]
    assert use_by_group(groups, starts, ends, sizes, moments).tolist() == counted


def test_the_peak_counts_neither_a_job_with_its_successor_nor_a_glitch():
    assert Use.of([0, 5000, 0, 7], [5000, 9000, 9000, 9], [3, 4, 1, 99]).peak() == 5


def test_shares_of_the_machine_show_who_is_served_at_the_busy_times():
    # Ann's long jobs and Bob's short ones come together, and Ann is first in line.
    rows = [(0, 600, 600, 1)] + [(1, 7200, 7200, 1)] * 4 + [(2, 600, 600, 1)] * 30
    jobs = table(*rows, user=["eve"] + ["ann"] * 4 + ["bob"] * 30, state="COMPLETED")
    found = compare(jobs, exact_cluster(size=1), Policy(), QUICK, shakes=0)
    shares = {share.name: (share.off, share.policy) for share in found.shares}
    assert shares["ann"][0] > 0.9 and shares["ann"][1] == 0
    assert shares["bob"][0] == 0 and shares["bob"][1] > 0.9
