"""Why a job waits: Slurm's Reason codes in plain words.

The meanings are those of https://slurm.schedmd.com/job_reason_codes.html.
"""

import re
import shlex
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple


class Starts(StrEnum):
    """What must happen before a waiting job can start, from the least to the most."""

    IN_TURN = "in_turn"
    AFTER_BEGIN = "after_begin"  # its --begin time must come, and then its turn
    ONCE_RELEASED = "once_released"  # from a hold or a dependency, and then its turn must come
    UNKNOWN = "unknown"  # something that the queue does not show, such as the end of maintenance
    NEVER = "never"  # as it stands


class Obstacle(NamedTuple):
    starts: Starts
    why: str
    remedy: str = ""  # `{id}` stands for the job's id

    def remedy_for(self, job_id: str, tasks_left_out: int = 0) -> str:
        """Return the remedy, with commands that can be pasted into a shell."""
        if "{id}" not in self.remedy:
            return self.remedy
        # Slurm cancels a waiting heterogeneous job only as a whole.
        whole_id = job_id.partition("+")[0]
        remedy = self.remedy.replace("scancel {id}", f"scancel {shlex.quote(whole_id)}")
        remedy = remedy.replace("{id}", shlex.quote(job_id))
        if tasks_left_out:
            remedy += f"; then ask again, for {tasks_left_out:,} more of its tasks"
        return remedy


_RESUBMIT = "`scancel {id}`, and submit it again"
_RELEASE = "`scontrol release {id}` lets it go"
_ASK_ADMIN = "ask your administrator"

