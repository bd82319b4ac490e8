"""A job as the hook sees it, resolved to the request that accounting will later show."""

import math
import re
import time
from dataclasses import dataclass

from ingest import Request, WalltimeError, Wishes
from ingest.spellings import as_recorded, gpu_count
from ingest.workflow_steps import UUID, step_of
from scheduler_ext.hook.login import JSON_WISH
from scheduler_ext.hook.protocol import Question
from scheduler_ext.memory_form import MemoryForm
from scheduler_ext.sbatch import array_size
from scheduler_ext.slurm.comments import as_accounted
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.slurm.site import Partition, Site

_NO_VAL, _INFINITE = 4_294_967_294, 4_294_967_295
_NO_VAL16 = 65_534

# These read sbatch's output, and text that they do not expect has broken them.
_ENGINE_NAMES = re.compile(
    r"nf-|snakejob|cromwell_|parsl\.|dask-worker|submitit|toil_job|aiida-|spawner-|sys/dashboard"
    f"|{UUID}"
)
_ENGINE_SIGNS = (
    "nextflow task", "-m snakemake", "# properties = {", "distributed.cli", "submitit.core",
    "easybuild", "--job-backend", "galaxy_slots", "_toil_worker", "batchtools::", "rlaunch ",
)  # fmt: skip

# Such a script would stop, or be signalled, at a limit that is about to be raised.
_WATCHES_ITS_LIMIT = re.compile(
    r"^#SBATCH.*--signal|^\s*trap\b.*USR[12]|SLURM_JOB_END_TIME", re.MULTILINE
)


@dataclass(frozen=True, slots=True)
class Submission:
    request: Request
    wishes: Wishes
    partitions: str  # all that it lists
    qos: str
    reservation: str
    has_own_limit: bool  # it gave --time
    may_have_no_limit: bool  # it did not, and one of its partitions has no DefaultTime
    default_limit_varies: bool  # it did not, and its limit depends on where it starts
    has_time_min: bool
    watches_its_limit: bool
    can_wait: bool  # it is neither a line of scrontab nor --immediate
    is_deferred: bool  # it is held, dependent, or has a --begin time
    shortest_s: float  # its own --time-min, below which Slurm rejects a limit
    longest_s: float  # the most that its partitions, QOS and association allow
    is_plain: bool  # neither part of a heterogeneous job, nor a line of scrontab
    reads_advice: bool
    wants_silence: bool  # an engine submits it, with a wish from WALLTIME_WISH
    wants_json: bool  # `walltime suggest` is asking
    gpus: float  # whether or not accounting records them
    memory: MemoryForm

    def as_queued(self) -> QueuedJob:
        """As the queue will show it, for the guards."""
        request = self.request
        tres = {"cpu": request.cpus, "node": request.nodes, "mem": request.mem_mb}
        return QueuedJob(
            job_id=f"0_[1-{request.array_size:.0f}]" if request.array_size > 1 else "0",
            family=0,
            user=request.user,
            account=request.account,
            partition=self.partitions,
            qos=self.qos,
            reservation=self.reservation,
            limit_s=request.limit_s,
            tres={name: n for name, n in tres.items() if n >= 0} | {"gres/gpu": self.gpus},
            lists_all_tres=False,
        )


