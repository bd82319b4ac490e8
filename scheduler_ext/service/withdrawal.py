"""Takes all that we did off the queue, as `walltime off` and a stopping service do.

It needs neither the service, a model nor a readable configuration, and it need not write.
"""

import itertools
import time
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ingest import WalltimeError, Wishes
from scheduler_ext.journal.marks import SITE_FACTOR, TIME_MIN, Marks
from scheduler_ext.safety.time_min import TimeMinRules, own_values
from scheduler_ext.service.hard_limits import Raise, auto_raises, cuts_by_slurm
from scheduler_ext.service.lock import service_stopped
from scheduler_ext.service.pauses import Pause, begin_pause
from scheduler_ext.service.view import View, look
from scheduler_ext.slurm.limits import read_limits
from scheduler_ext.slurm.queue import Change, CommandQueue, QueuedJob
from scheduler_ext.slurm.recorded_limits import RecordedLimits
from scheduler_ext.slurm.refusals import RefusedJobs
from scheduler_ext.slurm.side_effects import CheckedUpdates
from scheduler_ext.slurm.site import read_site
from scheduler_ext.state import State

_ROUNDS = 5
_BATCH = 1000
_MOST_NAMED = 20  # jobs in an error message
_NEWEST_JOB_S = 2  # for a job that the hook has just shortened to appear in the queue


@dataclass(slots=True)
class Withdrawal:
    was_running: bool = False  # the service
    cleared: set[str] = field(default_factory=set)  # ids of waiting jobs that had a value of ours
    given_back: set[str] = field(default_factory=set)  # ids of walltime=auto jobs
    whole_requests: dict[str, Raise] = field(default_factory=dict)  # the raises that did so
    restored: dict[str, Raise] = field(default_factory=dict)  # limits that Slurm had cut
    still_marked: int = 0  # running jobs that Slurm does not let us clear


def turn_off(state: State, everything: bool = False) -> Withdrawal:
    """Stop the service and withdraw. Raises unless it is sure that nothing of ours is left."""
    if not state.folder.is_dir():
        raise WalltimeError(f"there is no state folder at {state.folder}; name it with --state")
    with service_stopped(state) as was_running:
        done = withdraw(state, Marks(state.marks_file), everything)
    return replace(done, was_running=was_running)


def withdraw(state: State, marks: Marks, everything: bool = False) -> Withdrawal:
    """Look, send, and look again until nothing is left. `everything` clears others' values too."""
    done = Withdrawal()
    _wait_for_new_auto_jobs(state, marks)
    if not (marks or marks.lacks_limits or everything):
        return done
    updates = CheckedUpdates(CommandQueue())
    recorded = RecordedLimits()
    refused = RefusedJobs()
    # Slurm shows no SiteFactor for a held or running job, nor whether a completing one will be
    # requeued. Their families are sent such changes once, and a job again if Slurm refused it.
    tried_families: set[int] = set()
    for round_number in range(_ROUNDS + 1):
        view = look(state, marks, CommandQueue(), read_site(), read_limits(), recorded)
        sent_blind = {
            job.job_id
            for job in view.jobs
            if job.family in tried_families and not refused.refusal_of(job.job_id)
        }
        limits = _limit_changes(view, marks, done)
        values = _value_changes(view, marks, everything, sent_blind)
        due = [
            (job, change)
            for job, change in (*limits, *values)
            if job.waiting or job.running or job.job_id not in sent_blind
        ]
        if not due or round_number == _ROUNDS:
            break
        refused = _send(updates, [change for _, change in due])
        tried_families.update(job.family for job in view.jobs)
        done.cleared.update(job.job_id for job, _ in values if job.waiting)

    if uncleared := [job for job, change in due if not _can_be_left(job, change, refused)]:
        raise WalltimeError(_refusal_in_words(uncleared, refused))
    still_marked = {job.job_id for job, _ in due}
    for job in view.jobs:
        if job.running and marks.is_ours(job.family, TIME_MIN, job.time_min):
            still_marked.add(job.job_id)
    done.still_marked = len(still_marked)
    if marks.loss and not everything:
        _refuse_all_clear_in_doubt(view, marks)
    _write_down(state, marks, view, done)
    return done


def give_back_limits(state: State, marks: Marks) -> int:
    """Only the whole requests of `walltime=auto` jobs, which is safe beside a running service."""
    _wait_for_new_auto_jobs(state, marks)
    if not (marks.shortened or marks.auto_jobs):
        return 0
    view = look(state, marks, CommandQueue(), read_site(), read_limits(), recorded=None)
    changes = [one.change for one in _whole_requests(view, marks)]
    return len(changes) - len(CheckedUpdates(CommandQueue()).send(changes, is_needed=True))


def without_boost(job: QueuedJob, marks: Marks, boosted: Set[int]) -> int | None:
    """The SiteFactor to send, if any, to take ours off. `boosted`: the families that we boosted."""
    if job.site_factor is None:
        return 0 if job.family in boosted else None
    return 0 if marks.is_ours(job.family, SITE_FACTOR, job.site_factor) else None


def _send(updates: CheckedUpdates, changes: Sequence[Change]) -> RefusedJobs:
    """Returns the jobs that may still have what we tried to take off."""
    refusals = []
    for batch in itertools.batched(changes, _BATCH, strict=False):
        refusals += updates.send(batch, is_needed=True)
    return RefusedJobs(refusal for refusal in refusals if not refusal.is_for_good)


