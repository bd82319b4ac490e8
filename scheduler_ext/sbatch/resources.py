"""Adds a job's options up to the totals that accounting will record as its request (ReqTRES).

Slurm records the least that the job could be given, which it works out by the rules below. Where
its versions differ, these are the rules of 24.11.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from scheduler_ext.memory_form import MemoryForm
from scheduler_ext.sbatch import values
from scheduler_ext.sbatch.hosts import hosts_in_file, hosts_in_list

MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_LAYOUT_OPTIONS = ("sockets-per-node", "cores-per-socket", "threads-per-core")

Settings = Mapping[str, str | None]  # each option's valid value by its long name; None for a switch


@dataclass(frozen=True, slots=True)
class Resources:
    """A job's totals. A count that nothing has settled yet is 0."""

    nodes: float = 0
    most_nodes: float = 0
    tasks: float = 0
    cpus: float = 0
    gpus: float = 0


def total_resources(settings: Settings) -> Resources:
    """Return the totals, with at least one node and one CPU."""
    job = _with_gpus(_with_cpus(_nodes_and_tasks(settings), settings), settings)
    return replace(job, nodes=job.nodes or 1, cpus=job.cpus or 1)


def total_memory(settings: Settings, job: Resources) -> tuple[float, MemoryForm]:
    """Return the job's megabytes, and how it spells them. It is NaN where the site decides."""
    for option, units in zip(MEMORY_OPTIONS, (job.nodes, job.cpus, job.gpus), strict=True):
        asked_mb = _number(settings, option, values.memory_mb)
        if asked_mb and units:  # --mem=0 asks for all that the node has
            spreadable = max(job.tasks, _number(settings, "gpus", values.gpus), job.nodes)
            return asked_mb * units, MemoryForm(option, asked_mb, job.most_nodes or spreadable)
    return math.nan, MemoryForm()


def _number(
    settings: Settings, name: str, parse: Callable[[str], float] = values.whole_number
) -> float:
    text = settings.get(name)
    return 0 if text is None else parse(text)


def _nodes_and_tasks(settings: Settings) -> Resources:
    hosts = _hosts(settings)
    tasks = _number(settings, "ntasks")
    node_tasks = _number(settings, "ntasks-per-node")
    nodes: float = len(set(hosts))
    most_nodes: float = 0
    if text := settings.get("nodes"):
        nodes, most_nodes = values.node_range(text)
    if (settings.get("distribution") or "").lower().startswith("arbitrary"):
        tasks = tasks or len(hosts)

    if tasks:
        nodes = min(nodes, tasks)
        most_nodes = min(most_nodes, tasks)
        if node_tasks and not nodes:
            nodes = math.ceil(tasks / node_tasks)
    elif node_tasks:
        tasks = max(nodes, 1) * node_tasks
    elif most_nodes in (0, nodes) and (nodes or "extra-node-info" in settings):
        tasks = max(nodes, 1) * math.prod(_layout(settings))
    return Resources(nodes=nodes, most_nodes=most_nodes, tasks=tasks)


def _hosts(settings: Settings) -> list[str]:
    if path := settings.get("nodefile"):
        return hosts_in_file(path)
    return hosts_in_list(settings.get("nodelist") or "")


def _layout(settings: Settings) -> list[float]:
    """Return the sockets of a node, the cores of a socket and the threads of a core."""
    together = [*values.node_layout(settings.get("extra-node-info") or ""), 1, 1][:3]
    return [
        _number(settings, name) or count
        for name, count in zip(_LAYOUT_OPTIONS, together, strict=True)
    ]


def _task_cpus(settings: Settings) -> float:
    listed = _number(settings, "tres-per-task", values.tres_cpus)
    return _number(settings, "cpus-per-task") or listed


def _with_cpus(job: Resources, settings: Settings) -> Resources:
    if "overcommit" in settings:
        return replace(job, cpus=job.nodes)
    task_cpus = max(_task_cpus(settings), 1)
    if "ntasks" in settings or job.most_nodes in (0, job.nodes):
        return replace(job, cpus=max(job.tasks, 1) * task_cpus)
    return replace(job, cpus=_covering(task_cpus, job.tasks, settings))


def _covering(cpus: float, tasks: float, settings: Settings) -> float:
    """Slurm counts the CPUs anew for tasks that it infers, but only if they outnumber the CPUs."""
    return tasks * max(_task_cpus(settings), 1) if tasks > cpus else cpus


def _with_gpus(job: Resources, settings: Settings) -> Resources:
    """Count the GPUs. They may in turn settle the nodes, the tasks and the CPUs."""
    job_gpus = _number(settings, "gpus", values.gpus)
    node_gpus = (
        _number(settings, "gpus-per-node", values.gpus)
        or _number(settings, "gres", values.gres_gpus)
        or _number(settings, "gpus-per-socket", values.gpus) * _layout(settings)[0]
    )
    task_gpus = _number(settings, "gpus-per-task", values.gpus)
    task_gpus = task_gpus or _number(settings, "tres-per-task", values.gres_gpus)
    gpu_tasks = _number(settings, "ntasks-per-gpu")

    nodes = job.nodes
    if job_gpus and node_gpus:
        nodes = math.ceil(job_gpus / node_gpus)
    gpus = job_gpus or max(node_gpus * max(nodes, 1), task_gpus * max(job.tasks, 1))

    cpus = job.cpus
    if gpu_tasks:
        gpus = gpus or math.ceil(_number(settings, "ntasks") / gpu_tasks) or max(nodes, 1)
        cpus = max(cpus, gpus * gpu_tasks * max(_task_cpus(settings), 1))
    elif job_gpus and task_gpus:
        cpus = _covering(cpus, math.ceil(job_gpus / task_gpus), settings)
    if not _task_cpus(settings):
        cpus = max(cpus, gpus * _number(settings, "cpus-per-gpu"))
    return replace(job, nodes=nodes, cpus=cpus, gpus=gpus)
