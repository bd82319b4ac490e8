"""The command that users run before they submit."""

import json
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from scheduler_ext.cli.options import JsonOption, StateOption
from scheduler_ext.cli.terminal import remark
from scheduler_ext.state import State

commands = typer.Typer()


class TakesSbatchArguments(TyperCommand):
    """Typer sees only our own options. It would take a script's `--help` or `--` for ours."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # the shell is completing a word
            return super().parse_args(ctx, args)
        from scheduler_ext.sbatch import separate_own_options

        options = [param for param in self.params if isinstance(param, TyperOption)]
        with_value = [name for option in options if not option.is_flag for name in option.opts]
        switches = [name for option in options if option.is_flag for name in option.opts]
        own, others = separate_own_options(args, with_value, switches)
        return super().parse_args(ctx, [*own, "--", *others])


@commands.command(cls=TakesSbatchArguments)
def suggest(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SCRIPT|SBATCH_OPTION",
            help="As you would give them to sbatch. Words after the script are the script's,"
            " except for the options below, up to a `--`.",
        ),
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose job it is. Default: yours.")
    ] = None,
    as_json: JsonOption = False,
    folder: StateOption = None,
) -> None:
    """Advise a time limit for a job, with the evidence. Submits nothing."""
    from scheduler_ext.answer_sources import own_user_name
    from scheduler_ext.sbatch import read_sbatch
    from scheduler_ext.suggestion import suggestion

    call = read_sbatch(arguments or (), user or own_user_name())
    remark(call.remarks)  # first, since they may explain an error
    found = suggestion(State(), call)
    print(json.dumps(found.fields) if as_json else "\n".join(found.lines))
    remark(found.caveats)
