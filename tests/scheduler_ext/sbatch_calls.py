"""Random calls of sbatch: a script, a command line and variables, in every spelling it has.

They are meant for the cluster of `test_sbatch_differential.py`. Most are valid, and some are not.
"""

import random
from dataclasses import dataclass

SCRIPT = "job.sh"

SPELLINGS = {
    "account": ("-A", "--account", "--acco"),
    "array": ("-a", "--array", "--ar"),
    "chdir": ("-D", "--chdir", "--chd"),
    "clusters": ("-M", "--clusters", "--cluster"),
    "comment": ("--comment", "--comm"),
    "cpus-per-task": ("-c", "--cpus-per-task", "--cpus-per-t"),
    "extra-node-info": ("-B", "--extra-node-info", "--extra-n"),
    "gpus": ("-G", "--gpus"),
    "job-name": ("-J", "--job-name", "--job", "--j"),
    "mem-per-cpu": ("--mem-per-cpu", "--mem-per-c"),
    "nodelist": ("-w", "--nodelist", "--nodel"),
    "nodes": ("-N", "--nodes"),
    "ntasks": ("-n", "--ntasks"),
    "ntasks-per-node": ("--ntasks-per-node", "--tasks-per-node", "--ntasks-per-n", "--tasks"),
    "partition": ("-p", "--partition", "--part"),
    "time": ("-t", "--time"),
}
VARIABLES = {
    "account": "SBATCH_ACCOUNT",
    "array": "SBATCH_ARRAY_INX",
    "clusters": "SBATCH_CLUSTERS",
    "gpus": "SBATCH_GPUS",
    "gres": "SBATCH_GRES",
    "job-name": "SBATCH_JOB_NAME",
    "mem": "SBATCH_MEM_PER_NODE",
    "mem-per-cpu": "SBATCH_MEM_PER_CPU",
    "partition": "SBATCH_PARTITION",
    "time": "SBATCH_TIMELIMIT",
}
MEMORY = ("300", "2G", "2g", "1gb", "3GB", "500M", "1500K", "1025kb", "+64", " 64", "007", "0")
VALUES = {
    "account": ("lab", "LAB"),
    "array": (
        "1-10", "0-15:4", "[1-10]%2", "[1,3,5]", "1-5,3-8", "7", "1,,2,", "1-5%2,7", "1, 2", "%2",
        "[2-20:3]", "0-9%", "",
    ),
    "chdir": ("/tmp", "/tmp/", "runs", "./runs/../a b", "."),
    "clusters": ("sandbox", "sandbox,sandbox"),
    "comment": ("run 7", "walltime=size:3", "it's #1", "a\\b", "-x", "é"),
    "job-name": ("align", "a b", 'say "hi"', "it's", "a#b", "a\\b", "--time=9", "$HOME", "é"),
    "mem": MEMORY,
    "mem-per-cpu": MEMORY,
    "partition": ("big", "wide", "big,wide"),
    "time": (
        "90", "007", "30:01", "1:30", "2:03:00", "100:100:100", "2-12", "2-", "1-0:30", "0-0:0:1",
        "1-00:00:01", "0", "0:0", "-1", "UNLIMITED", "infinite",
    ),
}  # fmt: skip
# Options that settle the nodes, CPUs and GPUs together. A call has one of these groups.
SHAPES = (
    {"ntasks": ("1", "4", "+6", " 3"), "cpus-per-task": ("1", "2", "03"), "nodes": ("1", "2", "5")},
    {"nodes": ("2", "2-4", "1-3", "-3", "2-0", "2 "), "cpus-per-task": ("3",)},
    {"nodes": ("1", "3", "2-4"), "ntasks-per-node": ("1", "4"), "cpus-per-task": ("2",)},
    {"nodes": ("2", "1-4"), "ntasks": ("6", "8"), "overcommit": (None,), "mincpus": ("4",)},
    {"nodelist": ("g1", "g[1-3]", "g[1,3],g1", "g1 g2"), "ntasks": ("6",), "cpus-per-task": ("2",)},
    {"nodes": ("2",), "extra-node-info": ("2", "2:3", "*:4", "1:2-4:1"), "cpus-per-task": ("2",)},
    {"nodes": ("2",), "sockets-per-node": ("2",), "cores-per-socket": ("3",)},
    {
        "gres": ("gpu", "gpu:2", "gpu:a100:2,gpu:v100", "scratch:1G,gpu:3", "gpu:0", "none"),
        "nodes": ("1", "2"),
        "ntasks": ("4",),
    },
    {"gpus": ("4", "a100:2", "a100:2,v100:2"), "nodes": ("2",), "ntasks-per-gpu": ("2",)},
    {"gpus": ("4", "8"), "gpus-per-node": ("2", "4"), "mem-per-gpu": ("1G",)},
    {"gpus": ("4",), "gpus-per-task": ("1", "2"), "cpus-per-task": ("3",)},
    {"ntasks": ("4",), "gpus-per-task": ("2", "v100:1"), "nodes": ("2",)},
    {"ntasks": ("8",), "ntasks-per-gpu": ("2",), "cpus-per-task": ("2",)},
    {"gpus-per-socket": ("2",), "sockets-per-node": ("2",), "nodes": ("2",)},
)  # fmt: skip
# Slurm 22.05 refuses these, or records them otherwise.
NEWER_SHAPES = (
    {"nodes": ("2,4", "4,2", "2-6:2"), "ntasks": ("8",)},
    {"ntasks": ("7", "8"), "ntasks-per-node": ("2", "4"), "nodes": ("1-4", "2-4", "3-6")},
    {"gpus": ("4",), "cpus-per-gpu": ("3",), "nodes": ("2",)},
    {"ntasks": ("2",), "tres-per-task": ("cpu=3", "cpu=3,gres/gpu=2", "gres/gpu:a100:2")},
    {"nodelist": ("g1,g2,g1",), "distribution": ("arbitrary",)},
)
# These bear on nothing that we read, but a reader can lose its place at them.
BYSTANDERS = (
    "--exclusive=user", "--nice", "--nice=5", "-k", "-koff", "--no-kill", "-Hs", "-Hk", "--requeue",
    "--no-req", "--propagate", "--propagate=CORE", "--mail-type END", "--mail-user -t", "-o -t",
    "--open-mode append", "-e/dev/null", "--export ALL", "--signal B:USR1@60", "--begin now+60",
    "--wait-all-nodes 1", "--use-min", "--hold",
)  # fmt: skip
MALFORMED = (
    "--time=1.5", "--time=2h", "--time=5:", "--time=1-2-3", "--time=1:2:3:4", "--time=",
    "--mem=1.5G", "--mem=1GiB", "--mem=-1", "--mem=G", "--ntasks=0", "--ntasks=1k", "--ntasks=2.0",
    "--cpus-per-task=0", "--nodes=4-2", "--nodes=2-", "--nodes=x", "--array=9-1", "--array=1-",
    "--array=1-9:0", "--array=a",
)  # fmt: skip
PBS_LINES = (
    "-l walltime=02:00:00", "-lwalltime=90,mem=2gb", "-l mem=500mb,vmem=9gb,pmem=1gb", "-N demo",
    "-N 'a b' -q wide", "-A lab -V -j oe", "-t 1-5", "-J 1-9:2", "-l cput=1:00:00", "-m abe -r n",
    "--job_name=long", "--resource walltime=5", "-l arch=x,file=0,walltime=7 # -N no",
)  # fmt: skip
PBS_SHAPES = (
    "-l nodes=1:ppn=4", "-l nodes=2:ppn=3:gpus=1,walltime=10", "-l nodes=g1+g2", "-l nodes=1+2",
    "-l select=2:ncpus=8:mpiprocs=2:mem=1gb", "-l select=2:ncpus=4", "-l ncpus=4",
    "-l select=1:ncpus=4:ngpus=1", "-l naccelerators=2,nodes=2", "-l accelerator=True",
    "-l ncpus=4,mem=1gb",
)  # fmt: skip
BSUB_LINES = ("-W 1:30", "-W 45 -J lsf", "-q wide", "-M 2000", "-M 1G", "-cwd /tmp", "-o out")
BSUB_SHAPES = ("-n 4", "-n 2,6", "-m 'g1 g2'")
LINE_ENDS = ("", "", "", " ", " # -t 1", "#-t1", " \\", "\t", " '' -t1", " # it's")
FILLERS = ("", "   ", "# words", "##SBATCH -t1", " #SBATCH -t1", "#sbatch -t1", "# SBATCH -t1")
SCRIPT_ARGUMENTS = ("-t 8 -c config.yaml", "--help", "-- -J x", "data.txt --mem=1.5", "-h -Q")


