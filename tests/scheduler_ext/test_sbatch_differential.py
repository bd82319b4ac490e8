"""Generated calls go to the real sbatch and to our reader, which must agree.

SBATCH_SEEDS=1000:6000 tries other calls, or more of them.
"""

import math
import os
from unittest.mock import patch

import pytest

from ingest import WalltimeError, spellings
from scheduler_ext.sbatch import read_sbatch
from tests.scheduler_ext.sbatch_calls import SCRIPT, random_call
from tests.slurm.cluster import running_cluster

SEEDS = range(*map(int, (os.environ.get("SBATCH_SEEDS") or "0:600").split(":")))
DEFAULT_LIMIT_S = 77 * 60
DEFAULT_CPU_MB = 100
NODE_MB = 4_000_000
FIELDS = (
    "JobID", "Name", "Account", "Partition", "WorkDir", "Comment", "TimeLimit", "tres-alloc",
    "ArrayTaskID",
)  # fmt: skip


@pytest.fixture(scope="module")
def gpu_cluster(slurm_session):
    """A cluster of its own, since accounting would keep these GPUs and jobs for later tests.

    Its large nodes are never powered up: all jobs are held.
    """
    port = int(os.environ.get("SANDBOX_PORT") or 16817) + 4
    node = (
        f"NodeAddr=127.0.0.1 Port={port + 4} State=CLOUD Sockets=2 CoresPerSocket=64"
        f" RealMemory={NODE_MB} Gres=gpu:a100:8,gpu:v100:8,scratch:100G"
    )
    partition = f"Nodes=g[1-8] DefaultTime={DEFAULT_LIMIT_S // 60}"
    with patch.dict(os.environ, SANDBOX_PORT=str(port)), running_cluster() as cluster:
        cluster.configure(
            "GresTypes=gpu,scratch",
            "AccountingStorageTRES=gres/gpu",
            *(f"NodeName=g{number} {node}" for number in range(1, 9)),
            f"PartitionName=big {partition} Default=YES",
            f"PartitionName=wide {partition}",
        )
        yield cluster


def submit(cluster, arguments, environment):
    """The held job's id, or None if Slurm refuses it."""
    command = "sbatch", "--hold", "--parsable", *arguments
    done = cluster.run(*command, user="sbxalice", env=environment, check=False)
    return None if done.returncode else done.stdout.strip().partition(";")[0]


def queued_requests(cluster):
    """What Slurm made of each job, by its id."""
    columns = ",".join(f"{field}:0|" for field in FIELDS)
    listing = cluster.run("squeue", "-h", f"--Format={columns}", env={"SLURM_BITSTR_LEN": "0"})
    requests = {}
    for line in listing.stdout.splitlines():
        row = dict(zip(FIELDS, line.split("|"), strict=False))
        tres = spellings.tres(row["tres-alloc"])
        tasks = "0" if row["ArrayTaskID"] == "N/A" else row["ArrayTaskID"]
        requests[row["JobID"]] = {
            "name": spellings.as_recorded(row["Name"]),
            "account": row["Account"],
            "partition": row["Partition"].partition(",")[0],
            "work_dir": row["WorkDir"],
            "comment": row["Comment"].replace("(null)", ""),
            "limit_s": spellings.limit_s(row["TimeLimit"]),
            "cpus": float(tres["cpu"]),
            "nodes": float(tres["node"]),
            "gpus": float(tres.get("gres/gpu", 0)),
            "mem_mb": spellings.memory_mb(tres["mem"]),
            "array_size": sum(map(len, spellings.array_tasks(tasks)[0])),
        }
    return requests


def with_defaults(request, queued):
    """Our request, with what the cluster fills in where we leave it missing."""
    fields = {name: getattr(request, name) for name in queued}
    fields["account"] = request.account or "lab"
    fields["partition"] = request.partition or "big"
    if math.isnan(request.limit_s):
        fields["limit_s"] = DEFAULT_LIMIT_S
    if math.isnan(request.gpus):
        fields["gpus"] = 0
    if math.isnan(request.mem_mb):
        has_whole_nodes = queued["mem_mb"] >= NODE_MB * 0.99  # as --mem=0 asks
        fields["mem_mb"] = queued["mem_mb"] if has_whole_nodes else request.cpus * DEFAULT_CPU_MB
    # squeue shows large amounts to two decimals of a gigabyte.
    fields["mem_mb"] = pytest.approx(fields["mem_mb"], abs=6 if fields["mem_mb"] > 1024 else 0)
    return fields


def test_generated_calls_are_read_as_the_real_sbatch_reads_them(gpu_cluster, monkeypatch):
    monkeypatch.chdir(gpu_cluster.work)
    version = gpu_cluster.version
    accepted, disagreements = [], []
    for seed in SEEDS:
        call = random_call(seed, version)
        (gpu_cluster.work / SCRIPT).write_text(call.script)
        job_id = submit(gpu_cluster, call.arguments, call.environment)
        try:
            ours = read_sbatch(call.arguments, "sbxalice", call.environment)
        except WalltimeError as error:
            if job_id:
                disagreements.append((seed, call, f"only we refuse it: {error}"))
            continue
        if job_id:
            accepted.append((seed, call, ours.request, job_id))
        elif call.is_malformed:
            disagreements.append((seed, call, "only sbatch refuses it"))

    queued = queued_requests(gpu_cluster)
    for seed, call, request, job_id in accepted:
        theirs = queued[job_id]
        ours = with_defaults(request, theirs)
        if differing := {key: (ours[key], theirs[key]) for key in ours if ours[key] != theirs[key]}:
            disagreements.append((seed, call, f"ours and Slurm's: {differing}"))
    for seed, call, why in disagreements:
        print(f"seed {seed}: {why}\n    {call}".replace("echo hi\\n", ""))
    print(f"{len(accepted)} of {len(SEEDS)} calls were accepted")
    assert not disagreements
    assert len(accepted) > len(SEEDS) / 2
