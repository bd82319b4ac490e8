"""Replays with the model in the loop. Features come only from jobs that ended in the replay."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import NDArray

from forecast import Model, Settings, blank_model_arrays, fit_model, new_workspace
from forecast.kernel import forecast_held
from ingest import History
from ingest.history.arrays import HistoryArrays
from ingest.history.events import EVENT, record_events
from ingest.history.features import FEATURE_COUNT, describe_job
from ingest.history.keys import BY_EXACT
from policies.kernel import Record, rate
from policies.policy import Policy
from policies.replay.figures import DAY_S, HOUR_S
from policies.replay.loop import advance, next_moment
from policies.replay.records import MODEL, NEVER, NONE, REQUESTS, Ids, Replay
from policies.replay.simulation import THREADS, Schedule, prepare, schedule_of
from policies.replay.workload import Workload

Progress = Callable[[int, int], None]  # steps done, and steps in all


class _Loan(NamedTuple):
    """Another replay's model, and the runs that it learned from which are still to come here."""

    model: Model
    places: NDArray[np.int64]
    seen_s: NDArray[np.float64]  # how much of each run


class ClosedLoop:
    """One replay and its own history. Until it is given a model, the policy goes by requests."""

    def __init__(
        self, workload: Workload, policy: Policy, history: History, shake: int, until: int = NEVER
    ) -> None:
        """`history` ends with the workload's jobs, none of them recorded. It is left as it is."""
        replay = prepare(workload, policy, REQUESTS, shake, until)
        self.replay = replay._replace(events=np.empty(3 * len(replay.queue), EVENT))
        self.replay.machine.state["first_number"] = history.size - len(workload.jobs)
        shared, no_features = history.arrays, np.empty((0, FEATURE_COUNT), np.float32)
        self.history = shared._replace(
            ended_before=shared.ended_before.copy(),
            runs=shared.runs.copy(),
            groups=shared.groups.copy(),
            at_submit=no_features,
            at_start=no_features,
        )
        self.model: Model | None = None
        self._last_twin = np.full(len(shared.groups), NONE, np.int32)
        self._place_of_row = np.argsort(replay.machine.jobs["row"])
        self._loans, self._now = deque[_Loan](), 0

    @property
    def started(self) -> int:
        return int(self.replay.machine.state["head"][0])

    def borrow(self, model: Model, starts: NDArray[np.float64]) -> None:
        """Take up a model of the replay with these `starts`, once it can tell nothing new.

        That is when every job has run at least as long here as the model has seen it run there.
        """
        rows = np.flatnonzero((starts != NONE) & (starts < model.through))
        if rows.max(initial=-1) < len(self._place_of_row):
            places = self._place_of_row[rows]
            run_s = self.replay.machine.jobs["run_s"][places]
            self._loans.append(
                _Loan(model, places, np.minimum(model.through - starts[rows], run_s))
            )

    def run_until(self, moment: int) -> None:
        while self._loans and self._now < moment:
            model, places, seen_s = self._loans.popleft()
            self._run(min(int(model.through), moment))
            starts = self.replay.machine.jobs["start"][places]
            seen_at = np.where(starts == NONE, self._now, starts) + seen_s
            ahead = seen_at >= self._now
            if ahead.any() or self._now < model.through:
                self._loans.appendleft(_Loan(model, places[ahead], seen_s[ahead]))
                self._run(min(int(seen_at.max(initial=self._now + HOUR_S)) + 1, moment))
            else:
                self.model = model
        self._run(moment)

    def _run(self, until: int) -> None:
        self._now = max(self._now, until)
        arrays = self.model.arrays if self.model else blank_model_arrays()
        self.replay.machine.state["sight"] = MODEL if self.model else REQUESTS
        features = np.empty(FEATURE_COUNT, np.float32)
        workspace = new_workspace(arrays)
        _run_until(self.replay, until, self.history, self._last_twin, features, arrays, workspace)


