"""Runs one long piece of work beside another.

Training and replays each use every core only part of the time. Two of them fill each other's gaps.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


def in_background[Result](work: Callable[[], Result], workers: int) -> Callable[[], Result]:
    """Start `work` on a thread. Returns a function that waits for its result, or raises its error.

    With one worker nothing starts, and that function does the work itself.
    """
    if workers == 1:
        return work
    pool = ThreadPoolExecutor(1)
    started = pool.submit(work)
    # A `with` block would wait here. At exit, Python still waits for the steps that have begun.
    pool.shutdown(wait=False)
    return started.result