# For some codes squeue shows a sentence instead, so their patterns match both.
# The first pattern that matches a whole code counts. `{resource}` comes from the code's own words.
_OBSTACLES = {
    "": Obstacle(Starts.IN_TURN, "accounting does not say"),  # the store has no reasons
    "Priority": Obstacle(Starts.IN_TURN, "jobs of higher priority are ahead of it"),
    "Resources": Obstacle(Starts.IN_TURN, "it waits for resources to come free"),
    "None|WaitingForScheduling|SchedDefer": Obstacle(
        Starts.IN_TURN, "the scheduler has not looked at it yet"
    ),
    "Nodes required for job .*": Obstacle(
        Starts.IN_TURN, "its nodes are down, or kept for a partition of higher priority"
    ),
    "Licenses": Obstacle(Starts.IN_TURN, "it waits for a licence"),
    "Cleaning": Obstacle(Starts.IN_TURN, "it was requeued, and its last run is being cleaned up"),
    "Prolog": Obstacle(Starts.IN_TURN, "the site's prolog is preparing its start"),
    "Constraints": Obstacle(Starts.IN_TURN, "no nodes that meet its constraints are free"),
    "BurstBuffer(Resources|StageIn)": Obstacle(Starts.IN_TURN, "it waits for its burst buffer"),
    "FedJobLock": Obstacle(Starts.IN_TURN, "the federation's clusters are agreeing where it runs"),
    "BeginTime": Obstacle(Starts.AFTER_BEGIN, "its begin time has not come"),
    "Dependency": Obstacle(Starts.ONCE_RELEASED, "it depends on another job"),
    "JobArrayTaskLimit": Obstacle(
        Starts.ONCE_RELEASED, "its array runs as many tasks at once as its % allows"
    ),
    "JobHeldUser": Obstacle(Starts.ONCE_RELEASED, "it is held", _RELEASE),
    "JobHeldAdmin": Obstacle(Starts.ONCE_RELEASED, "an administrator holds it", _ASK_ADMIN),
    "JobHoldMaxRequeue": Obstacle(
        Starts.ONCE_RELEASED, "it is held, as it was requeued too often", _RELEASE
    ),
    "job requeued in (held|special exit) state": Obstacle(
        Starts.ONCE_RELEASED, "it was requeued, and is held", _RELEASE
    ),
    "JobLaunchFailure|.* failed requeued held": Obstacle(
        Starts.ONCE_RELEASED, "it is held, as it could not be launched", _RELEASE
    ),
    "Reservation": Obstacle(Starts.UNKNOWN, "it waits for its reservation"),
    "Partition(Down|Inactive)": Obstacle(
        Starts.UNKNOWN, "its partition starts no jobs now", "`sinfo` shows which do"
    ),
    "ReqNodeNotAvail, Reserved for maintenance": Obstacle(
        Starts.UNKNOWN,
        "its time limit reaches into maintenance",
        "a shorter --time may fit before it; see `scontrol show reservations`",
    ),
    "ReqNodeNotAvail, May be reserved .*": Obstacle(
        Starts.IN_TURN, "nodes that it needs may be reserved for another job"
    ),
    "ReqNodeNotAvail.*|NodeDown|FrontEndDown": Obstacle(
        Starts.UNKNOWN, "nodes that it needs are down, drained or reserved", "`sinfo -R` says why"
    ),
    "DependencyNeverSatisfied": Obstacle(
        Starts.NEVER,
        "a job that it depends on did not end as required",
        "`scancel {id}`, or run it anyway with `scontrol update JobId={id} Dependency=`",
    ),
    "PartitionTimeLimit": Obstacle(
        Starts.NEVER,
        "it asks for more time than its partition allows",
        "lower it with `scontrol update JobId={id} TimeLimit=...`; `sinfo` shows the most",
    ),
    "(QOS|Assoc)MaxWallDurationPerJobLimit": Obstacle(
        Starts.NEVER,
        "it asks for more time than {owner} allows a job",
        "lower it with `scontrol update JobId={id} TimeLimit=...`",
    ),
    "PartitionNodeLimit": Obstacle(
        Starts.NEVER,
        "its partition does not allow, or does not now have, that number of nodes",
        f"unless `sinfo` shows nodes down, {_RESUBMIT} with other --nodes",
    ),
    "PartitionConfig": Obstacle(
        Starts.NEVER,
        "it asks for more than its partition has or allows",
        f"{_RESUBMIT} with less, or to another partition",
    ),
    "MaxMemPerLimit": Obstacle(
        Starts.NEVER,
        "it asks for more memory than a CPU or a node may have",
        f"{_RESUBMIT} with less",
    ),
    "BadConstraints": Obstacle(
        Starts.NEVER, "no nodes can meet its request", f"{_RESUBMIT} with other resources"
    ),
    "InvalidAccount|AccountNotAllowed|Job's account not (permitted|known).*": Obstacle(
        Starts.NEVER,
        "its account is not valid in its partition",
        "change it with `scontrol update JobId={id} Account=...`",
    ),
    "InvalidQOS|QOSNotAllowed|Job's QOS not (permitted|known).*": Obstacle(
        Starts.NEVER,
        "its QOS is not valid for its account or partition",
        "change it with `scontrol update JobId={id} QOS=...`",
    ),
    "ReservationDeleted|Reservation .* was deleted": Obstacle(
        Starts.NEVER, "its reservation was deleted", _RESUBMIT
    ),
    "DeadLine": Obstacle(Starts.NEVER, "it cannot end by its deadline", _RESUBMIT),
    r"(QOS|Assoc)Max\w+MinutesPerJob(Limit)?": Obstacle(
        Starts.NEVER,
        "its {resource} times its time limit is more than {owner} allows a job",
        f"{_RESUBMIT} with less of either",
    ),
    r"(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?": Obstacle(
        Starts.NEVER,
        "it asks for more {resource} than {owner} allows a job",
        f"{_RESUBMIT} with less",
    ),
    r"QOSMin\w+": Obstacle(
        Starts.NEVER,
        "its request for {resource} is below what its QOS requires",
        f"{_RESUBMIT} with more, or with another --qos",
    ),
    r"QOSMax\w+PerUser(Limit)?|AssocMax(Jobs|SubmitJob)Limit": Obstacle(
        Starts.IN_TURN, "it would take you over your limit on {resource}"
    ),
    r"Max\w+PerAccount": Obstacle(
        Starts.IN_TURN, "it would take your account over its limit on {resource}"
    ),
    r"(QOS|Assoc)Grp\w+RunMinutes(Limit)?": Obstacle(
        Starts.IN_TURN,
        "running jobs have booked all the time on {resource} that {owner} allows",
        "a shorter --time books less",
    ),
    r"(QOS|Assoc)Grp(\w+Minutes|Wall)(Limit)?|QOSUsageThreshold": Obstacle(
        Starts.UNKNOWN, "{owner} has too little of its allocation left", _ASK_ADMIN
    ),
    r"(QOS|Assoc)Grp\w+": Obstacle(
        Starts.IN_TURN, "it would take {owner} over its limit on {resource}"
    ),
    "(QOS|Association)(Job|Resource|Time)Limit|AccountingPolicy": Obstacle(
        Starts.IN_TURN, "{owner} has reached one of its limits"
    ),
}
_PATTERNS = [(re.compile(pattern), obstacle) for pattern, obstacle in _OBSTACLES.items()]
_RESOURCE = re.compile("(?:Max|Min|Grp)(Cpu|CPU|Node|Mem|GRES|Licen|Energy|BB|Billing|Job|Submit)")
_RESOURCES = {
    "cpu": "CPUs",
    "node": "nodes",
    "mem": "memory",
    "gres": "GPUs or other GRES",
    "licen": "licences",
    "energy": "energy",
    "bb": "burst buffer",
    "billing": "billing units",
    "job": "running jobs",
    "submit": "submitted jobs",
}


@lru_cache(maxsize=1024)
def obstacle_of(reason: str) -> Obstacle:
    """Translate a Reason as squeue shows it. One that is not known is kept, and gets no time."""
    code = reason.replace("_", " ")  # some of Slurm's interfaces join a reason's words
    for pattern, obstacle in _PATTERNS:
        if pattern.fullmatch(code):
            named = _RESOURCE.search(code)
            resource = _RESOURCES[named[1].lower()] if named else "resources"
            owner = "its QOS" if code.startswith("QOS") else "your account"
            return obstacle._replace(why=obstacle.why.format(resource=resource, owner=owner))
    return Obstacle(Starts.UNKNOWN, reason)