def replay_learning(
    workload: Workload,
    policy: Policy,
    settings: Settings,
    shakes: Sequence[int] = (0,),
    refit_days: float = 7,
    earlier: pd.DataFrame | None = None,
    progress: Progress | None = None,
    keep: Callable[[Model], object] | None = None,
) -> list[Schedule]:
    """The first replay fits the models. Those with the other shakes run beside it and borrow them.

    Args:
        earlier: Jobs from before the workload. Those that had ended by its start are known.
        progress: Called with the jobs started so far.
        keep: Called with each new model.
    """
    history = _history(workload, earlier)
    loops = [ClosedLoop(workload, policy, history, shake) for shake in shakes]
    leader, now = loops[0], int(workload.jobs["submit"][0])
    leader.history = history.arrays
    with ThreadPoolExecutor(THREADS) as threads:
        while leader.started < len(workload.jobs):
            if model := fit_model(history, now, settings, previous=leader.model):
                leader.model = model
                for loop in loops[1:]:
                    loop.borrow(model, schedule_of(leader.replay).start)
                if keep:
                    keep(model)
            # The first model is fitted as soon as a day brings enough jobs.
            step_s = max(int((refit_days if leader.model else min(refit_days, 1)) * DAY_S), 1)
            now += ((next_moment(leader.replay) - now) // step_s + 1) * step_s
            for running in [threads.submit(loop.run_until, now) for loop in loops]:
                running.result()
            if progress:
                progress(leader.started, len(workload.jobs))
    for loop in loops:
        loop.run_until(NEVER)
    return [schedule_of(loop.replay) for loop in loops]


def replay_with_models(
    workload: Workload,
    policy: Policy,
    history: History,
    models: Sequence[Model],
    starts: NDArray[np.float64],
    shake: int,
    until: int = NEVER,
) -> Schedule:
    """Borrow the models that were fitted in the replay with these `starts`."""
    loop = ClosedLoop(workload, policy, history, shake, until)
    for model in models:
        loop.borrow(model, starts)
        loop.run_until(int(model.through))
    loop.run_until(NEVER)
    return schedule_of(loop.replay)


def _history(workload: Workload, earlier: pd.DataFrame | None) -> History:
    if earlier is None:
        return History(workload.table, keep_features=True)
    earlier = earlier[earlier.end < workload.table.submit.iloc[0]]
    history = History(pd.concat([earlier, workload.table], ignore_index=True), keep_features=True)
    history.record(earlier)
    return history


@njit(cache=True, nogil=True)
def _run_until(
    replay: Replay,
    until: int,
    history: HistoryArrays,
    last_twin: Ids,
    features: NDArray[np.float32],
    model: Any,
    workspace: Any,
) -> None:
    jobs, state = replay.machine.jobs, replay.machine.state[0]
    while True:
        paused = advance(replay, until)
        record_events(history, replay.events[: state.logged])
        state.logged = 0
        if not paused:
            return
        for place in replay.due[: state.due]:
            job = jobs[place]
            number = state.first_number + job.row
            twins = history.group_of[number, BY_EXACT]
            twin = jobs[last_twin[twins]]
            if last_twin[twins] != NONE and _stands_in(twin, job, state.now):
                job.merit, job.wished_s = twin.merit, twin.wished_s
                continue
            describe_job(history, number, float(state.now), features)
            forecast_held(model, features, job.limit_s, workspace, replay.outlook)
            rate(job, replay.outlook, replay.rules[job.rules])
            job.forecast_at, last_twin[twins] = state.now, place


@njit(cache=True, nogil=True)
def _stands_in(twin: Record, job: Record, now: int) -> bool:
    """A user's identical requests differ only in their wait: within twofold, one serves all."""
    waits_s = now - twin.submit, now - job.submit
    return twin.forecast_at == now and max(waits_s) <= 2 * min(waits_s)
