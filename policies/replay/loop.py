"""The event loop. In one instant: ends, arrivals, forecasts, priorities, then starts."""

from ingest.history.events import END, START, SUBMIT
from policies.kernel import Record, Records
from policies.replay import nodes, service
from policies.replay.ordering import heap_pop, heap_push, sort_by
from policies.replay.passes import backfill_pass, main_pass
from policies.replay.planning import rounded_up
from policies.replay.priority import charge, prioritise, rank_of, share_out
from policies.replay.quotas import count_against_limits
from policies.replay.records import MODEL, NEVER, NONE, UNAIDED, Ids, Replay, kernel

QUEUE_DEPTH = 100  # Slurm's default_queue_depth: how far a pass looks that an event sets off


@kernel
def advance(replay: Replay, until: int) -> bool:
    """Run up to a moment. Returns True early for the model to rate the due jobs: call again."""
    state = replay.machine.state[0]
    while True:
        if not state.paused:
            moment = next_moment(replay)
            if moment >= until:
                return False
            state.now = moment
            _take_events(replay)
            state.polling = state.now >= state.next_poll
            if state.polling:
                service.list_due(replay)
                if state.sight == MODEL and state.due:
                    state.paused = True
                    return True
                service.rate_due(replay)
        state.paused = False
        _order_queue(replay)
        if state.stirred or state.now >= state.next_backfill:
            _start_jobs(replay)


@kernel
def next_moment(replay: Replay) -> int:
    """NEVER once every job has ended."""
    jobs, state = replay.machine.jobs, replay.machine.state[0]
    moment = int(replay.true_end[replay.ending[0]]) if state.running else NEVER
    if state.arrived < len(jobs):
        moment = min(moment, jobs[replay.arrivals[state.arrived]].eligible)
    if state.submitted < len(jobs):
        moment = min(moment, jobs[state.submitted].submit)
    if state.head < state.tail:
        moment = min(moment, state.next_poll, state.next_backfill, state.next_calc)
        if state.changed < len(replay.changes):
            moment = min(moment, replay.changes[state.changed].moment)
    return moment


@kernel
def _log(events: Records, state: Record, kind: int, job: Record) -> None:
    if len(events):
        event = events[state.logged]
        event.moment, event.elapsed_s, event.kind = state.now, job.run_s, kind
        event.job = state.first_number + job.row
        state.logged += 1


@kernel
def _take_events(replay: Replay) -> None:
    jobs = replay.machine.jobs
    state = replay.machine.state[0]
    while state.running and replay.true_end[replay.ending[0]] <= state.now:
        _end(replay, heap_pop(replay.ending, state.running, replay.true_end))
    while state.changed < len(replay.changes) and replay.changes[state.changed].moment <= state.now:
        change = replay.changes[state.changed]
        pool = replay.machine.pools[change.pool]
        pool.down_cpus = change.down_cpus
        pool.next_outage = change.next_outage
        state.changed += 1
        state.stirred = True
    while state.submitted < len(jobs) and jobs[state.submitted].submit <= state.now:
        _log(replay.events, state, SUBMIT, jobs[state.submitted])
        state.submitted += 1
    while state.arrived < len(jobs) and jobs[replay.arrivals[state.arrived]].eligible <= state.now:
        number = replay.arrivals[state.arrived]
        state.arrived += 1
        job = jobs[number]
        if job.after == NONE or _has_ended(jobs[job.after], state):
            _enqueue(replay.queue, replay.arrays, jobs, number, state)
        else:
            job.next_held = jobs[job.after].first_follower
            jobs[job.after].first_follower = number


@kernel
def _has_ended(job: Record, state: Record) -> bool:
    return job.start != NONE and job.start + job.run_s <= state.now


