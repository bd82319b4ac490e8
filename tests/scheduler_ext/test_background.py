import threading

import pytest

from scheduler_ext.background import in_background


def test_work_starts_before_its_result_is_asked_for():
    meeting = threading.Barrier(2, timeout=60)

    def work():
        meeting.wait()
        return "done"

    result = in_background(work, workers=2)
    meeting.wait()
    assert result() == "done"


def test_one_worker_starts_no_thread():
    result = in_background(threading.current_thread, workers=1)
    assert result() is threading.current_thread()


@pytest.mark.parametrize("workers", [1, 2])
def test_an_error_waits_until_the_result_is_asked_for(workers):
    result = in_background(lambda: int("many"), workers)
    with pytest.raises(ValueError, match="many"):
        result()
