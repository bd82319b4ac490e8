"""A replay's comparison and a search's result, for the terminal."""

import json
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path

from rich.console import Console

from policies import LABELS, Comparison, Figures, Group, Tuning
from scheduler_ext.cli.cluster_text import describe_agreement
from scheduler_ext.cli.terminal import print_table
from scheduler_ext.printable import printable

_HEADINGS = ("Mean\nslowdown", "Mean\nwait", "p99\nwait", "Longest\nwait", "Area\nwait", "Busy")
_LARGEST_SHARES = 10
_SOFT_LIMITS = {
    "off": "no soft limits",
    "waiting": "soft limits as in Slurm 23.11",
    "running": "soft limits as in Slurm 25.05.4",
}


def print_json(comparison: Comparison) -> None:
    summary = {one.name: getattr(comparison, one.name) for one in fields(comparison) if one.repr}
    print(json.dumps(summary, default=asdict))


def print_comparison(comparison: Comparison) -> None:
    console, runs = Console(markup=False, highlight=False), comparison.runs
    console.print(comparison.verdict, style="bold")
    for warning in comparison.warnings:
        console.print(printable(warning), style="yellow")
    if comparison.agreement and not ("policy" in runs and comparison.agreement.doubt):
        console.print(describe_agreement(comparison.agreement))
    size = f"{comparison.cpus:,} {comparison.unit}"
    if comparison.is_twin:
        size = f"a fitted cluster of {size}"
    facts = [
        f"{comparison.jobs:,} jobs over {comparison.days:.0f} days on {size}",
        f"{comparison.scheduler} scheduler",
        _SOFT_LIMITS[comparison.soft_limits] * ("policy" in runs),
        f"means of {comparison.replays} replays" * (comparison.replays > 1),
        f"{comparison.left_out:,} jobs left out (no run time, limit or size)"
        * bool(comparison.left_out),
    ]
    console.print(f"\n{'; '.join(filter(None, facts))}. Waits are in hours.")
    print_table(("", *_HEADINGS), ([LABELS[name], *_cells(one)] for name, one in runs.items()))
    _print_groups(f"Mean wait\nby {comparison.unit}", comparison.widths, list(runs))
    for title, groups in (("gain", comparison.winners), ("lose", comparison.losers)):
        if groups:
            heading = f"{comparison.grouped_by.title()}s that\n{title} most"
            _print_groups(heading, groups, ["off", "policy"])
    if comparison.shares:
        _print_shares(comparison)


def _print_shares(comparison: Comparison) -> None:
    heading = f"Share of the machine at the\nbusiest times, by {comparison.grouped_by}"
    rows = (
        [repr(share.name)[1:-1], f"{share.off:.1%}", f"{share.policy:.1%}"]
        for share in comparison.shares[:_LARGEST_SHARES]
    )
    print_table((heading, "Without\nwalltime", "The\npolicy"), rows)


def print_tuning(tuning: Tuning, output: Path, written: bool, state_folder: Path) -> None:
    console = Console(markup=False, highlight=False)
    console.print(tuning.verdict, style="bold")
    console.print(
        f"\nThe trade-off among {tuning.trials} trials, on the first {tuning.tuned_days:.0f} days:"
    )
    rows = [
        ["Without walltime", *_cells(tuning.off)],
        ["Current policy", *_cells(tuning.current.figures)],
    ]
    for one in tuning.front:
        label = "Best trial" if one.policy == tuning.best.policy else "Trial"
        rows.append([label + " (over a limit)" * (not one.within_limits), *_cells(one.figures)])
    if all(one.policy != tuning.best.policy for one in tuning.front):
        rows.append(["Best trial", *_cells(tuning.best.figures)])
    print_table(("", *_HEADINGS), rows)
    console.print(f"On the last {tuning.later_days:.0f} days, which the search did not see:")
    later = {
        "Without walltime": tuning.off_later,
        "Current policy": tuning.current.later,
        "Best trial": tuning.best.later,
    }
    print_table(("", *_HEADINGS), ([name, *_cells(one)] for name, one in later.items() if one))
    if not written:
        console.print(f"{output} holds the chosen policy already.", soft_wrap=True)
    elif not tuning.adopted:
        console.print(f"Wrote the current policy to {output}.", soft_wrap=True)
    else:
        # Not its own path: the service's user may be unable to read the admin's folder.
        console.print(
            f"Wrote {output}. To use it, copy it into {state_folder}, readable by the service's "
            "user, and put this at the top of walltime.toml there:\n"
            f"  policy_file = {json.dumps(output.name, ensure_ascii=False)}",
            soft_wrap=True,
        )


def _cells(figures: Figures) -> list[str]:
    return [
        f"{figures.slowdown:,.1f}",
        f"{figures.mean_wait_h:,.2f}",
        f"{figures.p99_wait_h:,.1f}",
        f"{figures.max_wait_h:,.1f}",
        f"{figures.area_wait_h:,.2f}",
        f"{figures.utilisation:.1%}",
    ]


def _print_groups(heading: str, groups: Iterable[Group], runs: list[str]) -> None:
    headings = ("\n".join(LABELS[name].rsplit(" ", 1)) for name in runs)
    rows = (
        [
            repr(group.name)[1:-1],
            f"{group.jobs:,}",
            *(f"{group.mean_wait_h[name]:,.2f}" for name in runs),
        ]
        for group in groups
    )
    print_table((heading, "Jobs", *headings), rows)
