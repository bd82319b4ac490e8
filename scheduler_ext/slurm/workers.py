"""Runs the trials of `walltime tune --on-slurm` as Slurm jobs, through submitit."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import submitit

from ingest import WalltimeError
from policies import Figures, Policy, Workers
from policies.replay.cluster import Scheduler
from policies.tuning.trials import Bench


@dataclass(frozen=True, slots=True)
class SlurmWorkers(Workers):
    """Each round of trials is one job array."""

    sbatch_options: Mapping[str, str] = field(default_factory=dict)

    def try_out(
        self, bench: Bench, policies: Sequence[Policy], seeds: Sequence[int], until: int
    ) -> Iterator[Figures]:
        logs = bench.folder / "slurm"
        jobs = []
        try:
            executor = submitit.SlurmExecutor(logs)
            executor.update_parameters(
                job_name="walltime-tune",
                time=30,
                mem="4G",
                wckey=None,
                additional_parameters=dict(self.sbatch_options),
            )
            with executor.batch():
                arguments = (bench.folder, bench.workload.scheduler, seeds, until)
                jobs = [executor.submit(_trial_job, one.to_toml(), *arguments) for one in policies]
            for job in jobs:
                yield job.result()
            jobs = []
        except RuntimeError as error:
            raise WalltimeError(
                f"a trial failed on Slurm: {' '.join(str(error).split()):.300}. Its logs are in "
                f"{logs}; compute nodes must see that folder and this installation"
            ) from error
        finally:
            for job in jobs:
                if hasattr(job, "job_id"):  # it was submitted
                    job.cancel(check=False)


def _trial_job(
    policy: str, folder: Path, scheduler: Scheduler, seeds: Sequence[int], until: int
) -> Figures:
    return Bench.load(folder, scheduler).try_out(
        Policy.model_validate(tomllib.loads(policy)), seeds, until
    )
