"""Turns the lines that are shown into reports, with their forecasts. It uses no pandas."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched

from forecast import Forecast, Forecaster, Verdict, Wait
from forecast.remaining import PROBABLE_RISK, remaining
from ingest import Request
from ingest.workflow_steps import shown_name
from scheduler_ext.advice_text import advice_json, finite_or_none
from scheduler_ext.jobs.accounted import AccountedJob
from scheduler_ext.jobs.array_tasks import NamedTasks
from scheduler_ext.jobs.listing import JobReport, Listing, Phase, Source
from scheduler_ext.jobs.obstacles import Obstacle, Starts, obstacle_of
from scheduler_ext.jobs.selection import Line, UserJobs
from scheduler_ext.journal.marks import SITE_FACTOR, TIME_MIN, Marks
from scheduler_ext.memory_form import MemoryForm
from scheduler_ext.safety.guards import JobGuard
from scheduler_ext.slurm.comments import as_accounted
from scheduler_ext.slurm.queue import QueuedJob
from scheduler_ext.time_text import slurm_time, spoken_time

_LONGEST_TEXT = 120  # of a name or a reason; the reply has little room
_FORECASTS_A_CALL = 5
_STOPPED_STATES = ("SUSPENDED", "STOPPED")
_NEAREST_FIRST = tuple(Starts)
_WITH_FORECAST = (Starts.IN_TURN, Starts.AFTER_BEGIN, Starts.ONCE_RELEASED)

ForecastKey = tuple[str, float | None]  # a request's text, and the longest limit that it may have


@dataclass(frozen=True, slots=True)
class Reporter:
    """What reports are made from. `guard` and `marks` are None where there is no live queue."""

    source: Source
    as_of: float
    now: float
    forecaster: Forecaster | None  # None: no forecasts
    numbers: Mapping[str, int]  # of waiting jobs in the forecaster's history, by id
    gives_advice: bool = True
    guard: JobGuard | None = None
    marks: Marks | None = None
    deadline: float = math.inf  # by the monotonic clock; no more forecasts are begun after it
    made: dict[ForecastKey, Forecast] = field(default_factory=dict)  # new ones are added to it

    def listing(self, user: str, jobs: UserJobs, job_id: str = "") -> Listing:
        """Return the user's list of jobs, or only the job with this id."""
        lines = jobs.find(job_id) if job_id else jobs.shown
        # The queue shows what a running job was given, and its history goes by its request.
        requests = [self._request(line.job, jobs.as_accounted(line.job)) for line in lines]
        waits = self._waits(lines, jobs)
        wanted = [place for place, line in enumerate(lines) if self._gets_forecast(line)]
        forecasts = self._forecasts(wanted, lines, requests)
        listing = Listing(user, self.source, self.as_of, self.now)
        if len(forecasts) < len(wanted):
            listing.notes.append("the service had no time to forecast every job: ask for one by id")
        for place, (line, request) in enumerate(zip(lines, requests, strict=True)):
            report = self._facts(line, request)
            if line.phase is Phase.WAITING:
                self._add_start(report, line, jobs.starting_with(line.job), waits)
            elif line.phase is Phase.RUNNING:
                self._add_end(report, line.job, request, forecasts.get(place))
            else:
                _add_use(report, line.job, request, forecasts.get(place))
            listing.jobs.append(report)
        if not job_id:
            listing.counts = jobs.counts
            for reason, count in jobs.waiting_reasons.items():
                listing.waiting_reasons[reason[:_LONGEST_TEXT]] = count
        return listing

    def _request(self, job: QueuedJob, accounted: AccountedJob | None) -> Request:
        fields = (accounted or job).request_fields()
        if accounted:
            fields["array_size"] = accounted.array_size
        elif self.guard:
            fields["comment"] = as_accounted(job.comment, self.guard.site)
        auto_job = self.marks.auto_job_of(job) if self.marks else None
        fields["limit_s"] = auto_job.whole_s if auto_job else job.limit_s
        return Request(**fields)

    def _facts(self, line: Line, request: Request) -> JobReport:
        job = line.job
        report = JobReport(
            job_id=line.job_id,
            name=shown_name(job.name, job.comment)[:_LONGEST_TEXT],
            phase=line.phase,
            state=job.state,
            tasks=line.tasks,
            partition=job.partition[:_LONGEST_TEXT] or None,
            submit=finite_or_none(job.submit),
            limit_s=finite_or_none(request.limit_s),
            cpus=finite_or_none(request.cpus),
            nodes=finite_or_none(request.nodes),
            mem_mb=finite_or_none(_node_mem_mb(request)),
        )
        if self.marks and line.phase is not Phase.ENDED:
            if self.marks.auto_job_of(job):
                report.auto_limit_s = job.limit_s
            if self.marks.is_ours(job.family, TIME_MIN, job.time_min):
                report.soft_limit_s = 60 * job.time_min
            if self.marks.is_ours(job.family, SITE_FACTOR, job.site_factor or 0):
                report.boost = job.site_factor
        return report

    def _waits(self, lines: Sequence[Line], jobs: UserJobs) -> dict[str, Wait | None]:
        """Return the waits by job id, from one call for all."""
        wanted = {job.job_id for line in lines for job in jobs.starting_with(line.job)}
        job_ids = [job_id for job_id in wanted if job_id in self.numbers]
        if not (self.forecaster and job_ids):
            return {}
        waits = self.forecaster.waits([self.numbers[job_id] for job_id in job_ids], self.now)
        return dict(zip(job_ids, waits, strict=True))

    def _gets_forecast(self, line: Line) -> bool:
        if not self.forecaster or line.phase is Phase.WAITING:
            return False
        if line.phase is Phase.RUNNING:
            return True
        # Until accounting has told how a job ended, advice would not have learnt from it.
        return self.gives_advice and isinstance(line.job, AccountedJob) and line.job.elapsed_s > 0

    def _forecasts(
        self, places: Sequence[int], lines: Sequence[Line], requests: Sequence[Request]
    ) -> dict[int, Forecast]:
        """Return what `suggest` would say to the requests at these places, as time allows."""
        keys: dict[int, ForecastKey] = {}
        # One call takes requests that share a longest limit, as those of one partition do.
        missing = defaultdict[float | None, dict[ForecastKey, Request]](dict)
        for place in places:
            longest_s = self.guard.longest_s(lines[place].job) if self.guard else None
            key = repr(requests[place]), longest_s  # requests hold NaN, which equals nothing
            keys[place] = key
            if key not in self.made:
                missing[longest_s][key] = requests[place]
        calls = [
            (longest_s, dict(batch))
            for longest_s, alike in missing.items()
            for batch in batched(alike.items(), _FORECASTS_A_CALL, strict=False)
        ]
        for longest_s, batch in calls:
            assert self.forecaster
            found = self.forecaster.forecasts(list(batch.values()), self.now, longest_s)
            self.made.update(zip(batch, found, strict=True))
            if time.monotonic() > self.deadline:
                break
        return {place: self.made[key] for place, key in keys.items() if key in self.made}

    def _add_start(
        self,
        report: JobReport,
        line: Line,
        together: Sequence[QueuedJob],
        waits: Mapping[str, Wait | None],
    ) -> None:
        """`together` are the jobs that must start at once, so the last of them decides."""
        job = max([line.job, *together], key=self._hindrance)  # of equals, the line's own job
        obstacle = self._obstacle(job)
        why = obstacle.why
        named = line.remedy_for or NamedTasks(line.job_id)
        if job is not line.job:
            why = f"it starts with {job.job_id}: {why}"
            named = NamedTasks(job.job_id)
        report.reason = line.job.reason[:_LONGEST_TEXT] or None
        report.why = why[:_LONGEST_TEXT]
        report.remedy = obstacle.remedy_for(named.job_id, named.left_out) or None
        report.stuck_tasks = line.stuck_tasks
        report.starts = obstacle.starts
        delay_s = 0.0
        if obstacle.starts is Starts.AFTER_BEGIN:
            report.begin = job.eligible
            delay_s = job.eligible - self.now
        known = [wait for one in together if (wait := waits.get(one.job_id))]
        if len(known) == len(together) and obstacle.starts in _WITH_FORECAST:
            report.wait_typical_s = round(delay_s + max(wait.typical_s for wait in known))
            report.wait_latest_s = round(delay_s + max(wait.latest_s for wait in known))

    def _hindrance(self, job: QueuedJob) -> tuple[int, float]:
        """Return a key that is greater for a job that is further from its start."""
        starts = self._obstacle(job).starts
        begin = job.eligible if starts is Starts.AFTER_BEGIN else 0
        return _NEAREST_FIRST.index(starts), begin

    def _obstacle(self, job: QueuedJob) -> Obstacle:
        """Slurm shows one reason of several, and may be slow to renew it. So times count too."""
        if job.reason == "PartitionConfig" and self._exceeds_max_time(job):
            return obstacle_of("PartitionTimeLimit")  # Slurm may show either for such a job
        obstacle = obstacle_of(job.reason)
        if obstacle.starts not in (Starts.IN_TURN, Starts.AFTER_BEGIN):
            return obstacle
        if math.isnan(job.eligible):
            return Obstacle(Starts.ONCE_RELEASED, "it is held or dependent")
        if job.eligible > self.now:
            return obstacle_of("BeginTime")
        if obstacle.starts is Starts.AFTER_BEGIN:
            return obstacle_of("None")
        return obstacle

    def _exceeds_max_time(self, job: QueuedJob) -> bool:
        partitions = self.guard.site.partitions_of(job.partition) if self.guard else []
        return job.limit_s > max((partition.max_s for partition in partitions), default=math.inf)

    def _add_end(
        self, report: JobReport, job: QueuedJob, request: Request, forecast: Forecast | None
    ) -> None:
        if job.state in _STOPPED_STATES or math.isnan(job.elapsed_s):
            report.elapsed_s = finite_or_none(job.elapsed_s)
            return
        report.elapsed_s = round(job.elapsed_s + max(self.now - self.as_of, 0))
        if report.elapsed_s >= request.limit_s:
            limit = spoken_time(request.limit_s)
            report.limit_risk = 1.0
            report.warning = f"it is past its limit of {limit}, and may be stopped at any time"
            return
        if not forecast:
            return
        if not (left := remaining(forecast.outlook, report.elapsed_s, request.limit_s)):
            report.warning = "it has run longer than nearly all jobs like it"
            return
        report.left_typical_s = round(left.typical_s)
        report.left_latest_s = round(left.latest_s)
        report.limit_risk = round(left.limit_risk, 2)
        if left.limit_risk >= PROBABLE_RISK:
            report.warning = f"it will probably hit its limit of {spoken_time(request.limit_s)}"
            if forecast.verdict is Verdict.RUNS_TO_LIMIT:
                report.warning += ", as such jobs do by design"


def _add_use(
    report: JobReport, job: QueuedJob, request: Request, forecast: Forecast | None
) -> None:
    report.end = finite_or_none(job.end)
    report.elapsed_s = finite_or_none(job.elapsed_s)
    if isinstance(job, AccountedJob):
        report.peak_mem_mb = finite_or_none(job.peak_mem_mb)
        report.allocated_cpus = finite_or_none(job.allocated_cpus)
        report.cpu_efficiency = finite_or_none(round(job.cpu_efficiency, 3))
    if not forecast:
        return
    advice = advice_json(request, forecast, MemoryForm("mem", _node_mem_mb(request)))
    report.next_reason = advice["reason"]
    report.suggested_s = advice["suggested_s"]
    report.suggested_mem_mb = advice["suggested_mem_mb"]
    report.suggested_cpus = advice["suggested_cpus"]
    report.next_options = []
    if forecast.new_limit_s is not None:
        report.next_options.append(f"--time={slurm_time(forecast.new_limit_s)}")
    if advice["memory_option"]:
        report.next_options.append(advice["memory_option"])


def _node_mem_mb(request: Request) -> float:
    if not request.mem_mb > 0:
        return math.nan
    return request.mem_mb / request.nodes if request.nodes > 0 else request.mem_mb
