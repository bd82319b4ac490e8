"""Who is told what, and who is left in peace."""

import json
import re

import numpy as np
import pytest

from scheduler_ext.digest import opt_out
from scheduler_ext.state import State
from tests.forecast.histories import HOUR, strict_site

EVERYONE = ["ann", "bo", "cy"]


def test_it_prints_from_an_export_alone_and_sends_nothing(site, tmp_path):
    printed = site.digest().out
    assert re.findall(r"(?m)^To: (.*)", printed) == EVERYONE
    assert printed.count("\n#SBATCH --time=0") == 3
    assert "20 of your jobs ended. They used 9%" in " ".join(printed.split())
    assert site.sink.take() == []
    assert [path.name for path in (tmp_path / "state").iterdir()] == ["walltime.toml"]


def test_a_mail_holds_only_its_owners_jobs(site):
    site.digest("--send")
    assert [mail.recipients for mail in site.sink.mails] == [[f"{u}@example.edu"] for u in EVERYONE]
    for user, mail in zip(EVERYONE, site.sink.mails, strict=True):
        assert re.findall(r"(\w+)s-script", mail.message.as_string()) == [user]


def test_days_sets_the_period(site):
    site.export(site.padded("ann", "old", week=-3), site.padded("ann", "new"))
    assert ". old:" not in site.digest().out
    assert ". old:" in site.digest("--days", 30).out


def test_only_the_few_most_wasteful_kinds_are_named(site):
    names = {"small": 2, "tiny": 1, "huge": 64, "large": 32, "fair": 8}
    site.export(*(site.padded("ann", name, cpus=cpus) for name, cpus in names.items()))
    assert re.findall(r"(?m)^\d\. (\w+):", site.digest().out) == ["huge", "large", "fair"]


def test_nobody_gets_two_mails_in_a_week_or_the_same_advice_twice_in_a_row(site):
    assert site.send() == EVERYONE
    site.wait(6.5)
    site.export(site.padded("ann", "other"), site.padded("bo"))
    assert site.send() == []
    site.wait(0.5)
    assert site.send() == ["ann"]

    # Neither other amounts nor a mail in between make it new advice.
    site.wait(7)
    site.export(site.padded("ann", limit_s=10 * HOUR), site.padded("ann", "other"))
    assert site.send() == []
    assert "1 told the same before" in site.digest().err

    site.wait(90)
    site.export(site.padded("ann"), site.padded("bo"))
    assert site.send() == ["ann"]


def test_a_script_that_times_out_after_our_advice_is_news(site):
    assert site.send("--user", "ann") == ["ann"]
    site.wait(7)
    states = ["TIMEOUT", "COMPLETED", "COMPLETED", "COMPLETED"] * 5
    site.export(site.padded("ann", limit_s=HOUR + 240, state=states))
    assert re.search(r"5 of 20 reached the limit(?s:.*)--time=01:[3-5]", site.digest().out)


def test_a_gpu_that_is_never_used_is_worth_one_mail_without_the_old_advice(site):
    def send(**columns):
        site.wait(7)
        State().store().add(site.padded("ann", gpus=1, **columns))
        assert site.walltime("digest", "--send").status == 0
        bodies = [mail.message.get_content() for mail in site.sink.mails]
        site.sink.take()
        return " ".join(" ".join(bodies).split())

    assert "--time=0" in send()
    second = send(peak_gpu_utilisation=0)
    assert ("No run was seen to use a GPU" in second, "--time=0" in second) == (True, False)
    assert send(peak_gpu_utilisation=0) == ""


def test_a_kind_without_a_fix_is_mentioned_once(site):
    def erratic():
        jobs = site.padded("ann", "erratic", cpus=64)
        jobs.loc[5, "elapsed_s"] = 11.9 * HOUR
        return jobs.assign(end=jobs.start + jobs.elapsed_s)

    site.export(erratic(), site.padded("ann", "first"))
    assert re.findall(r"(?m)^\d\. (\w+):", site.digest().out) == ["erratic", "first"]
    site.send()
    site.wait(7)
    site.export(erratic(), site.padded("ann", "second"))
    assert re.findall(r"(?m)^\d\. (\w+):", site.digest().out) == ["second"]


def test_timeouts_that_their_owner_has_mended_are_worth_no_mail(site):
    killed = site.padded("ann", week=-0.3, limit_s=HOUR, run_s=HOUR, state="TIMEOUT")
    site.export(killed, site.padded("ann", limit_s=2 * HOUR)[:4])
    assert site.send() == []
    assert "has been raised since" in site.digest("--user", "ann").out


def test_an_old_export_is_printed_but_not_mailed(site):
    site.wait(30)
    assert "To: ann" in site.digest().out
    assert "by today's date" in site.digest("--send").err
    assert site.sink.take() == []


