"""A forecast in words, and as JSON. The hook calls this, so it imports nothing heavy."""

import math
import time
from dataclasses import asdict
from typing import Any

from forecast import Forecast, PastJob, Reason, Verdict
from ingest import Request
from scheduler_ext.advice_reasons import reason_in_words
from scheduler_ext.memory_form import MemoryForm
from scheduler_ext.printable import printable
from scheduler_ext.time_text import slurm_time, spoken_time, spoken_wait

_NAME_WIDTH = 24
_STALE_QUEUE_S = 900
_FROM_OTHER_JOBS = (Reason.NEW_USER, Reason.FIRST_RUN, Reason.NEVER_FINISHED)


def advice_lines(request: Request, forecast: Forecast, memory: MemoryForm) -> list[str]:
    """All that `suggest` shows. The lines to paste come first, then the evidence."""
    memory_option = _memory_option(request, forecast, memory)
    lines = _lines_to_paste(forecast, memory_option)
    lines.append(_reason_and_typical_time(request, forecast))
    lines += _choices(request, forecast)
    lines += filter(None, [_about_wait(forecast), _about_saving(forecast)])
    if memory_option:
        lines.append(_about_memory(forecast, memory))
    if forecast.suggested_cpus is not None:
        lines.append(
            f"Expect {forecast.cpu_efficiency:.0%} CPU use: {forecast.suggested_cpus} of the"
            f" {request.cpus:.0f} cores may do."
        )
    if forecast.similar:
        lines.append("Your last runs of this script:")
        lines += map(_past_job, forecast.similar)
    return lines


def submit_lines(request: Request, forecast: Forecast, memory: MemoryForm) -> list[str]:
    """What sbatch shows unasked: four lines at most."""
    memory_option = _memory_option(request, forecast, memory)
    facts = [*filter(None, [_about_saving(forecast)])]
    if forecast.risk is not None:
        facts.append(f"Chance of a timeout at the limit above: {chance(forecast.risk)}.")
    if memory_option:
        facts.append(_about_memory(forecast, memory))
    facts.append("For more, see `walltime suggest`.")
    reason = _reason_and_typical_time(request, forecast)
    return [*_lines_to_paste(forecast, memory_option), reason, " ".join(facts)]


def advice_json(request: Request, forecast: Forecast, memory: MemoryForm) -> dict[str, Any]:
    """Times are seconds. null means "cannot say", or no limit."""
    suggested_s = forecast.suggested_s
    return {
        "suggested_s": None if suggested_s is None else math.ceil(suggested_s),
        "requested_s": finite_or_none(request.limit_s),
        "verdict": forecast.verdict,
        "reason": sentence(reason_in_words(request, forecast)),
        "risk": forecast.risk,
        "timeout_risk": forecast.timeout_risk,
        "options": [asdict(option) for option in forecast.options],
        "wait_typical_s": forecast.wait.typical_s if forecast.wait else None,
        "wait_latest_s": forecast.wait.latest_s if forecast.wait else None,
        "wait_as_of": forecast.wait.as_of if forecast.wait else None,
        "wait_is_from_release": forecast.is_deferred,
        "sooner_s": forecast.sooner_s,
        "typical_s": forecast.typical_s and round(forecast.typical_s),
        "suggested_mem_mb": forecast.suggested_mem_mb,
        "memory_option": _memory_option(request, forecast, memory),
        "mem_risk": forecast.mem_risk,
        "cpu_efficiency": forecast.cpu_efficiency,
        "suggested_cpus": forecast.suggested_cpus,
        "similar": [
            asdict(job)
            | {"limit_s": finite_or_none(job.limit_s), "elapsed_s": finite_or_none(job.elapsed_s)}
            for job in forecast.similar
        ],
    }


def _lines_to_paste(forecast: Forecast, memory_option: str | None) -> list[str]:
    lines = []
    if forecast.suggested_s is not None:
        lines.append(f"#SBATCH --time={slurm_time(forecast.suggested_s)}")
    if memory_option:
        lines.append(f"#SBATCH {memory_option}")
    return lines


