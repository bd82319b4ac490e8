"""The lines that a wasteful kind of job is given."""

import re
from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from forecast import Reason, train
from scheduler_ext.report.waste import find_waste
from scheduler_ext.sbatch import read_sbatch
from scheduler_ext.waste.case import Case
from scheduler_ext.waste.changes import time_change
from scheduler_ext.waste.fix_text import paste_of
from scheduler_ext.waste.fixes import FixFinder
from scheduler_ext.waste.kind_text import kind_name, share_in_words
from scheduler_ext.waste.kinds import Ranking
from scheduler_ext.waste.measures import Waste, measure_jobs
from scheduler_ext.waste.runs import with_kinds
from tests.forecast.histories import DAY, END, HOUR, SETTINGS, STEADY, cluster, joined, model, runs


def fix_of(own):
    """For the tester's worst kind, on the synthetic cluster."""
    jobs = joined(cluster().jobs.tail(1500), own)
    recent = with_kinds(jobs, END)
    kind = next(Ranking(measure_jobs(jobs), recent.kind).by_user(None)("tester"))
    return FixFinder(recent, model(), SETTINGS).fix(kind)


@pytest.mark.parametrize("name", ["sweep", "wrap"])
def test_an_array_of_short_jobs_that_asked_for_a_day_heads_the_list_with_a_line(name):
    moments = END + 2.0 * np.arange(40)
    array = runs(
        [2] * 40, name=name, cpus=1, limit_s=DAY, array_size=40, work_dir="/home/tester",
        job_id=[f"9_{task}" for task in range(40)], submit=END, start=moments, end=moments + 2,
    )  # fmt: skip
    others = runs([600] * 60, END - 5 * DAY, user="other", cpus=1, limit_s=8 * HOUR)
    jobs = joined(array, others)
    worst = find_waste(jobs, train(jobs, SETTINGS), SETTINGS).fixes[0]
    assert kind_name(worst.kind) == name
    assert share_in_words(worst.kind) == "they left 67% of all requested time unused"
    start = "#SBATCH " if name == "sweep" else ""
    assert re.fullmatch(rf"{start}--time=00:[01]\d:00", paste_of(worst).lines[0])


def test_a_kind_that_cannot_be_advised_is_listed_with_the_reason():
    fix = fix_of(runs([60] * 15 + [11.5 * HOUR] + [60] * 4))
    assert paste_of(fix) is None
    assert "11.5 h" in fix.reasons[0]


@settings(max_examples=12)
@given(st.lists(st.integers(1, 11 * 3600), min_size=1, max_size=30), st.integers(50, 15_000))
def test_a_line_covers_every_recent_run(elapsed_s, usual_mb):
    peaks_mb = usual_mb * (0.5 + np.array(elapsed_s) % 100 / 200)
    fix = fix_of(runs([60] * 30 + elapsed_s, peak_mem_mb=np.r_[[usual_mb / 3] * 30, peaks_mb]))
    assert fix.limit_s is None or max(elapsed_s) < fix.limit_s < 12 * HOUR
    assert fix.node_mb is None or peaks_mb.max() < fix.node_mb < 16_000


def test_its_runs_alone_never_overrule_the_models_doubts():
    own = runs(STEADY)
    fix = fix_of(own)
    case = Case(fix.request, fix.forecast, fix.kind.jobs, np.inf, np.inf, 0.05, False, {Waste.TIME})

    def limit_s(reason):
        return time_change(replace(case, forecast=replace(fix.forecast, reason=reason))).amount

    assert limit_s(Reason.ERRATIC) is None
    assert limit_s(Reason.UNKNOWN_SCRIPT) >= 3 * max(STEADY)


@pytest.mark.parametrize("reason", [Reason.MAY_TIME_OUT, Reason.WILL_TIME_OUT, Reason.PADDED])
def test_a_model_of_one_mornings_jobs_does_not_keep_a_short_job_from_its_line(reason):
    fix = fix_of(runs([3] * 12))
    forecast = replace(fix.forecast, reason=reason, suggested_s=10 * HOUR)
    case = Case(fix.request, forecast, fix.kind.jobs, np.inf, np.inf, 0.05, True, {Waste.TIME})
    assert time_change(case).amount == 180


def test_a_job_that_still_runs_counts_as_a_run():
    own = runs([*STEADY, 11 * HOUR])
    own.loc[20, ["state", "end"]] = "RUNNING", np.nan
    assert fix_of(own).limit_s is None


def test_trials_under_a_short_limit_give_no_line():
    own = runs([30] * 40 + [10], limit_s=[300] * 40 + [48 * HOUR])
    own.loc[40, "state"] = "FAILED"
    assert fix_of(own).limit_s is None


def test_memory_is_given_in_each_spelling_that_the_script_may_have():
    fix = fix_of(runs(STEADY, peak_mem_mb=2000))
    paste = paste_of(fix)
    assert 2000 < fix.node_mb < 4000
    assert f"#SBATCH --mem={fix.node_mb:.0f}M" in paste.lines
    assert f"`--mem-per-cpu={np.ceil(fix.node_mb / 8):.0f}M`" in paste.notes[0]


