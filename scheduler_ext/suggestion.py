"""`walltime suggest`: from the state folder's own model, or else from the cluster's service."""

import re
import shutil
import time
from dataclasses import dataclass
from typing import Any

import forecast
from ingest import WalltimeError
from scheduler_ext import answer_sources
from scheduler_ext.hook import login
from scheduler_ext.sbatch import SbatchCall
from scheduler_ext.state import State

_OWN_MODEL = "`walltime nightly` learns a model from your own jobs, and needs no root"
_YOUR_ASSOCIATIONS = "`sacctmgr show associations user={user} format=account,partition,qos%40`"
# Where to look up what Slurm would take, by the words of its refusal.
_LOOK_UPS = {
    r"invalid account|invalid qos": f"{_YOUR_ASSOCIATIONS} lists what you may use.",
    r"invalid partition|no partition specified": "`sinfo --summarize` lists the partitions.",
    r"reservation": "`scontrol show reservations` lists the reservations.",
    r"--cluster|no cluster": "`sacctmgr show clusters` lists the clusters.",
    r"time limit": "`sinfo --format='%P %l'` lists each partition's longest time limit.",
    r"node configuration|memory specification|generic resource|invalid feature": (
        "`sinfo --format='%P %c %m %G %f'` lists the nodes' CPUs, memory, GRES and features."
    ),
}


@dataclass(frozen=True, slots=True)
class Suggestion:
    lines: list[str]
    fields: dict[str, Any]  # the same, for --json
    caveats: list[str]  # for standard error


def suggestion(state: State, call: SbatchCall) -> Suggestion:
    """Advise a job. An error says what is wrong, and what this user can do about it."""
    is_readable = answer_sources.is_readable(state)
    if is_readable:
        state = state.for_advice(call.cluster)
    if is_readable and state.promoted_at is not None:
        return _from_own_model(state, call)
    if is_readable:
        no_model = state.without_model()
        own_model = f"Without the service, {_OWN_MODEL}."
    else:
        no_model = answer_sources.not_readable_in_words(state)
        own_model = f"Nor can walltime answer by itself: {no_model}."
    # Unless the job names a cluster, sbatch would ask the service of the one that runs here.
    would_ask_another = is_readable and not call.cluster and state.is_of_another_cluster()
    if would_ask_another or not shutil.which("sbatch"):
        raise WalltimeError(no_model)
    try:
        return _from_service(call, own_model)
    except login.NoClusterError as error:
        raise WalltimeError(f"{error}\nNor can walltime answer by itself: {no_model}.") from None


def _from_own_model(state: State, call: SbatchCall) -> Suggestion:
    from scheduler_ext.advice_text import advice_json, advice_lines

    request = call.request
    model = state.models().load()
    store = state.store()
    found = forecast.local_forecast(store, model, request, state.settings, call.is_deferred)
    age_days = (time.time() - model.trained_at) / 86_400
    caveats = [*filter(None, [state.cluster_caveat(call.cluster)])]
    if found.reason is forecast.Reason.NEW_USER and store.jobs(user=request.user, newest=1).empty:
        caveats.append(f"no job of user {request.user!r} is stored; --user names another")
    elif age_days > state.config.model.max_age_days:
        caveats.append(f"the model is {age_days:.0f} days old; `walltime nightly` makes a new one")
    lines = advice_lines(request, found, call.memory)
    return Suggestion(lines, advice_json(request, found, call.memory), caveats)


def _from_service(call: SbatchCall, own_model: str) -> Suggestion:
    """`own_model` is a sentence on how to do without the service."""
    user = call.request.user
    try:
        answer, caveats = _ask(call)
    except login.RefusedError as error:
        raise WalltimeError(_with_look_up(str(error), user)) from None
    except login.UnreachableError as error:
        raise WalltimeError(answer_sources.no_answer_in_words(error)) from None
    except login.SilenceError as error:
        raise WalltimeError(f"{answer_sources.no_answer_in_words(error)}\n{own_model}") from None
    except answer_sources.NotRootError as error:
        raise WalltimeError(
            f"{error} If --user is your script's own argument, write `--` before it."
        ) from None
    if answer.refusal:
        caveats.append(_with_look_up(f"Slurm would refuse this job:\n{answer.refusal}", user))
    if answer.withheld:
        no_advice = (
            f"the cluster's service gives no advice now: {answer.withheld}.\n"
            "Your jobs are not affected. If it lasts, tell your administrator."
        )
        raise WalltimeError("\n".join([no_advice, *caveats]))
    return Suggestion(answer.lines, answer.fields, caveats)


def _ask(call: SbatchCall) -> tuple[login.ServiceAnswer, list[str]]:
    """Return the service's answer, and any caveat about the question that was put."""
    as_user = answer_sources.as_user(call.request.user)
    caveats = []
    if call.as_typed is not None:
        try:
            return login.ask_through_sbatch([*as_user, *call.as_typed], call.request.comment), []
        except login.UnknownOptionError as error:
            # The option may be a plugin's on another cluster, so it must not stop the advice.
            caveats.append(str(error))
    return login.ask_through_sbatch([*as_user, *call.restated], call.request.comment), caveats


def _with_look_up(refusal: str, user: str) -> str:
    for words, look_up in _LOOK_UPS.items():
        if re.search(words, refusal, re.IGNORECASE):
            return f"{refusal}\n{look_up.format(user=user)}"
    return refusal
