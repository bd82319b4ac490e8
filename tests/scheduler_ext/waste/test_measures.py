"""Waste, worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest import job_table
from scheduler_ext.report import answers
from scheduler_ext.report.waste import find_waste
from scheduler_ext.waste.gaps import find_gaps
from scheduler_ext.waste.kind_text import kind_name
from scheduler_ext.waste.measures import Waste, measure_jobs
from scheduler_ext.waste.totals import breakdowns, totals_of
from tests.forecast.histories import HOUR, SETTINGS, joined, runs

GB = 1024


def table(*rows):
    defaults = {"submit": 0, "start": 0, "end": 1, "state": "COMPLETED", "nodes": 1, "user": "ann"}
    return job_table(pd.DataFrame([defaults | row for row in rows]))


def amounts(jobs):
    totals = totals_of(measure_jobs(jobs))
    return {waste: (one.amount.asked, one.amount.wasted) for waste, one in totals.items()}


def test_each_resource_by_hand():
    jobs = table(
        {"cpus": 4, "limit_s": 10 * HOUR, "elapsed_s": 2 * HOUR, "cpu_s": 2 * HOUR,
         "mem_mb": 16 * GB, "peak_mem_mb": 4 * GB, "gpus": 2, "peak_gpu_utilisation": 0.25},
        {"cpus": 64, "nodes": 2, "limit_s": HOUR, "elapsed_s": HOUR, "state": "TIMEOUT",
         "mem_mb": 100 * GB, "peak_mem_mb": 40 * GB},
        {"cpus": 1, "limit_s": np.inf, "elapsed_s": 3 * HOUR, "state": "OUT_OF_MEMORY",
         "mem_mb": GB, "peak_mem_mb": GB / 10},
        {"cpus": 99, "limit_s": HOUR, "elapsed_s": 60, "state": "RUNNING", "end": np.nan},
        {"cpus": 99, "limit_s": HOUR, "state": "CANCELLED", "start": np.nan},
    )  # fmt: skip
    assert amounts(jobs) == {
        Waste.TIME: (40 + 64, 32),
        Waste.MEMORY: (32 + 100 + 3, 24 + 20),
        Waste.CORES: (8, 6),
        Waste.GPUS: (4, 3),
        Waste.TIMEOUTS: (8 + 64 + 3, 64),
        Waste.OUT_OF_MEMORY: (8 + 64 + 3, 3),
    }


def test_a_job_counts_the_cpus_that_it_held_and_not_its_node():
    job = {"cpus": 1, "limit_s": 2 * HOUR, "elapsed_s": HOUR}
    assert amounts(table(job))[Waste.TIME] == (2, 1)
    assert amounts(table(job | {"allocated_cpus": 128}))[Waste.TIME] == (256, 128)


def test_a_log_without_cpus_is_counted_in_nodes_and_says_so():
    measured = measure_jobs(table({"nodes": 3, "limit_s": 2 * HOUR, "elapsed_s": HOUR}))
    assert (measured.units[Waste.TIME], measured.wasted[Waste.TIME].sum()) == ("node-hours", 3)
    assert any("share of a node" in gap.missing for gap in find_gaps(measured))


def test_a_nextflow_task_that_stops_itself_at_its_limit_has_timed_out():
    job = {"cpus": 1, "limit_s": HOUR, "elapsed_s": HOUR - 36, "state": "FAILED"}
    assert amounts(table(job | {"name": "nf-ALIGN_(1)"}))[Waste.TIMEOUTS][1] == pytest.approx(0.99)
    assert amounts(table(job | {"name": "align"}))[Waste.TIMEOUTS][1] == 0


@pytest.mark.parametrize(("users", "is_idle"), [("a", True), ("abc", False)])
def test_gpus_that_slurm_cannot_read_are_not_called_idle(users, is_idle):
    job = {"cpus": 1, "elapsed_s": HOUR, "gpus": 1, "peak_gpu_utilisation": 0}
    jobs = table(*(job | {"user": user} for user in users))
    assert (Waste.GPUS in amounts(jobs)) == is_idle
    assert any("AutoDetect" in gap.remedy for gap in find_gaps(measure_jobs(jobs))) != is_idle


@pytest.mark.parametrize(
    ("column", "setting"),
    [
        ("peak_mem_mb", "JobAcctGatherType"),
        ("cpu_s", "TotalCPU"),
        ("mem_mb", "DefMemPerCPU"),
        ("gpus", "AccountingStorageTRES"),
        ("peak_gpu_utilisation", "AutoDetect"),
        ("limit_s", "DefaultTime"),
        ("state", "ConstrainRAMSpace"),
        ("qos", "field of that name"),
    ],
)
def test_each_gap_in_accounting_is_named_with_its_setting(column, setting):
    whole = table(
        {"cpus": 4, "limit_s": HOUR, "elapsed_s": 60, "cpu_s": 60, "mem_mb": GB, "peak_mem_mb": GB,
         "gpus": 1, "peak_gpu_utilisation": 0.5, "state": "OUT_OF_MEMORY", "account": "a",
         "partition": "p", "qos": "q"}
    )  # fmt: skip
    assert find_gaps(measure_jobs(whole)) == []
    (gap,) = find_gaps(measure_jobs(job_table(whole.drop(columns=column))))
    assert setting in gap.remedy


AMOUNT = st.one_of(st.just(np.nan), st.integers(0, 10**5))
JOB = st.fixed_dictionaries(
    dict.fromkeys(("cpus", "limit_s", "elapsed_s", "cpu_s", "mem_mb", "peak_mem_mb"), AMOUNT)
    | dict.fromkeys(("user", "account", "partition", "qos"), st.sampled_from([*"abcdefgh", None]))
    | {"state": st.sampled_from(["COMPLETED", "TIMEOUT", "OUT_OF_MEMORY"])}
)


@given(st.lists(JOB, min_size=1, max_size=25))
def test_each_breakdown_adds_up_to_the_totals(rows):
    measured = measure_jobs(table(*rows))
    for waste, total in totals_of(measured).items():
        assert 0 <= total.amount.wasted <= total.amount.asked
        for breakdown in breakdowns(measured, 2):
            groups = [*breakdown.worst, *filter(None, [breakdown.others])]
            parts = [group.amounts[waste].wasted for group in groups if waste in group.amounts]
            assert sum(parts) == pytest.approx(total.amount.wasted)
            assert sum(group.jobs for group in groups) == len(measured.jobs)


def test_unused_time_does_not_crowd_out_the_other_wastes():
    padded = [runs([60] * 3, user=f"user{number}", limit_s=48 * HOUR) for number in range(30)]
    killed = runs([30], user="unlucky", name="big", limit_s=60, state="OUT_OF_MEMORY")
    fixes = find_waste(joined(*padded, killed), None, SETTINGS).fixes
    assert len(fixes) == 16
    assert [kind_name(fix.kind) for fix in fixes] == ["solve"] * 15 + ["big"]


@pytest.mark.parametrize("unmeasured_jobs", [0, 50])
def test_a_few_idle_minutes_do_not_pass_for_the_largest_waste(unmeasured_jobs):
    array = runs([2] * 40, name="sweep", cpus=1, limit_s=24 * HOUR, cpu_s=0.01)
    other = runs([1], user="other", cpus=1, limit_s=480 * HOUR, cpu_s=1)
    unmeasured = runs([HOUR] * 50, user="third", limit_s=HOUR)[:unmeasured_jobs]
    found = find_waste(joined(array, other, unmeasured), None, SETTINGS)
    assert list(found.fixes[0].kind.amounts) == [Waste.TIME]
    assert ("of cores idle" in str(answers.wasted(found))) == (unmeasured_jobs == 0)
