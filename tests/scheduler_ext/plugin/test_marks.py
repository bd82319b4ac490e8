"""Finding the jobs that `walltime=auto` has shortened."""

import pytest

from scheduler_ext.journal.marks import Marks
from scheduler_ext.journal.spool import AutoJob
from scheduler_ext.slurm.queue import QueuedJob

AUTO = "walltime=auto"


@pytest.mark.parametrize(
    ("notes", "comments", "shortened"),
    [
        (1, ["", AUTO], {1}),  # the first has followed the advice
        (1, ["replaced"], {0}),
        (2, [AUTO, "replaced"], {0, 1}),
        (2, [AUTO, "", AUTO], {0, 2}),
    ],
)
def test_a_job_without_the_wish_is_taken_only_for_a_note_that_lacks_its_job(
    tmp_path, notes, comments, shortened
):
    marks = Marks(tmp_path / "marks.json")
    for note in range(notes):
        marks.auto_jobs.add(AutoJob(1000 + note / 10, "ann", "quick", "main", "", 180, 7200))
    alike = {"user": "ann", "name": "quick", "submit": 1000, "limit_s": 180}
    jobs = [QueuedJob(str(n), n, comment=comment, **alike) for n, comment in enumerate(comments)]
    for read_at in (1001, 1030, 2000):
        marks.find_auto_jobs(jobs, read_at)
        assert marks.shortened.keys() == shortened
