"""What a long queue costs slurmctld in updates, and how fast our values come off it.

Run as root from the checkout, on Slurm 23.11 or later: python -m benchmarks.queue_updates
Slurm is the tests' private sandbox, and the model is the tests' own, of synthetic jobs.
"""

import argparse
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.scheduler_ext.plugin.installation import PROLOG, installed, train_state
from tests.slurm.cluster import running_cluster, wait_until

# Slurm's own pace of scheduling, in place of the sandbox's hurry.
WITHOUT_OPTION = PROLOG, "MaxJobCount=100000", "SchedulerParameters=bf_continue,defer"
WITH_OPTION = *WITHOUT_OPTION[:-1], f"{WITHOUT_OPTION[-1]},time_min_as_soft_limit"
LONG_S = 1800


def submit(slurm, count):
    def one(number):
        slurm.sbatch("-t240", "-Jslow" if number % 2 else "-Jquick")

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(one, range(count)))


def with_time_min(slurm):
    values = slurm.run("squeue", "-h", "-tPENDING", "--Format=MinTime:0").stdout.split()
    return len(values) - values.count("0:00")


def wait_for(slurm, count):
    wait_until(lambda: time.sleep(1) or with_time_min(slurm) == count, LONG_S)


def updates_received(slurm):
    found = re.search(r"REQUEST_UPDATE_JOB .*?count:(\d+)", slurm.run("sdiag").stdout)
    return int(found[1]) if found else 0


def fill(plugin, count, policy=""):
    """Every waiting job gets its values, faster than by default, to save time."""
    (plugin.state.folder / "policy.toml").write_text(policy)
    service = {"poll_seconds": 30, "updates_per_second": 5000}
    plugin.configure("soft", service, policy_file="policy.toml", wait=False)
    plugin.start()
    wait_for(plugin.slurm, count)


def time_removal(plugin, count):
    slurm = plugin.slurm
    fill(plugin, count)
    plugin.configure("soft", {"poll_seconds": 30}, policy_file="policy.toml")
    plugin.load_hook(*WITHOUT_OPTION, deadline_s=0.02)
    removed_at = time.monotonic()
    wait_until(lambda: time.sleep(0.5) or with_time_min(slurm) < count, LONG_S)
    noticed_at = time.monotonic()
    wait_for(slurm, 0)
    print(
        f"{count:,} jobs, option removed: the next poll came after {noticed_at - removed_at:.0f}"
        f" s, and the last TimeMin was off {time.monotonic() - noticed_at:.0f} s later"
    )
    plugin.stop()
    plugin.load_hook(*WITH_OPTION, deadline_s=0.02)

    fill(plugin, count)
    began = time.monotonic()
    plugin.walltime("off")
    print(f"{count:,} jobs, walltime off: {time.monotonic() - began:.0f} s")
    plugin.stop()


def count_steady_updates(plugin, count, minutes):
    """Jobs age a hundred times as fast as by default, so most boosts are always out of date."""
    fill(plugin, count, policy="ageing_h = 1")
    plugin.settle()
    before, began = updates_received(plugin.slurm), time.monotonic()
    time.sleep(60 * minutes)
    rate = (updates_received(plugin.slurm) - before) / (time.monotonic() - began)
    poll_s = plugin.metric("poll_duration_seconds")
    print(f"{count:,} jobs, steady: {rate:.2f} updates a second; a poll takes {poll_s:.1f} s")
    began = time.monotonic()
    plugin.walltime("off")
    print(f"{count:,} jobs, walltime off: {time.monotonic() - began:.0f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--removed", type=int, default=10_000)
    parser.add_argument("--steady", type=int, default=50_000)
    parser.add_argument("--minutes", type=float, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as trained, running_cluster() as slurm:
        train_state(Path(trained))
        with installed(slurm, trained, *WITH_OPTION) as plugin:
            print("Slurm", ".".join(map(str, slurm.version)))
            plugin.stop()
            slurm.occupy("-n32", "-t600", seconds=4 * LONG_S)
            submit(slurm, options.removed)
            time_removal(plugin, options.removed)
            submit(slurm, options.steady - options.removed)
            count_steady_updates(plugin, options.steady, options.minutes)
            slurm.run("scancel", "--user=sbxalice")


if __name__ == "__main__":
    main()
