"""Search policies on a log's earlier weeks, and check the best on its later ones."""

import fcntl
import hashlib
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
import sqlalchemy
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from forecast import Settings
from ingest import WalltimeError
from ingest.history.features import FEATURE_NAMES
from policies.policy import Policy
from policies.replay.agreement import EARLIER_SHARE
from policies.replay.closed_loop import Progress
from policies.replay.cluster import Cluster, Scheduler
from policies.replay.figures import DAY_S, Figures, score
from policies.replay.simulation import replay_unaided
from policies.replay.workload import Workload, lay_out
from policies.tuning.results import Candidate, Goal, Tuning
from policies.tuning.trials import Bench, Workers
from policies.tuning.verdict import conclude
from policies.twin.fit import ToFit, cluster_for

MOST_MODELS = 16  # refits come less often than weekly where there would be more
RESUMED_DAYS, RESUMED_SHARE = 3, 0.1  # how far a store may move on before a search starts anew
LEAST_JOBS, LEAST_DAYS = 100, 2  # on each side of the split

# Not max_boost: a site that sets it has chosen how far we may override its priorities.
SPACE = {
    "boost_scale": FloatDistribution(0.25, 16, log=True),
    "keep_site_order": CategoricalDistribution((True, False)),
    "rank_by": CategoricalDistribution(("curve", "quantile", "arfwt", "arfbe")),
    "rank_percentile": IntDistribution(1, 99),
    "size_weight": FloatDistribution(0, 2),
    "ageing_h": FloatDistribution(10, 2000, log=True),
    "starving_h": FloatDistribution(4, 200, log=True),
    "soft_limit": CategoricalDistribution(("off", "quantile", "arfwt", "arfbe")),
    "soft_percentile": IntDistribution(20, 99),
    "soft_margin": FloatDistribution(0.5, 4, log=True),
}


def tune(
    jobs: pd.DataFrame,
    folder: Path,
    cluster: Cluster | ToFit = ToFit(),  # noqa: B008 (frozen)
    current: Policy = Policy(),  # noqa: B008 (frozen)
    settings: Settings = Settings(),  # noqa: B008 (frozen)
    *,
    goal: Goal = Goal(),  # noqa: B008 (frozen)
    scheduler: Scheduler = "slurm",
    trials: int = 50,
    growing: bool = False,
    workers: Workers = Workers(),  # noqa: B008 (frozen)
    progress: Progress = lambda done, total: None,
) -> Tuning:
    """Run trials until `folder` holds `trials` of them for these jobs, this cluster and this goal.

    One closed-loop replay under the current policy fits the models; every trial reuses them.

    Args:
        growing: The jobs are a live store's, which is never the same twice. A search goes on with
            the jobs that it began with, until the store has moved on too far.
    """

    def fitting(done: int, total: int) -> None:  # counts as a third of the work
        progress(done, 3 * total)

    def trying(done: int, total: int) -> None:
        progress(total + 2 * done, 3 * total)

    workload = lay_out(jobs, cluster_for(jobs, cluster, scheduler), scheduler)
    _split(workload)  # refuses a short history before any work
    inputs = (cluster, scheduler, FEATURE_NAMES, current, settings, SPACE)
    digest = hashlib.sha256(repr(inputs).encode())
    if not growing:
        digest.update(pd.util.hash_pandas_object(jobs).to_numpy().tobytes())
    home = folder.absolute() / f"search-{digest.hexdigest()[:16]}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "search.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WalltimeError(f"another search is running in {folder}") from None
        bench = _bench(home, jobs, workload, current, settings, fitting)
        workload, split, seeds = bench.workload, _split(bench.workload), range(1, goal.replays + 1)
        off = Figures.mean(
            [score(workload, replay_unaided(workload, seed, split)) for seed in seeds]
        )
        try:
            tried = _search(bench, current, goal, off, split, trials, workers, trying)
        except (sqlalchemy.exc.DatabaseError, optuna.exceptions.StorageInternalError) as error:
            raise WalltimeError(
                f"{home / 'trials.sqlite'} is damaged or cannot be written. "
                "Delete it to start the search again"
            ) from error
        mine = bench.try_out(current, seeds, split)
        incumbent = Candidate(
            policy=current, figures=mine, within_limits=not goal.excess(mine, off)
        )
        return conclude(bench, goal, off, split, incumbent, tried, isinstance(cluster, ToFit))


