"""Turns a drawing into SVG whose colours the page's style sheet sets, and marks its axes."""

import io
import re
from collections.abc import Callable
from functools import wraps
from typing import Concatenate

from markupsafe import Markup
from matplotlib import dates, style, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

_COLOURS = ("ink", "quiet", "rule", "ours", "plain", "harm")
INK, QUIET, RULE, OURS, PLAIN, HARM = (f"#00000{n + 1}" for n in range(len(_COLOURS)))
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "walltime",
    "font.size": 10,
    "axes.facecolor": "none",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": RULE,
    "grid.color": RULE,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), QUIET),
    **{f"axes.spines.{side}": False for side in ("top", "left", "right")},
    **{f"{axis}tick.{kind}.size": 0 for axis in "xy" for kind in ("major", "minor")},
    **{f"{axis}tick.major.pad": 6 for axis in "xy"},
    "legend.frameon": False,
    "legend.handlelength": 1.2,
}
_TIME_TICKS = {10: "10 s", 60: "1 min", 600: "10 min", 3600: "1 h", 21_600: "6 h", 86_400: "1 d"}
_TIME_TICKS[604_800] = "7 d"


def chart[**Shown](draw: Callable[Concatenate[Axes, Shown], None]) -> Callable[Shown, Markup]:
    @wraps(draw)
    def as_svg(*shown: Shown.args, **options: Shown.kwargs) -> Markup:
        text = io.StringIO()
        with style.context(["default", _STYLE]):
            figure = Figure((4.8, 2.9), frameon=False)
            draw(figure.add_axes((0.15, 0.17, 0.82, 0.8)), *shown, **options)
            figure.savefig(text, format="svg")
        drawing = text.getvalue().partition("</metadata>")[2]
        drawing = re.sub(r"#00000([1-9])", lambda n: f"var(--{_COLOURS[int(n[1]) - 1]})", drawing)
        drawing = re.sub(r'<style.*?</style>|(?<=<g) id="\w+"', "", drawing)
        drawing = re.sub(r"(?<=\.\d\d)\d+(?=[ \n\"])", "", drawing)  # half of the file
        width, height = figure.get_size_inches() * 72
        return Markup(f'<svg viewBox="0 0 {width:g} {height:g}" aria-hidden="true">{drawing}')

    return as_svg


def mark_times(axis: Axis) -> None:
    axis.set_major_locator(ticker.FixedLocator(list(_TIME_TICKS)))
    axis.set_major_formatter(ticker.FixedFormatter(list(_TIME_TICKS.values())))
    axis.set_minor_locator(ticker.NullLocator())


def mark_dates(axis: Axis, days: float) -> None:
    axis.set_major_locator(dates.AutoDateLocator(minticks=2, maxticks=6))
    form = "%b %Y" if days > 180 else "%-d %b" if days > 3 else "%a %R"
    axis.set_major_formatter(dates.DateFormatter(form))
