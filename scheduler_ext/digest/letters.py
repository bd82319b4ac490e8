"""A user's summary as text. A site's own template gets the same values, and nothing else."""

import textwrap
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from ingest import WalltimeError
from policies.toml_model import MAX_FILE_BYTES
from scheduler_ext.digest import opt_out
from scheduler_ext.digest.selection import Selection, Summary
from scheduler_ext.digest.waiting import Gain, waiting_gains, waiting_in_words
from scheduler_ext.phrases import listed
from scheduler_ext.printable import printable
from scheduler_ext.waste import kind_text
from scheduler_ext.waste.fix_text import paste_of
from scheduler_ext.waste.fixes import Fix
from scheduler_ext.waste.measures import Waste
from scheduler_ext.waste.totals import Sums

OWN_TEMPLATE = Path(__file__).with_name("mail.txt")
_WIDTH = 76
_NAME_CHARACTERS = 48
_SUBJECT = "subject:"


@dataclass(frozen=True, slots=True)
class KindText:
    name: str
    size: str
    wastes: Sequence[str]
    place: str
    lines: Sequence[str]
    notes: Sequence[str]
    waiting: str


@dataclass(frozen=True, slots=True)
class Values:
    """What a template may use. docs/digest.md describes each."""

    user: str
    cluster: str
    first_day: str
    last_day: str
    overview: str
    kinds: Sequence[KindText]
    opt_out: str = opt_out.COMMAND


@dataclass(frozen=True, slots=True)
class Letter:
    user: str
    subject: str
    body: str
    topics: frozenset[str]


class Template:
    """Its first line is the subject."""

    def __init__(self, path: Path) -> None:
        self._path = path
        environment = SandboxedEnvironment(
            undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters["wrap"] = _wrapped
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise WalltimeError(
                    f"{path}: a template may take {MAX_FILE_BYTES >> 20} MB at most"
                )
            self._template = environment.from_string(path.read_text("utf-8-sig"))
        except OSError as error:
            raise WalltimeError(f"cannot read the template {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise WalltimeError(f"the template {path} is not text in UTF-8") from None
        except jinja2.TemplateSyntaxError as error:
            raise WalltimeError(f"{path}, line {error.lineno}: {error.message}") from None

    def fill(self, values: Values) -> tuple[str, str]:
        """Return the subject and the body."""
        try:
            text = self._template.render(asdict(values))
        except Exception as error:  # the site's template may compute anything
            raise WalltimeError(f"the template {self._path}: {error}") from None
        first_line, _, body = text.lstrip().partition("\n")
        if not first_line.lower().startswith(_SUBJECT):
            raise WalltimeError(f"the template {self._path} must begin with a line `Subject: ...`")
        return printable(first_line[len(_SUBJECT) :].strip()), body.strip("\n") + "\n"


def write_letters(
    summaries: Sequence[Summary], selection: Selection, template: Template
) -> list[Letter]:
    fixes = [fix for summary in summaries for fix in summary.fixes]
    gains = waiting_gains(fixes, selection)
    measured = selection.measured
    by_user = Sums.by(measured.jobs.user, measured)
    cluster = printable(next(iter(measured.jobs.cluster.dropna()[:1]), ""))
    first_day = _day(selection.first)
    last_day = _day(selection.last)
    letters = []
    for summary in summaries:
        period = (
            f"Between {first_day} and {last_day}" if first_day != last_day else f"On {last_day}"
        )
        values = Values(
            user=printable(summary.user),
            cluster=cluster,
            first_day=first_day,
            last_day=last_day,
            overview=f"{period}, {_overview(summary, by_user)}",
            kinds=[_kind_text(fix, selection, gains.get(fix.kind.key)) for fix in summary.fixes],
        )
        letters.append(Letter(summary.user, *template.fill(values), summary.topics))
    return letters


def _overview(summary: Summary, by_user: Sums) -> str:
    if summary.user not in by_user.jobs.index:
        return "none of your jobs ran and ended."
    amounts = by_user.amounts(summary.user)
    words = f"{by_user.jobs[summary.user]:,} of your jobs ended."
    used = [
        f"{1 - amounts[waste].wasted_share:.0%} of the {waste}"
        for waste in (Waste.TIME, Waste.MEMORY, Waste.CORES)
        if waste in amounts
    ]
    if used:
        words += f" They used {listed(used)} that they asked for."
    return f"{words} {'These have most to gain:' if summary.fixes else 'No waste stands out.'}"


def _kind_text(fix: Fix, selection: Selection, gain: Gain | None) -> KindText:
    paste = paste_of(fix)
    return KindText(
        name=printable(kind_text.kind_name(fix.kind)[:_NAME_CHARACTERS]) or "Without a name",
        size=kind_text.kind_size(fix.kind),
        wastes=kind_text.waste_sentences(fix.kind, selection.measured.units),
        place=paste.place if paste else "",
        lines=paste.lines if paste else (),
        notes=fix.reasons + paste.notes if paste else fix.reasons,
        waiting=waiting_in_words(fix, gain),
    )


def _day(moment: float) -> str:
    return time.strftime("%-d %b %Y", time.localtime(moment))


def _wrapped(text: str, indent: int = 0) -> str:
    """An option is never broken at its hyphens."""
    lines = textwrap.wrap(text, _WIDTH - indent, break_long_words=False, break_on_hyphens=False)
    return textwrap.indent("\n".join(lines), " " * indent)
