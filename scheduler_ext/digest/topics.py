"""When two pieces of advice are the same. The ledger keeps topics, so they must not change."""

import hashlib

from ingest.job_names import identity_of
from ingest.workflow_steps import step_of
from scheduler_ext.waste.fixes import RETRYING_ENGINES
from scheduler_ext.waste.kinds import WastefulKind
from scheduler_ext.waste.measures import Waste


def topic_of(kind: WastefulKind, waste: Waste) -> str:
    """A topic is one waste of one script. Amounts are left out: they move a little every week."""
    job = kind.newest
    step = step_of(job.name, job.comment)
    if step and step.engine in RETRYING_ENGINES and waste is Waste.MEMORY:
        waste = Waste.TIME  # one block has both
    identity = kind.cluster, identity_of(job).script, waste.value
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
