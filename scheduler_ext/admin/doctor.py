"""`walltime doctor`: checks an installation, and gives the fix for whatever is wrong."""

import stat
import time
from collections.abc import Iterator

from ingest import WalltimeError
from policies import Policy
from scheduler_ext.admin import queue_checks
from scheduler_ext.admin.check import Check, Status, verdict
from scheduler_ext.admin.setup import calls_hook, calls_hook_on_updates, hook_lines, hook_module
from scheduler_ext.config import Config, Stage
from scheduler_ext.hook.login import ask_through_sbatch
from scheduler_ext.hook.protocol import ask
from scheduler_ext.safety.guards import time_min_is_soft
from scheduler_ext.slurm.limits import read_limits
from scheduler_ext.slurm.site import Site, read_site
from scheduler_ext.state import State

OLDEST_SLURM = (22, 5)
# From these releases on, jobacct_gather/cgroup takes MaxRSS from a counter that has page cache in
# it: memory.max_usage_in_bytes under v1, and memory.current or memory.peak under v2.
_PAGE_CACHE_SINCE = {"cgroup/v1": (24, 11), "cgroup/v2": (23, 11)}
_NO_FILE_CACHE_SINCE = (25, 11, 1)  # it works only under cgroup/v2
NO_HOOK_ON_UPDATES = "slurm_job_modify does not call walltime.lua, which stage soft needs"
MODEL_FIX = "Run `walltime nightly`, and see that its timer or cron line runs."


def examine(state: State) -> Iterator[Check]:
    try:
        config, policy = state.config, state.policy()
    except WalltimeError as error:
        yield Check("configuration", "fail", str(error), "Mend the file; nothing else was checked.")
        return
    yield Check("configuration", "ok", config.stages_in_words())
    yield _model(state)
    yield service(state)
    try:
        site = read_site()
        limits = read_limits()
    except WalltimeError as error:
        yield Check("Slurm", "fail", str(error), "Run this on the controller, with slurmctld up.")
        return
    yield from _slurm(site, config, policy)
    yield _cluster(state, site)
    yield from _accounting(site)
    if config.service.backend == "pyslurm":
        found = "pyslurm loses GPUs and requeued runs, and gives allocated CPUs for requested ones"
        yield Check("backend", "warn", found, 'Set backend = "commands".')
    yield queue_checks.priority(site, limits, config, policy)
    yield queue_checks.backfill_cycles(site, config)
    yield queue_checks.soft_limits(site, config)
    if config.uses(Stage.SOFT) or time_min_is_soft(site):
        yield queue_checks.default_times(site)
    yield queue_checks.updates(state, site)
    yield from queue_checks.pauses(state)
    yield _permissions(state, site)
    yield hook_files(state, site)
    yield _round_trip()


def _setting(site: Site, name: str) -> str:
    return f"{name}={site.settings.get(name) or '(none)'}"


def _model(state: State) -> Check:
    try:
        if not (state.folder / "models").exists():
            raise WalltimeError("there is no model yet")
        model = state.models().load()
    except (WalltimeError, OSError) as error:
        return Check("model", "fail", str(error), MODEL_FIX)
    return model_age(state.config, time.time() - model.trained_at, model.jobs)


def model_age(config: Config, age_s: float, jobs: int) -> Check:
    days = age_s / 86_400
    most = config.model.max_age_days
    found = f"trained {days:.1f} days ago on {jobs:,} jobs; used for at most {most:g} days"
    return verdict("model", days <= most, found, MODEL_FIX)


def service(state: State) -> Check:
    try:
        withheld = ask(str(state.socket), {"event": "status"}).text
        against_auto = ask(str(state.socket), {"event": "auto-status"}).text
    except (OSError, ValueError) as error:
        fix = "Run `systemctl start walltime`, and this command as root or as Slurm's user."
        return Check("service", "fail", f"no answer at {state.socket}: {error}", fix)
    if against_auto and not withheld and state.config.uses(Stage.ADVISE):
        found = f"answers, but sets no walltime=auto limit and no soft limit: {against_auto}"
        fix = "Mend what fails below, if anything. The service tries again by itself."
        return Check("service", "warn", found, fix)
    found = f"answers at {state.socket}" + (f", but gives no advice: {withheld}" * bool(withheld))
    return verdict("service", not withheld, found, "Run `walltime nightly`.", "warn")


def _slurm(site: Site, config: Config, policy: Policy) -> Iterator[Check]:
    version = site.settings["SLURM_VERSION"]
    fix = "Upgrade to 22.05 or later: nothing older has been tested."
    yield verdict("Slurm", site.version >= OLDEST_SLURM, f"version {version}", fix, "warn")
    unknown = sorted({*config.stages, *policy.partitions} - site.partitions.keys())
    found = (
        f"Slurm has no partition {', '.join(unknown)}" if unknown else ", ".join(site.partitions)
    )
    fix = f"Name one of {', '.join(site.partitions)} in the configuration and the policy."
    yield verdict("partitions", not unknown, found, fix)
    yield submit_plugin(site)
    fix = "Set SchedulerType=sched/backfill, or shorter limits will gain little."
    backfills = site.has("SchedulerType", "backfill")
    yield verdict("backfill", backfills, _setting(site, "SchedulerType"), fix, "warn")


def submit_plugin(site: Site) -> Check:
    fix = "Add lua to JobSubmitPlugins in slurm.conf, and restart slurmctld."
    plugins = "JobSubmitPlugins"
    return verdict("submit plugin", site.has(plugins, "lua"), _setting(site, plugins), fix)


