"""`walltime suggest`: from the state folder's own model, or else from the cluster's service."""

import os
import pwd
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import forecast
from ingest import WalltimeError
from scheduler_ext.hook.login import ask_through_sbatch
from scheduler_ext.sbatch import SbatchCall, read_sbatch
from scheduler_ext.state import State


@dataclass(frozen=True, slots=True)
class Suggestion:
    lines: list[str]
    fields: dict[str, Any]  # the same, for --json
    caveat: str = ""


def suggestion(state: State, arguments: Sequence[str], user: str) -> Suggestion:
    call = read_sbatch(arguments, user)
    if state.promoted_at is not None:
        return _from_own_model(state, call)
    no_model = f"no model in {state.folder}: run `walltime ingest`, then `walltime train`"
    if not shutil.which("sbatch"):
        raise WalltimeError(no_model)
    try:
        answer = _from_service(call)
    except WalltimeError as error:
        raise WalltimeError(
            f"{error}\nNor can walltime answer by itself, with {no_model}"
        ) from None
    if "error" in answer:
        raise WalltimeError(f"the cluster's service gives no advice now: {answer['error']}")
    return Suggestion(answer["lines"], answer["json"])


def _from_own_model(state: State, call: SbatchCall) -> Suggestion:
    from scheduler_ext.advice_text import advice_json, advice_lines

    request = call.request
    model = state.models().load()
    store = state.store()
    found = forecast.local_forecast(store, model, request, state.settings)
    caveat, age_days = "", (time.time() - model.trained_at) / 86_400
    if found.reason is forecast.Reason.NEW_USER and store.jobs(user=request.user, newest=1).empty:
        caveat = f"no job of user {request.user!r} is stored; --user names another"
    elif age_days > state.config.model.max_age_days:
        caveat = f"the model is {age_days:.0f} days old; `walltime nightly` makes a new one"
    lines = advice_lines(request, found, call.memory)
    return Suggestion(lines, advice_json(request, found, call.memory), caveat)


def _from_service(call: SbatchCall) -> dict[str, Any]:
    options, user = list(call.options), call.request.user
    if user != pwd.getpwuid(os.geteuid()).pw_name:
        if os.geteuid():
            raise WalltimeError("only root may ask the cluster about another user's job")
        options.insert(0, f"--uid={user}")
    if not call.script and not any(option.startswith("--wr") for option in options):
        options.append("--wrap=true")
    return ask_through_sbatch(options, call.request.comment, call.script)