def _split(workload: Workload) -> int:
    """The moment between the earlier and the later weeks."""
    submit = workload.jobs["submit"]
    split = int(submit[int(EARLIER_SHARE * len(submit))])
    earlier = int(np.searchsorted(submit, split))
    days = min(split - submit[0], submit[-1] - split) / DAY_S
    if min(earlier, len(submit) - earlier) < LEAST_JOBS or days < LEAST_DAYS:
        raise WalltimeError(
            f"too little history to tune on: {len(submit):,} jobs over {np.ptp(submit) / DAY_S:.1f}"
            f" days. Tuning and its check each need {LEAST_JOBS} jobs and {LEAST_DAYS} days"
        )
    return split


def _bench(
    home: Path,
    jobs: pd.DataFrame,
    workload: Workload,
    current: Policy,
    settings: Settings,
    progress: Progress,
) -> Bench:
    """The models from an earlier run on the same inputs, or new ones in place of any others."""
    if (home / "complete").exists():
        bench = Bench.load(home, workload.scheduler)
        then, now = bench.workload.jobs["submit"], workload.jobs["submit"]
        recent = abs(now[-1] - then[-1]) <= RESUMED_DAYS * DAY_S
        if recent and abs(len(now) - len(then)) <= RESUMED_SHARE * len(then):
            return bench
    for old in home.parent.glob("search-" + "[0-9a-f]" * 16):
        shutil.rmtree(old)
    refit_days = max(7, np.ptp(workload.jobs["submit"]) / DAY_S / MOST_MODELS)
    Bench.build(home, jobs, workload, current, settings, refit_days, progress)
    return Bench.load(home, workload.scheduler)


def _search(
    bench: Bench,
    current: Policy,
    goal: Goal,
    off: Figures,
    split: int,
    trials: int,
    workers: Workers,
    progress: Progress,
) -> list[Candidate]:
    def policy_of(values: Mapping[str, Any]) -> Policy:
        rounded = {k: float(f"{v:.3g}") if isinstance(v, float) else v for k, v in values.items()}
        return current.model_copy(update=rounded)

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    database = sqlalchemy.URL.create("sqlite", database=str(bench.folder / "trials.sqlite"))
    study = optuna.create_study(
        storage=database.render_as_string(), study_name=repr(goal), load_if_exists=True
    )
    # A seed that is used again would propose the first trials again.
    study.sampler = optuna.samplers.TPESampler(seed=len(study.trials))
    for interrupted in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(interrupted.number, state=TrialState.FAIL)
    if not study.trials:
        study.enqueue_trial(_nearest_in_space(current))
    done = len(study.get_trials(states=[TrialState.COMPLETE]))
    while done < trials:
        progress(done, trials)
        batch = [study.ask(SPACE) for _ in range(min(workers.count, trials - done))]
        policies = [policy_of(trial.params) for trial in batch]
        found = workers.try_out(bench, policies, range(1, goal.replays + 1), split)
        for trial, figures in zip(batch, found, strict=True):
            trial.set_user_attr("figures", asdict(figures))
            study.tell(trial, goal.loss(figures, off))
        done += len(batch)
    tried = []
    for finished in study.get_trials(states=[TrialState.COMPLETE]):
        figures = Figures(**finished.user_attrs["figures"])
        within = not goal.excess(figures, off)
        tried.append(
            Candidate(policy=policy_of(finished.params), figures=figures, within_limits=within)
        )
    return tried


def _nearest_in_space(policy: Policy) -> dict[str, Any]:
    values = {name: getattr(policy, name) for name in SPACE}
    for name, span in SPACE.items():
        if isinstance(span, FloatDistribution | IntDistribution):
            values[name] = min(max(values[name], span.low), span.high)
    return values
