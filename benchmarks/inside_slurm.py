"""What the plugin costs a real slurmctld, and how much the service can take.

Run as root from the checkout: python -m benchmarks.inside_slurm DIR
DIR gets a store of synthetic jobs and their model, once. Slurm is the tests' private sandbox.
"""

import argparse
import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import ingest
from scheduler_ext.hook.protocol import Reply, ask, read_question
from scheduler_ext.state import State
from tests.scheduler_ext.plugin.installation import Plugin, installed, walltime
from tests.slurm.cluster import running_cluster, wait_until

# Slurm's own pace of scheduling, in place of the sandbox's hurry.
SLURM_CONF = "JobSubmitPlugins=lua", "MaxJobCount=50000", "SchedulerParameters=bf_interval=30"
TIMED_SCRIPT = """
local walltime, clock = dofile("{etc}/walltime.lua"), require("socket").gettime
local times = io.open("{etc}/times", "a")
function slurm_job_submit(job_desc)
    local began = clock()
    pcall(walltime, job_desc)
    times:write(clock() - began, "\\n")
    times:flush()
    return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""


def prepare(folder, count):
    """The two busiest synthetic users become the sandbox's."""
    state = State(folder)
    if state.promoted_at is None:
        jobs = ingest.synthetic_jobs(count, days=360)
        names = dict(zip(jobs.user.value_counts().index, ("sbxalice", "sbxbob"), strict=False))
        jobs = jobs.assign(cluster="sandbox", user=jobs.user.replace(names))
        state.private_file("walltime.toml").write_text(f"[model]\nwindow_jobs = {count}\n")
        state.store().add(jobs[jobs.end.notna()])
        print(walltime("train", "--state", folder).stdout, end="")
    return [
        (
            user,
            f"-J{job.name}",
            f"-t{min(job.limit_s // 60, 2880):.0f}",
            f"-n{min(job.cpus, 32):.0f}",
        )
        for user in ("sbxalice", "sbxbob")
        for job in state.store()
        .jobs(user=user, newest=2000)
        .sample(frac=1, random_state=0)
        .itertuples()
    ]


def time_hook(plugin, label, requests, count):
    times = plugin.slurm.etc / "times"
    os.truncate(times, 0)
    for user, *options in islice(cycle(requests), count):
        plugin.slurm.sbatch(*options, user=user)
    ms = np.loadtxt(times) * 1000
    print(
        f"{label:34} median {np.median(ms):.2f} ms, p99 {np.quantile(ms, 0.99):.2f} ms,"
        f" {np.sum(ms >= 20)} of {len(ms):,} at the deadline"
    )


def answer_at_once(listener):
    while True:
        with listener.accept()[0] as connection:
            read_question(connection)
            connection.sendall(Reply().encode())


@contextmanager
def bare_server(path):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        (server := get_context("fork").Process(target=answer_at_once, args=(listener,))).start()
        yield
        server.kill()


@contextmanager
def repeating(action):
    done = threading.Event()

    def repeat():
        while not done.is_set():
            action()

    (thread := threading.Thread(target=repeat)).start()
    yield
    done.set()
    thread.join()


def memory_mb(pid):
    """Of a process and all below it. Pages that they share count once."""
    with suppress(OSError, TypeError):
        own = int(re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1])
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return own / 1024 + sum(map(memory_mb, children))
    return 0


def swap_model(plugin):
    """Seconds for the poll that loads the model again, and forecasts every waiting job anew."""
    models = plugin.state.models()
    loads = plugin.log.read_text().count("using model")
    models.promote(models.current_version())
    wait_until(lambda: plugin.log.read_text().count("using model") > loads)
    began = time.time()
    wait_until(lambda: plugin.metric("last_poll_timestamp_seconds") > began)
    return plugin.metric("poll_duration_seconds")


def requests_per_second(plugin, requests):
    began = time.monotonic()
    for user, name, limit, cpus in islice(cycle(requests), 10_000):
        question = {"event": "submit", "user_name": user, "default_account": "lab"}
        question |= {"name": name[2:], "time_limit": limit[2:], "min_cpus": cpus[2:]}
        ask(str(plugin.state.socket), question)
    return 10_000 / (time.monotonic() - began)


def median_seconds(plugin, *arguments):
    command, times = [Path(sys.executable).with_name("walltime"), *map(str, arguments)], []
    for _ in range(9):
        began = time.monotonic()
        subprocess.run(command, env=plugin.env, capture_output=True, check=True)
        times.append(time.monotonic() - began)
    return np.median(times)


def measure(plugin: Plugin, requests, jobs, waiting):
    slurm, sizes = plugin.slurm, []

    def configure(poll_seconds):
        service = {"poll_seconds": poll_seconds, "ingest_seconds": 60}
        plugin.configure("order", service, cluster="sandbox", model={"window_jobs": jobs})

    plugin.stop()
    (slurm.etc / "job_submit.lua").write_text(TIMED_SCRIPT.format(etc=slurm.etc))
    slurm.configure(*SLURM_CONF)
    slurm.occupy("-n32", "-t600")
    configure(poll_seconds=5)
    with bare_server(plugin.state.socket):
        time_hook(plugin, "A server that does nothing", requests, waiting // 10)

    plugin.start()
    with repeating(lambda: (sizes.append(memory_mb(plugin.process.pid)), time.sleep(1))):
        plugin.settle()
        job = "suggest", "--user", *requests[0]
        login_s = median_seconds(plugin, *job, "--state", slurm.folder / "none")
        print(f"suggest on a login node: {login_s:.2f} s")
        print(f"suggest on a local model: {median_seconds(plugin, *job):.2f} s")
        print(f"--help: {median_seconds(plugin, '--help'):.2f} s")
        print(f"{requests_per_second(plugin, requests):,.0f} requests/s from one client")
        time_hook(plugin, "The service, polling every 5 s", requests, waiting * 8 // 10)
        automatic = [(*request, "--comment=walltime=auto") for request in requests]
        time_hook(plugin, "The same, all walltime=auto", automatic, waiting // 10)
        seconds = [swap_model(plugin) for _ in range(5)]
        print(
            f"A poll that forecasts {plugin.metric('waiting_jobs'):,.0f} waiting jobs anew:"
            f" median {np.median(seconds):.2f} s, longest {max(seconds):.2f} s"
        )
        configure(poll_seconds=0.2)
        with repeating(lambda: swap_model(plugin)):
            time_hook(plugin, "Swapping and refreshing non-stop", requests, waiting // 10)
    print(
        f"Memory with forks and ingest: median {np.median(sizes):.0f} MB, most {max(sizes):.0f} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--waiting", type=int, default=10_000)
    options = parser.parse_args()
    requests = prepare(options.folder, options.jobs)
    with running_cluster() as slurm, installed(slurm, options.folder) as plugin:
        print("Slurm", ".".join(map(str, slurm.version)))
        measure(plugin, requests, options.jobs, options.waiting)


if __name__ == "__main__":
    main()
