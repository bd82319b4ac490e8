"""The report's charts, as SVG whose colours the page's style sheet sets. None holds a name."""

import io
import logging
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import wraps
from typing import Concatenate

import numpy as np
from markupsafe import Markup

# From cron, its notes on making a font cache would be mailed to the admin.
logging.getLogger("matplotlib").setLevel(logging.ERROR)

from matplotlib import dates, style, ticker  # noqa: E402
from matplotlib.axes import Axes  # noqa: E402
from matplotlib.axis import Axis  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402

from forecast.outlook import PERCENTILES  # noqa: E402
from policies import Agreement, Tuning  # noqa: E402
from scheduler_ext.report.findings import Stretch  # noqa: E402
from scheduler_ext.report.time_use import SHARE_BINS, TIME_BINS_S, TimeUse  # noqa: E402
from scheduler_ext.waste.fixes import Fix  # noqa: E402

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
_RUNS_DRAWN = 100


def _chart[**Shown](draw: Callable[Concatenate[Axes, Shown], None]) -> Callable[Shown, Markup]:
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


def _mark_times(axis: Axis) -> None:
    axis.set_major_locator(ticker.FixedLocator(list(_TIME_TICKS)))
    axis.set_major_formatter(ticker.FixedFormatter(list(_TIME_TICKS.values())))
    axis.set_minor_locator(ticker.NullLocator())


def _mark_dates(axis: Axis, days: float) -> None:
    axis.set_major_locator(dates.AutoDateLocator(minticks=2, maxticks=6))
    form = "%b %Y" if days > 180 else "%-d %b" if days > 3 else "%a %R"
    axis.set_major_formatter(dates.DateFormatter(form))


@_chart
def requested_against_used(axes: Axes, use: TimeUse) -> None:
    middles_s = np.sqrt(TIME_BINS_S[1:] * TIME_BINS_S[:-1])
    asked, used = np.nonzero(use.by_time)
    areas = 1 + 70 * np.sqrt(use.by_time[asked, used] / use.by_time.max())
    axes.scatter(middles_s[asked], middles_s[used], areas, OURS, alpha=0.55, linewidths=0)
    ends_s = middles_s[asked.min()] / 2, middles_s[asked.max()] * 2
    axes.plot(ends_s, ends_s, color=HARM, linewidth=1, label="The limit")
    axes.set(xscale="log", yscale="log", xlim=ends_s, xlabel="Time requested")
    axes.legend(loc="upper left")
    _mark_times(axes.xaxis)
    _mark_times(axes.yaxis)


@_chart
def share_of_limit_used(axes: Axes, use: TimeUse) -> None:
    below = np.zeros(len(SHARE_BINS) - 1)
    for (ending, jobs), colour in zip(use.by_share.items(), (OURS, PLAIN, HARM), strict=True):
        above = below + jobs / use.jobs
        axes.stairs(above, SHARE_BINS, baseline=below, fill=True, color=colour, label=ending)
        below = above
    axes.set(xlim=(0, 1), ylim=(0, 1.35 * below.max()), xlabel="Share of its limit that a job used")
    axes.set_ylabel("Jobs")
    axes.set_xticks(np.arange(0, 1, 0.2))
    axes.legend(loc="upper center")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))


@_chart
def risk_over_time(axes: Axes, stretches: Sequence[Stretch], promised: float) -> None:
    moments = dates.date2num([datetime.fromtimestamp(one.middle) for one in stretches])
    risks, tested = np.array([(one.scores.cut_short, one.scores.tested) for one in stretches]).T
    axes.axhline(promised, color=HARM, linewidth=1, linestyle="--", label="Promised")
    axes.plot(moments, risks, color=OURS, label="Measured")
    axes.scatter(moments, risks, 8 + 50 * tested / tested.max(), OURS, clip_on=False)
    axes.set(ylim=(0, max(2 * promised, 1.25 * risks.max())), ylabel="Advice too short")
    axes.set_xlim(
        moments[0] - 0.02 - np.ptp(moments) / 20, moments[-1] + 0.02 + np.ptp(moments) / 20
    )
    _mark_dates(axes.xaxis, np.ptp(moments))
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.legend(loc="upper left", ncols=2)


@_chart
def survival_curve(axes: Axes, fix: Fix) -> None:
    """For a fix that changes a finite time limit."""
    curve_s = fix.forecast.outlook[:PERCENTILES]
    runs_s = fix.kind.jobs.elapsed_s.tail(_RUNS_DRAWN).clip(lower=1)
    asked_s = fix.request.limit_s
    advised_s = fix.limit_s or asked_s
    first_s = min(curve_s[9], runs_s.quantile(0.1), advised_s / 10) / 1.5
    last_s = max(asked_s, advised_s)
    seconds = np.r_[min(first_s, curve_s[0]), curve_s[0], curve_s]
    running = np.r_[1, 1, 1 - np.arange(1, len(curve_s) + 1) / 100]
    axes.fill_between(seconds, running, color=OURS, alpha=0.12, linewidth=0)
    axes.plot(seconds, running, color=OURS)
    axes.plot(runs_s, np.full(len(runs_s), 0.03), "|", color=INK, alpha=0.45)
    for label, limit_s, colour in (("Asked", asked_s, HARM), ("Advised", advised_s, INK)):
        axes.axvline(limit_s, color=colour, linewidth=1, linestyle="--")
        side = -1 if limit_s < last_s else 1
        text = axes.annotate(label, (limit_s, 0.85), (8 * side, 0), textcoords="offset points")
        text.set(color=colour, rotation=90, horizontalalignment="center", va="center")
    axes.set(xscale="log", xlim=(first_s, last_s * (last_s / first_s) ** 0.08), ylim=(0, 1.04))
    axes.set(xlabel="Time since its start", ylabel="Chance of still running")
    axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    _mark_times(axes.xaxis)


@_chart
def waits_by_week(axes: Axes, agreement: Agreement) -> None:
    weeks = agreement.weeks
    first_days = dates.date2num([datetime.fromisoformat(week.name) for week in weeks])
    edges = np.append(first_days, first_days[-1] + 7)
    real_h = [week.real_mean_h for week in weeks]
    replay_h = [week.replay_mean_h for week in weeks]
    axes.stairs(real_h, edges, fill=True, color=PLAIN, alpha=0.6, label="Real")
    axes.stairs(replay_h, edges, baseline=None, color=OURS, linewidth=1.5, label="Replay")
    later_from = dates.date2num(datetime.fromtimestamp(agreement.later_from, UTC))
    axes.axvline(later_from, color=INK, linewidth=1, linestyle="--")
    axes.set(ylim=(0, 1.25 * max(*real_h, *replay_h, 0.01)), ylabel="Mean wait, hours")
    axes.legend(loc="upper left", ncols=2)
    _mark_dates(axes.xaxis, np.ptp(edges))


@_chart
def tuning_front(axes: Axes, tuning: Tuning, objective: str) -> None:
    front = sorted((one.figures for one in tuning.front), key=lambda one: one.max_wait_h)
    for label, several, colour, mark in (
        ("The front", front, PLAIN, "o-"),
        ("Without walltime", [tuning.off], HARM, "X"),
        ("Current policy", [tuning.current.figures], INK, "s"),
        ("Best trial", [tuning.best.figures], OURS, "D"),
    ):
        values = [getattr(one, tuning.objective) for one in several]
        axes.plot([one.max_wait_h for one in several], values, mark, color=colour, label=label)
    axes.set(xlabel="Longest wait, hours", ylabel=objective, ylim=(0, 1.45 * axes.get_ylim()[1]))
    axes.legend(loc="upper center", ncols=2)
