"""Hands one mail to the site's SMTP server or mail program."""

import os
import smtplib
import ssl
import subprocess
from contextlib import closing, suppress
from email import policy, utils
from email.message import EmailMessage
from pathlib import Path

from ingest import WalltimeError
from scheduler_ext.config import DigestConfig
from scheduler_ext.digest.letters import Letter
from scheduler_ext.printable import printable

_TIMEOUT_S = 60
_PORTS = {"none": 25, "starttls": 587, "tls": 465}
# Plain text with lines of this length is sent as it is, and any other is encoded.
_POLICY = policy.default.clone(cte_type="7bit", max_line_length=998)
# These take a body and other options, and would read a mailbox if they were given sendmail's.
_NOT_SENDMAIL = ("mail", "mailx", "s-nail", "smail", "mutt")


class NotSentError(WalltimeError):
    """The mail certainly has not left. After any other error, it may have."""


class RefusedError(NotSentError):
    """This one mail was refused. Others may still be taken."""


class Mailer:
    def __init__(self, config: DigestConfig, folder: Path, config_file: Path) -> None:
        """Relative paths start at `folder`."""
        if mistake := _mistake_in(config):
            raise WalltimeError(f"to send mail, {mistake} under [digest] in {config_file}")
        self._config = config
        self._folder = folder
        self._sender = config.sender or f"walltime@{config.domain}"
        self._password = ""
        if config.smtp_password_file:
            self._password = (folder / config.smtp_password_file).read_text("latin-1").strip("\r\n")

    def message(self, letter: Letter, address: str) -> EmailMessage:
        message = EmailMessage(_POLICY)
        message["From"] = self._sender
        message["To"] = address
        if self._config.reply_to:
            message["Reply-To"] = self._config.reply_to
        # Mail programs decode =?...?=, and a job's name could hide a line break in that.
        message["Subject"] = letter.subject.replace("=?", "= ?")
        message["Date"] = utils.localtime()
        message["Message-ID"] = utils.make_msgid(domain=self._sender.partition("@")[2])
        message["Auto-Submitted"] = "auto-generated"  # so that nobody's absence note answers
        message.set_content(letter.body)
        return message

    def send(self, message: EmailMessage, address: str) -> None:
        if self._config.mail_program:
            self._by_program(self._folder / self._config.mail_program, message, address)
        else:
            self._by_smtp(message, address)

    def _by_program(self, program: Path, message: EmailMessage, address: str) -> None:
        try:
            done = subprocess.run(
                [program, "-i", "-f", self._sender, "--", address],
                input=message.as_bytes(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                timeout=_TIMEOUT_S,
            )
        except OSError as error:
            raise NotSentError(f"cannot run {program}: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise WalltimeError(f"{program} did not end in {_TIMEOUT_S} s") from None
        said = printable(done.stderr.decode(errors="replace").strip()[:300])
        failure = f"{program} ended with status {done.returncode}: {said or 'no message'}"
        if done.returncode in (os.EX_NOUSER, os.EX_NOHOST, os.EX_DATAERR):
            raise RefusedError(failure)
        if done.returncode > 0:
            raise NotSentError(failure)
        if done.returncode < 0:  # it was killed, perhaps after it had queued the mail
            raise WalltimeError(failure)

    def _by_smtp(self, message: EmailMessage, address: str) -> None:
        """Each mail has its own connection, so a server's limit for one cannot lose a mail."""
        config = self._config
        server = f"the mail server {config.smtp_host}"
        try:
            connection = self._connect()
        except (OSError, UnicodeError) as error:
            raise NotSentError(f"cannot use {server}: {error}") from None
        with closing(connection):
            try:
                connection.sendmail(self._sender, [address], message.as_string())
            except smtplib.SMTPRecipientsRefused as error:
                raise RefusedError(_refusal(server, *error.recipients[address])) from None
            except smtplib.SMTPDataError as error:
                raise RefusedError(_refusal(server, error.smtp_code, error.smtp_error)) from None
            except smtplib.SMTPResponseException as error:
                raise NotSentError(_refusal(server, error.smtp_code, error.smtp_error)) from None
            except OSError as error:
                raise WalltimeError(f"lost {server}: {error}") from None
            with suppress(OSError):
                connection.quit()

    def _connect(self) -> smtplib.SMTP:
        config = self._config
        host = str(config.smtp_host)
        port = config.smtp_port or _PORTS[config.smtp_tls]
        connection: smtplib.SMTP
        if config.smtp_tls == "tls":
            context = ssl.create_default_context()
            connection = smtplib.SMTP_SSL(host, port, timeout=_TIMEOUT_S, context=context)
        else:
            connection = smtplib.SMTP(host, port, timeout=_TIMEOUT_S)
        try:
            if config.smtp_tls == "starttls":
                connection.starttls(context=ssl.create_default_context())
            connection.ehlo_or_helo_if_needed()
            if config.smtp_user:
                connection.login(config.smtp_user, self._password)
        except BaseException:
            connection.close()
            raise
        return connection


def _refusal(server: str, code: int, reply: bytes | str) -> str:
    return f"{server} said {code} {printable(os.fsdecode(reply))}"


def _mistake_in(config: DigestConfig) -> str:
    if not config.domain:
        return 'set the users\' mail domain, as in domain = "example.edu",'
    if bool(config.mail_program) == bool(config.smtp_host):
        return 'set either mail_program = "/usr/sbin/sendmail" or smtp_host'
    if config.mail_program and config.mail_program.name in _NOT_SENDMAIL:
        return 'name a mail_program that takes sendmail\'s options, such as "/usr/sbin/sendmail",'
    if bool(config.smtp_user) != bool(config.smtp_password_file):
        return "set both smtp_user and smtp_password_file, or neither,"
    if config.smtp_user and config.smtp_tls == "none":
        return 'protect the password with smtp_tls = "starttls" or "tls"'
    return ""
