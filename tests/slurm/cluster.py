"""The `slurm` fixture: a real, private Slurm, which starts once and is tidied after each test."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

SANDBOX = Path(__file__).with_name("sandbox")


def wait_until(condition, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.1)
    return value


class Cluster:
    """Two nodes of 16 CPUs; partitions `main` and `open`; sbxalice and sbxbob in account `lab`."""

    def __init__(self, folder):
        self.folder = folder
        self.etc = folder / "etc"
        self.work = folder / "work"
        self.extra = ()

    def sandbox(self, verb):
        port = os.environ.get("SANDBOX_PORT") or "16817"
        subprocess.run(
            [SANDBOX, verb, self.folder], check=True, env=os.environ | {"SANDBOX_PORT": port}
        )

    @property
    def version(self):
        return tuple(map(int, re.findall(r"\d+", self.run("sinfo", "--version").stdout)[:3]))

    @property
    def slurmdbd_pid(self):
        return int((self.folder / "run/slurmdbd.pid").read_text())

    def run(self, *command, user="root", check=True, env=None, input=None):
        done = subprocess.run(
            command,
            user=user,
            group=pwd.getpwnam(user).pw_gid,
            cwd=self.work,
            env=os.environ | {"SLURM_CONF": str(self.etc / "slurm.conf")} | (env or {}),
            input=input,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=180,
        )
        assert not (check and done.returncode), f"{command}: {done.stderr}"
        return done

    def sbatch(self, *options, command="true", user="sbxalice"):
        """Submit a one-line job, and give its id."""
        arguments = ("--parsable", "--output=/dev/null", *options, f"--wrap={command}")
        return self.run("sbatch", *arguments, user=user).stdout.strip()

    def occupy(self, *options, user="sbxbob", seconds=900):
        """Start a job that sleeps. Once its script runs, Slurm can cancel it at once."""
        script = f"touch ran$SLURM_JOB_ID; sleep {seconds}"
        job_id = self.sbatch(*options, command=script, user=user)
        wait_until((self.work / f"ran{job_id}").exists)
        return job_id

    def field(self, job_id, name):
        """One `squeue --Format` field of a job, in any state."""
        listing = self.run("squeue", "-hr", "-tall", f"-j{job_id}", f"--Format={name}:0").stdout
        return listing.strip()

    def wait(self, job_id, state, seconds=120):
        wait_until(lambda: set(self.field(job_id, "State").split()) == {state}, seconds)

    def wait_for_accounting(self, job_id, state="COMPLETED"):
        """Wait until sacct has the whole record: a short job first shows as a stub."""

        def recorded():
            rows = self.run("sacct", "-nXP", f"-j{job_id}", "-oState,QOS").stdout.splitlines()
            return rows and all(row.startswith(state) and "Unknown" not in row for row in rows)

        wait_until(recorded)

    def configure(self, *lines):
        """Restart slurmctld with these slurm.conf lines. They last until the test ends."""
        self.extra = lines
        (self.etc / "extra.conf").write_text("\n".join(("# Set by a test.", *lines, "")))
        if self.version < (24, 11):
            with suppress(AssertionError):  # a test may have stopped slurmdbd
                wait_until(self.has_accounted_for_queue, seconds=15)
        self.sandbox("restart")

    def has_accounted_for_queue(self):
        """A restart can leave a job that slurmdbd has not seen without a DB index, for good."""
        queued = set(self.run("squeue", "-ha", "-o%A", check=False).stdout.split())
        if not queued:
            return True
        listing = "sacct", "-anXP", "-oJobIDRaw", f"-j{','.join(queued)}"
        return queued <= set(self.run(*listing, check=False).stdout.split())

    @contextmanager
    def changed(self, do, undo):
        """Between two commands of an admin's."""
        self.run(*do.split())
        try:
            yield
        finally:
            self.run(*undo.split())

    def clear_queue(self):
        def listed(*options):
            return set(self.run("squeue", "-h", "-a", "-o%F", *options).stdout.split())

        # Waiting jobs first: Slurm takes minutes to end a job that it is just launching.
        for options in (("--states=PENDING",), ()):
            if job_ids := listed(*options):
                self.run("scancel", "-Q", *job_ids, check=False)
        try:
            wait_until(lambda: not listed(), seconds=8)
        except AssertionError:
            self.run("scontrol", "update", "NodeName=n[1-2]", "State=DOWN", "Reason=tidy")
            self.run("scontrol", "update", "NodeName=n[1-2]", "State=RESUME")
            self.sandbox("restart")  # the nodes register, and end what is left on them
            wait_until(lambda: not listed())

    def tidy(self):
        self.clear_queue()
        if self.extra:
            self.configure()


@contextmanager
def running_cluster():
    # Not pytest's folder: the path must be short, and open to the cluster's users.
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="sbx", dir="/tmp")))
    cluster.folder.chmod(0o755)
    try:
        cluster.sandbox("up")
        yield cluster
    finally:
        cluster.sandbox("down")
        shutil.rmtree(cluster.folder, ignore_errors=True)


def require(found, what):
    """A missing real part skips a test on a laptop, and fails it in CI."""
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="session")
def slurm_session():
    daemons = ("slurmctld", "slurmd", "slurmdbd", "munged", "mariadbd")
    path = f"{os.environ['PATH']}:/usr/sbin"
    installed = all(shutil.which(name, path=path) for name in daemons)
    require(installed and os.geteuid() == 0, f"root, and {', '.join(daemons)}")
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_session, monkeypatch):
    """Sets SLURM_CONF, so that the product's own Slurm commands reach the sandbox."""
    monkeypatch.setenv("SLURM_CONF", str(slurm_session.etc / "slurm.conf"))
    yield slurm_session
    slurm_session.tidy()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "slurm_session" in item.fixturenames:
            item.add_marker("slurm")
