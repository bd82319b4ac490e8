"""The checks of `walltime doctor` on what acts on the queue: boosts, soft limits and updates."""

import math
import os
import pwd
from collections.abc import Iterator

from ingest import WalltimeError
from policies import Policy
from scheduler_ext.admin.check import Check, Status, verdict
from scheduler_ext.config import Config, Stage
from scheduler_ext.journal.marks import Marks
from scheduler_ext.safety.guards import (
    PROLOG_LINE,
    SOFT_LIMITS_SINCE,
    against_boosts,
    against_soft_limits,
    has_prolog,
    time_min_is_soft,
)
from scheduler_ext.safety.time_min import OwnValues, own_values
from scheduler_ext.service.pauses import read_pauses
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.priorities import priority_scale
from scheduler_ext.slurm.site import Site
from scheduler_ext.slurm.trial import try_updates
from scheduler_ext.state import State

_NEGLIGIBLE_SHARE = 0.05  # of the heaviest weight


def service_user(state: State, site: Site) -> tuple[str, int]:
    """Name and uid. Where SlurmUser is root, the service may run as anyone."""
    user, uid = site.settings["SlurmUser"].rstrip(")").split("(")
    if uid == "0" and state.folder.exists():
        return state.folder.owner(), state.folder.stat().st_uid
    return user, int(uid)


def site_factor(site: Site, config: Config) -> Check:
    """Whether we can set SiteFactor at all."""
    why = against_boosts(site)
    fix = "Change that in slurm.conf, or stay at stage advise."
    found = why or "SiteFactor is free for boosts"
    return verdict("priority", not why, found, fix, _needed_by(config, Stage.ORDER))


def priority(site: Site, limits: Limits, config: Config, policy: Policy) -> Check:
    if (possible := site_factor(site, config)).status != "ok":
        return possible
    scale = priority_scale(site, limits)
    default = scale.default_boost(policy.boost_scale)
    heaviest = max(scale.weights)
    scaled = policy.at_scale(scale)
    boost = max(scaled.rules_for(name).max_boost or 0 for name in ("", *policy.partitions))
    found = f"the boost is at most {boost:,}"
    found += (
        ", as your weights suggest" if boost == default else f"; your weights suggest {default:,}"
    )
    remove = "Take max_boost out of the policy file:"
    ranks_differ = any(len(points) > 1 for points in (scale.qos_points, *scale.partition_points))
    if boost > default and ranks_differ:
        fix = f"{remove} now a boost may put a job ahead of a higher QOS or partition."
        return Check("priority", "warn", found, fix)
    if heaviest and boost > max(2 * heaviest, default):
        return Check("priority", "warn", found, f"{remove} now it overrules your own priorities.")
    if boost < default and boost < _NEGLIGIBLE_SHARE * heaviest:
        return Check("priority", "warn", found, f"{remove} now it can hardly change the order.")
    if boost < _NEGLIGIBLE_SHARE * heaviest:
        fix = (
            "Two QOSes or partitions are so close in priority that the boost can hardly change the "
            "order. Move them apart, or set max_boost in the policy file to let it cross them."
        )
        return Check("priority", "warn", found, fix)
    if rivals := _rivals_at_different_stages(site, config):
        found = f"{found}, but only some of {', '.join(rivals)} get it, and they share nodes"
        return Check("priority", "warn", found, "Give them one stage, or the others fall behind.")
    return Check("priority", "ok", found)


def backfill_cycles(site: Site, config: Config) -> Check:
    if site.has("SchedulerParameters", "bf_continue"):
        return Check("bf_continue", "ok", "our updates do not abort backfill cycles")
    found = "SchedulerParameters lacks bf_continue, so each job update can abort a backfill cycle"
    fix = "Add bf_continue to SchedulerParameters before stage order."
    return Check("bf_continue", "warn", found, fix)


def soft_limits(site: Site, config: Config) -> Check:
    treatment = own_values(site, config)
    why = against_soft_limits(site)
    if why and config.uses(Stage.SOFT):
        return Check("soft limits", "fail", f"none will be set: {why}", soft_limit_steps(site))
    if treatment in (OwnValues.LEFT, OwnValues.CHECKED):
        found = "time_min_as_soft_limit is on, so any user can jump the queue with --time-min=1"
        fix = 'Take the option out, or use stage soft with user_time_min = "replace".'
        if why:
            fix += f"\n{soft_limit_steps(site)}"
        return Check("soft limits", "warn", found, fix)
    if why:
        return Check("soft limits", "ok", f"none can be set: {why}", soft_limit_steps(site))
    return Check(
        "soft limits", "ok", "time_min_as_soft_limit is on, and there is a PrologSlurmctld"
    )


def default_times(site: Site) -> Check:
    """Under time_min_as_soft_limit, a job with a TimeMin and no limit can hang slurmctld."""
    lacking = [name for name, one in site.partitions.items() if not math.isfinite(one.default_s)]
    if not lacking:
        return Check("default time", "ok", "every partition has a DefaultTime")
    found = f"these partitions have no DefaultTime: {', '.join(lacking)}"
    fix = "Give every partition a DefaultTime, so that no job can have a TimeMin and no limit."
    return Check("default time", "note", found, fix)


def updates(state: State, site: Site) -> Check:
    """Real updates, sent as the service would send them."""
    user, uid = service_user(state, site)
    try:
        trial = try_updates(pwd.getpwuid(uid) if os.geteuid() == 0 else None)
    except (WalltimeError, OSError) as error:
        return Check("updates", "fail", str(error), "Run this as root, with slurmctld up.")
    why = trial.against_limits or trial.against_boosts
    if not trial.is_conclusive:
        return Check("updates", "warn", why, "Run this again while a job is running.")
    fix = (
        f"In slurm_job_modify, let the updates of {user} pass unchanged. Begin it with:\n"
        f"    if modify_uid == {uid} then pcall(walltime, job_desc, job_rec) "
        "return slurm.SUCCESS end"
    )
    found = why or f"{user} can update a job, and nothing else about it changes"
    return verdict("updates", not why, found, fix, _needed_by(state.config, Stage.ADVISE))


def pauses(state: State) -> Iterator[Check]:
    try:
        marks = Marks(state.marks_file)
        paused = read_pauses(state)
    except (WalltimeError, OSError) as error:
        yield Check("marks", "fail", str(error), "Run this release of walltime as root.")
        return
    if marks.loss == "damaged":
        yield Check("marks", "fail", marks.loss_in_words(), "Run that, and start the service.")
    for why in paused.values():
        yield Check("paused", "fail", why, "Find and mend the cause, then run `walltime resume`.")


def _needed_by(config: Config, stage: Stage) -> Status:
    return "fail" if config.uses(stage) else "warn"


def _rivals_at_different_stages(site: Site, config: Config) -> list[str]:
    pools: dict[tuple[str, int], list[str]] = {}
    for name, pool in site.pools().items():
        pools.setdefault((pool, site.partitions[name].priority_tier), []).append(name)
    for names in pools.values():
        if len({config.stage_of(name).includes(Stage.ORDER) for name in names}) > 1:
            return sorted(names)
    return []


def soft_limit_steps(site: Site) -> str:
    if site.version < SOFT_LIMITS_SINCE:
        return "Stay at stage order or below until you run Slurm 23.11."
    steps = []
    if not time_min_is_soft(site):
        steps.append("    SchedulerParameters=...,time_min_as_soft_limit")
    if not has_prolog(site):
        steps.append(f"    {PROLOG_LINE}")
    return "\n".join(["For soft limits, first go to stage soft, then add to slurm.conf:", *steps])
