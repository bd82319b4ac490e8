"""CPUs that some partitions have to themselves, and times in which CPUs cannot be used."""

import pytest
from hypothesis import given

from tests.policies.logs import NODES, crowded_log, exact_cluster, outage, seeds, starts, table

GPU_POOL = [{"size": 2, "partitions": ["gpu"]}]


def test_a_full_pool_neither_borrows_from_another_nor_blocks_it():
    rows = (0, 100, 100, 2), (1, 100, 100, 1), (2, 100, 100, 4)
    jobs = table(*rows, partition=["gpu", "gpu", "cpu"])
    cluster = exact_cluster(size=4, pools=GPU_POOL, backfill={"bf_max_job_test": 0})
    assert starts(jobs, cluster) == [0, 100, 2]


@given(seeds)
def test_each_pool_is_scheduled_as_if_it_were_a_cluster_of_its_own(seed):
    jobs = crowded_log(seed)
    pools = [{"size": 12, "partitions": ["gpu"]}]
    jobs["replayed"] = starts(jobs, exact_cluster(size=20, pools=pools))
    for own, size in ((jobs[jobs.partition == "gpu"], 12), (jobs[jobs.partition != "gpu"], 20)):
        assert starts(own, exact_cluster(size=size)) == own.replayed.tolist()


@pytest.mark.parametrize("machine", [{"size": 4}, {"nodes": [{"count": 1, "cpus": 4}]}])
def test_no_job_starts_in_an_outage_and_running_ones_go_on(machine):
    jobs = table((0, 150, 600, 1), (100, 10, 60, 1), (120, 10, 60, 3))
    assert starts(jobs, exact_cluster(outages=[outage(100, 500)], **machine)) == [0, 500, 500]


def test_a_partial_outage_leaves_its_share_of_the_cpus():
    jobs = table(*[(10, 100, 600, 1)] * 8)
    cluster = exact_cluster(size=8, outages=[outage(0, 150, usable_cpus=2)])
    assert starts(jobs, cluster) == [10, 10, 110, 110, 150, 150, 150, 150]


@pytest.mark.parametrize("machine", [{"size": 4, "pools": GPU_POOL}, {"nodes": NODES}])
@pytest.mark.parametrize(("partition", "expected"), [("gpu", [500, 10]), (None, [500, 500])])
def test_an_outage_hits_the_pool_of_its_partition_or_else_all(machine, partition, expected):
    jobs = table(*[(10, 100, 600, 1)] * 2, partition=["gpu", "cpu"])
    cluster = exact_cluster(outages=[outage(0, 500, partition=partition)], **machine)
    assert starts(jobs, cluster) == expected


def test_overlapping_outages_last_until_the_later_one_ends():
    cluster = exact_cluster(size=4, outages=[outage(0, 300), outage(200, 500)])
    assert starts(table((10, 100, 600, 1)), cluster) == [500]


def test_an_outage_that_ended_while_nothing_waited_holds_up_nothing():
    jobs = table((0, 10, 60, 4), (1000, 10, 60, 4))
    assert starts(jobs, exact_cluster(size=4, outages=[outage(100, 500)])) == [0, 1000]
