"""Placement and backfill's plan on nodes with CPUs, memory and GPUs.

Running jobs share nodes. A reservation takes whole ones, as Slurm's does.
"""

from policies.kernel import Record, Records
from policies.replay.planning import planned_end, planned_s, rounded_up
from policies.replay.records import NEVER, NONE, Ids, Keys, Nodes, kernel


@kernel
def _has_room(node: Record, job: Record) -> bool:
    return (
        node.cpus >= job.node_cpus and node.memory >= job.node_memory and node.gpus >= job.node_gpus
    )


@kernel
def _charge(node: Record, job: Record, sign: int) -> None:
    node.cpus -= sign * job.node_cpus
    node.memory -= sign * job.node_memory
    node.gpus -= sign * job.node_gpus


@kernel
def clear_plan(nodes: Nodes) -> None:
    for node in nodes.nodes:
        node.bookings, node.closed = 0, False


@kernel
def close_partition(nodes: Nodes, job: Record) -> None:
    """The main scheduler keeps a blocked job's partition from every job behind it."""
    for place in nodes.members[job.members_from : job.members_to]:
        nodes.nodes[place].closed = True


@kernel
def find(nodes: Nodes, job: Record, state: Record) -> bool:
    """Whether the job can start now and delay no reservation. Marks the first nodes that do."""
    missing, until = job.nodes, state.now + planned_s(job)
    for place in nodes.members[job.members_from : job.members_to]:
        node = nodes.nodes[place]
        booked = node.bookings and nodes.bookings[place, 0, 0] < until
        node.chance = (
            state.now if _has_room(node, job) and not node.closed and not booked else NEVER
        )
        missing -= node.chance == state.now
        if not missing:
            return True
    return False


@kernel
def occupy(nodes: Nodes, job: Record, number: int, ends: Keys, state: Record) -> None:
    """Take the nodes that `find` has just marked."""
    missing, job.first_node = job.nodes, NONE
    for place in nodes.members[job.members_from : job.members_to]:
        node = nodes.nodes[place]
        if node.chance == state.now:
            _charge(node, job, 1)
            nodes.tenants[place, node.tenants] = number
            nodes.next_node[place, node.tenants], job.first_node = job.first_node, place
            _sift(nodes.tenants[place], nodes.next_node[place], node.tenants, ends)
            node.tenants += 1
            missing -= 1
            if not missing:
                return


@kernel
def vacate(nodes: Nodes, job: Record, number: int) -> None:
    following = job.first_node
    while following != NONE:
        place = following
        node, kept = nodes.nodes[place], 0
        tenants, links = nodes.tenants[place], nodes.next_node[place]
        for slot in range(node.tenants):
            if tenants[slot] == number:
                following = links[slot]
            else:
                tenants[kept], links[kept] = tenants[slot], links[slot]
                kept += 1
        node.tenants = kept
        _charge(node, job, -1)


@kernel
def _sift(tenants: Ids, links: Ids, slot: int, ends: Keys) -> None:
    """Keep a node's tenants in the order of their planned ends."""
    while slot and ends[tenants[slot]] < ends[tenants[slot - 1]]:
        tenants[slot], tenants[slot - 1] = tenants[slot - 1], tenants[slot]
        links[slot], links[slot - 1] = links[slot - 1], links[slot]
        slot -= 1


@kernel
def begin_plan(nodes: Nodes, jobs: Records, ends: Keys, state: Record) -> None:
    for place in range(len(nodes.nodes)):
        tenants = nodes.tenants[place]
        for slot in range(nodes.nodes[place].tenants):
            ends[tenants[slot]] = planned_end(jobs[tenants[slot]], state)
            _sift(tenants, nodes.next_node[place], slot, ends)


@kernel
def reserve(nodes: Nodes, jobs: Records, ends: Keys, job: Record, state: Record) -> None:
    """Book the job's earliest start, unless that is past the window."""
    candidates, length_s = nodes.members[job.members_from : job.members_to], planned_s(job)
    for place in candidates:
        node = nodes.nodes[place]
        node.ready = _room_from(node, nodes.tenants[place], jobs, ends, job, state.now)
    start, tried = state.now, NONE
    while start != tried:
        tried = start
        for place in candidates:
            node = nodes.nodes[place]
            node.chance = max(node.ready, start)
            for slot in range(node.bookings):
                if nodes.bookings[place, slot, 0] >= node.chance + length_s:
                    break
                node.chance = max(node.chance, nodes.bookings[place, slot, 1])
        start = _enough_from(nodes.nodes, candidates, job.nodes)
        if start > state.now + state.window_s:
            return
    begin = start // state.resolution_s * state.resolution_s
    missing, until = job.nodes, rounded_up(start + length_s, state.resolution_s)
    for place in candidates:
        node, bookings = nodes.nodes[place], nodes.bookings[place]
        if missing and node.chance == start:
            missing -= 1
            # A full list loses its last booking, the one that matters least to starts now.
            slot = node.bookings
            node.bookings = min(slot + 1, len(bookings) - 1)
            while slot and bookings[slot - 1, 0] > begin:
                bookings[slot, 0], bookings[slot, 1] = bookings[slot - 1, 0], bookings[slot - 1, 1]
                slot -= 1
            bookings[slot, 0], bookings[slot, 1] = begin, until


@kernel
def _room_from(node: Record, tenants: Ids, jobs: Records, ends: Keys, job: Record, now: int) -> int:
    """When enough of the node's tenants are planned to have left."""
    cpus, memory, gpus = node.cpus, node.memory, node.gpus
    for slot in range(node.tenants + 1):
        if cpus >= job.node_cpus and memory >= job.node_memory and gpus >= job.node_gpus:
            return int(ends[tenants[slot - 1]]) if slot else now
        if slot < node.tenants:
            tenant = jobs[tenants[slot]]
            cpus += tenant.node_cpus
            memory += tenant.node_memory
            gpus += tenant.node_gpus
    return NEVER


@kernel
def _enough_from(nodes: Records, candidates: Ids, count: int) -> int:
    """The `count`-th earliest chance, by a bisection whose ends jump to chances that occur."""
    low, high, middle = 0, NEVER, 0
    while low < high:
        reached, below, above = 0, low, high
        for place in candidates:
            chance = nodes[place].chance
            if chance <= middle:
                reached, below = reached + 1, max(below, chance)
            else:
                above = min(above, chance)
        low, high = (low, below) if reached >= count else (above, high)
        middle = low if count == 1 else (low + high) // 2
    return low
