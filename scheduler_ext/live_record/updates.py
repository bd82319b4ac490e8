"""Counts the jobs that got a boost, a soft limit or a raise, and those that did not."""

import math
from collections import Counter

from scheduler_ext.config import Stage
from scheduler_ext.journal.actions import Action, Effect, Result, decided_effects, raise_action
from scheduler_ext.journal.decisions import LIMIT_RAISED
from scheduler_ext.live_record.log_reader import LogReader
from scheduler_ext.live_record.record import ReasonCount, Updates


class UpdateCounts:
    def __init__(self) -> None:
        self._jobs = Counter[Effect]()
        self._last_at: dict[Effect, float] = {}

    def read(self, log: LogReader, recorded_since: float) -> None:
        """Before `recorded_since`, the log has only decisions, and not what was sent."""
        for action, result, reason, jobs, last_at in log.action_counts():
            effect = Effect(Action(action), Result(result), reason)
            self._jobs[effect] += jobs
            self._last_at[effect] = max(last_at, self._last_at.get(effect, -math.inf))
        self._jobs.update(_older_effects(log, recorded_since))

    def of(self, action: Action) -> Updates:
        def reasons(result: Result) -> tuple[ReasonCount, ...]:
            return tuple(
                ReasonCount(effect.reason, jobs)
                for effect, jobs in self._jobs.most_common()
                if effect.action is action and effect.result is result
            )

        return Updates(
            applied=self._jobs[Effect(action, Result.APPLIED)],
            decided=self._jobs[Effect(action, Result.DECIDED)],
            withheld=reasons(Result.WITHHELD),
            refused=reasons(Result.REFUSED),
            would_apply=self._jobs[Effect(action, Result.WOULD_APPLY)],
            would_withhold=reasons(Result.WOULD_WITHHOLD),
        )

    def seen_since(self, moment: float) -> dict[Effect, int]:
        """Return the effects that last occurred after a moment, with the period's count of each."""
        return {effect: self._jobs[effect] for effect, at in self._last_at.items() if at >= moment}


def _older_effects(log: LogReader, recorded_since: float) -> Counter[Effect]:
    last_decisions: dict[int, tuple] = {}
    raises = set()
    for family, stage, has_boost, has_soft_limit, reasons in log.decisions_before(recorded_since):
        if stage == LIMIT_RAISED:
            raises.add((family, raise_action(reasons)))
        else:
            last_decisions[family] = stage, has_boost, has_soft_limit, reasons
    counts = Counter(Effect(action, Result.DECIDED) for _, action in raises)
    for (stage, *decided), jobs in Counter(last_decisions.values()).items():
        for effect in decided_effects(Stage(stage), *decided):
            counts[effect] += jobs
    return counts
