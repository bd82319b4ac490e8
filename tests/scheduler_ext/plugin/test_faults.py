"""Whatever happens to the service, real Slurm takes every job as it was submitted."""

import itertools
import os
import random
import signal
import socket
import threading
from contextlib import contextmanager, suppress

from scheduler_ext.hook.protocol import Action, Reply
from tests.slurm.cluster import wait_until

EACH = 125


@contextmanager
def garbage_at(path):
    """Gives the number of callers so far. Some replies are well formed, and set a limit unasked."""
    noise, calls, done = random.Random(0), [], threading.Event()
    replies = itertools.cycle(
        [
            b"",
            b"WT1 time",
            Reply(Action.SET_LIMIT, 1, "%s%n").encode(),
            b"WT1 keep 0 99999\n" * 9999,
        ]
        + [noise.randbytes(size) for size in (1, 23, 100, 100_000)]
    )

    def serve():
        while not done.is_set():
            with suppress(OSError), listener.accept()[0] as connection:
                calls.append(connection.recv(1 << 20))
                connection.sendall(next(replies))

    with socket.socket(socket.AF_UNIX) as listener:
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        listener.listen()
        listener.settimeout(0.1)
        (thread := threading.Thread(target=serve)).start()
        try:
            yield calls
        finally:
            done.set()
            thread.join()


def test_a_thousand_submissions_pass_unchanged_through_every_fault(plugin):
    slurm = plugin.slurm
    plugin.load_hook(*slurm.extra[1:], deadline_s=0.02)
    plugin.configure("soft")
    slurm.occupy("-n32", "-t600")

    def submit(comment="none", midway=lambda: None):
        for number in range(EACH):
            slurm.sbatch("-Jquick", "-t120", "--mem=200", f"--comment={comment}")
            if number == EACH // 2:
                midway()

    submit(midway=plugin.kill)
    submit("walltime=auto")
    submit(midway=plugin.start)
    plugin.settle()
    os.killpg(plugin.process.pid, signal.SIGSTOP)
    try:
        submit("walltime=auto")
    finally:
        os.killpg(plugin.process.pid, signal.SIGCONT)

    models = plugin.state.folder / "models"
    (models / "000002.npz").write_bytes((models / "000001.npz").read_bytes()[:-999])
    submit(midway=lambda: (models / "current").write_text("2\n"))
    wait_until(lambda: plugin.metric('failures_total{step="model"}'))
    assert (plugin.metric("model_version"), plugin.metric("advice_withheld")) == (1, 0)
    wait_until(lambda: plugin.metric("hook_failures_total") >= EACH)
    submit(midway=plugin.stop)

    plugin.start()
    plugin.settle()
    assert plugin.metric("advice_withheld") == 1
    submit("walltime=auto")
    plugin.stop()
    with garbage_at(plugin.state.socket) as calls:
        submit()
    assert len(calls) > EACH / 2

    fields = "--Format=TimeLimit:0 ,MinMemory:0 ,MinTime:0"
    jobs = slurm.run("squeue", "-h", "-tPENDING", fields).stdout.replace("N/A", "0:00").splitlines()
    assert jobs == ["2:00:00 200M 0:00"] * 1000
