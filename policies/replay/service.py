"""What the plugin does in a replay: at a poll it rates jobs, then sets boosts and soft limits."""

from policies.kernel import clear_summary, note_waiting, rate, settle
from policies.policy import RESERVATION_MARGIN_S
from policies.replay.planning import rounded_up
from policies.replay.priority import rank_of
from policies.replay.quotas import is_within_limits
from policies.replay.records import MODEL, NONE, SOFT_OFF, TRUTH, Replay, kernel

POLL_S = 30  # the service's default: a new job has neither boost nor soft limit for up to this long


@kernel
def list_due(replay: Replay) -> None:
    """New jobs need a forecast; once a refresh interval, so do those whose siblings have ended."""
    jobs, state = replay.machine.jobs, replay.machine.state[0]
    again = state.sight == MODEL and state.now >= state.next_refresh
    if state.now >= state.next_refresh:
        state.next_refresh = rounded_up(state.now + 1, state.refresh_s)
    state.due, state.next_poll = 0, state.next_refresh
    for number in replay.queue[state.head : state.fresh]:
        job = jobs[number]
        ended = replay.ended[job.kind]
        if job.siblings_seen == NONE or (again and ended > job.siblings_seen):
            job.siblings_seen = ended
            replay.due[state.due] = number
            state.due += not job.excluded


@kernel
def rate_due(replay: Replay) -> None:
    """Rate the due jobs without a model."""
    state = replay.machine.state[0]
    for number in replay.due[: state.due]:
        job = replay.machine.jobs[number]
        replay.outlook[:] = job.run_s if state.sight == TRUTH else job.hard_s
        rate(job, replay.outlook, replay.rules[job.rules])


@kernel
def decide(replay: Replay) -> bool:
    """Decide anew for every job that was waiting before now. Returns whether anything changed."""
    jobs, state = replay.machine.jobs, replay.machine.state[0]
    waiting, changed = replay.queue[state.head : state.fresh], False
    for summary in replay.summaries:
        clear_summary(summary)
    for number in waiting:
        job = jobs[number]
        # The service counts no wait for a job that a limit holds back: no guard could help it.
        job.since = job.queued if is_within_limits(replay.machine.quotas, job) else state.now
        note_waiting(job, state.now, replay.rules[job.rules], replay.summaries[job.pool])
    for number in waiting:
        job = jobs[number]
        before = job.boost, job.soft_s
        settle(job, state.now, replay.rules[job.rules], replay.summaries[job.pool])
        # An outage may be a maintenance reservation, which no soft limit may take a job into.
        latest_end = state.now + job.hard_s + RESERVATION_MARGIN_S
        meets_outage = latest_end > replay.machine.pools[job.pool].next_outage
        if state.soft_limits == SOFT_OFF or job.unsafe or meets_outage:
            job.soft_s = 0
        if (job.boost, job.soft_s) != before:
            replay.rank[number], changed = rank_of(job), True
    return changed
