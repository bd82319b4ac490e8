"""Sending, against a mail sink on loopback and a stand-in for sendmail."""

import email
import os
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme
from aiosmtpd.smtp import AuthResult
from hypothesis import given
from hypothesis import strategies as st

from scheduler_ext.config import DigestConfig
from scheduler_ext.digest.letters import Letter
from scheduler_ext.digest.mailer import Mailer
from scheduler_ext.printable import printable
from scheduler_ext.state import State
from tests.forecast.histories import joined

EVERYONE = ["ann", "bo", "cy"]
HEADERS = {
    "From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted", "Content-Type",
    "Content-Transfer-Encoding", "MIME-Version",
}  # fmt: skip
COMMAND = [sys.executable, "-m", "scheduler_ext", "digest", "--send"]


def with_template(site, text):
    (State().folder / "mail.txt").write_text(text, "utf-8")
    site.configure('template_file = "mail.txt"')


def with_sendmail(site, script):
    program = State().folder / "sendmail"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o700)
    site.configure(transport='mail_program = "sendmail"')


def test_the_mail_is_what_was_printed(site):
    site.configure('sender = "hpc@example.edu"', 'reply_to = "help@example.edu"')
    printed = site.digest("--user", "ann").out
    site.digest("--user", "ann", "--send")
    ((sender, _, message),) = site.sink.mails
    assert (sender, message["Reply-To"]) == ("hpc@example.edu", "help@example.edu")
    body = message.get_content().replace("\r\n", "\n")
    assert printed == f"To: ann\nSubject: {message['Subject']}\n\n{body}"


@pytest.mark.parametrize(
    "name",
    [
        "x\r\nBcc: spy@example.org\r\n\r\n.\r\n",
        "=?utf-8?q?x=0ABcc:_spy@example.org?=",
        "x\u2028Bcc: spy@example.org\x85\x1b[2J",
        "{{ 7 * 7 }} Größe",
    ],
)
def test_a_jobs_name_cannot_add_a_header(site, name):
    with_template(site, "Subject: {{ kinds[0].name }}\n{{ kinds[0].name }}\nThe end\n")
    State().store().add(joined(site.padded("ann", name)))
    assert site.walltime("digest", "--send").status == 0
    ((_, recipients, message),) = site.sink.mails
    assert recipients == ["ann@example.edu"]
    assert set(message.keys()) == HEADERS
    assert message.get_content().splitlines() == [printable(name), "The end"]


@given(
    st.lists(st.sampled_from(["=?utf-8?q?", "=0A", "?=", "Bcc: a", " ", "é", "=", "?", "x" * 990]))
)
def test_no_subject_adds_a_header(parts):
    config = DigestConfig(domain="example.edu", smtp_host="127.0.0.1")
    letter = Letter("ann", "".join(parts), "Hello\n", frozenset())
    sent = Mailer(config, Path(), Path()).message(letter, "ann@example.edu").as_bytes()
    assert set(email.message_from_bytes(sent).keys()) == HEADERS


@pytest.mark.parametrize(
    ("user", "account"),
    [
        ("-oQ/tmp", "lab"),
        ("a,b", "lab"),
        ("ann@corp", "lab"),
        ("48213", "lab"),
        ("physics", "physics"),
    ],
)
def test_a_name_that_is_no_sure_address_is_mailed_only_once_it_is_listed(site, user, account):
    site.export(site.padded("bo"), site.padded(user, "script", account=account))
    refused = site.digest("--send")
    assert (refused.status, "[digest.addresses]" in refused.err) == (1, True)
    assert site.sink.take() == ["bo"]
    site.configure(f'[digest.addresses]\n"{user}" = "listed@example.org"')
    assert site.send() == ["listed"]


def test_a_refused_address_holds_up_nobody_and_is_tried_again(site):
    site.sink.unknown.add("ann@example.edu")
    refused = site.digest("--send")
    assert (refused.status, "550" in refused.err) == (1, True)
    assert site.sink.take() == ["bo", "cy"]
    site.sink.unknown.clear()
    assert site.send() == ["ann"]


def test_a_server_that_is_down_loses_no_mail(site):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        site.configure(transport=f'smtp_host = "127.0.0.1"\nsmtp_port = {deaf.getsockname()[1]}')
        assert "cannot use the mail server" in site.digest("--send").err
    site.configure()
    assert site.send() == EVERYONE


def test_a_mail_that_may_have_left_is_not_sent_again(site):
    site.sink.after_taking = lambda server: server.transport.close()
    assert site.digest("--send").status == 1
    site.sink.after_taking = lambda server: None
    assert site.send() == EVERYONE


