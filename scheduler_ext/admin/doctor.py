"""`walltime doctor`: checks an installation, and gives the fix for whatever is wrong."""

import re
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ingest import WalltimeError
from policies import Policy
from scheduler_ext.admin.setup import calls_hook, hook_lines, hook_module
from scheduler_ext.config import Config, Stage
from scheduler_ext.hook.login import ask_through_sbatch
from scheduler_ext.hook.protocol import ask
from scheduler_ext.service.guards import against_boosts, against_soft_limits
from scheduler_ext.slurm.site import Site, read_site
from scheduler_ext.state import State

OLDEST_SLURM = (22, 5)
Status = Literal["ok", "warn", "fail"]


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    status: Status
    found: str
    fix: str = ""


def examine(state: State) -> Iterator[Check]:
    try:
        config, policy = state.config, state.policy()
    except WalltimeError as error:
        yield Check("configuration", "fail", str(error), "Mend the file; nothing else was checked.")
        return
    stages = [config.stage, *(f"{stage} in {name}" for name, stage in config.stages.items())]
    yield Check("configuration", "ok", f"stage {'; '.join(stages)}")
    yield _model(state)
    yield _service(state)
    try:
        site = read_site()
    except WalltimeError as error:
        yield Check("Slurm", "fail", str(error), "Run this on the controller, with slurmctld up.")
        return
    yield from _slurm(site, config, policy)
    yield from _accounting(site)
    if config.service.backend == "pyslurm":
        found = "pyslurm loses GPUs and requeued runs, and gives allocated CPUs for requested ones"
        yield Check("backend", "warn", found, 'Set backend = "commands".')
    yield _priority(site, config, policy)
    yield _soft_limits(site, config)
    yield _permissions(state, site)
    yield _hook_files(state, site)
    yield _round_trip()


def _check(name: str, good: bool, found: str, fix: str, bad: Status = "fail") -> Check:
    return Check(name, "ok", found) if good else Check(name, bad, found, fix)


def _setting(site: Site, name: str) -> str:
    return f"{name}={site.settings.get(name) or '(none)'}"


def _model(state: State) -> Check:
    fix = "Run `walltime nightly`, and see that its timer or cron line runs."
    try:
        if not (state.folder / "models").exists():
            raise WalltimeError("there is no model yet")
        model = state.models().load()
    except (WalltimeError, OSError) as error:
        return Check("model", "fail", str(error), fix)
    days, most = (time.time() - model.trained_at) / 86_400, state.config.model.max_age_days
    found = f"trained {days:.1f} days ago on {model.jobs:,} jobs; used for at most {most:g} days"
    return _check("model", days <= most, found, fix)


def _service(state: State) -> Check:
    try:
        withheld = ask(str(state.socket), {"event": "status"}).text
    except (OSError, ValueError) as error:
        fix = "Run `systemctl start walltime`, and this command as root or as Slurm's user."
        return Check("service", "fail", f"no answer at {state.socket}: {error}", fix)
    found = f"answers at {state.socket}" + (f", but gives no advice: {withheld}" * bool(withheld))
    return _check("service", not withheld, found, "Run `walltime nightly`.", "warn")


def _slurm(site: Site, config: Config, policy: Policy) -> Iterator[Check]:
    version = site.settings["SLURM_VERSION"]
    fix = "Upgrade to 22.05 or later: nothing older has been tested."
    yield _check("Slurm", site.version >= OLDEST_SLURM, f"version {version}", fix, "warn")
    unknown = sorted({*config.stages, *policy.partitions} - site.partitions.keys())
    found = (
        f"Slurm has no partition {', '.join(unknown)}" if unknown else ", ".join(site.partitions)
    )
    fix = f"Name one of {', '.join(site.partitions)} in the configuration and the policy."
    yield _check("partitions", not unknown, found, fix)
    fix = "Add lua to JobSubmitPlugins in slurm.conf, and restart slurmctld."
    plugins = "JobSubmitPlugins"
    yield _check("submit plugin", site.has(plugins, "lua"), _setting(site, plugins), fix)
    fix = "Set SchedulerType=sched/backfill, or shorter limits will gain little."
    backfills = site.has("SchedulerType", "backfill")
    yield _check("backfill", backfills, _setting(site, "SchedulerType"), fix, "warn")


