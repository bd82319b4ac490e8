"""Findings as one HTML page that needs no network and runs no script."""

import math
import re
import time
from collections import defaultdict
from importlib.metadata import version

import jinja2
from markupsafe import Markup, escape

from policies import LABELS
from scheduler_ext import live_record
from scheduler_ext.nightly.versions import HEADINGS
from scheduler_ext.phrases import counted
from scheduler_ext.report import answers, charts
from scheduler_ext.report.findings import Findings
from scheduler_ext.time_text import spoken_time
from scheduler_ext.waste import kind_text
from scheduler_ext.waste.fix_text import Paste, paste_of
from scheduler_ext.waste.fixes import Fix
from scheduler_ext.waste.runs import RECENT_DAYS

_NAME_CHARACTERS = 48
_CURVES = 4
_FIGURES = {
    "slowdown": "Mean slowdown",
    "mean_wait_h": "Mean wait",
    "p99_wait_h": "p99 wait",
    "max_wait_h": "Longest wait",
    "area_wait_h": "Area-weighted wait",
}


class _Names:
    """Every text that came from accounting reaches the page through here."""

    def __init__(self, anonymous: bool) -> None:
        self._anonymous = anonymous
        self._numbers: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def shown(self, name: str, sort: str) -> str:
        if not name:
            return f"(no {sort} name)"
        if self._anonymous:  # in order of appearance: a hash of a guessable name hides nothing
            numbers = self._numbers[sort]
            return f"{sort} {numbers.setdefault(name, len(numbers) + 1)}"
        # Control characters could turn the rest of a row around, or hide in it.
        text = "".join(c if c.isprintable() else "\ufffd" for c in name[:_NAME_CHARACTERS])
        return text + "…" * (len(name) > _NAME_CHARACTERS)

    def paste(self, fix: Fix, name: str) -> Paste | None:
        """The lines for a workflow's step hold its name."""
        stand_in = self.shown(name, "job").replace(" ", "") if self._anonymous else None
        return paste_of(fix, stand_in)


def render_page(findings: Findings, anonymous: bool = False) -> str:
    names = _Names(anonymous)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scheduler_ext.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "named": names.shown,
        "number": lambda value, digits=0: _formatted(value, f",.{digits}f"),
        "percent": lambda value, digits=0: _formatted(value, f".{digits}%"),
        "day": lambda moment: time.strftime("%-d %b %Y", time.localtime(moment)),
        "period": lambda days: f"{days:.0f} days" if days >= 2 else spoken_time(days * 86_400),
        "sentence": lambda words: words[0].upper() + words[1:],
        "with_code": _with_code,
        "counted": counted,
        "hours": kind_text.hours,
        "kind_name": kind_text.kind_name,
        "kind_size": kind_text.kind_size,
        "paste": names.paste,
        "share_in_words": kind_text.share_in_words,
        "waste_heading": kind_text.HEADINGS.get,
        "waste_sentences": kind_text.waste_sentences,
    }
    curves = [fix for fix in findings.waste.fixes if fix.limit_s and fix.request.limit_s < math.inf]
    return environment.get_template("page.html").render(
        found=findings,
        curves=curves[:_CURVES],
        answers=answers,
        live_parts=live_record.parts(findings.live, anonymous) if findings.live else (),
        anonymous=anonymous,
        charts=charts,
        now=time.time(),
        release=version("slurm-walltime"),
        FIGURES=_FIGURES,
        LABELS=LABELS,
        WASTES=kind_text.HEADINGS,
        MODEL_HEADINGS=HEADINGS,
        RECENT_DAYS=RECENT_DAYS,
    )


def _with_code(text: str) -> Markup:
    """Our sentences put commands between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text)))


def _formatted(value: float, form: str) -> str:
    return format(value, form) if math.isfinite(value) else "–"
