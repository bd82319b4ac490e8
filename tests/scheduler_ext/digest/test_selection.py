"""Who is told what, and who is left in peace."""

import json
import re

import numpy as np
import pytest

from scheduler_ext.digest import opt_out
from scheduler_ext.state import State
from tests.forecast.histories import DAY, END, HOUR, runs, strict_site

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
    site.export(site.padded("ann", "old"), site.padded("ann", "new", week=3))
    assert ". old:" not in site.digest().out
    assert ". old:" in site.digest("--days", 30).out


def test_only_the_few_most_wasteful_kinds_are_named(site):
    names = {"small": 2, "tiny": 1, "huge": 64, "large": 32, "fair": 8}
    site.export(*(site.padded("ann", name, cpus=cpus) for name, cpus in names.items()))
    assert re.findall(r"(?m)^\d\. (\w+):", site.digest().out) == ["huge", "large", "fair"]


def test_nobody_gets_two_mails_in_a_week_or_the_same_advice_twice_in_a_row(site):
    assert site.send() == EVERYONE
    site.export(site.padded("ann", "other"), site.padded("bo"))
    site.wait(6.5)
    assert site.send() == []
    site.wait(0.5)
    assert site.send() == ["ann"]

    # Neither other amounts nor a mail in between make it new advice.
    site.export(site.padded("ann", limit_s=10 * HOUR), site.padded("ann", "other"))
    site.wait(7)
    assert site.send() == []
    assert "1 told the same before" in site.digest().err

    site.export(site.padded("ann"), site.padded("bo"))
    site.wait(90)
    assert site.send() == ["ann"]


def test_a_script_that_times_out_after_our_advice_is_news(site):
    assert site.send("--user", "ann") == ["ann"]
    states = ["TIMEOUT", "COMPLETED", "COMPLETED", "COMPLETED"] * 5
    site.export(site.padded("ann", limit_s=HOUR + 240, state=states))
    site.wait(7)
    assert re.search(r"5 of 20 reached the limit(?s:.*)--time=01:[3-5]", site.digest().out)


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


def wish(user, name, week):
    return runs([1], END + 7 * DAY * week, user=user, name=name, account="lab", limit_s=60)


def test_an_opt_out_outlasts_the_export_that_had_it(site):
    site.export(site.padded("ann"), site.padded("bo"), wish("bo", opt_out.OFF, 0))
    assert site.send() == ["ann"]
    site.export(site.padded("bo", week=1))
    site.wait(7)
    assert site.send() == []
    site.export(site.padded("bo", week=2), wish("bo", opt_out.ON, 2))
    assert site.send() == ["bo"]


def test_an_opt_out_counts_however_old_it_is_in_the_store(site):
    many = [site.padded("ann", f"script-{letter}") for letter in "abcde"]
    site.export(wish("bo", opt_out.OFF, -60), *many, site.padded("bo"))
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
