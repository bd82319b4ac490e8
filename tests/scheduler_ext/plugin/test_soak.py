"""Random jobs, edits, admin actions and service kills on real Slurm. No job may come to harm.

SOAK_MINUTES and SOAK_SEED choose another run. Run pytest with -s to see what happened in it.
"""

import math
import os
import random
import re
import time
from collections import Counter
from dataclasses import dataclass, field

import pytest

from ingest.spellings import limit_s
from tests.scheduler_ext.plugin.installation import PROLOG

MINUTES = float(os.environ.get("SOAK_MINUTES") or 3)
SEED = int(os.environ.get("SOAK_SEED") or 0)
MAX_MINUTES = {"main": 2880, "open": math.inf, "short": 45}
SHORT_PARTITION = "PartitionName=short Nodes=ALL MaxTime=45"
MOST_WAITING = 60
DEADLINE = "--deadline=now+10days"
FIELDS = (
    "ArrayJobID", "JobArrayID", "State", "Partition", "TimeLimit", "MinTime", "EndTime", "Comment",
)  # fmt: skip
UNINDEXED = re.compile(r"no DB index: (.+?)(\.| and )")
TELL_END = "echo $((SLURM_JOB_END_TIME - SLURM_JOB_START_TIME)) >>told/$SLURM_JOB_ID"


@dataclass
class Owned:
    """What a job's owner has asked for. Times are minutes; no limit is None."""

    user: str
    comment: str
    limit: int | None
    time_min: int
    lowest_ever: float
    task_limits: dict = field(default_factory=dict)  # of tasks that were edited

    @property
    def is_auto(self):
        return "auto" in self.comment

    def least(self, job_id):
        """The least limit that the owner has agreed to."""
        limit = self.task_limits.get(job_id, self.limit) or 0
        return min(limit, self.time_min or math.inf)


