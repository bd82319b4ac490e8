"""What users read."""

import math
import time
from dataclasses import replace

import numpy as np
import pytest

from forecast import Option, Reason, Wait
from scheduler_ext.advice_text import advice_json, advice_lines, submit_lines
from scheduler_ext.memory_form import MemoryForm
from scheduler_ext.sbatch import read_sbatch
from tests.forecast.histories import ASKED, DAY, HOUR, STEADY, runs, told

MEM = MemoryForm("mem", 16_000)


@pytest.fixture(scope="module")
def padded():
    return told(runs(STEADY, peak_mem_mb=3000, cpu_s=3600))


def test_the_lines_to_paste_come_first_and_the_request_is_among_the_choices(padded):
    forecast = replace(
        padded,
        suggested_s=4200,
        risk=0.04,
        options=(Option(3780, 0.19), Option(4200, 0.04), Option(12 * HOUR, 0.004)),
        typical_s=HOUR,
        suggested_mem_mb=3300,
        mem_risk=0.02,
    )
    assert advice_lines(ASKED, forecast, MEM)[:8] == [
        "#SBATCH --time=01:10:00",
        "#SBATCH --mem=3300M",
        "This job should not need the 12 h that it asks for. Typical time to finish: 60 min.",
        "  --time       Chance of a timeout",
        "  01:03:00     19%",
        "  01:10:00     4%         suggested",
        "  12:00:00     under 1%   your request",
        "Chance of running out of that memory, in place of your 16000M: 2%.",
    ]
    assert advice_json(ASKED, forecast, MEM)["options"][0] == {
        "limit_s": 3780,
        "risk": 0.19,
        "wait_typical_s": None,
    }


@pytest.fixture
def with_waits(padded):
    return replace(
        padded,
        suggested_s=4200,
        options=(Option(4200, 0.04, 20), Option(12 * HOUR, 0.004, 3.2 * HOUR)),
        wait=Wait(3.2 * HOUR, 9 * HOUR, time.time()),
        sooner_s=3.2 * HOUR - 20,
    )


def test_each_choice_has_its_wait_and_a_clear_saving_is_told(with_waits):
    assert advice_lines(ASKED, with_waits, MEM)[3:8] == [
        "  --time       Chance of a timeout  Typical wait",
        "  01:10:00     4%                   under 1 min   suggested",
        "  12:00:00     under 1%             3 h           your request",
        "As written, it will probably wait 3 h, and seldom more than 9 h.",
        "With the suggested limit, it would start about 3 h sooner, on average.",
    ]
    fields = advice_json(ASKED, with_waits, MEM)
    assert (fields["wait_typical_s"], fields["wait_latest_s"]) == (3.2 * HOUR, 9 * HOUR)
    assert fields["options"][0]["wait_typical_s"] == 20


def test_advice_at_submit_tells_the_saving_only_where_there_is_one(with_waits):
    lines = submit_lines(ASKED, with_waits, MEM)
    assert len(lines) == 4
    assert "would start about 3 h sooner" in lines[3]
    assert "sooner" not in " ".join(submit_lines(ASKED, replace(with_waits, sooner_s=None), MEM))


def test_a_deferred_job_and_an_old_look_at_the_queue_are_named(with_waits):
    wait = Wait(600, 600, time.time() - 5 * HOUR)
    lines = advice_lines(ASKED, replace(with_waits, wait=wait, is_deferred=True), MEM)
    assert lines[6] == (
        "Once it is released, it will probably wait 10 min, if the queue is as it was 5 h ago."
    )


@pytest.mark.parametrize(
    ("option", "is_deferred"),
    [("--hold", True), ("-dafterok:7", True), ("--begin=16:00", True), ("--begin=now", False)],
)
def test_holds_dependencies_and_begin_times_defer_a_job(option, is_deferred):
    assert read_sbatch([option, "--wrap=true"]).is_deferred == is_deferred


def test_a_long_run_that_holds_the_suggestion_up_is_named():
    forecast = told(runs([*STEADY[:10], 3 * HOUR, *STEADY[10:]]))
    marked = [line for line in advice_lines(ASKED, forecast, MEM) if "suggested" in line]
    assert marked[0].endswith("suggested, with room above a recent run of 3 h")


def test_advice_at_submit_takes_four_lines_with_both_risks(padded):
    lines = submit_lines(ASKED, padded, MEM)
    assert len(lines) == 4
    assert lines[:3] == advice_lines(ASKED, padded, MEM)[:3]
    assert lines[3].count("Chance of") == 2


@pytest.mark.parametrize("limit_s", [12 * HOUR, math.nan, math.inf])
def test_every_reason_has_words_of_its_own(padded, limit_s):
    request = replace(ASKED, limit_s=limit_s)
    said = {advice_json(request, replace(padded, reason=one), MEM)["reason"] for one in Reason}
    assert len(said) == len(Reason)
    assert not {"nan", "inf"} & set(" ".join(said).split())


def test_an_erratic_job_still_learns_something():
    elapsed_s = np.random.default_rng(0).permutation([500, 600, 700, 550, 30 * HOUR] * 6)
    request = replace(ASKED, limit_s=2 * DAY)
    forecast = replace(
        told(runs(elapsed_s, limit_s=2 * DAY), limit_s=2 * DAY), reason=Reason.ERRATIC
    )
    assert "half finish within" in advice_json(request, forecast, MEM)["reason"]
    assert forecast.typical_s < HOUR
    assert forecast.suggested_s > 30 * HOUR


def test_the_choices_for_a_first_run_say_that_they_come_from_other_jobs():
    lines = advice_lines(ASKED, told(runs(STEADY), name="another"), MEM)
    assert lines[0] == "#SBATCH --time=12:00:00"
    assert "no run of this script has ended yet. Keep your request." in lines[1]
    assert "come from other jobs" in lines[2]


@pytest.mark.parametrize(
    ("options", "node_mb", "advised"),
    [
        ("--mem=16G", 3200, "--mem=3200M"),
        ("", 3200, "--mem=3200M"),
        ("--mem=0", 3200, "--mem=3200M"),
        ("-c8 --mem-per-cpu=2G", 3200, "--mem-per-cpu=400M"),
        ("-N2 -n8 --mem-per-cpu=2G", 3200, "--mem-per-cpu=800M"),
        ("-N2-4 -n8 --mem-per-cpu=2G", 3200, "--mem-per-cpu=1600M"),
        ("--gres=gpu:2 --mem-per-gpu=8G", 3200, "--mem-per-gpu=1600M"),
        ("--gpus=2 --mem-per-gpu=8G", 3200, "--mem-per-gpu=3200M"),
        ("-n64 --mem-per-cpu=2G", 16_000, None),  # that may have been the peak of 8 tasks
        ("-n64 --mem-per-cpu=2G", 192 * 1024, "--mem-per-cpu=3072M"),
    ],
)
def test_memory_advice_comes_in_the_users_own_form(padded, options, node_mb, advised):
    call = read_sbatch([*options.split(), "--wrap=true"], "tester", {})
    forecast = replace(padded, suggested_mem_mb=node_mb)
    assert advice_json(call.request, forecast, call.memory)["memory_option"] == advised
    pasted = [line for line in advice_lines(call.request, forecast, call.memory) if "--mem" in line]
    assert pasted == ([f"#SBATCH {advised}"] if advised else [])


def test_a_name_stays_text_on_the_terminal():
    name = "a\x1b[2J\nb\u202e"
    assert "a?[2J?b?" in advice_lines(ASKED, told(runs(STEADY, name=name), name=name), MEM)[-1]
