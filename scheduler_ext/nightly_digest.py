"""The digests that the nightly run mails, once a site has turned that on."""

import pandas as pd

from forecast import Model
from scheduler_ext.nightly.night import Say
from scheduler_ext.state import State


def send_digests(state: State, jobs: pd.DataFrame, model: Model | None, warn: Say) -> int:
    """Return how many were sent. One user's bad address is no reason to fail the night."""
    from scheduler_ext.digest.opt_out import stored_wish_jobs
    from scheduler_ext.digest.sending import Digest

    digest = Digest(state, will_send=True)
    drafts = digest.write(jobs, stored_wish_jobs(state), lambda: model)
    posted = digest.send(drafts.letters, jobs)
    for failure in posted.failures_in_words():
        warn(failure)
    return len(posted.sent)
