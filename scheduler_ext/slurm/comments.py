"""What accounting will keep of a job's comment."""

from ingest.workflow_steps import rule_word
from scheduler_ext.slurm.site import Site


def as_accounted(comment: str, site: Site) -> str:
    """Where comments are not stored, the submit line still gives Snakemake's rule."""
    return comment if site.stores_comments else rule_word(comment)
