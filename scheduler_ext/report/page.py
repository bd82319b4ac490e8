"""Findings as one HTML page that needs no network and runs no script."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version

import jinja2

from policies import LABELS
from scheduler_ext.nightly.versions import HEADINGS
from scheduler_ext.report import charts
from scheduler_ext.report.findings import Findings
from scheduler_ext.report.gains import RECENT_DAYS, Kind
from scheduler_ext.time_text import slurm_time, spoken_time

_NAME_CHARACTERS = 48
_OWNERS, _KINDS_AN_OWNER, _TIMEOUT_KINDS, _CURVES = 6, 2, 5, 4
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


def render_page(findings: Findings, anonymous: bool = False) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scheduler_ext.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "named": _Names(anonymous).shown,
        "number": lambda value, digits=0: _formatted(value, f",.{digits}f"),
        "percent": lambda value, digits=0: _formatted(value, f".{digits}%"),
        "day": lambda moment: time.strftime("%-d %b %Y", time.localtime(moment)),
        "period": lambda days: f"{days:.0f} days" if days >= 2 else spoken_time(days * 86_400),
        "sentence": lambda words: words[0].upper() + words[1:],
        "spoken": spoken_time,
        "slurm_time": slurm_time,
    }
    owners = _by_owner([kind for kind in findings.kinds if kind.advised_s < kind.limit_s])
    timing_out = [kind for kind in findings.kinds if kind.advised_s > kind.limit_s][:_TIMEOUT_KINDS]
    curves = [kinds[0] for kinds in owners[: _CURVES - bool(timing_out)]] + timing_out[:1]
    return environment.get_template("page.html").render(
        found=findings,
        owners=[kinds[:_KINDS_AN_OWNER] for kinds in owners[:_OWNERS]],
        timing_out=timing_out,
        curves=curves,
        anonymous=anonymous,
        charts=charts,
        now=time.time(),
        release=version("slurm-walltime"),
        FIGURES=_FIGURES,
        LABELS=LABELS,
        MODEL_HEADINGS=HEADINGS,
        RECENT_DAYS=RECENT_DAYS,
    )


def _by_owner(kinds: Sequence[Kind]) -> list[list[Kind]]:
    owned = defaultdict(list)
    for kind in kinds:
        owned[kind.owner].append(kind)
    return sorted(owned.values(), key=lambda own: -sum(k.gain_h for k in own[:_KINDS_AN_OWNER]))


def _formatted(value: float, form: str) -> str:
    return format(value, form) if math.isfinite(value) else "–"
