"""A small synthetic cluster whose users pad their limits, and a mail sink on loopback."""

import email
import email.policy
import socket
import time
from typing import NamedTuple

import numpy as np
import pytest
from aiosmtpd.controller import Controller

import ingest
from scheduler_ext.state import State
from tests.forecast.histories import DAY, HOUR, joined, runs


class Mail(NamedTuple):
    sender: str
    recipients: list[str]
    message: email.message.EmailMessage


class Sink:
    def __init__(self):
        self.mails = []
        self.unknown = set()  # addresses that it refuses
        self.after_taking = lambda server: None

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.mails.append(Mail(envelope.mail_from, envelope.rcpt_tos, message))
        self.after_taking(server)
        return "250 OK"

    def take(self):
        """Return the users who were mailed since the last call."""
        users = [mail.recipients[0].partition("@")[0] for mail in self.mails]
        self.mails.clear()
        return users


@pytest.fixture
def start_sink():
    started = []

    def start(**options):
        sink = Sink()
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            sink.port = probe.getsockname()[1]
        started.append(Controller(sink, hostname="127.0.0.1", port=sink.port, **options))
        started[-1].start()
        return sink

    yield start
    for controller in started:
        controller.stop()


@pytest.fixture
def sink(start_sink):
    return start_sink()


def moment(week):
    """When jobs begin that have all ended by now, or as many weeks earlier."""
    return (time.time() // DAY - 3 + 7 * week) * DAY


class Site:
    """Its jobs are in the file `export`. Its clock can be put forward."""

    def __init__(self, walltime, monkeypatch, sink):
        self.walltime = walltime
        self.sink = sink
        self._monkeypatch = monkeypatch
        self._next_id = 1
        self.configure()
        self.export(*map(self.padded, ("ann", "bo", "cy")))

    def padded(self, user, name=None, week=0, run_s=HOUR, **columns):
        """Twenty runs of about an hour that ask for twelve."""
        ids = np.arange(self._next_id, self._next_id + 20).astype(str)
        self._next_id += 20
        usual = {"name": name or f"{user}s-script", "account": f"lab-of-{user}", "job_id": ids}
        elapsed_s = run_s + 10.0 * np.arange(20)
        return runs(elapsed_s, moment(week), user=user, **usual | columns)

    def wish(self, user, name, week=0, **columns):
        return runs([1], moment(week), user=user, name=name, account="lab", limit_s=60, **columns)

    def export(self, *tables):
        ingest.write_sacct(joined(*tables), "export")

    def configure(self, *lines, transport=None):
        if transport is None:
            transport = f'smtp_host = "127.0.0.1"\nsmtp_port = {self.sink.port}'
        table = "\n".join(['domain = "example.edu"', transport, *lines])
        State().write_private("walltime.toml", f"[model]\ntrees = 8\n[digest]\n{table}\n")

    def digest(self, *options):
        return self.walltime("digest", "export", *options)

    def send(self, *options):
        """Return the users who got a mail."""
        outcome = self.digest("--send", *options)
        assert outcome.status == 0, outcome.err
        return self.sink.take()

    def wait(self, days):
        clock = time.time
        self._monkeypatch.setattr(time, "time", lambda: clock() + days * DAY)


@pytest.fixture
def site(walltime, monkeypatch, sink):
    return Site(walltime, monkeypatch, sink)