def _cluster(state: State, site: Site) -> Check:
    local = site.settings["ClusterName"]
    fix = f'Set cluster = "{local}" in {state.config_file}, and run `walltime nightly`.'
    try:
        name = state.of_one_cluster().cluster or local
    except WalltimeError as error:
        return Check("cluster", "fail", str(error), "Mend that, and run `walltime nightly`.")
    if name != local:
        return Check("cluster", "warn", f"walltime uses {name!r}, but Slurm runs {local!r}", fix)
    return Check("cluster", "ok", name)


def _accounting(site: Site) -> Iterator[Check]:
    storage, flags, gather = "AccountingStorageType", "AccountingStoreFlags", "JobAcctGatherType"
    fix = "Set up slurmdbd: the model learns from sacct."
    yield verdict("accounting", site.has(storage, "slurmdbd"), _setting(site, storage), fix)
    fix = f"Add job_comment to {flags}, or walltime=size:N will be ignored."
    yield verdict("comments", site.stores_comments, _setting(site, flags), fix, "warn")
    gathers = site.has(gather, "linux") or site.has(gather, "cgroup")
    fix = f"Set {gather}=jobacct_gather/cgroup, or there will be no advice on memory and cores."
    yield verdict("memory use", gathers, _setting(site, gather), fix, "warn")
    if gathers:
        yield page_cache(site)


def page_cache(site: Site) -> Check:
    """Whether MaxRSS includes the files that a job has read or written and Linux keeps cached."""
    # With CgroupPlugin=autodetect, the default, each node has the version that its kernel mounts.
    possible = [one for one in _PAGE_CACHE_SINCE if site.has("CgroupPlugin", one)]
    possible = possible or list(_PAGE_CACHE_SINCE)
    counting = [one for one in possible if site.version >= _PAGE_CACHE_SINCE[one]]
    has_option = site.version >= _NO_FILE_CACHE_SINCE
    if has_option and site.has("JobAcctGatherParams", "no_file_cache"):
        counting = [one for one in counting if one != "cgroup/v2"]
    if not (counting and site.has("JobAcctGatherType", "cgroup")):
        return Check("page cache", "ok", "MaxRSS leaves it out")

    where = "" if counting == possible else f" on nodes with {counting[0]}"
    found = (
        f"MaxRSS includes page cache{where}, so memory advice errs high. A job that reads or "
        "writes much can seem to need all that it requests, and is then not advised less"
    )
    fixes = ["This puts no job at risk."]
    if "cgroup/v2" in counting:
        upgrade = "" if has_option else "upgrade to Slurm 25.11.1 or later and "
        fixes.append(
            f"To leave it out under cgroup/v2, {upgrade}add no_file_cache to JobAcctGatherParams."
        )
    if "cgroup/v1" in counting:
        fixes.append("Under cgroup/v1 it is always counted: no_file_cache needs cgroup/v2.")
    fixes.append("JobAcctGatherType=jobacct_gather/linux leaves it out in every release.")
    fixes.append("With page cache left out, Slurm only samples memory and can miss a short peak.")
    return Check("page cache", "note", found, "\n".join(fixes))


def _permissions(state: State, site: Site) -> Check:
    user, uid = queue_checks.service_user(state, site)
    fix = f"Run `walltime setup`, or: chown -R {user} {state.folder}; chmod 700 {state.folder}"
    try:
        if stat.S_IMODE(state.folder.stat().st_mode) & 0o007:
            return Check("permissions", "fail", f"anyone may enter {state.folder}", fix)
        if state.socket.exists() and state.socket.stat().st_mode & 0o077:
            return Check(
                "permissions", "fail", "others may open the socket", "Restart the service."
            )
        for path in (state.folder, *state.own_paths()) if uid else ():
            if path.exists() and path.stat().st_uid != uid:
                return Check("permissions", "fail", f"{path} does not belong to {user}", fix)
    except OSError as error:
        return Check("permissions", "fail", str(error), fix)
    return Check("permissions", "ok", f"{state.folder} is private to {user}")


def hook_files(state: State, site: Site) -> Check:
    folder = site.folder
    module, script = (
        path.read_text("utf-8", "replace") if path.exists() else ""
        for path in (folder / "walltime.lua", folder / "job_submit.lua")
    )
    if module != hook_module(state.socket):
        found = f"{folder / 'walltime.lua'} is missing, out of date, or for another state folder"
        return Check("hook", "fail", found, "Run `walltime setup`.")
    if not calls_hook(script):
        return Check(
            "hook", "fail", "job_submit.lua does not call walltime.lua", hook_lines(folder)
        )
    if not calls_hook_on_updates(script):
        status: Status = "fail" if state.config.uses(Stage.SOFT) else "warn"
        return Check("hook", status, NO_HOOK_ON_UPDATES, hook_lines(folder))
    return Check("hook", "ok", "job_submit.lua calls walltime.lua")


def _round_trip() -> Check:
    started = time.monotonic()
    try:
        ask_through_sbatch(["--wrap=true"], comment="")
    except WalltimeError as error:
        fix = (
            "Mend what fails above. Else look for 'walltime' in slurmctld's log: it may lack "
            "lua-socket. After failures the hook waits 10 s before it asks again."
        )
        return Check("round trip", "fail", str(error), fix)
    took_ms = 1000 * (time.monotonic() - started)
    return Check("round trip", "ok", f"sbatch --test-only was answered in {took_ms:.0f} ms")
