"""The options and environment variables of sbatch, from Slurm 22.05 to 26.11."""

from collections.abc import Mapping

from scheduler_ext.sbatch.getopt import Option, Syntax

_LETTERS = {
    "a": "array", "A": "account", "b": "begin", "B": "extra-node-info", "c": "cpus-per-task",
    "C": "constraint", "d": "dependency", "D": "chdir", "e": "error", "F": "nodefile", "G": "gpus",
    "h": "help", "H": "hold", "i": "input", "J": "job-name", "k": "no-kill", "L": "licenses",
    "m": "distribution", "M": "clusters", "n": "ntasks", "N": "nodes", "o": "output",
    "O": "overcommit", "p": "partition", "q": "qos", "Q": "quiet", "s": "oversubscribe",
    "S": "core-spec", "t": "time", "v": "verbose", "V": "version", "w": "nodelist", "W": "wait",
    "x": "exclude",
}  # fmt: skip
_SWITCHES = frozenset((
    "consolidate-segments", "contiguous", "exclusive", "external", "get-user-env", "help", "hold",
    "ignore-pbs", "nice", "no-kill", "no-requeue", "oom-kill-step", "overcommit", "oversubscribe",
    "parsable", "propagate", "quiet", "reboot", "requeue", "resv-ports", "spread-job",
    "spread-segments", "stepmgr", "test-only", "usage", "use-min-nodes", "verbose", "version",
    "wait",
))  # fmt: skip
_WITH_VALUE = frozenset((
    *(name for name in _LETTERS.values() if name not in _SWITCHES),
    "acctg-freq", "batch", "bb", "bbf", "cluster", "cluster-constraint", "comment", "container",
    "container-id", "container-type", "context", "cores-per-socket", "cpu-freq", "cpus-per-gpu",
    "deadline", "delay-boot", "export", "export-file", "extra", "gid", "gpu-bind", "gpu-freq",
    "gpus-per-node", "gpus-per-socket", "gpus-per-task", "gres", "gres-flags", "hint",
    "kill-on-invalid-dep", "kv", "layout", "mail-type", "mail-user", "max-pids", "mcs-label", "mem",
    "mem-bind", "mem-per-cpu", "mem-per-gpu", "mem-update", "mincpus", "network", "ntasks-per-core",
    "ntasks-per-gpu", "ntasks-per-node", "ntasks-per-socket", "ntasks-per-tres", "open-mode",
    "power", "prefer", "priority", "profile", "relay-io", "reservation", "resources", "runtime",
    "segment", "signal", "sockets-per-node", "switches", "tasks-per-node", "thread-spec",
    "threads-per-core", "time-min", "tmp", "tres-bind", "tres-per-task", "uid", "user",
    "wait-all-nodes", "wckey", "wrap",
))  # fmt: skip
SBATCH = Syntax(_WITH_VALUE, _SWITCHES, _LETTERS, letters_with_optional_value="k")

SYNONYMS = {
    "cluster": "clusters",
    "ntasks-per-tres": "ntasks-per-gpu",
    "tasks-per-node": "ntasks-per-node",
}
# These say what sbatch is to print, and nothing about the job.
PRINTING = frozenset(("help", "quiet", "usage", "verbose", "version"))

# The variables that bear on advice, in the order that sbatch reads them: the later one wins.
_VARIABLES = {
    "SBATCH_ACCOUNT": "account",
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_CLUSTERS": "clusters",
    "SLURM_CLUSTERS": "clusters",
    "SBATCH_CPUS_PER_GPU": "cpus-per-gpu",
    "SBATCH_DISTRIBUTION": "distribution",
    "SBATCH_GPUS": "gpus",
    "SBATCH_GPUS_PER_NODE": "gpus-per-node",
    "SBATCH_GPUS_PER_SOCKET": "gpus-per-socket",
    "SBATCH_GPUS_PER_TASK": "gpus-per-task",
    "SBATCH_GRES": "gres",
    "SBATCH_JOB_NAME": "job-name",
    "SBATCH_MEM_PER_CPU": "mem-per-cpu",
    "SBATCH_MEM_PER_GPU": "mem-per-gpu",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_PARTITION": "partition",
    "SBATCH_QOS": "qos",
    "SBATCH_RESERVATION": "reservation",
    "SBATCH_THREADS_PER_CORE": "threads-per-core",
    "SBATCH_TIMELIMIT": "time",
    "SBATCH_TRES_PER_TASK": "tres-per-task",
}
# An empty variable clears these. For a number or a partition, it is plain that none is meant.
_MAY_BE_EMPTY = frozenset(("account", "array", "gres", "job-name"))
_SWITCH_VARIABLES = {"SBATCH_IGNORE_PBS": "ignore-pbs", "SBATCH_OVERCOMMIT": "overcommit"}


def options_in(environment: Mapping[str, str]) -> dict[str, Option]:
    """Return the option that each of sbatch's variables sets, by the variable's name."""
    options = {
        variable: Option(name, environment[variable])
        for variable, name in _VARIABLES.items()
        if variable in environment and (environment[variable] or name in _MAY_BE_EMPTY)
    }
    for variable, name in _SWITCH_VARIABLES.items():
        if variable in environment and _means_yes(environment[variable]):
            options[variable] = Option(name, None)
    return options


def _means_yes(text: str) -> bool:
    """To sbatch, a variable that is set but empty means yes."""
    return text.lower() in ("", "yes") or bool(text.isdecimal() and text.strip("0"))
