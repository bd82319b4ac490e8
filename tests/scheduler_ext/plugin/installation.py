"""The plugin, installed on the sandbox by `walltime setup`, with a model of synthetic jobs."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import tomli_w

import forecast
import ingest
from scheduler_ext.state import State
from tests.slurm.cluster import wait_until

SOFT_LIMITS = (
    "SchedulerParameters=bf_interval=1,sched_interval=1,batch_sched_delay=0,bf_resolution=10,"
    "time_min_as_soft_limit"
)
PROLOG = "PrologSlurmctld=/bin/true"
QUICK = ("-Jquick", "-t120")
UNDER_TEN_MINUTES = "#SBATCH --time=00:0"
# Each user's jobs ask for two hours.
HABITS = {("sbxalice", "quick"): 20, ("sbxalice", "slow"): 6500, ("sbxbob", "secret"): 300}


def habitual_jobs(end, each=600):
    random, rows = np.random.default_rng(0), []
    for (user, name), typical_s in HABITS.items():
        for submit in random.uniform(end - 30 * 86_400, end - 7200, each).round():
            elapsed_s = round(typical_s * random.uniform(0.95, 1.05))
            rows.append(
                {"job_id": str(900_000 + len(rows)), "user": user, "name": name, "start": submit}
                | {"submit": submit - 1, "end": submit + elapsed_s, "elapsed_s": elapsed_s}
            )
    shared = {"account": "lab", "partition": "main", "state": "COMPLETED", "limit_s": 7200}
    shared |= {"cluster": "synthetic", "cpus": 1, "nodes": 1, "mem_mb": 100, "peak_mem_mb": 60}
    return ingest.job_table(
        pd.DataFrame(rows).assign(work_dir=lambda jobs: "/runs/" + jobs.job_id, **shared)
    )


def train_state(folder):
    state, end = State(folder), time.time() // 1
    state.store().add(habitual_jobs(end))
    model = forecast.train(state.store().jobs(), forecast.Settings(trees=24, threads=1))
    state.models().promote(state.models().save(model))


def walltime(*arguments, check=True, **options):
    done = subprocess.run(
        [sys.executable, "-m", "scheduler_ext", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


class Plugin:
    def __init__(self, slurm, folder):
        self.slurm, self.state = slurm, State(folder)
        self.env = os.environ | {"SLURM_CONF": str(slurm.etc / "slurm.conf")}
        self.env["WALLTIME_STATE"] = str(folder)
        self.log = slurm.folder / "log" / "walltime.log"
        self.process = None

    def walltime(self, *arguments, **options):
        return walltime(*arguments, env=self.env, **options)

    def load_hook(self, *slurm_conf, deadline_s=5):
        """A hook that never pauses, and by default waits so long that no answer is lost to load."""
        module = self.slurm.etc / "walltime.lua"
        text = module.read_text()
        patient = text.replace("DEADLINE_S = 0.020", f"DEADLINE_S = {deadline_s}")
        module.write_text(patient.replace("PAUSE_S = 3, 10", "PAUSE_S = 3, 0"))
        self.slurm.configure("JobSubmitPlugins=lua", *slurm_conf)
        module.write_text(text)

    @contextmanager
    def slurm_conf(self, *lines):
        """These lines in place of the installation's own."""
        usual = self.slurm.extra[1:]
        self.load_hook(*lines)
        try:
            yield
        finally:
            self.load_hook(*usual)

    @contextmanager
    def site_rule(self, lua):
        """The site's own code at the top of slurm_job_modify."""
        script = self.slurm.etc / "job_submit.lua"
        usual = script.read_text()
        script.write_text(usual.replace("modify_uid)\n", f"modify_uid)\n{lua}\n"))
        try:
            self.load_hook(*self.slurm.extra[1:])
            yield
        finally:
            script.write_text(usual)
            self.load_hook(*self.slurm.extra[1:])

    @contextmanager
    def frozen(self):
        """The service makes no poll, but its answerer goes on."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def submit(self, *options, user="sbxalice", **more):
        """The job's id, and what sbatch said beside it."""
        done = self.slurm.run("sbatch", "--parsable", "-o/dev/null", *options, user=user, **more)
        return str(int(done.stdout)), done.stderr

    def doctor(self):
        """Its checks by name."""
        done = self.walltime("doctor", "--json", check=False)
        checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
        assert done.returncode == any(check["status"] == "fail" for check in checks.values())
        return checks

    def open_gap(self):
        """Half the CPUs are idle for 30 minutes: only a job planned as shorter can use them."""
        self.slurm.occupy("-n16", "-t30")
        wide = self.slurm.sbatch("-n32", "-t60", "--comment=walltime=off", user="sbxbob")
        self.slurm.run("scontrol", "update", f"JobId={wide}", "Priority=100000000")
        wait_until(lambda: self.slurm.field(wide, "SchedNodes") != "(null)")
        return wide

    def configure(self, stage="shadow", service=None, wait=True, **settings):
        """By default accounting is asked about another cluster, so no job of a test is learnt.

        A new seed makes the service read its history afresh, and forget earlier tests' jobs.
        """
        settings["model"] = {"seed": time.time_ns()} | settings.get("model", {})
        service = {"poll_seconds": 0.3, "ingest_seconds": 3600} | (service or {})
        table = {"stage": stage, "cluster": "synthetic", "service": service} | settings
        draft = self.state.folder / "draft"
        draft.write_text(tomli_w.dumps(table))
        draft.chmod(0o600)
        draft.replace(self.state.config_file)
        if self.process and wait:
            self.settle()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "scheduler_ext", "serve"],
                env=self.env,
                stderr=log,
                start_new_session=True,
            )

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(120)
            self.process = None

    def metric(self, name):
        file = self.state.folder / "walltime.prom"
        text = file.read_text() if file.exists() else ""
        found = re.search(rf"(?m)^walltime_{re.escape(name)} (\S+)", text)
        return float(found[1]) if found else 0

    def settle(self):
        """Wait for a whole poll that began after this call."""

        def polled_since(moment):
            assert self.process.poll() is None, self.log.read_text()
            return self.metric("last_poll_timestamp_seconds") > moment

        for _ in range(2):
            wait_until(lambda moment=time.time(): polled_since(moment), seconds=600)  # noqa: B008

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process = None

    def boost(self, job_id):
        """Slurm shows it once the scheduler has found the job eligible."""
        listing = "sprio", "-h", f"-j{job_id}", "-o%S"
        return int(wait_until(lambda: re.match(r"\d+", self.slurm.run(*listing).stdout))[0])

    def limits(self, job_id):
        """A set, like `time_min`."""
        return set(self.slurm.field(job_id, "TimeLimit").split())

    def time_min(self, job_id):
        """In minutes; a set, as an array or a heterogeneous job has several records."""
        fields = self.slurm.field(job_id, "MinTime").split()
        return {ingest.spellings.limit_s(text) // 60 if text != "N/A" else 0 for text in fields}


@contextmanager
def installed(slurm, trained, *slurm_conf):
    """With the service running, in shadow."""
    plugin = Plugin(slurm, shutil.copytree(trained, slurm.folder / "walltime"))
    plugin.log.write_text("")
    try:
        plugin.configure()
        plugin.walltime("setup", "--yes", "--prefix", slurm.folder / "root")
        plugin.start()
        plugin.load_hook(*slurm_conf)
        plugin.settle()
        yield plugin
    finally:
        plugin.stop()
        slurm.tidy()
        shutil.rmtree(plugin.state.folder)
        for name in ("walltime.lua", "job_submit.lua"):
            (slurm.etc / name).unlink(missing_ok=True)
    assert "Traceback" not in plugin.log.read_text(), plugin.log.read_text()