@pytest.mark.parametrize(("small_mb", "option"), [(4000, "--mem-per-cpu="), (16_000, "--mem=")])
def test_a_scripts_other_sizes_show_how_it_asks_for_memory(small_mb, option):
    small = runs([60], END - DAY, cpus=2, mem_mb=small_mb)
    paste = paste_of(fix_of(joined(small, runs(STEADY, peak_mem_mb=2000))))
    assert paste.lines[-1].startswith(f"#SBATCH {option}")
    assert not any("--mem" in note for note in paste.notes)


def test_fewer_cores_come_with_the_memory_and_the_time_that_they_need():
    own = runs(STEADY, cpu_s=np.array(STEADY), peak_mem_mb=15_000)
    fix = fix_of(own)
    assert fix.cpus == 2
    assert fix.node_mb == 16_000
    assert fix.limit_s > 1.5 * max(STEADY)


def test_sbatch_reads_the_lines_as_they_are_meant(tmp_path):
    own = runs(STEADY, cpu_s=np.array(STEADY), peak_mem_mb=2000, gpus=4, peak_gpu_utilisation=0.2)
    fix = fix_of(own)
    (tmp_path / "job.sh").write_text(
        "\n".join(["#!/bin/sh", "#SBATCH --ntasks=8", *paste_of(fix).lines, "true\n"])
    )
    request = read_sbatch([str(tmp_path / "job.sh")], "tester").request
    assert (request.limit_s, request.mem_mb) == (fix.limit_s, fix.node_mb)
    assert (request.cpus, request.gpus) == (2, 1)


@pytest.mark.parametrize(("limit_h", "gpus"), [(12, 1), (3, None)])
def test_fewer_gpus_need_a_limit_for_a_run_that_is_slower_in_proportion(limit_h, gpus):
    fix = fix_of(runs(STEADY, limit_s=limit_h * HOUR, gpus=4, peak_gpu_utilisation=0.25))
    assert fix.gpus == gpus
    assert gpus is None or fix.limit_s > 4 * max(STEADY)


def test_a_line_that_would_kill_the_scripts_other_size_stays_out_of_the_script():
    slow = runs([10 * HOUR] * 3, END + 3 * DAY, cpus=1)
    paste = paste_of(fix_of(joined(runs(STEADY, cpus=64), slow)))
    assert paste.lines[0].startswith("--time=")
    assert "at this size" in paste.place


def test_nothing_is_lowered_while_a_raised_request_is_untried():
    waiting = runs([0], END + 3 * DAY, mem_mb=200_000, state="PENDING", start=np.nan, end=np.nan)
    own = joined(runs(STEADY, peak_mem_mb=2000), waiting.assign(elapsed_s=np.nan))
    assert paste_of(fix_of(own)) is None


def test_an_interactive_session_that_times_out_is_not_told_to_ask_for_more():
    states = ["TIMEOUT", "COMPLETED"] * 10
    own = runs([HOUR, 3000] * 10, name="sys/dashboard/sys/jupyter", limit_s=HOUR, state=states)
    assert paste_of(fix_of(own)) is None


def test_a_job_without_a_limit_is_given_one_beside_its_other_fix():
    assert max(STEADY) < fix_of(runs(STEADY, limit_s=np.inf, peak_mem_mb=2000)).limit_s < 3 * HOUR


def test_a_job_that_was_given_a_whole_node_is_told_so():
    fix = fix_of(runs(STEADY, cpus=1, allocated_cpus=128, cpu_s=np.array(STEADY)))
    assert fix.cpus is None
    assert any("--exclusive" in reason for reason in fix.reasons)
    assert "keep its old time and memory" in paste_of(fix).notes[-1]


def test_a_gpu_that_was_never_used_is_named():
    fix = fix_of(runs(STEADY, gpus=1, peak_gpu_utilisation=0))
    assert any("No run was seen to use a GPU" in reason for reason in fix.reasons)


def test_kills_for_memory_get_more_of_it():
    states = ["COMPLETED", "OUT_OF_MEMORY", "COMPLETED"] * 7
    fix = fix_of(runs([HOUR] * 21, limit_s=1.2 * HOUR, state=states, peak_mem_mb=15_900))
    assert fix.node_mb >= 24_000


@pytest.mark.parametrize(("given_longer", "advised_s"), [(1, None), (3, 5400)])
def test_a_longer_line_is_one_that_several_users_have_been_given(given_longer, advised_s):
    jobs = runs([3000] * 23 + [3600], user="short", limit_s=3600)
    jobs.loc[23, "state"] = "TIMEOUT"
    jobs.loc[:3, "user"] = list("abcd")
    jobs.loc[: given_longer - 1, "limit_s"] = 5400
    fixes = find_waste(jobs, train(jobs, SETTINGS), SETTINGS).fixes
    assert [fix.limit_s for fix in fixes if fix.request.user == "short"] == [advised_s]


def test_a_snakemake_rule_gets_a_profile_with_its_threads():
    own = runs(STEADY, name="", comment="rule_on_wildcards_a", cpu_s=HOUR, peak_mem_mb=2000)
    profile = yaml.safe_load("\n".join(paste_of(fix_of(own)).lines))
    assert profile["retries"] == 2
    assert profile["set-resources"]["on"].keys() == {"runtime", "mem_mb"}
    assert profile["set-threads"] == {"on": 2}


def test_a_cromwell_task_gets_runtime_attributes():
    fix = fix_of(runs(STEADY, name="cromwell_1a2b3c4d_align"))
    assert paste_of(fix).lines == [f"runtime_minutes: {fix.limit_s / 60:.0f}"]
