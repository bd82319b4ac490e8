"""Time the replay and tuning commands, start-up included, and AccaSim beside them on KTH.

    python benchmarks/replay_speed.py TRACES [--accasim PYTHON] [--only WORD]

PYTHON is an interpreter that has `accasim` installed.
"""

import argparse
import gzip
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CURIE, KTH = "CEA-Curie-2011-2.1-cln.swf.gz", "KTH-SP2-1996-2.1-cln.swf.gz"
TACC = "TACC-Lonestar6-2023.csv.gz"
RUNS = {
    "KTH off easy": f"replay {KTH} --size 100 --policy off --scheduler easy --schedule OUT",
    "Curie off easy": f"replay {CURIE} --size 80640 --policy off --scheduler easy --schedule OUT",
    "Curie off slurm": f"replay {CURIE} --size 80640 --policy off --schedule OUT",
    "Curie model slurm": f"replay {CURIE} --size 80640",
    "TACC tune": f"tune {TACC} --size 80 --trials 50 --output OUT",
}
ACCASIM = """
import collections, collections.abc, sys
collections.Mapping = collections.abc.Mapping  # AccaSim 1.1.3 predates Python 3.10
from accasim.base.allocator_class import FirstFit
from accasim.base.scheduler_class import EASYBackfilling
from accasim.base.simulator_class import Simulator
log, machine, results = sys.argv[1:]
Simulator(log, machine, EASYBackfilling(FirstFit()), RESULTS_FOLDER_PATH=results).start_simulation()
"""


def timed(name, command, folder):
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after, seconds = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic() - began
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(
        json.dumps({"run": name, "seconds": round(seconds, 2), "cpu_s": round(cpu_s, 2)}),
        flush=True,
    )


def time_accasim(python, traces, folder):
    """It refuses a log without memory, so each job asks for a token amount."""
    with gzip.open(traces / KTH, "rt", encoding="latin1") as log:
        rows = [line.split() for line in log if not line.startswith(";")]
    rows = [[*row[:6], "1", *row[7:9], "1", *row[10:]] for row in rows if int(row[3]) > 0]
    (folder / "kth.swf").write_text("".join(" ".join(row) + "\n" for row in rows))
    machine = {"groups": {"node": {"core": 1, "mem": 1000}}, "resources": {"node": 100}}
    machine |= {"equivalence": {"processor": {"core": 1}}, "start_time": 0}
    (folder / "kth.json").write_text(json.dumps(machine))
    (folder / "run.py").write_text(ACCASIM)
    timed("KTH AccaSim", [python, "run.py", "kth.swf", "kth.json", folder / "results"], folder)


def time_warm_replay(traces):
    """As a library call, from the file to the scores, once Python and the kernels are loaded."""
    from ingest import read_jobs
    from policies import Cluster, compare

    for _ in range(2):
        began = time.monotonic()
        compare(read_jobs(traces / KTH).jobs, Cluster(size=100), None, scheduler="easy", shakes=0)
    print(json.dumps({"run": "KTH off easy, warm", "seconds": round(time.monotonic() - began, 2)}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--accasim", metavar="PYTHON")
    parser.add_argument("--only", default="", help="only our runs whose name holds this")
    arguments = parser.parse_args()
    traces = arguments.traces.absolute()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        time_warm_replay(traces)  # which also compiles what has not been yet
        for name, line in RUNS.items():
            if arguments.only in name:
                command, log, *options = line.split()
                walltime = [sys.executable, "-m", "scheduler_ext", "--state", folder]
                timed(name, [*walltime, command, traces / log, *options], folder)
        if arguments.accasim:
            time_accasim(arguments.accasim, traces, folder)


if __name__ == "__main__":
    main()
