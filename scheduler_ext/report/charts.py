"""The report's charts. None holds a name."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from forecast.outlook import PERCENTILES
from policies import Agreement, Tuning
from scheduler_ext.live_record import LiveRecord
from scheduler_ext.report.drawing import HARM, INK, OURS, PLAIN, chart, mark_dates, mark_times
from scheduler_ext.report.findings import Stretch
from scheduler_ext.report.time_use import SHARE_BINS, TIME_BINS_S, TimeUse
from scheduler_ext.waste.fixes import Fix

_RUNS_DRAWN = 100
_UNITS_S = {"hours": 3600, "minutes": 60, "seconds": 1}
_WEEK_S = 7 * 86_400
_ROOM_FOR_A_LABEL = 0.04  # of a chart's width


@chart
def live_waits(axes: Axes, live: LiveRecord) -> None:
    waits_s = np.array([week.mean_wait_s or 0 for week in live.weeks])
    unit = next(
        (name for name, unit_s in _UNITS_S.items() if waits_s.max() > 2 * unit_s), "seconds"
    )
    _by_week(axes, live, waits_s / _UNITS_S[unit], OURS)
    axes.set_ylabel(f"Mean wait, {unit}")


@chart
def live_load(axes: Axes, live: LiveRecord) -> None:
    _by_week(axes, live, np.array([week.load for week in live.weeks]), PLAIN)
    axes.set_ylabel(f"{live.load_unit} in use")


def _by_week(axes: Axes, live: LiveRecord, values: np.ndarray, colour: str) -> None:
    """Of changes of stage that are too close to be told apart, the last one is named."""
    starts = [week.start for week in live.weeks]
    edges = _as_dates([*starts, starts[-1] + _WEEK_S])
    axes.stairs(values, edges, fill=True, color=colour, alpha=0.5)
    changes = [change for change in live.stage_changes if change.at >= starts[0]]
    days = _as_dates([change.at for change in changes])
    gaps = np.diff(days, append=np.inf)
    for change, day, gap in zip(changes, days, gaps, strict=True):
        axes.axvline(day, color=INK, linewidth=1, linestyle="--")
        if gap > _ROOM_FOR_A_LABEL * np.ptp(edges):
            place = axes.get_xaxis_transform()
            axes.text(
                day, 1, f"{change.stage} ", transform=place, rotation=90, ha="right", va="top"
            )
    axes.set_ylim(0, 1.35 * values.max() or 1)
    mark_dates(axes.xaxis, np.ptp(edges))


def _as_dates(moments: Sequence[float]) -> np.ndarray:
    return dates.date2num([datetime.fromtimestamp(moment) for moment in moments])


@chart
def requested_against_used(axes: Axes, use: TimeUse) -> None:
    middles_s = np.sqrt(TIME_BINS_S[1:] * TIME_BINS_S[:-1])
    asked, used = np.nonzero(use.by_time)
    areas = 1 + 70 * np.sqrt(use.by_time[asked, used] / use.by_time.max())
    axes.scatter(middles_s[asked], middles_s[used], areas, OURS, alpha=0.55, linewidths=0)
    ends_s = middles_s[asked.min()] / 2, middles_s[asked.max()] * 2
    axes.plot(ends_s, ends_s, color=HARM, linewidth=1, label="The limit")
    axes.set(xscale="log", yscale="log", xlim=ends_s, xlabel="Time requested")
    axes.legend(loc="upper left")
    mark_times(axes.xaxis)
    mark_times(axes.yaxis)


@chart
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


@chart
def risk_over_time(axes: Axes, stretches: Sequence[Stretch], promised: float) -> None:
    moments = _as_dates([one.middle for one in stretches])
    risks, tested = np.array([(one.scores.cut_short, one.scores.tested) for one in stretches]).T
    axes.axhline(promised, color=HARM, linewidth=1, linestyle="--", label="Promised")
    axes.plot(moments, risks, color=OURS, label="Measured")
    axes.scatter(moments, risks, 8 + 50 * tested / tested.max(), OURS, clip_on=False)
    axes.set(ylim=(0, max(2 * promised, 1.25 * risks.max())), ylabel="Advice too short")
    axes.set_xlim(
        moments[0] - 0.02 - np.ptp(moments) / 20, moments[-1] + 0.02 + np.ptp(moments) / 20
    )
    mark_dates(axes.xaxis, np.ptp(moments))
    axes.yaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.legend(loc="upper left", ncols=2)


@chart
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
    mark_times(axes.xaxis)


@chart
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
    mark_dates(axes.xaxis, np.ptp(edges))


@chart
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