@dataclass(frozen=True)
class Call:
    arguments: list[str]
    environment: dict[str, str]
    script: str
    is_malformed: bool  # one value is, on purpose


def random_call(seed: int, version: tuple[int, ...]) -> Call:
    chance = random.Random(seed)
    is_newer = version >= (24, 11)
    arguments, environment, lines = [], {}, []

    foreign_lines, has_shape = _foreign_lines(chance)
    shape = {} if has_shape else chance.choice(SHAPES + NEWER_SHAPES if is_newer else SHAPES)
    options = [(name, chance.choice(shape[name])) for name in shape if chance.random() < 0.75]
    # With --clusters, sbatch leaves the GPUs to slurmctld, and each version then infers other CPUs.
    infers_from_gpus = "gpus" in shape or "ntasks-per-gpu" in shape
    names = [name for name in VALUES if not (name == "clusters" and infers_from_gpus)]
    for name in chance.choices(names, k=chance.randint(1, 6)):
        options.append((name, chance.choice(VALUES[name])))
    chance.shuffle(options)
    for name, value in options:
        place = chance.random()
        if place < 0.2 and name in VARIABLES:
            environment[VARIABLES[name]] = value
        elif place < 0.45:
            arguments += _spelled(chance, name, value)
        else:
            words = (_quoted(chance, word, is_newer) for word in _spelled(chance, name, value))
            lines.append(" ".join(words))
    is_malformed = chance.random() < 0.06
    extras = chance.sample(BYSTANDERS, 2)
    if is_malformed:
        extras.append(chance.choice(MALFORMED))
    for extra in extras:
        # Slurm checks only the last --array, so a malformed one must not be overridden.
        if chance.random() < 0.5 or extra.startswith("--array"):
            arguments += extra.split()
        else:
            lines.append(extra)

    if foreign_lines and chance.random() < 0.3:
        way = chance.randrange(3)
        if way == 0:
            arguments.append("--ignore-pbs")
        elif way == 1:
            lines.append("--ignore")
        else:
            environment["SBATCH_IGNORE_PBS"] = chance.choice(("1", "yes", "", "0", "true"))

    head = [_directive(chance, line) for line in lines]
    if chance.random() < 0.05:
        head += ["#SBATCH hetjob", "#SBATCH -t 3 -n 2 -J second"]
    elif chance.random() < 0.05 and not is_malformed:
        arguments += [":", *chance.choice(("-n2", "-t3 -Jsecond", "-D/ --mem=70")).split()]
    arguments += chance.choice(([SCRIPT], [SCRIPT], ["--", SCRIPT], [f"./{SCRIPT}"]))
    if chance.random() < 0.3:
        arguments += chance.choice(SCRIPT_ARGUMENTS).split()
    return Call(arguments, environment, _script(chance, head, foreign_lines), is_malformed)


