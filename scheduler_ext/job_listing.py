"""`walltime jobs`: from the cluster's service, or else from the state folder's store."""

import pwd
import shutil

from ingest import WalltimeError
from scheduler_ext import answer_sources
from scheduler_ext.hook import login
from scheduler_ext.hook.job_probe import ask_for_listing
from scheduler_ext.jobs.listing import RECENT_DAYS, Listing, Source
from scheduler_ext.jobs.text import as_of_in_words
from scheduler_ext.state import State


class _NoServiceError(WalltimeError):
    """There is no service to ask about this user, which is as it should be on a laptop."""


def job_listing(state: State, user: str, job_id: str = "") -> tuple[Listing, list[str]]:
    """Return a user's jobs, or the one with this id, and the caveats for standard error.

    Unlike `suggest`, this prefers the service: it alone knows why a job waits.
    """
    caveats = []
    try:
        listing = _from_service(user, job_id, state.picked_cluster)
    except WalltimeError as error:
        listing = _from_store(state, user, job_id, error)
        if not isinstance(error, _NoServiceError | login.NoClusterError):
            problem = str(error).partition("\n")[0].rstrip(".:")
            caveats.append(f"this is from the store, since {problem}")
    if job_id and not listing.jobs:
        raise WalltimeError(_not_found(listing, job_id))
    return listing, [*caveats, *listing.notes]


def _from_service(user: str, job_id: str, cluster: str | None) -> Listing:
    if not shutil.which("sbatch"):
        raise _NoServiceError("sbatch is not on PATH, so no cluster can be asked.")
    try:
        pwd.getpwnam(user)
    except KeyError, ValueError:
        raise _NoServiceError(f"this machine has no user {user!r}.") from None
    options = answer_sources.as_user(user)
    if cluster:
        options.append(f"--clusters={cluster}")
    return ask_for_listing(job_id, options)


def _from_store(state: State, user: str, job_id: str, service_error: WalltimeError) -> Listing:
    if not answer_sources.is_readable(state):
        no_store = answer_sources.not_readable_in_words(state)
    elif not state.has_store():
        no_store = f"there is no store of jobs in {state.folder}"
    else:
        from scheduler_ext.jobs.from_store import listing_from_store  # late, as it loads pandas

        return listing_from_store(state, user, job_id)
    raise WalltimeError(
        f"{_in_words(service_error)}\nNor can walltime answer by itself: {no_store}."
    ) from None


def _in_words(error: WalltimeError) -> str:
    if isinstance(error, login.UnreachableError | login.SilenceError):
        return answer_sources.no_answer_in_words(error)
    if isinstance(error, login.RefusedError):
        return (
            f"the service is asked through a test job, and {error}\n"
            "If your site wants an account, a partition or a QOS on every job, set "
            "SBATCH_ACCOUNT, SBATCH_PARTITION or SBATCH_QOS."
        )
    return str(error)


def _not_found(listing: Listing, job_id: str) -> str:
    """The words are the same whether the job is another user's or does not exist."""
    missing = f"{listing.user} has no job {job_id}, {as_of_in_words(listing)}"
    if listing.source == Source.STORE:
        return missing
    return f"{missing}. A new job may take a minute to show, and one stays {RECENT_DAYS} days"