def resolve(question: Question, site: Site, limits: Limits) -> Submission:
    def text(field: str, fallback: str = "") -> str:
        return as_recorded(question.get(field) or question.get(fallback, ""))

    def gpus_in(field: str) -> float:
        return gpu_count(question[field]) if field in question else 0

    user, account = text("user_name"), text("account", "default_account").lower()
    names = text("partition") or site.default_partition
    if not user or not site.partitions.keys() >= set(names.split(",")):
        raise WalltimeError("the job's user or partition is not known")
    partitions = [site.partitions[name] for name in names.split(",")]
    qos = text("qos", "default_qos").lower() or "normal"
    max_wall_s = limits.max_wall_s(user, account, [qos, *(one.qos for one in partitions)])
    defaults_s = [_first_known(one.default_s, min(one.max_s, max_wall_s)) for one in partitions]

    first = partitions[0]
    own_limit_s = number_in(question, "time_limit") * 60
    has_own_limit = not math.isnan(own_limit_s)
    is_cron = text("cron_job") == "true"
    nodes = number_in(question, "min_nodes", 1) or 1
    gpus = gpus_in("tres_per_job") or max(
        gpus_in("tres_per_node") * nodes,
        gpus_in("tres_per_task") * number_in(question, "num_tasks", 1),
    )
    cpus, mem_mb = _cpus_and_memory(question, first, nodes, gpus, site.version)
    comment = text("comment")
    request = Request(
        user=user,
        account=account,
        partition=first.name,
        name=text("name"),
        work_dir=text("work_dir"),
        # A size hint or GPUs that accounting drops would set the job apart from its own history.
        comment=as_accounted(comment, site),
        limit_s=_first_known(own_limit_s, defaults_s[0]),
        cpus=cpus,
        nodes=nodes,
        gpus=gpus if gpus and site.stores_gpus else math.nan,
        mem_mb=mem_mb,
        array_size=array_size(text("array_inx")),
        qos=text("qos", "default_qos").lower().partition(",")[0],
    )
    from_engine = _from_workflow_engine(request, question.get("script", ""))
    return Submission(
        request=request,
        wishes=Wishes.from_comment(comment),
        partitions=names,
        qos=qos,
        reservation=text("reservation"),
        has_own_limit=has_own_limit,
        may_have_no_limit=not has_own_limit and any(math.isnan(p.default_s) for p in partitions),
        default_limit_varies=not has_own_limit and len(set(defaults_s)) > 1,
        has_time_min=number_in(question, "time_min", 0) > 0,
        watches_its_limit="signal" in question
        or bool(_WATCHES_ITS_LIMIT.search(question.get("script", ""))),
        can_wait=not is_cron and not number_in(question, "immediate", 0),
        is_deferred=bool(text("dependency"))
        or number_in(question, "priority") == 0
        or number_in(question, "begin_time") > time.time(),
        shortest_s=max(number_in(question, "time_min", 0), 1) * 60,
        longest_s=min(max_wall_s, *(one.max_s for one in partitions)),
        is_plain=math.isnan(number_in(question, "het_job_offset")) and not is_cron,
        # The hook cannot read the environment of srun or salloc, where an opt-out may be.
        reads_advice="script" in question
        and text("advice").lower() not in ("off", "no", "0", "false")
        and not from_engine,
        wants_silence=from_engine and "wish" in question,
        wants_json=comment.endswith(JSON_WISH),
        gpus=gpus,
        memory=_memory_form(question, gpus, gpus_in("tres_per_job")),
    )


def number_in(question: Question, field: str, unset: float = math.nan) -> float:
    """One of Slurm's 32-bit numbers, where INFINITE becomes inf."""
    value = float(question.get(field, _NO_VAL))
    return unset if value == _NO_VAL else math.inf if value == _INFINITE else value


def _first_known(*values: float) -> float:
    return next((value for value in values if not math.isnan(value)), math.nan)


def _cpus_and_memory(
    question: Question, partition: Partition, nodes: float, gpus: float, version: tuple[int, ...]
) -> tuple[float, float]:
    """The job's totals, after Slurm's defaults and the CPUs that it adds to cover the memory.

    What accounting records was seen to differ between 22.05, 24.11 and 26.05.
    """
    cpus, most_per_cpu = number_in(question, "min_cpus", 1), partition.max_mem_per_cpu
    per_cpu, per_node = (
        number_in(question, "min_mem_per_cpu"),
        number_in(question, "min_mem_per_node"),
    )
    if gpus and (tasks_per_gpu := number_in(question, "ntasks_per_tres", 0)) < _NO_VAL16:
        task_cpus = number_in(question, "cpus_per_task", 1)
        cpus = max(cpus, gpus * tasks_per_gpu * (task_cpus if task_cpus < _NO_VAL16 else 1))
    if gpus and (per_gpu := _mem_per_gpu(question)):
        return cpus, gpus * per_gpu
    if math.isnan(per_cpu) and math.isnan(per_node):
        if gpus and partition.default_mem_per_gpu > 0 and version >= (25,):
            return cpus, gpus * partition.default_mem_per_gpu
        per_cpu, per_node = partition.default_mem_per_cpu, partition.default_mem_per_node
    if per_cpu > 0:
        factor = math.ceil(per_cpu / most_per_cpu) if per_cpu > most_per_cpu else 1
        return cpus * factor, cpus * per_cpu
    per_node = per_node if per_node > 0 else partition.node_mem
    if per_node > most_per_cpu and version >= (23,):
        cpus = max(cpus, math.ceil(per_node / most_per_cpu))
    return cpus, nodes * per_node


def _mem_per_gpu(question: Question) -> float:
    found = re.search(r"gpu[:=](\d+)", question.get("mem_per_tres", ""))
    return float(found[1]) if found else 0


def _memory_form(question: Question, gpus: float, gpus_of_job: float) -> MemoryForm:
    spreadable = max(number_in(question, "num_tasks", 1), gpus_of_job)
    most_nodes = number_in(question, "max_nodes", 0) or spreadable
    if gpus and (per_gpu := _mem_per_gpu(question)):
        return MemoryForm("mem-per-gpu", per_gpu, most_nodes)
    if (per_cpu := number_in(question, "min_mem_per_cpu")) > 0:
        return MemoryForm("mem-per-cpu", per_cpu, most_nodes)
    return MemoryForm("mem", number_in(question, "min_mem_per_node") or math.nan)


def _from_workflow_engine(request: Request, script: str) -> bool:
    if step_of(request.name, request.comment) or _ENGINE_NAMES.match(request.name):
        return True
    script = script.lower()
    return any(sign in script for sign in _ENGINE_SIGNS)