def _accounting(site: Site) -> Iterator[Check]:
    storage, flags, gather = "AccountingStorageType", "AccountingStoreFlags", "JobAcctGatherType"
    fix = "Set up slurmdbd: the model learns from sacct."
    yield _check("accounting", site.has(storage, "slurmdbd"), _setting(site, storage), fix)
    fix = f"Add job_comment to {flags}, or walltime=size:N will be ignored."
    yield _check("comments", site.stores_comments, _setting(site, flags), fix, "warn")
    gathers = site.has(gather, "linux") or site.has(gather, "cgroup")
    fix = f"Set {gather}=jobacct_gather/cgroup, or there will be no advice on memory and cores."
    yield _check("memory use", gathers, _setting(site, gather), fix, "warn")


def _priority(site: Site, config: Config, policy: Policy) -> Check:
    if why := against_boosts(site):
        bad: Status = "fail" if config.uses(Stage.ORDER) else "warn"
        return Check("priority", bad, why, "Change that in slurm.conf, or stay at stage advise.")
    weights = {
        name: sum(map(int, re.findall(r"(?:^|=)(\d+)", text)))
        for name, text in site.settings.items()
        if name.startswith("PriorityWeight")
    }
    boost = max(policy.rules_for(name).max_boost for name in ("", *policy.partitions))
    heaviest = max(weights, key=weights.__getitem__)
    found = (
        f"the boost is at most {boost:,}; the heaviest weight is {heaviest}={weights[heaviest]:,}"
    )
    fix = f"Set max_boost in the policy file to about {weights[heaviest]:,}:"
    if boost * 20 < weights[heaviest]:
        return Check("priority", "warn", found, f"{fix} now it can hardly change the order.")
    good = boost <= 2 * weights[heaviest] or not weights[heaviest]
    return _check("priority", good, found, f"{fix} now it overrules your own priorities.", "warn")


def _soft_limits(site: Site, config: Config) -> Check:
    if why := against_soft_limits(site):
        fix = "Add time_min_as_soft_limit on Slurm 23.11 or later, or stay at stage order."
        return _check("soft limits", not config.uses(Stage.SOFT), f"none will be set: {why}", fix)
    if config.service.user_time_min == "keep":
        found = "time_min_as_soft_limit is on, so any user can jump the queue with --time-min=1"
        return Check("soft limits", "warn", found, 'To stop it, set user_time_min = "replace".')
    return Check("soft limits", "ok", "time_min_as_soft_limit is on")


def _permissions(state: State, site: Site) -> Check:
    user, uid = site.settings["SlurmUser"].rstrip(")").split("(")
    if uid == "0" and state.folder.exists():  # then the service may run as anyone
        user, uid = state.folder.owner(), str(state.folder.stat().st_uid)
    fix = f"Run `walltime setup`, or: chown -R {user} {state.folder}; chmod 700 {state.folder}"
    try:
        if stat.S_IMODE(state.folder.stat().st_mode) & 0o007:
            return Check("permissions", "fail", f"anyone may enter {state.folder}", fix)
        if state.socket.exists() and state.socket.stat().st_mode & 0o077:
            return Check(
                "permissions", "fail", "others may open the socket", "Restart the service."
            )
        for path in (state.folder, *state.own_paths()) if int(uid) else ():
            if path.exists() and path.stat().st_uid != int(uid):
                return Check("permissions", "fail", f"{path} does not belong to {user}", fix)
    except OSError as error:
        return Check("permissions", "fail", str(error), fix)
    return Check("permissions", "ok", f"{state.folder} is private to {user}")


def _hook_files(state: State, site: Site) -> Check:
    folder = Path(site.settings["SLURM_CONF"]).parent
    module, script = (
        path.read_text("utf-8", "replace") if path.exists() else ""
        for path in (folder / "walltime.lua", folder / "job_submit.lua")
    )
    if module != hook_module(state.socket):
        found = f"{folder / 'walltime.lua'} is missing, out of date, or for another state folder"
        return Check("hook", "fail", found, "Run `walltime setup`.")
    found = f"job_submit.lua {'calls' if calls_hook(script) else 'does not call'} walltime.lua"
    return _check("hook", calls_hook(script), found, hook_lines(folder))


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
