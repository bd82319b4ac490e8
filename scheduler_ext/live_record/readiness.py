"""Whether the site is ready for the stages that it has not reached, by the checks of `doctor`."""

from collections.abc import Iterator
from contextlib import suppress

from forecast.promise import RiskRecord, is_enough
from ingest import WalltimeError
from scheduler_ext.admin import doctor, queue_checks
from scheduler_ext.admin.check import Check
from scheduler_ext.config import Stage
from scheduler_ext.live_record.record import Concern, Readiness, ShadowAnswers
from scheduler_ext.live_record.service_metrics import Metrics
from scheduler_ext.phrases import counted
from scheduler_ext.safety.guards import against_soft_limits
from scheduler_ext.slurm.site import Site, read_site
from scheduler_ext.state import State

_HOOK_FIX = "Run `walltime doctor`, which gives the lines to add."


def later_stages(
    state: State, reached: Stage, metrics: Metrics, shadow: ShadowAnswers, ask_slurm: bool
) -> tuple[Readiness, ...]:
    stages = [stage for stage in Stage if not reached.includes(stage)]
    lacks: list[tuple[Stage, Concern]] = []
    if evidence := _evidence(state.config.model.risk, metrics, shadow):
        lacks.append((Stage.ADVISE, evidence))
    was_checked = False
    if stages and ask_slurm:
        with suppress(WalltimeError, OSError):
            lacks += list(_lacks_in_slurm(state, read_site()))
            was_checked = True
    return tuple(
        Readiness(stage, tuple(lack for of, lack in lacks if of is stage), was_checked)
        for stage in stages
    )


def _evidence(promised: float, metrics: Metrics, shadow: ShadowAnswers) -> Concern | None:
    """The service's measure starts afresh with each restart, so the log may know more jobs."""
    tested = metrics.tested_jobs
    risk = metrics.measured_risk or 0
    if shadow.tested > tested:
        tested = shadow.tested
        risk = shadow.too_short / shadow.tested
    # The metrics do not say whose jobs these were, so each counts as evidence of its own.
    if not is_enough(tested, user_days=tested):
        found = f"the advice has been tested on {counted(tested, 'job')}, too few to know its risk"
        return Concern("risk", found, "Stay in shadow until more jobs have ended.")
    if RiskRecord(tested, risk, sure_risk=risk).misses(promised):
        found = f"the advice was too short for {risk:.1%} of {tested:,} jobs, not {promised:.1%}"
        return Concern("risk", found, "Stay in shadow, and see that `walltime nightly` runs.")
    return None


def _lacks_in_slurm(state: State, site: Site) -> Iterator[tuple[Stage, Concern]]:
    if _fails(check := doctor.submit_plugin(site)):
        yield Stage.ADVISE, Concern(check.name, "JobSubmitPlugins lacks lua", check.fix)
    if _fails(check := doctor.hook_files(state, site)):
        if check.found == doctor.NO_HOOK_ON_UPDATES:
            yield Stage.SOFT, Concern(check.name, check.found, _HOOK_FIX)
        else:
            unnamed = "the hook is not installed, or is out of date"
            fix = _HOOK_FIX if "\n" in check.fix else check.fix
            yield Stage.ADVISE, Concern(check.name, check.found, fix, unnamed)
    for check in (
        queue_checks.site_factor(site, state.config),
        queue_checks.backfill_cycles(site, state.config),
    ):
        if _fails(check):
            yield Stage.ORDER, Concern(check.name, check.found, check.fix)
    if why := against_soft_limits(site):
        first_line, *settings = queue_checks.soft_limit_steps(site).splitlines()
        fix = f"{first_line} {' and '.join(map(str.strip, settings))}".strip()
        if settings:
            fix = f"Read what risk remains with soft limits, in the rollout guide. {fix}"
        yield Stage.SOFT, Concern("soft limits", why, fix)
    if _fails(check := queue_checks.default_times(site)):
        unnamed = "some partitions have no DefaultTime"
        yield Stage.SOFT, Concern(check.name, check.found, check.fix, unnamed)


def _fails(check: Check) -> bool:
    return check.status != "ok"