class Soak:
    def __init__(self, plugin):
        self.plugin, self.slurm = plugin, plugin.slurm
        self.random = random.Random(SEED)
        self.owned, self.rows = {}, []
        self.seen = Counter()
        self.soft_limited, self.shortened = set(), set()
        self.start_at = None  # of a service that is down
        self.undo = None  # of the admin's last change
        self.has_soft_limits = self.slurm.version >= (23, 11)
        self.has_option = True
        self.is_hook_informed = True
        (self.slurm.work / "told").mkdir(exist_ok=True)
        (self.slurm.work / "told").chmod(0o777)

    def step(self):
        weights = {self.submit: 50, self.edit: 30, self.admin: 6, self.cancel: 3}
        weights |= {self.restage: 1, self.kill: 0.4, self.off: 0.4, self.reconfigure: 0.4}
        action = self.random.choices(list(weights), list(weights.values()))[0]
        self.seen[action.__name__] += 1
        action()
        if self.start_at and time.monotonic() > self.start_at:
            self.plugin.start()
            self.start_at = None
        self.check()
        time.sleep(0.2)

    def submit(self):
        pick, chance = self.random.choice, self.random.random
        if sum(row["State"] == "PENDING" for row in self.rows) > MOST_WAITING:
            return self.cancel()
        user, name = pick([("sbxalice", "quick")] * 3 + [("sbxalice", "slow"), ("sbxbob", "wide")])
        comment, sleep_s = pick(["mine"] * 8 + ["walltime=off"]), pick([0, 1, 3, 10, 20])
        limit, time_min = pick([120] * 6 + [30, 60, 2880, 7200, None, None]), 0
        options = [f"-n{pick([16, 32] if name == 'wide' else [1, 1, 2, 4])}"]
        options += pick([[]] * 6 + [["-popen"], ["-popen,main"], ["-pmain,short"], ["-pshort"]])
        if chance() < 0.1:
            user, name, comment = "sbxbob", "secret", "walltime=auto"
            options[0], sleep_s = "-n1", pick([5, 20])
        elif chance() < 0.1 and (limit or self.is_hook_informed):
            time_min = pick([2, 5])
            options.append(f"--time-min={time_min}")
        options += [f"-t{limit}"] if limit else []
        options += pick([[]] * 8 + [["--array=1-12"], ["--array=0-8:2%2"], ["--hold"]])
        if limit:
            options += pick([[]] * 15 + [[DEADLINE], ["--begin=now+10"]])
        elif self.is_hook_informed:  # Slurm's own TimeMin on such a job would hang slurmctld
            options += pick([[], [], [DEADLINE]])
        options += [f"-J{name}", f"--comment={comment}", "-o/dev/null"]
        if chance() < 0.03 and not any("array" in option for option in options):
            options += [":", *options]
        # auto leaves a script alone that reads its end time.
        script = f"--wrap={'true' if comment == 'walltime=auto' else TELL_END}; sleep {sleep_s}"
        done = self.slurm.run("sbatch", "--parsable", *options, script, user=user, check=False)
        if done.returncode:
            # Slurm itself refuses a job whose DefaultTime passes its deadline. No other may fail.
            partition = self.slurm.run("scontrol", "show", "partition", "open").stdout
            assert "DefaultTime=UNLIMITED" in partition, (options, done.stderr)
            assert (DEADLINE in options, limit) == (True, None), (options, done.stderr)
            return
        if comment == "walltime=auto":
            said = re.search(
                r"walltime: (time limit set|.*as it is: \d* ?[^\d\n]{0,60})", done.stderr
            )
            self.seen[said[1].rpartition("as it is: ")[2].strip()] += 1
        lowest = min(limit or 0, time_min or math.inf)
        self.owned[done.stdout.strip()] = Owned(user, comment, limit, time_min, lowest)
        self.seen["with a deadline and no --time"] += DEADLINE in options and not limit

    def some_job(self, *states):
        if rows := [row for row in self.rows if row["State"] in states]:
            row = self.random.choice(rows)
            return row["JobArrayID"], self.owned[row["ArrayJobID"]]
        return None, None

    def edit(self):
        job_id, owned = self.some_job("PENDING", "RUNNING")
        if not job_id:
            return
        minutes = self.random.choice([20, 40, 100, 200])
        partition = self.random.choice(list(MAX_MINUTES))
        settings = [f"TimeLimit={minutes}", f"Partition={partition}", "JobName=quick2", "Nice=5"]
        settings += ["Deadline=now+10days", "TimeMin=3", "hold", "release", "release", "requeue"]
        setting = self.random.choice(settings)
        if setting == "TimeMin=3" and not (owned.limit or self.is_hook_informed):
            return
        command = ("update", f"JobId={job_id}", setting) if "=" in setting else (setting, job_id)
        done = self.slurm.run("scontrol", *command, user=owned.user, check=False)
        if setting.startswith("TimeLimit") and not done.returncode:
            owned.task_limits[job_id] = minutes
            owned.lowest_ever = min(owned.lowest_ever, minutes)
        if setting == "TimeMin=3":
            owned.time_min = min(owned.time_min or 3, 3)
            owned.lowest_ever = min(owned.lowest_ever, 3)

    def cancel(self):
        if job_id := self.some_job("PENDING")[0]:
            self.slurm.run("scancel", job_id.partition("_")[0], check=False)

    def admin(self):
        """One change at a time, which the next call undoes."""
        if self.undo:
            self.slurm.run(*self.undo.split())
            self.undo = None
            return
        qos, main = "sacctmgr -i modify qos normal set", "scontrol update PartitionName=open"
        reserve = "scontrol create reservation Reservation=work Users=root Nodes=n1 Duration=60"
        do, self.undo = self.random.choice(
            [
                (f"{qos} GrpTRESRunMins=cpu=5000", f"{qos} GrpTRESRunMins=cpu=-1"),
                (f"{qos} MaxJobsAccruePerUser=3", f"{qos} MaxJobsAccruePerUser=-1"),
                (f"{main} DefaultTime=90", f"{main} DefaultTime=INFINITE"),
                (f"{main} State=DOWN", f"{main} State=UP"),
                ("scontrol update NodeName=n2 State=DRAIN Reason=soak",
                 "scontrol update NodeName=n2 State=UNDRAIN"),
                (f"{reserve} StartTime=now+100minutes Flags=MAINT,IGNORE_JOBS",
                 "scontrol delete Reservation=work"),
            ]
        )  # fmt: skip
        self.slurm.run(*do.split())

    def inform_hook(self):
        """The hook guards jobs without a limit by what the service saw at its last poll.

        docs/rollout.md names the risk that remains until the next one, after the option is turned
        on or a DefaultTime is gone. So until then, no such job gets a TimeMin or a deadline here.
        """
        if self.plugin.process:
            self.plugin.settle()
        self.is_hook_informed = bool(self.plugin.process) and self.has_option

    def restage(self):
        stage = self.random.choice(["soft"] * 6 + ["order", "advise", "shadow"])
        service = {"poll_seconds": self.random.choice([0.5, 2, 5])}
        service["user_time_min"] = self.random.choice(["replace"] * 3 + ["keep"])
        self.plugin.configure(stage, service, wait=False)

    def kill(self):
        if self.plugin.process:
            self.plugin.kill()
            self.start_at = time.monotonic() + self.random.uniform(0, 8)

    def off(self):
        # A service that is still starting has no lock yet, and systemd would have stopped it.
        # So wait for its first poll.
        if self.plugin.process:
            self.inform_hook()
        for _ in range(5):
            done = self.plugin.walltime("off", check=False)
            if not (unindexed := UNINDEXED.search(done.stderr)):
                break
            # A restart of slurmctld can leave new jobs so for good. Do as the message says.
            assert self.slurm.version < (24, 11), done.stderr
            self.seen["without a DB index"] += 1
            self.slurm.run("scancel", *unindexed[1].split(), check=False)
        assert "No waiting job has a value of ours" in done.stdout, done.stderr
        self.plugin.stop()
        self.start_at = time.monotonic() + self.random.uniform(0, 3)
        self.check()
        assert set(self.slurm.run("sprio", "-h", "-o%S").stdout.split()) <= {"0"}
        for row in self.rows:
            owned = self.owned[row["ArrayJobID"]]
            if row["State"] == "PENDING" and not owned.time_min:
                # Slurm's own TimeMin, for a deadline, is harmless where there are no soft limits.
                may_have_slurms = not owned.limit and not self.has_soft_limits
                assert row["time_min"] in ((0, 1) if may_have_slurms else (0,)), row
            if owned.is_auto and row["State"] in ("PENDING", "RUNNING"):
                # Its owner may have moved it to a shorter partition just before it started.
                allowed = MAX_MINUTES[row["Partition"]] if row["State"] == "RUNNING" else math.inf
                assert row["limit"] >= min(owned.least(row["JobArrayID"]), allowed), row

    def reconfigure(self):
        """New backfill parameters. The option is taken away as the docs say: after `off`."""
        pick = self.random.choice
        parameters = ["bf_interval=1,sched_interval=1,batch_sched_delay=0,bf_resolution=10"]
        parameters += [f"bf_max_job_start={pick([0, 2, 10])}", f"bf_max_job_test={pick([9, 500])}"]
        parameters += pick([[], ["bf_continue"], ["bf_yield_interval=500,bf_yield_sleep=50000"]])
        had_option, self.has_option = self.has_option, pick([True] * 5 + [False])
        if had_option and not self.has_option:
            self.off()
        parameters += ["time_min_as_soft_limit"] if self.has_option else []
        if self.undo:
            self.admin()
        lines = f"SchedulerParameters={','.join(parameters)}", PROLOG, SHORT_PARTITION
        self.plugin.load_hook(*lines)
        self.inform_hook()

    def check(self):
        began = time.monotonic()
        layout = ",".join(f"{name}:0|" for name in FIELDS)
        listing = self.slurm.run("squeue", "-hr", "-tall", f"--Format={layout}").stdout
        assert time.monotonic() - began < 30, "slurmctld is slow to answer"
        rows = (dict(zip(FIELDS, line.split("|"), strict=False)) for line in listing.split("\n"))
        self.rows = [row for row in rows if row["ArrayJobID"] in self.owned]  # not earlier tests'
        for row in self.rows:
            row["limit"] = limit_s(row["TimeLimit"]) / 60
            row["time_min"] = 0 if row["MinTime"] == "N/A" else limit_s(row["MinTime"]) / 60
            self.check_job(row, self.owned[row["ArrayJobID"]])
        assert not list(self.plugin.state.folder.glob("paused-*")), self.plugin.log.read_text()
        assert not self.plugin.process or self.plugin.process.poll() is None

    def check_job(self, row, owned):
        job_id, is_running = row["JobArrayID"], row["State"] == "RUNNING"
        assert (row["State"] != "TIMEOUT", row["Comment"]) == (True, owned.comment), row
        if row["limit"] < owned.least(job_id):
            assert owned.is_auto, (row, owned)
            self.shortened.add(job_id)
        if row["time_min"] and not owned.time_min and owned.limit:
            assert job_id.isdecimal(), row
            self.soft_limited.update([job_id] if is_running else [])
        if is_running and row["EndTime"][0].isdigit():
            # A job that was backfilled with a TimeMin and no limit ends in the next century.
            assert row["EndTime"] < "2100", (row, owned)
        if is_running and not owned.time_min:
            assert row["limit"] <= MAX_MINUTES[row["Partition"]], (row, owned)

    def check_what_scripts_were_told(self):
        listing = self.slurm.run("sacct", "-anXP", "-Snow-1days", "-oJobIDRaw,JobID").stdout
        for raw_id, job_id in (line.split("|") for line in listing.split()):
            owned = self.owned.get(job_id.replace("+", "_").partition("_")[0])
            told = self.slurm.work / "told" / raw_id
            if owned and told.exists() and self.slurm.version >= (23,):
                for seconds in map(int, told.read_text().split()):
                    assert seconds >= 60 * owned.lowest_ever - 30, (job_id, owned)
                    self.seen["scripts told their end"] += 1


@pytest.fixture
def soak(plugin):
    with plugin.slurm_conf(*plugin.slurm.extra[1:], SHORT_PARTITION):
        plugin.configure("soft")
        soak = Soak(plugin)
        try:
            yield soak
        finally:
            if soak.undo:
                soak.admin()
            plugin.slurm.clear_queue()


def test_no_job_comes_to_harm(soak):
    end = time.monotonic() + 60 * MINUTES
    while time.monotonic() < end:
        soak.step()
    # On a busy machine, a short run may not yet have met what it is there to check.
    while not (soak.shortened and bool(soak.soft_limited) == soak.has_soft_limits):
        assert time.monotonic() < end + 900, soak.seen
        soak.step()
    soak.off()
    soak.check_what_scripts_were_told()
    print(
        f"Slurm {soak.slurm.version}, seed {SEED}: {len(soak.owned)} submissions,"
        f" {len(soak.soft_limited)} ran with a soft limit, {len(soak.shortened)} shortened by auto;"
        f" {dict(soak.seen)}"
    )
