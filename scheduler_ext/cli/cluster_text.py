"""A twin, and its agreement with the log, for the terminal."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import typer

from policies import Agreement, Twin
from policies.replay.agreement import NO_WAITS, Waits
from policies.twin.check import TwinCheck
from scheduler_ext.cli.terminal import print_table
from scheduler_ext.printable import printable

_NEWEST_WEEKS = 12
_HEADINGS = (
    "Jobs",
    "Mean wait\nin the log",
    "In the\nreplay",
    "p90 wait\nin the log",
    "In the\nreplay",
)


def print_twin(twin: Twin, check: TwinCheck, output: Path | None) -> None:
    """Without `output`, the cluster file has taken standard output, so this goes beside it."""
    err = output is None
    typer.echo(describe_agreement(check.agreement), err=err)
    for line in _parts(twin, check):
        typer.echo(f"  {printable(line)}", err=err)
    if agreement := check.agreement:
        typer.echo("Waits are in hours.", err=err)
        _print_waits("", [agreement.earlier, agreement.later], err)
        _print_waits(f"Later jobs\nby {check.unit}", agreement.widths, err)
        _print_waits("Last weeks,\nfrom", agreement.weeks[-_NEWEST_WEEKS:], err)
    if output:
        typer.echo(f"Wrote {output}. `replay`, `tune` and `report` take it as --cluster.")


def describe_agreement(agreement: Agreement | None) -> str:
    if not agreement:
        return NO_WAITS
    if agreement.doubt:
        return f"A replay cannot tell what this cluster would do: {agreement.doubt}."
    later = agreement.later
    return (
        f"The replay agrees with the log: the {later.jobs:,} later jobs wait "
        f"{later.replay_mean_h:,.2f} h on average, and really waited {later.real_mean_h:,.2f} h."
    )


def _parts(twin: Twin, check: TwinCheck) -> Iterator[str]:
    cluster = twin.cluster
    source = "fitted" if twin.weights else "from the running Slurm"
    pools = f" in {len(cluster.pools) + 1} pools" if cluster.pools else ""
    yield f"Size: {cluster.cpus:,} {check.unit}{pools}, {source}"
    yield f"Running limits: {len(cluster.limits):,}, {source}"
    priority = cluster.priority
    weights = f"Weights: age {priority.weight_age:,} and fair share {priority.weight_fairshare:,}"
    if not twin.weights:
        yield f"{weights}, {source}"
    elif twin.weights.explained is None:
        yield f"{weights}, as no two users' like jobs waited side by side"
    else:
        yield (
            f"{weights}. Priority explains who started first in {twin.weights.explained:.0%} of "
            f"{twin.weights.contests:,} pairs of like jobs; a coin would in 50%."
        )
    yield f"Outages: {len(cluster.outages):,}, fitted"
    if cluster.chains:
        yield f"Chains: {check.chained_jobs:,} of {check.jobs:,} jobs waited for an earlier one"
    if cluster.ignored:
        yield f"Ignored: {'; '.join(cluster.ignored)}"


def _print_waits(heading: str, groups: Iterable[Waits], err: bool) -> None:
    rows = (
        [
            group.name,
            f"{group.jobs:,}",
            f"{group.real_mean_h:,.2f}",
            f"{group.replay_mean_h:,.2f}",
            f"{group.real_p90_h:,.2f}",
            f"{group.replay_p90_h:,.2f}",
        ]
        for group in groups
    )
    print_table((heading, *_HEADINGS), rows, err)
