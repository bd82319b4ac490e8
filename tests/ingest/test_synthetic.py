import numpy as np
import pytest

import ingest
from tests.ingest.exports import T0, assert_same


@pytest.fixture(scope="module")
def made():
    return ingest.synthetic_history(5000, days=30, end=T0)


def test_the_seed_settles_the_history(made):
    assert_same(ingest.synthetic_jobs(5000, days=30, end=T0), made.jobs)
    assert not ingest.synthetic_jobs(5000, days=30, seed=1, end=T0).equals(made.jobs)


def test_the_cluster_is_never_overfull(made):
    ran = made.jobs[made.jobs.start.notna()]
    moments, changes = np.r_[ran.start, ran.end.fillna(T0 + 1)], np.r_[ran.cpus, -ran.cpus]
    assert changes[np.lexsort((changes, moments))].cumsum().max() == made.cpus
    assert (ran.start >= ran.submit).all()


def test_outcomes_agree_with_the_truth(made):
    jobs, truth = made.jobs, made.truth
    assert {"COMPLETED", "TIMEOUT", "FAILED", "OUT_OF_MEMORY", "RUNNING"} <= set(jobs.state)
    assert (jobs.elapsed_s == truth.needed_s)[jobs.state == "COMPLETED"].all()
    assert (truth.needed_s > jobs.limit_s)[jobs.state == "TIMEOUT"].all()
    assert (truth.needed_mb > jobs.mem_mb / jobs.nodes)[jobs.state == "OUT_OF_MEMORY"].all()
