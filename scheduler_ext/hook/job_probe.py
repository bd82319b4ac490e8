"""How `walltime jobs` asks the service, and how the listing travels back.

The question is the comment of a job that `sbatch --test-only` does not submit. The reply is
compressed, since the hook passes on no more than 16 KiB.
"""

import base64
import json
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ingest import WalltimeError
from scheduler_ext.hook.login import RefusedError, SilenceError, run_test_only
from scheduler_ext.hook.protocol import MAX_TEXT_BYTES, Question
from scheduler_ext.jobs.listing import Listing

# With `explain` in it, the hook adds no WALLTIME_WISH, and no release takes the job for a real one.
JOBS_WISH = "walltime=explain,jobs"
_ASKED = re.compile(
    rf"(?:^|\s){JOBS_WISH}(?::(\d{{1,18}}(?:[_+]\d{{1,9}})?))?(?:$|[\s;])", re.ASCII
)
# No cluster allows this array index, and Slurm checks it right after the hook. That refusal keeps
# the hook's text, which later ones replace with their own, such as that of a submit limit.
_REFUSED_INDEX = "4000001"
REFUSED_JOB = ("--job-name=walltime-jobs", "--time=1", f"--array={_REFUSED_INDEX}", "--wrap=true")
_EXPECTED_REFUSAL = "Invalid job array specification"
# A site's own rules run before the hook, and may refuse a job that lacks these.
_KEPT_VARIABLES = ("SBATCH_ACCOUNT", "SBATCH_PARTITION", "SBATCH_QOS")


def ask_for_listing(job_id: str, options: Sequence[str]) -> Listing:
    """Ask the service, with one call of sbatch.

    Raises:
        WalltimeError: There is no answer. The error's class, one of `login`'s, says why.
    """
    arguments = [f"--comment={_comment(job_id)}", *REFUSED_JOB, *options]
    try:
        with _without_sbatch_variables():
            answer, _ = run_test_only(arguments, personal_settings=False)
    except RefusedError as error:
        if _EXPECTED_REFUSAL not in str(error):
            raise
        answer = {}
    return read_listing(answer)


def read_listing(answer: Mapping[str, str]) -> Listing:
    """Unpack the JSON that `as_reply_text` made."""
    if "listing" not in answer:
        raise SilenceError("the cluster's walltime service did not answer")
    try:
        return Listing.from_json(json.loads(zlib.decompress(base64.b64decode(answer["listing"]))))
    except ValueError, KeyError, TypeError, zlib.error:
        raise WalltimeError(
            "the service's answer cannot be read. It may be of another release of walltime"
        ) from None


def probe_question(user: str, job_id: str = "") -> Question:
    """Return the hook's question about this user's test job, as far as the service reads it."""
    return {
        "event": "submit",
        "user_name": user,
        "comment": _comment(job_id),
        "array_inx": _REFUSED_INDEX,
    }


def job_asked_for(question: Question) -> str | None:
    """Return the id that a test job asks about, "" for all jobs, or None for any other job.

    A job that gets a listing skips the guards, and any job can carry the comment. So only a job
    that Slurm is sure to refuse counts.
    """
    indices = question.get("array_inx", "").partition("%")[0]  # a site's rule may add a throttle
    if indices != _REFUSED_INDEX:
        return None
    found = _ASKED.search(question.get("comment", ""))
    return (found[1] or "") if found else None


def as_reply_text(listing: Listing) -> str:
    """Drops jobs and events from the listing until it fits. Its counts still include them."""
    while True:
        packed = zlib.compress(json.dumps(listing.as_json()).encode(), level=1)
        text = f"walltime: {json.dumps({'listing': base64.b64encode(packed).decode()})}"
        if len(text) <= MAX_TEXT_BYTES:
            return text
        if listing.events:
            listing.events = listing.events[len(listing.events) // 2 + 1 :]
        elif len(listing.jobs) > 1:
            listing.jobs = listing.jobs[::2]  # so that every phase keeps some
        else:
            raise ValueError(f"one job's report takes more than {MAX_TEXT_BYTES} bytes")


def _comment(job_id: str) -> str:
    return f"{JOBS_WISH}:{job_id}" if job_id else JOBS_WISH


@contextmanager
def _without_sbatch_variables() -> Iterator[None]:
    """They are meant for real jobs. Some would hide the answer, or make sbatch refuse to ask."""
    names = [name for name in os.environ if name.startswith("SBATCH_")]
    hidden = {name: os.environ.pop(name) for name in names if name not in _KEPT_VARIABLES}
    try:
        yield
    finally:
        os.environ.update(hidden)