def _foreign_lines(chance):
    """Lines for PBS, LSF, both or neither; and whether they settle the nodes and CPUs."""
    lines, has_shape = [], False
    kinds = (("#PBS", PBS_LINES, PBS_SHAPES, 0.25), ("#BSUB", BSUB_LINES, BSUB_SHAPES, 0.08))
    for mark, plain, shapes, share in kinds:
        if chance.random() < share:
            chosen = chance.sample(plain, 2)
            if chance.random() < 0.6:
                chosen.append(chance.choice(shapes))
                has_shape = True
            lines += [f"{mark} {line}" for line in chosen]
    return lines, has_shape


def _spelled(chance, name, value):
    spelling = chance.choice(SPELLINGS.get(name, (f"--{name}",)))
    if value is None:
        return [spelling]
    is_long = spelling.startswith("--")
    if not is_long and chance.random() < 0.2:
        spelling = f"-H{spelling[1]}"
    if not value or chance.random() < 0.5:
        return [f"{spelling}={value}"] if is_long else [f"{spelling}{value}"] if value else []
    return [spelling, value]


def _quoted(chance, word, escapes_spaces):
    """The word in up to three parts, each bare or in either kind of quotes."""
    cuts = sorted(chance.choices(range(len(word) + 1), k=chance.choice((0, 0, 1, 2))))
    parts = []
    for start, end in zip([0, *cuts], [*cuts, len(word)], strict=True):
        part = word[start:end]
        quote = chance.choice(("", "", "'", '"'))
        if " " in part and not escapes_spaces:
            quote = quote or '"'
        special = f"\\{quote}" if quote else "\\'\"# "
        escaped = "".join(f"\\{letter}" if letter in special else letter for letter in part)
        parts.append(f"{quote}{escaped}{quote}")
    return "".join(parts)


def _directive(chance, line):
    mark = chance.choice(("#SBATCH ", "#SBATCH ", "#SBATCH\t", "#SBATCH   ", "#SBATCH", "#SLURM "))
    return f"{mark}{line}{chance.choice(LINE_ENDS)}"


def _script(chance, head, foreign_lines):
    # sbatch looks past 100 other lines for foreign directives, and no further.
    commands = ["echo hi"] * chance.choice((1, 1, 1, 99, 100, 101))
    lines = ["#!/bin/sh"]
    for line in head:
        lines += [line, *chance.sample(FILLERS, chance.choice((0, 0, 1)))]
    early = chance.randint(0, len(foreign_lines))
    lines[1:1] = foreign_lines[:early]
    lines += [*commands, "#SBATCH -t1 -Jlate", *foreign_lines[early:]]
    return "\n".join(lines) + chance.choice(("\n", ""))
