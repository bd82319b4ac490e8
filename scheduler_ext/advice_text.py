"""A forecast in words, and as JSON. The hook calls this, so it imports nothing heavy."""

import math
import re
from dataclasses import asdict
from typing import Any

from forecast import Forecast, PastJob, Verdict
from ingest import Request

_UNPRINTABLE = re.compile(r"[^\x20-\x7e\u00a1-\u1fff\u3000-\ud7ff]")
_NAME_WIDTH = 24
_KEPT_BECAUSE = {
    Verdict.ABOUT_RIGHT: "Your time limit is about right.",
    Verdict.THIN_HISTORY: "Too little history to advise on this job.",
    Verdict.UNSUPPORTED: "The record does not support another time limit at the promised risk.",
    Verdict.RUNS_TO_LIMIT: "Jobs like this one run to their limit by design, it seems.",
}


def slurm_time(seconds: float) -> str:
    """As `--time` takes it: 01:30:00, or 2-12:00:00."""
    hours, rest = divmod(math.ceil(seconds), 3600)
    days = f"{hours // 24}-" if hours >= 24 else ""
    return f"{days}{hours % 24:02d}:{rest // 60:02d}:{rest % 60:02d}"


def spoken_time(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h".replace(".0", "")


def advice_lines(request: Request, forecast: Forecast) -> list[str]:
    """The lines to paste come first, then the evidence."""
    lines = []
    if forecast.suggested_s is not None:
        lines.append(f"#SBATCH --time={slurm_time(forecast.suggested_s)}")
    if forecast.suggested_mem_mb is not None:
        lines.append(f"#SBATCH --mem={forecast.suggested_mem_mb:.0f}M")
    lines.append(_verdict(request, forecast))
    if evidence := _evidence(forecast):
        lines.append(evidence)
    if forecast.suggested_mem_mb is not None:
        asked_mb = request.mem_mb / (request.nodes if request.nodes > 1 else 1)
        asked = "" if math.isnan(asked_mb) else f", in place of your {asked_mb:.0f}M"
        lines.append(
            f"The memory is for each node{asked}. Drop any --mem-per-cpu or --mem-per-gpu."
        )
    if forecast.suggested_cpus is not None:
        lines.append(
            f"Expect {forecast.cpu_efficiency:.0%} CPU use: {forecast.suggested_cpus} of the"
            f" {request.cpus:.0f} cores may do."
        )
    if forecast.similar:
        lines += ["Your last similar jobs:", *map(_past_job, forecast.similar)]
    return lines


def advice_json(request: Request, forecast: Forecast) -> dict[str, Any]:
    """Times are seconds. null means "cannot say", or no limit."""
    suggested_s = forecast.suggested_s
    return {
        "suggested_s": None if suggested_s is None else math.ceil(suggested_s),
        "requested_s": _finite(request.limit_s),
        "verdict": forecast.verdict,
        "reason": _verdict(request, forecast),
        "risk": forecast.risk,
        "timeout_risk": forecast.timeout_risk,
        "typical_s": forecast.typical_s and round(forecast.typical_s),
        "suggested_mem_mb": forecast.suggested_mem_mb,
        "cpu_efficiency": forecast.cpu_efficiency,
        "suggested_cpus": forecast.suggested_cpus,
        "similar": [
            asdict(job) | {"limit_s": _finite(job.limit_s), "elapsed_s": _finite(job.elapsed_s)}
            for job in forecast.similar
        ],
    }


def _verdict(request: Request, forecast: Forecast) -> str:
    limited = 0 < request.limit_s < math.inf
    if forecast.verdict is Verdict.SHORTEN:
        return f"This job should not need the {spoken_time(request.limit_s)} that it asks for."
    if forecast.verdict is Verdict.EXTEND:
        asked, risk = spoken_time(request.limit_s), forecast.timeout_risk or 0
        if risk >= 0.5:
            return f"This job will probably time out at the {asked} that it asks for."
        return f"Your last job like this one needed more than the {asked} that this asks for."
    if forecast.verdict is Verdict.SET:
        return "This job sets no time limit; one would let it start sooner."
    kept = _KEPT_BECAUSE[forecast.verdict]
    if not limited:
        return kept if forecast.suggested_s is None else f"{kept} This goes by your usual limit."
    return kept if forecast.verdict is Verdict.ABOUT_RIGHT else f"{kept} Keep your request."


def _evidence(forecast: Forecast) -> str:
    facts = []
    if forecast.typical_s is not None:
        facts.append(f"Typical time to finish: {spoken_time(forecast.typical_s)}.")
    if forecast.risk is not None:
        risk = "under 1%" if forecast.risk < 0.01 else f"about {forecast.risk:.0%}"
        facts.append(f"Risk of overrunning the limit above: {risk}.")
    return " ".join(facts)


def _past_job(job: PastJob) -> str:
    name = job.name[:_NAME_WIDTH]
    limit = f" of {spoken_time(job.limit_s)}" if math.isfinite(job.limit_s) else ""
    ran = spoken_time(job.elapsed_s) + limit
    return _UNPRINTABLE.sub("?", f"  {job.job_id:<12} {name:<{_NAME_WIDTH}} {ran:<18} {job.state}")


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
