"""The default boost, under the priority weights of real sites."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from policies import Cluster, Policy, PriorityScale

K, M = 1000, 1_000_000


@pytest.mark.parametrize(
    ("weights", "qos", "partitions", "boost"),
    [
        ((K, 10 * K), (), (), 10 * K),
        ((K, 20 * M), (0, 1000 * M), (50 * M, 100 * M), 20 * M),
        ((20_160, 250 * K, K), (0, M), (500 * K, M), 228_839),
        ((100 * K, M), (0,), (500 * K, M), 499_999),
        ((K, 100 * K, K), (0, M), (0,), 100 * K),
        ((0, 20 * M), (0, 40 * M), (0,), 19_999_999),
        ((500, 100 * K, 12_500), (0, 20 * K), (0,), 19_999),
        ((0, 0, 0), (0,), (0,), 10 * K),
        ((0, 0, 0), (0, 100), (0,), 99),
        ((4000 * M,), (), (), 2_147_483_645),
    ],
)
def test_the_default_follows_the_sites_weights(weights, qos, partitions, boost):
    assert PriorityScale(weights, qos, [partitions]).default_boost() == boost


points = st.lists(st.integers(0, 5000), min_size=1, max_size=4)


@given(points, points, points)
def test_it_never_reverses_an_order_that_qos_and_partition_decide(weights, qos, partitions):
    boost = PriorityScale(weights, qos, [partitions]).default_boost()
    levels = list(map(sum, itertools.product(qos, partitions)))
    assert boost >= 0
    for low, high in itertools.product(levels, levels):
        if low + sum(weights) < high:
            assert low + sum(weights) + boost < high
    for low, high in (*itertools.product(qos, qos), *itertools.product(partitions, partitions)):
        if low < high:
            assert low + boost < high


def test_an_explicit_max_boost_keeps_its_meaning_and_a_derived_one_is_not_saved():
    scale = PriorityScale((20 * M,))
    assert Policy(max_boost=10 * K).at_scale(scale).max_boost == 10 * K
    scaled = Policy(partitions={"gpu": {"max_boost": 5}, "cpu": {"ageing_h": 9}}).at_scale(scale)
    assert [scaled.rules_for(name).max_boost for name in ("gpu", "cpu")] == [5, 20 * M]
    assert "max_boost" not in Policy().to_toml()


def test_a_replay_counts_only_steps_between_partitions_that_share_nodes():
    def boost(*groups):
        cluster = Cluster(
            nodes=[{"count": 1, "cpus": 1, "partitions": names} for names in groups],
            partitions={"a": {"priority": 500}},
            priority={"weight_fairshare": M},
        )
        return cluster.priority_scale.default_boost()

    assert (boost(["a"], ["b"]), boost(["a", "b"])) == (M, 499)


def test_a_larger_scale_raises_the_boost_but_never_across_a_qos():
    policy = Policy(boost_scale=4)
    assert policy.at_scale(PriorityScale([100, 1000])).max_boost == 4000
    assert policy.at_scale(PriorityScale([100, 1000], qos_points=[0, 3000])).max_boost == 1899
