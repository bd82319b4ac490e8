"""The options that sbatch makes of `#PBS` lines."""

import re
from collections.abc import Iterator, Sequence

from scheduler_ext.sbatch.getopt import Option, Syntax
from scheduler_ext.sbatch.values import check_value, whole_number

_LETTERS = {
    "a": "start_time", "A": "account", "c": "checkpoint", "C": "working_dir", "d": "chdir",
    "e": "error", "h": "hold", "I": "interactive", "j": "join", "J": "job_array", "k": "keep",
    "l": "resource_list", "m": "mail_options", "M": "mail_user_list", "N": "job_name", "o": "out",
    "p": "priority", "q": "destination", "r": "rerunable", "S": "script_path", "t": "array",
    "u": "running_user", "v": "variable_list", "V": "all_env", "w": "chdir", "W": "attributes",
    "z": "no_std",
}  # fmt: skip
_SWITCHES = frozenset(("all_env", "hold", "interactive", "no_std"))
_PBS = Syntax(frozenset(_LETTERS.values()) - _SWITCHES, _SWITCHES, _LETTERS)

# Only the options that bear on advice are translated.
_RENAMED = {
    "account": "account",
    "array": "array",
    "chdir": "chdir",
    "destination": "partition",
    "job_array": "array",
    "job_name": "job-name",
}
_RENAMED_RESOURCES = {
    "cput": "time",
    "mpiprocs": "ntasks-per-node",
    "ncpus": "mincpus",
    "pcput": "time",
    "select": "nodes",
    "walltime": "time",
}
# sbatch searches the list for these names, wherever they stand. It ignores several of them, but
# they must be matched, or `pmem=` would be found as `mem=`. After `proc=` it skips one more item.
_RESOURCE = re.compile(
    r"""
      (?i: mpiprocs | ncpus | select ) = [^:]*
    | (?i: accelerator = (?:true)? | naccelerators = [^,]* )
    | proc = [^,]* ,? [^,]*
    | (?: arch | cput | file | host | mem | nice | nodes | opsys | other | pcput | pmem | pvmem
        | software | vmem | walltime ) = [^,]*
    """,
    re.VERBOSE | re.ASCII,
)
_NODE_PART = re.compile(r"[A-Za-z0-9][^+:]*")


def pbs_options(words: Sequence[str]) -> Iterator[Option]:
    """Translate the words of a script's `#PBS` lines."""
    for option in _PBS.parse(words):
        if option.name == "resource_list":
            yield from _resources(option.value or "")
        elif option.name in _RENAMED:
            yield Option(_RENAMED[option.name], option.value)


def _resources(text: str) -> Iterator[Option]:
    """Translate a list such as `walltime=2:00:00,mem=4gb` or `select=2:ncpus=8:mpiprocs=4`."""
    listed = {}
    for resource in _RESOURCE.findall(text):
        name, _, value = resource.partition("=")
        name = name.lower()
        listed[name] = value
        if name in _RENAMED_RESOURCES:
            option = Option(_RENAMED_RESOURCES[name], value)
            check_value(option)  # two of these are divided below
            yield option
        elif name == "mem":
            yield Option("mem", re.sub("[bB]$", "", value))
        elif name == "nodes":
            yield from _nodes(value)
    if listed.keys() >= {"select", "ncpus", "mpiprocs"}:
        node_cpus = whole_number(listed["ncpus"])
        node_tasks = whole_number(listed["mpiprocs"])
        if node_cpus > node_tasks:
            yield Option("cpus-per-task", str(node_cpus // node_tasks))
    if "naccelerators" in listed or listed.get("accelerator"):
        yield Option("gres", f"gpu:{listed.get('naccelerators', '1').strip(' +')}")


def _nodes(text: str) -> Iterator[Option]:
    """Translate `2:ppn=8:gpus=1` or `n1+n2`. sbatch takes any other word for a node's name."""
    nodes = 0
    node_tasks = 0
    hosts = []
    for part in _NODE_PART.findall(text):
        if part.startswith("gpus="):
            yield Option("gpus-per-node", part.removeprefix("gpus="))
        elif part.startswith("ppn="):
            node_tasks += _leading_number(part.removeprefix("ppn="))
        elif part[0].isdigit():
            nodes += _leading_number(part)
        else:
            hosts.append(part)
    if nodes:
        yield Option("nodes", str(nodes))
    if node_tasks:
        yield Option("ntasks", str(node_tasks * max(nodes, 1)))
    if hosts:
        yield Option("nodelist", ",".join(hosts))


def _leading_number(text: str) -> int:
    digits = re.match("[0-9]{1,15}", text)
    return int(digits[0]) if digits else 0
