"""The running cluster, as `--cluster live` reads it."""

from scheduler_ext.live_cluster import read_cluster, soft_limits_of


def test_the_running_cluster_is_read_as_it_is_configured(slurm):
    slurm.configure("SchedulerParameters=bf_interval=7,bf_window=99", "PriorityWeightJobSize=5")
    cluster = read_cluster()
    assert [(one.count, one.cpus, one.memory_mb) for one in cluster.nodes] == [(2, 16, 16_000)]
    assert set(cluster.partitions) == {"main", "open"}
    assert cluster.partitions["open"].max_time_minutes is None
    assert (cluster.backfill.bf_interval, cluster.backfill.bf_window) == (7, 99)
    priority = cluster.priority
    assert (priority.weight_fairshare, priority.weight_job_size) == (10_000, 5)
    assert (priority.max_age_h, priority.calc_period_s, priority.shares["lab"]) == (168, 300, 1)
    assert cluster.soft_limits == soft_limits_of(slurm.version)


def test_soft_limits_follow_the_version():
    versions = (23, 2, 8), (23, 11, 0), (25, 5, 3), (25, 5, 4)
    assert [*map(soft_limits_of, versions)] == ["off", "waiting", "waiting", "running"]
