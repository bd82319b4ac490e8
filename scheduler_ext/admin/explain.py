"""`walltime explain`: looks a job up in the decision log."""

from contextlib import closing

from ingest import WalltimeError
from scheduler_ext.journal.decisions import DecisionLog
from scheduler_ext.journal.explanation import Explanation
from scheduler_ext.journal.log_file import FILE_NAME
from scheduler_ext.state import State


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
