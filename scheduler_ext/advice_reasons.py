"""Why the advice is what it is, in plain words."""

import math

from forecast import Forecast, Reason
from ingest import Request, Wishes
from ingest.job_names import Naming, identity_of
from scheduler_ext.time_text import spoken_time

_WORDS = {
    Reason.PADDED: "this job should not need {asked}",
    Reason.NO_LIMIT: "this job sets no time limit; one would let it start sooner",
    Reason.WILL_TIME_OUT: "this job will probably time out at {asked}",
    Reason.TOOK_LONGER: "most of its recent full runs took longer than {asked}, up to {longest}",
    Reason.ABOUT_RIGHT: "your time limit is about right",
    Reason.CHAINED: "jobs like this one run to their limit by design, it seems",
    Reason.NO_MODEL: "there is no model yet",
    Reason.NEW_USER: "too little history: hardly any of your jobs have ended yet",
    Reason.UNKNOWN_SCRIPT: "nothing tells this job from your others: give it a --job-name",
    Reason.FIRST_RUN: "too little history: no run of this script has ended yet",
    Reason.NEVER_FINISHED: "too little history: no run of this script has completed yet",
    Reason.ONLY_TRIALS: "too little history: it has completed only under short limits, like trials",
    Reason.NEW_SIZE: "too little history: no run of about this size has completed yet",
    Reason.AT_MAXIMUM: "this job will probably time out, and its partition seems to allow no more",
    Reason.TIMED_OUT_SINCE: "it has lately timed out after {longest}, so its need is not known",
    Reason.MAY_TIME_OUT: "this job may time out even at {asked}, so a shorter limit is too risky",
    Reason.LONG_RUN: "a shorter limit would leave too little room: it lately ran for {longest}",
    Reason.MANY_OPEN: "many like jobs have yet to end, and all could outrun a shorter limit",
    Reason.FEW_RUNS: "too few runs with these resources have completed to trust a shorter limit",
    Reason.ERRATIC: "such jobs vary too much for a shorter limit{spread}",
}
_FIRST_IN_FOLDER = "too little history: no job without a --job-name has ended in this folder yet"


def reason_in_words(request: Request, forecast: Forecast) -> str:
    """A clause, without a capital or a full stop."""
    if forecast.reason is Reason.FIRST_RUN and identity_of(request).naming is Naming.BY_FOLDER:
        return _FIRST_IN_FOLDER
    asked = "your usual limit"
    if 0 < request.limit_s < math.inf:
        asked = f"the {spoken_time(request.limit_s)} that it asks for"
    longest = spoken_time(forecast.longest_run_s or 0)
    if Wishes.from_comment(request.comment).size > 0:
        longest += " when scaled to this size"
    return _WORDS[forecast.reason].format(asked=asked, longest=longest, spread=_spread(forecast))


def _spread(forecast: Forecast) -> str:
    facts = []
    if forecast.typical_s is not None:
        facts.append(f"half finish within {spoken_time(forecast.typical_s)}")
    if len(forecast.options) > 1:
        shortest = forecast.options[0]
        facts.append(f"one in {1 / shortest.risk:.0f} needs over {spoken_time(shortest.limit_s)}")
    elif forecast.longest_run_s is not None:
        facts.append(f"one has lately taken {spoken_time(forecast.longest_run_s)}")
    return f": {', and '.join(facts)}" if facts else ""
