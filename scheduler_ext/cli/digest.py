"""The command that tells users what their jobs waste."""

import json
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from scheduler_ext.cli.files import jobs_of, model_for, of_one_cluster, read_file, state_for
from scheduler_ext.cli.options import (
    ColumnsOption,
    DelimiterOption,
    JsonOption,
    StateOption,
    TimezoneOption,
    TraceArgument,
    reading_hints,
)
from scheduler_ext.cli.terminal import remark
from scheduler_ext.printable import printable

if TYPE_CHECKING:
    from scheduler_ext.digest.sending import Drafts, Posted

commands = typer.Typer()


@commands.command()
def digest(
    file: TraceArgument = None,
    days: Annotated[
        int | None, typer.Option(min=1, max=366, metavar="N", help="Sum up N days. Default: 7.")
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this user. Default: everyone.")
    ] = None,
    send: Annotated[bool, typer.Option("--send", help="Mail them, and do not print them.")] = False,
    columns: ColumnsOption = None,
    delimiter: DelimiterOption = None,
    timezone: TimezoneOption = None,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """Write each user what their jobs wasted, and the lines to paste. Mail it with --send."""
    from scheduler_ext.digest.opt_out import stored_wish_jobs
    from scheduler_ext.digest.sending import Digest

    hints = reading_hints(file, columns, delimiter, timezone)
    state = state_for(file)
    run = Digest(state, will_send=send)
    if file:
        wish_jobs = read_file(file, hints)
        jobs = of_one_cluster(wish_jobs, state, file)
    else:
        jobs = jobs_of(None, hints, state, state.settings.window_jobs)
        wish_jobs = stored_wish_jobs(state)
    drafts = run.write(jobs, wish_jobs, partial(model_for, file, jobs, state), days, user)
    posted = run.send(drafts.letters, jobs) if send else None
    if as_json:
        print(json.dumps(_as_json(drafts, posted)))
    elif posted:
        print(f"Digests sent: {len(posted.sent):,}.")
    else:
        _print_letters(drafts)
    if not as_json:
        reasons = Counter(drafts.silences.values())
        counts = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
        remark([f"users who get no mail: {counts}"] if counts else [])
    if posted and posted.failures:
        remark(posted.failures_in_words())
        raise typer.Exit(1)


def _print_letters(drafts: Drafts) -> None:
    texts = [
        f"To: {printable(letter.user)}\nSubject: {letter.subject}\n\n{letter.body}"
        for letter in drafts.letters
    ]
    nobody = "No user is due a digest. --user NAME shows one all the same.\n"
    print(f"\n{'-' * 76}\n".join(texts) or nobody, end="")


def _as_json(drafts: Drafts, posted: Posted | None) -> dict[str, object]:
    return {
        "digests": [
            {"user": letter.user, "subject": letter.subject, "body": letter.body}
            for letter in drafts.letters
        ],
        "no_mail": {user: reason.name.lower() for user, reason in drafts.silences.items()},
        "sent": posted.sent if posted else [],
        "failures": posted.failures if posted else {},
    }
