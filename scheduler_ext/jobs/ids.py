"""Job ids as users type them."""

import re

from ingest import WalltimeError

_TYPED = re.compile(
    r"(?P<number>\d{1,18})"
    r"(?:(?P<mark>[_+])(?P<part>\d{1,9})|_\[[\d,:%.*-]*\]?|_\*)?"  # squeue may cut a range short
    r"(?:\.[\w+]{1,20})?",  # a step
    re.ASCII,
)


def asked_id(typed: str) -> str:
    """Return the job that is meant, as `17`, `17_3` or `17+0`.

    A step stands for its job, and a range of tasks for its whole array.
    """
    if not (found := _TYPED.fullmatch(typed.strip())):
        raise WalltimeError(
            f"{typed[:40]!r} is not a job id. One looks like 17, 17_3, 17_[1-5], 17+0 or 17.batch"
        )
    part = f"{found['mark']}{int(found['part'])}" if found["mark"] else ""
    return f"{int(found['number'])}{part}"


def leading_id(job_id: str) -> str:
    """Return what sbatch printed for the job: `17` for `17_3` and for `17+1`."""
    return job_id.partition("_")[0].partition("+")[0]
