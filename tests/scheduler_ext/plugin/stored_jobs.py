"""Jobs that the store has just learnt of, for the tests of `walltime jobs`."""

import time

NOW = time.time() // 1


def store_jobs(state, job_ids, /, **changes):
    """Copies of one of the user's quick jobs, which ended just now."""
    old = state.store().jobs(user="sbxalice").query("name == 'quick'").head(len(job_ids))
    times = {"submit": NOW - 60, "start": NOW - 50, "end": NOW - 30, "elapsed_s": 20.0}
    state.store().add(old.assign(job_id=job_ids, **times | changes))