def _lacks_db_index(job: QueuedJob, refused: RefusedJobs) -> bool:
    refusal = refused.refusal_of(job.job_id)
    return refusal is not None and refusal.lacks_db_index


def _can_be_left(job: QueuedJob, change: Change, refused: RefusedJobs) -> bool:
    """A running job's boost matters only after a requeue, and here nobody could take it off."""
    return job.running and change.limit_s is None and _lacks_db_index(job, refused)


def _refusal_in_words(jobs: Sequence[QueuedJob], refused: RefusedJobs) -> str:
    """Names first the jobs that an admin can do something about."""
    if others := [job for job in jobs if not _lacks_db_index(job, refused)]:
        refusal = refused.refusal_of(others[0].job_id)
        said = f" ({refusal.reason})" if refusal else ""
        return (
            f"Slurm refused to clear these jobs: {_listed(others)}{said}. "
            "Run `walltime off` as root, and see that slurm_job_modify lets its updates pass"
        )
    return (
        f"Slurm refuses to update these jobs, since they have no DB index: {_listed(jobs)}. "
        "The other jobs are cleared. Run `walltime off` again once slurmdbd answers. "
        "If that does not help, wait until these jobs have ended, or cancel them"
    )


def _listed(jobs: Sequence[QueuedJob]) -> str:
    job_ids = list(dict.fromkeys(job.job_id for job in jobs))
    listed = " ".join(job_ids[:_MOST_NAMED])
    if len(job_ids) > _MOST_NAMED:
        listed += f" and {len(job_ids) - _MOST_NAMED:,} more"
    return listed


def _wait_for_new_auto_jobs(state: State, marks: Marks) -> None:
    marks.take_in_spools(state.spool_folder)
    newest = max((auto_job.at for auto_job in marks.auto_jobs), default=0)
    time.sleep(min(max(newest + _NEWEST_JOB_S - time.time(), 0), _NEWEST_JOB_S))


def _whole_requests(view: View, marks: Marks) -> Iterator[Raise]:
    return auto_raises(view.jobs, marks, view.guard, lambda job: "the service stops", 0, view.at)


def _limit_changes(view: View, marks: Marks, done: Withdrawal) -> list[tuple[QueuedJob, Change]]:
    cuts = cuts_by_slurm(view.jobs, marks, view.site, view.at)
    whole = list(_whole_requests(view, marks))
    done.restored.update((cut.job.job_id, cut) for cut in cuts)
    done.whole_requests.update((one.job.job_id, one) for one in whole)
    done.given_back.update(one.job.job_id for one in whole if one.job.waiting or one.job.running)
    return [(one.job, one.change) for one in (*cuts, *whole)]


def _value_changes(
    view: View, marks: Marks, everything: bool, sent_blind: Set[str]
) -> list[tuple[QueuedJob, Change]]:
    """TimeMin comes first, since it is the one that can kill; and then the next jobs to start."""
    rules = TimeMinRules(view.guard, marks, own_values(view.site, config=None))
    boosted = marks.families(SITE_FACTOR)
    changes = []
    for job in view.jobs:
        may_wait = job.waiting or job.state == "COMPLETING"
        if not (may_wait or job.running):
            continue
        # A running job loses its boost too, or it would have it again after a requeue.
        site_factor = without_boost(job, marks, boosted)
        time_min = rules.without_ours(job) if may_wait else job.time_min
        if everything and job.waiting:
            site_factor = None if job.site_factor == 0 else 0
            time_min = 0
        if job.site_factor is None and job.job_id in sent_blind:
            site_factor = None
        if change := Change(
            job.job_id, site_factor, None if time_min == job.time_min else time_min
        ):
            changes.append((job, change))
    return sorted(changes, key=lambda pair: (pair[1].time_min is None, -pair[0].priority))


def _refuse_all_clear_in_doubt(view: View, marks: Marks) -> None:
    """Without marks, all is clear only if no job has any value that could be ours."""
    boosted = marks.families(SITE_FACTOR)
    doubtful = []
    for job in view.jobs:
        may_have_boost = job.family not in boosted if job.site_factor is None else job.site_factor
        may_be_short = Wishes.from_comment(job.comment).auto and job.family not in marks.shortened
        if (job.waiting and (job.time_min or may_have_boost)) or (
            may_be_short and (job.waiting or job.running)
        ):
            doubtful.append(job.job_id)
    if doubtful:
        jobs = f"Jobs that may have a value of ours: {len(doubtful):,}, such as {doubtful[0]}"
        raise WalltimeError(f"{marks.loss_in_words()}. {jobs}")
    if marks.loss == "damaged":
        raise WalltimeError(marks.loss_in_words())


def _write_down(state: State, marks: Marks, view: View, done: Withdrawal) -> None:
    marks.prune(view.jobs, before=time.time())
    with suppress(OSError):  # a full or read-only disk: the marks that remain do no harm
        if cut := next(iter(done.restored.values()), None):
            begin_pause(state, Pause.SOFT_LIMITS, cut.as_cut())
        # A folder that no service has used must not come to look as if one had.
        if marks.loss != "missing" or marks:
            marks.save()
