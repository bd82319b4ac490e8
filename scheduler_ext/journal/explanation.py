"""A job's entries in the decision log, in words. `explain` and `jobs ID` both show them."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from ingest.workflow_steps import shown_name
from scheduler_ext.config import Stage
from scheduler_ext.job_events import Event
from scheduler_ext.journal.decisions import LIMIT_RAISED, QueueDecision
from scheduler_ext.journal.spool import Answer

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

    def events(self) -> list[Event]:
        """Return what was decided, oldest first."""
        events = []
        if answer := self.answer:
            outcome = answer.outcome.replace("_", " ")
            events.append(Event(answer.at, f"at submit, {outcome}", [answer.detail]))
        for decision in self.decisions:
            if decision.stage == LIMIT_RAISED:
                events.append(Event(decision.at, decision.reasons, []))
                continue
            logged_id = decision.job_id.rstrip("_")
            tasks = "" if logged_id == self.job_id else f" as {logged_id}"
            stage = f"stage {decision.stage}: {_APPLIED[Stage(decision.stage)]}"
            reasons = decision.reasons.split("\n")
            events.append(Event(decision.at, f"waiting{tasks}, {stage}", reasons))
        return events

    def lines(self) -> Iterator[str]:
        if answer := self.answer:
            request = answer.request
            asked = f"{request.limit_s / 60:.0f} min" if request.limit_s < math.inf else "no limit"
            name = shown_name(request.name, request.comment)
            yield f"Job {self.job_id}, {name!r} of {request.user}, asked for {asked}."
        else:
            yield f"Job {self.job_id} was submitted without an answer from the service."
        for event in self.events():
            yield from event.lines()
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
