"""What a script's jobs of other sizes say about a fix, since they may share its lines."""

from collections.abc import Hashable

import pandas as pd


class OtherSizes:
    """Of the recent jobs, as `with_kinds` gives them."""

    def __init__(self, jobs: pd.DataFrame) -> None:
        self._kinds = jobs.groupby("kind").agg(
            script=("script", "first"),
            cpus=("cpus", "first"),
            submit=("submit", "max"),
            longest_s=("elapsed_s", "max"),
            peak_mb=("peak_mem_mb", "max"),
        )
        self._asks_memory_per_cpu = _who_asks_memory_per_cpu(jobs)

    def asks_memory_per_cpu(self, kind: int) -> bool | None:
        """None where its script's jobs do not show how it asks."""
        return self._asks_memory_per_cpu.get(self._kinds.script[kind])

    def need_more(self, kind: int, limit_s: float | None, node_mb: float | None) -> bool:
        """Whether a job of another size would have been killed by these amounts."""
        others = self._of_same_script(kind).drop(kind)
        lacks_time = limit_s and (others.longest_s >= limit_s).any()
        return bool(lacks_time or (node_mb and (others.peak_mb >= node_mb).any()))

    def has_fewer_cpus_now(self, kind: int) -> bool:
        newest = self._of_same_script(kind).nlargest(1, "submit")
        return bool(newest.cpus.max() < self._kinds.cpus[kind])

    def _of_same_script(self, kind: int) -> pd.DataFrame:
        return self._kinds[self._kinds.script == self._kinds.script[kind]]


def _who_asks_memory_per_cpu(jobs: pd.DataFrame) -> dict[Hashable, bool]:
    """Accounting has only a job's total. But a script's other sizes may show what stays fixed."""
    sizes = jobs[["script", "cpus", "nodes", "mem_mb"]].dropna().drop_duplicates()
    ratios = {
        "shapes": sizes.cpus / sizes.nodes,
        "per_cpu": sizes.mem_mb / sizes.cpus,
        "per_node": sizes.mem_mb / sizes.nodes,
    }
    distinct = pd.DataFrame(ratios).groupby(sizes.script).nunique()
    is_telling = (distinct.shapes > 1) & ((distinct.per_cpu == 1) | (distinct.per_node == 1))
    return (distinct.per_cpu[is_telling] == 1).to_dict()