def _reason_and_typical_time(request: Request, forecast: Forecast) -> str:
    sentences = [sentence(reason_in_words(request, forecast))]
    if forecast.new_limit_s is None and forecast.suggested_s is not None:
        if not math.isfinite(request.limit_s):
            sentences.append("The limit above is your usual one.")
        elif forecast.reason not in (
            Reason.ABOUT_RIGHT,
            Reason.MAY_TIME_OUT,
            Reason.TIMED_OUT_SINCE,
        ):
            sentences.append("Keep your request.")
    if forecast.typical_s is not None and forecast.reason is not Reason.ERRATIC:
        sentences.append(f"Typical time to finish: {spoken_time(forecast.typical_s)}.")
    return " ".join(sentences)


def _choices(request: Request, forecast: Forecast) -> list[str]:
    if not forecast.options:
        return []
    lines = [f"  {'--time':<12} Chance of a timeout"]
    if forecast.wait:
        lines[0] += "  Typical wait"
    if forecast.reason in _FROM_OTHER_JOBS:
        lines.insert(
            0, "These chances come from other jobs, not from finished runs of this script:"
        )
    for option in forecast.options:
        mark = ""
        if option.limit_s == request.limit_s:
            mark = "your request"
        elif option.limit_s == forecast.suggested_s:
            mark = _suggested_mark(forecast)
        cells = f"{chance(option.risk):<10}"
        if option.wait_typical_s is not None:
            cells = f"{cells:<20} {spoken_wait(option.wait_typical_s):<13}"
        lines.append(f"  {slurm_time(option.limit_s):<12} {cells} {mark}".rstrip())
    return lines


def _about_wait(forecast: Forecast) -> str:
    if not (wait := forecast.wait):
        return ""
    typical = spoken_wait(wait.typical_s)
    latest = spoken_wait(wait.latest_s)
    subject = "Once it is released, it" if forecast.is_deferred else "As written, it"
    words = f"{subject} will probably wait {typical}"
    if latest != typical:
        words += f", and seldom more than {latest}"
    # Without the service, the queue is known only as of the last ingest.
    if (age_s := time.time() - wait.as_of) > _STALE_QUEUE_S:
        words += f", if the queue is as it was {spoken_wait(age_s)} ago"
    return f"{words}."


def _about_saving(forecast: Forecast) -> str:
    if forecast.sooner_s is None:
        return ""
    sooner = spoken_wait(forecast.sooner_s)
    return f"With the suggested limit, it would start about {sooner} sooner, on average."


def _suggested_mark(forecast: Forecast) -> str:
    """Says why the suggestion is so far above the other choices, where one run is the cause."""
    longest_s = forecast.longest_run_s or 0
    if forecast.verdict is Verdict.EXTEND or longest_s <= forecast.options[0].limit_s:
        return "suggested"
    return f"suggested, with room above a recent run of {spoken_time(longest_s)}"


def _memory_option(request: Request, forecast: Forecast, memory: MemoryForm) -> str | None:
    if forecast.suggested_mem_mb is None:
        return None
    value_mb = memory.value_mb(request, forecast.suggested_mem_mb)
    return None if value_mb is None else f"--{memory.option}={value_mb}M"


def _about_memory(forecast: Forecast, memory: MemoryForm) -> str:
    if forecast.mem_risk is None:
        return "It has lately run out of memory, so how much more it needs is not known."
    asked = "" if math.isnan(memory.asked_mb) else f", in place of your {memory.asked_mb:.0f}M"
    return f"Chance of running out of that memory{asked}: {chance(forecast.mem_risk)}."


def chance(risk: float) -> str:
    if risk < 0.01:
        return "under 1%"
    return "over 99%" if risk > 0.99 else f"{risk:.0%}"


def sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."


def _past_job(job: PastJob) -> str:
    name = job.name[:_NAME_WIDTH]
    limit = f" of {spoken_time(job.limit_s)}" if math.isfinite(job.limit_s) else ""
    ran = spoken_time(job.elapsed_s) + limit
    return printable(f"  {job.job_id:<12} {name:<{_NAME_WIDTH}} {ran:<18} {job.state}")


def finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None