def test_an_exclusion_that_the_records_cannot_show_stops_the_sending(site):
    site.configure('exclude_qos = ["scavenge"]')
    assert "lack the field QOS" in site.digest("--send").err
    assert site.sink.take() == []


@pytest.mark.parametrize(
    "line",
    [
        'exclude_users = ["bo"]',
        'exclude_accounts = ["LAB-of-bo"]',
        'exclude_partitions = ["debug"]',
        'exclude_qos = ["Scavenge"]',
        "min_time_hours = 1000",
        '[advice]\nquiet_users = ["bo"]',
        '[advice]\nquiet_accounts = ["lab-of-bo"]',
    ],
)
def test_exclusions_and_thresholds(site, line):
    site.export(site.padded("ann"), site.padded("bo", partition="debug", qos="scavenge", cpus=1))
    assert "To: bo" in site.digest().out
    site.configure(line)
    assert site.send() == ["ann"]


@pytest.mark.parametrize("wish", ["off", "auto"])
def test_jobs_with_a_wish_of_their_own_are_left_alone(site, wish):
    site.export(site.padded("ann"), site.padded("bo", comment=f"run 7 walltime={wish}"))
    assert site.send() == ["ann"]


def test_one_user_can_be_shown_whatever_the_rules_but_not_mailed(site):
    site.configure("min_time_hours = 1e9")
    assert "No user is due a digest" in site.digest().out
    shown = site.digest("--user", "bo")
    assert "#SBATCH --time=" in shown.out
    assert "below the thresholds" in shown.err
    assert site.send("--user", "bo") == []
    assert "no job of user 'nobody'" in site.digest("--user", "nobody").err


def test_an_opt_out_outlasts_the_export_that_had_it(site):
    site.export(site.padded("ann"), site.padded("bo"), site.wish("bo", opt_out.OFF))
    assert site.send() == ["ann"]
    site.wait(7)
    site.export(site.padded("bo"))
    assert site.send() == []
    site.export(site.padded("bo"), site.wish("bo", opt_out.ON))
    assert site.send() == ["bo"]


@pytest.mark.parametrize("file", [["export"], []])
def test_an_opt_out_counts_on_every_cluster(site, file):
    site.export(site.padded("bo", cluster="north"), site.wish("bo", opt_out.OFF, cluster="south"))
    site.walltime("ingest", "export")
    printed = site.walltime("digest", *file, "--json", "--cluster-name", "north").out
    assert json.loads(printed)["no_mail"] == {"bo": "opted_out"}


def test_an_opt_out_counts_however_old_it_is_in_the_store(site):
    many = [site.padded("ann", f"script-{letter}") for letter in "abcde"]
    site.export(site.wish("bo", opt_out.OFF, -60), *many, site.padded("bo"))
    site.walltime("ingest", "export")
    config = State().config_file
    config.write_text(config.read_text().replace("[model]", "[model]\nwindow_jobs = 100"))
    assert json.loads(site.walltime("digest", "--json").out)["no_mail"] == {"bo": "opted_out"}


def test_the_gain_in_waiting_is_what_a_shorter_limit_really_gives(site):
    """On this site, a job that asks for over half an hour waits about three hours."""
    others = strict_site().assign(account="lab")
    submit = others.submit.max() - 5 * HOUR * np.arange(2, 22) + 1
    times = {"submit": submit, "eligible": submit, "start": submit + 3 * HOUR}
    own = site.padded("ann", run_s=600, end=submit + 3 * HOUR + 800, **times)
    site.export(others, own)
    printed = " ".join(site.digest("--user", "ann").out.split())
    assert re.search(
        r"waited 3 h on average\. With this limit, .* about (3|2\.\d) h sooner", printed
    )


def test_no_gain_is_claimed_for_jobs_that_did_not_wait(site):
    printed = " ".join(site.digest("--user", "ann").out.split())
    assert "These jobs hardly waited" in printed


def test_the_night_sends_only_once_the_site_turns_that_on(site):
    assert site.walltime("nightly", "export", "--no-report").status == 0
    assert site.sink.take() == []
    site.configure("nightly = true")
    site.sink.unknown.add("bo@example.edu")
    night = site.walltime("nightly", "export", "--no-report", "--json")
    assert (night.status, json.loads(night.out)["digests_sent"]) == (0, 2)
    assert "no digest went to user 'bo'" in night.err
    assert site.sink.take() == ["ann", "cy"]


def test_a_mistake_in_the_mail_settings_fails_the_night_but_not_its_model(site):
    site.configure("nightly = true", transport="")
    night = site.walltime("nightly", "export", "--no-report")
    assert (night.status, "smtp_host under [digest]" in night.err) == (1, True)
    assert State().models().current_version() == 1
