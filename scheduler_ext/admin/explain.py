"""`walltime explain`: a job's entries in the decision log, in words."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

from ingest import WalltimeError
from ingest.workflow_steps import shown_name
from scheduler_ext.config import Stage
from scheduler_ext.journal.decisions import LIMIT_RAISED, DecisionLog, QueueDecision
from scheduler_ext.journal.log_file import FILE_NAME
from scheduler_ext.journal.spool import Answer
from scheduler_ext.state import State

_APPLIED = {
    Stage.SHADOW: "logged only",
    Stage.ADVISE: "logged only",
    Stage.ORDER: "the boost applies, the soft limit is logged only",
    Stage.SOFT: "applies",
}


@dataclass(frozen=True, slots=True)
class Explanation:
    job_id: str
    answer: Answer | None
    decisions: list[QueueDecision]

    def lines(self) -> Iterator[str]:
        if answer := self.answer:
            request = answer.request
            asked = f"{request.limit_s / 60:.0f} min" if request.limit_s < math.inf else "no limit"
            name = shown_name(request.name, request.comment)
            yield f"Job {self.job_id}, {name!r} of {request.user}, asked for {asked}."
            yield f"{_clock(answer.at)}  at submit, {answer.outcome.replace('_', ' ')}"
            yield f"    {answer.detail}"
        else:
            yield f"Job {self.job_id} was submitted without an answer from the service."
        for decision in self.decisions:
            if decision.stage == LIMIT_RAISED:
                yield f"{_clock(decision.at)}  {decision.reasons}"
                continue
            stage = f"stage {decision.stage}: {_APPLIED[Stage(decision.stage)]}"
            tasks = f" as {decision.job_id.rstrip('_')}" * (
                decision.job_id.rstrip("_") != self.job_id
            )
            yield f"{_clock(decision.at)}  waiting{tasks}, {stage}"
            yield from (f"    {reason}" for reason in decision.reasons.split("\n"))
        if not self.decisions:
            yield "No decision was made for it in the queue."

    def as_json(self) -> dict[str, Any]:
        submit = None
        if self.answer:
            request = {
                field: None if isinstance(value, float) and not math.isfinite(value) else value
                for field, value in asdict(self.answer.request).items()
            }
            submit = asdict(self.answer) | {"request": request}
        queue = [one._asdict() | {"reasons": one.reasons.split("\n")} for one in self.decisions]
        return {"job_id": self.job_id, "submit": submit, "queue": queue}


def explanation(state: State, job_id: str) -> Explanation:
    if not (state.folder / FILE_NAME).exists():
        raise WalltimeError(
            f"there is no decision log in {state.folder}: run this on the controller, as root or "
            "as Slurm's user"
        )
    with closing(DecisionLog(state)) as log:
        answer, decisions = log.about(job_id)
    if not (answer or decisions):
        service = state.config.service
        raise WalltimeError(
            f"nothing is logged for job {job_id}. New jobs are seen within "
            f"{service.poll_seconds:g} s, and kept for {service.keep_decisions_days:g} days"
        )
    return Explanation(job_id, answer, decisions)


def _clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