@kernel
def _end(replay: Replay, number: int) -> None:
    """Give back what the job held, and let in those that waited for it."""
    machine = replay.machine
    jobs = machine.jobs
    state = machine.state[0]
    job = jobs[number]
    state.running -= 1
    state.stirred = True
    state.free_cpus += job.cpus
    machine.pools[job.pool].free_cpus += job.cpus
    nodes.vacate(machine.nodes, job, number)
    count_against_limits(machine.quotas, job, -1)
    charge(replay.tree.associations[job.association], -job.cpus, state)
    replay.ended[job.kind] += 1
    _log(replay.events, state, END, job)
    if job.array != NONE:
        array = replay.arrays[job.array]
        if array.first_held == NONE:
            array.room += 1
        else:
            replay.queue[state.tail] = array.first_held
            array.first_held = jobs[array.first_held].next_held
            state.tail += 1
    while job.first_follower != NONE:
        follower = job.first_follower
        job.first_follower = jobs[follower].next_held
        jobs[follower].next_held = NONE
        _enqueue(replay.queue, replay.arrays, jobs, follower, state)


@kernel
def _enqueue(queue: Ids, arrays: Records, jobs: Records, number: int, state: Record) -> None:
    if jobs[number].array == NONE or _admit(arrays[jobs[number].array], jobs, number):
        queue[state.tail] = number
        state.tail += 1


@kernel
def _admit(array: Record, jobs: Records, number: int) -> bool:
    """Let a task past its array's throttle, or hold it until another has ended."""
    if array.room:
        array.room -= 1
        return True
    if array.first_held == NONE:
        array.first_held = number
    else:
        jobs[array.last_held].next_held = number
    array.last_held = number
    return False


@kernel
def _order_queue(replay: Replay) -> None:
    jobs, state = replay.machine.jobs, replay.machine.state[0]
    associations, in_order = replay.tree.associations, state.fresh - state.head
    if state.now >= state.next_calc:
        state.next_calc = rounded_up(state.now + 1, state.calc_period_s)
        if state.weight_fairshare:
            share_out(replay.tree, state)
        for number in replay.queue[state.head : state.fresh]:
            prioritise(jobs[number], associations[jobs[number].association], state)
            replay.rank[number] = rank_of(jobs[number])
        in_order, state.stirred = 0, True
    for number in replay.queue[state.fresh : state.tail]:
        job = jobs[number]
        job.queued = state.now
        prioritise(job, associations[job.association], state)
        if state.sight != UNAIDED:
            state.next_poll = min(state.next_poll, rounded_up(state.now + 1, service.POLL_S))
        replay.rank[number], state.stirred = rank_of(job), True
    if state.polling and service.decide(replay):
        in_order, state.stirred = 0, True
    state.fresh = state.tail
    if in_order < state.tail - state.head:
        sort_by(replay.queue[state.head : state.tail], replay.rank, in_order)


@kernel
def _start_jobs(replay: Replay) -> None:
    machine, state = replay.machine, replay.machine.state[0]
    # Like Slurm, backfill only after something has changed.
    state.next_backfill = min(state.next_backfill, rounded_up(state.now, state.interval_s))
    if state.head == state.tail:
        state.next_backfill, state.stirred = NEVER, False
        return
    backfilling, state.stirred = state.now >= state.next_backfill, False
    waiting = replay.queue[state.head : state.tail]
    reached = main_pass(machine, waiting if backfilling else waiting[:QUEUE_DEPTH])
    if backfilling:
        state.next_backfill = NEVER
        _dequeue(replay, reached)
        reached = backfill_pass(machine, replay.queue[state.head : state.tail])
        # Starts bring more jobs within its reach.
        if reached and state.cut_short:
            state.next_backfill = state.now + state.interval_s
    _dequeue(replay, reached)
    if state.head == state.tail:
        state.next_backfill = NEVER


@kernel
def _dequeue(replay: Replay, reached: int) -> None:
    """Move started jobs from the front of the queue to the running ones."""
    jobs, state = replay.machine.jobs, replay.machine.state[0]
    first, last = state.head, state.head + reached
    for number in replay.queue[first:last]:
        job = jobs[number]
        if job.start != NONE:
            replay.true_end[number] = job.start + job.run_s
            heap_push(replay.ending, state.running, replay.true_end, number)
            state.running += 1
            charge(replay.tree.associations[job.association], job.cpus, state)
            _log(replay.events, state, START, job)
    state.head = last
    for place in range(last - 1, first - 1, -1):
        if jobs[replay.queue[place]].start == NONE:
            state.head -= 1
            replay.queue[state.head] = replay.queue[place]
