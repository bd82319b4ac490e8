"""Job numbers kept in order of a key, in place. Ties go to the lower number."""

from policies.replay.records import NEVER, Ids, Keys, kernel


@kernel
def _insert_all(ids: Ids, keys: Keys, first: int, gap: int, moves: int) -> bool:
    for place in range(max(first, gap), len(ids)):
        job = ids[place]
        while place >= gap and (keys[job], job) < (keys[ids[place - gap]], ids[place - gap]):
            ids[place] = ids[place - gap]
            place -= gap
            moves -= 1
        ids[place] = job
        if moves < 0:
            return False
    return True


@kernel
def sort_by(ids: Ids, keys: Keys, in_order: int) -> None:
    """The first `in_order` are sorted already. Linear for a nearly sorted list, as most are."""
    gap, moves = 1, 16 * len(ids)
    if not _insert_all(ids, keys, in_order, gap, moves):
        gap, moves = len(ids), NEVER
        while gap > 1:  # Shell's sort
            gap = max(gap * 5 // 11, 1)
            _insert_all(ids, keys, gap, gap, moves)


@kernel
def heap_push(heap: Ids, size: int, keys: Keys, job: int) -> None:
    while size and (keys[job], job) < (keys[heap[(size - 1) // 2]], heap[(size - 1) // 2]):
        heap[size] = heap[(size - 1) // 2]
        size = (size - 1) // 2
    heap[size] = job


@kernel
def heap_pop(heap: Ids, size: int, keys: Keys) -> int:
    first, last, place = heap[0], heap[size - 1], 0
    while 2 * place + 2 < size:
        child = 2 * place + 1
        if (keys[heap[child + 1]], heap[child + 1]) < (keys[heap[child]], heap[child]):
            child += 1
        if (keys[last], last) <= (keys[heap[child]], heap[child]):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = last
    return first
