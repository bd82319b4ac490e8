"""From real jobs, through accounting, to a mail whose lines sbatch takes."""

import re
import shlex
from pathlib import Path

from ingest.records.fields import EXPORT_COMMAND
from scheduler_ext.digest import opt_out

HEAD = ["#!/bin/sh", "#SBATCH --job-name=padded-sweep", "#SBATCH --output=/dev/null"]


def test_a_padded_array_gets_a_line_that_works_and_its_owner_can_opt_out(slurm, site):
    def submit(user, *lines):
        script = "\n".join([*HEAD, *lines, "sleep 2\n"])
        return slurm.run("sbatch", "--parsable", input=script, user=user).stdout.strip()

    padded = "#SBATCH --array=1-12", "#SBATCH --time=1-0"
    job_ids = [submit(user, *padded) for user in ("sbxalice", "sbxbob")]
    wish = slurm.run(*shlex.split(opt_out.COMMAND), user="sbxbob").stdout.split()[-1]
    for job_id in (*job_ids, wish):
        slurm.wait_for_accounting(job_id)
    # Other tests' jobs are in accounting too.
    export = f"{EXPORT_COMMAND} -j {','.join([*job_ids, wish])}"
    Path("export").write_text(slurm.run("sh", "-c", export).stdout)
    assert site.digest("--send").status == 0

    mails = {mail.recipients[0]: mail.message.get_content() for mail in site.sink.mails}
    assert list(mails) == ["sbxalice@example.edu"]
    about_array = mails["sbxalice@example.edu"].partition("padded-sweep: 12 jobs of 1 CPU")[2]
    assert "288 CPU-hours unused" in " ".join(about_array.split())
    again = submit("sbxalice", re.search(r"#SBATCH --time=\S+", about_array)[0])
    assert re.fullmatch(r"1?\d:00", slurm.field(again, "TimeLimit"))
    slurm.wait(again, "COMPLETED")