def test_a_run_that_is_killed_midway_sends_no_mail_twice(site):
    def kill_at_the_second(server):
        if len(site.sink.mails) == 2:
            run.kill()

    site.sink.after_taking = kill_at_the_second
    with subprocess.Popen([*COMMAND, "export"]) as run:
        assert run.wait() == -signal.SIGKILL
    assert site.send() == EVERYONE


def test_two_runs_at_once_send_each_mail_once(site):
    with subprocess.Popen([*COMMAND, "export"]) as one, subprocess.Popen(one.args) as other:
        assert (one.wait(), other.wait()) == (0, 0)
    assert sorted(site.sink.take()) == EVERYONE


def test_a_damaged_ledger_stops_the_sending(site):
    site.send()
    (State().folder / "digest.sqlite").write_text("garbage" * 1000)
    assert "nobody is mailed" in site.digest("--send").err
    assert site.sink.take() == []


def test_the_mail_program_is_called_as_sendmail(site):
    with_sendmail(site, 'echo "$@" >> calls; cat > "$5"')
    assert site.digest("--send").out == "Digests sent: 3.\n"
    calls = Path("calls").read_text().splitlines()
    assert calls == [f"-i -f walltime@example.edu -- {user}@example.edu" for user in EVERYONE]
    assert "\n#SBATCH --time=" in Path("bo@example.edu").read_text()


@pytest.mark.parametrize(
    ("script", "still_due"),
    [
        (f"echo queue full >&2; exit {os.EX_TEMPFAIL}", EVERYONE),
        (f'test "$5" != bo@example.edu || exit {os.EX_NOUSER}', ["bo"]),
        ("kill -9 $$", ["bo", "cy"]),
    ],
)
def test_only_what_the_mail_program_surely_refused_is_sent_again(site, script, still_due):
    with_sendmail(site, script)
    assert site.digest("--send").status == 1
    site.configure()
    assert site.send() == still_due


@pytest.mark.parametrize("tls", ["starttls", "tls"])
@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
def test_a_password_goes_only_to_a_server_that_proves_its_name(site, start_sink, monkeypatch, tls):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    logins = []

    def check(server, session, envelope, mechanism, login):
        logins.append(tuple(login))
        return AuthResult(success=True)

    encryption = {"ssl_context": context, "auth_require_tls": False}
    if tls == "starttls":
        encryption = {"tls_context": context}
    site.sink = start_sink(authenticator=check, auth_required=True, **encryption)
    (State().folder / "password").write_text("sesame\n")
    site.configure(f'smtp_tls = "{tls}"', 'smtp_user = "hpc"', 'smtp_password_file = "password"')
    assert "CERTIFICATE_VERIFY_FAILED" in site.digest("--send").err
    assert logins == []

    authority.cert_pem.write_to_path("authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", "authority.pem")
    assert site.send() == EVERYONE
    assert logins == [(b"hpc", b"sesame")] * 3


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ('mail_program = "/bin/mail"', "sendmail's options"),
        ("", "either mail_program"),
        ('smtp_host = "127.0.0.1"\nsmtp_user = "a"\nsmtp_password_file = "p"', "protect the"),
        ('smtp_host = "127.0.0.1"\nsender = "a@b.edu\\nBcc: c@d.edu"', "one plain address"),
        ('mail_program = "missing"', "cannot run"),
    ],
)
def test_a_mistake_in_the_settings_is_named(site, lines, words):
    site.configure(transport=lines)
    refused = site.digest("--send")
    assert (refused.status, words in refused.err) == (1, True)


def test_the_site_can_replace_the_template(site):
    with_template(site, "\ufeffSubject: Für {{ user }}\r\n\r\n{{ kinds[0].lines[0] }}\r\n")
    site.digest("--send", "--user", "bo")
    ((_, _, message),) = site.sink.mails
    assert message["Subject"] == "Für bo"
    assert message.get_content().startswith("#SBATCH --time=")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Subject: a\n{% if %}", "line 2"),
        ("Subject: a\n{{ 1 / (user != 'cy') }}", "division by zero"),
        ("Subject: {{ usr }}", "'usr' is undefined"),
        ("Hello", "must begin with a line `Subject:"),
    ],
)
def test_a_mistake_in_the_template_is_named_before_any_mail_goes(site, text, words):
    with_template(site, text)
    assert words in site.digest("--send").err
    assert site.sink.take() == []
