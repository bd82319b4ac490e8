"""What the hook does about a TimeMin that someone else sets, while Slurm treats it as soft.

A job can be backfilled before the service's next poll, so the service's own rules come too late.
"""

import math

from scheduler_ext.config import LONGEST_GUARDED_PERIOD_S, Config
from scheduler_ext.hook.protocol import Action, Question, Reply
from scheduler_ext.hook.submission import Submission, number_in
from scheduler_ext.journal.marks import TIME_MIN, Marks
from scheduler_ext.journal.spool import LimitEdit
from scheduler_ext.safety.guards import JobGuard
from scheduler_ext.safety.time_min import OwnValues, own_values

_POLL_AND_UPDATE_S = 5


def at_submit(job: Submission, config: Config, guard: JobGuard) -> Reply:
    treatment = own_values(guard.site, config)
    # The hook has already dropped the TimeMin of a job that Slurm will give no limit.
    if not job.has_time_min or treatment <= OwnValues.LEFT:
        return Reply()
    lacks_limit = job.may_have_no_limit or not math.isfinite(job.request.limit_s)
    is_unsafe = lacks_limit or guard.overreach(job.as_queued())
    if treatment is OwnValues.CHECKED and not is_unsafe:
        return Reply()
    if not job.can_wait:
        return Reply(Action.DROP_TIME_MIN)
    # Dropping it here could fail the submission: Slurm may accept the job only for its TimeMin,
    # because of a deadline that we cannot see. So the job waits until the service has seen it.
    delay_s = math.ceil(2 * min(config.period_s, LONGEST_GUARDED_PERIOD_S) + _POLL_AND_UPDATE_S)
    text = (
        "walltime: this cluster does not start jobs by their own --time-min. "
        f"This job is planned without it, and waits {delay_s} s for that"
    )
    return Reply(Action.DELAY, delay_s, text if job.reads_advice else "")


def at_update(
    question: Question, config: Config, guard: JobGuard, marks: Marks
) -> tuple[Reply, LimitEdit | None]:
    """For an update of a job that has a TimeMin or is to get one. Our own updates come here too."""
    family = int(number_in(question, "family"))
    time_min = int(number_in(question, "time_min", 0))
    new_limit_s = number_in(question, "new_time_limit") * 60
    new_time_min = number_in(question, "new_time_min")
    is_edit = family in marks.checked and not math.isnan(new_limit_s)
    edit = LimitEdit(family, new_limit_s) if is_edit else None

    # A TimeMin of ours must not block a lower limit, nor outlive the request it was checked for.
    has_ours = marks.is_ours(family, TIME_MIN, time_min)
    if math.isnan(new_time_min):
        return Reply(Action.DROP_TIME_MIN if has_ours else Action.KEEP), edit
    refusal = Action.DROP_TIME_MIN if has_ours else Action.KEEP_TIME_MIN
    if new_time_min < math.inf and marks.is_ours(family, TIME_MIN, int(new_time_min)):
        is_safe = not is_edit and _is_as_checked(question, family, marks)
        return Reply(Action.KEEP if is_safe else refusal), edit
    if new_time_min and own_values(guard.site, config) is OwnValues.REPLACED:
        return Reply(refusal, text="walltime: on this cluster, only walltime sets TimeMin"), edit
    return Reply(), edit


def _is_as_checked(question: Question, family: int, marks: Marks) -> bool:
    """The job may have been edited since the service chose this TimeMin for it."""
    checked = marks.checked.get(family)
    if not checked or "moves" in question:
        return False
    same_partitions = {*question.get("partition", "").split(",")} == {*checked.partition.split(",")}
    return same_partitions and number_in(question, "time_limit") * 60 == checked.limit_s
