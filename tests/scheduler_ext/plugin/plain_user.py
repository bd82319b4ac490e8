"""Runs a command as on a login node: as a plain user of the sandbox."""

import os
import pwd
import subprocess
import sys

# Python and the checkout may lie where the cluster's users cannot read, so a first call, which
# fails before it asks Slurm, does the imports as root.
AS_USER = """
import os, typer.testing, scheduler_ext.slurm.site
from scheduler_ext.cli import app, main
typer.testing.CliRunner().invoke(app, {failing!r})
os.setgroups([])
os.setgid({gid})
os.setuid({uid})
{before_main}
main()
"""


def run_as_user(slurm, words, failing, before_main="", variables=None, **options):
    """`failing` is that first call's arguments, and `before_main` is more code to run."""
    user = pwd.getpwnam("sbxalice")
    program = AS_USER.format(
        failing=failing, uid=user.pw_uid, gid=user.pw_gid, before_main=before_main
    )
    place = {"SLURM_CONF": str(slurm.etc / "slurm.conf"), "HOME": str(slurm.work)}
    done = subprocess.run(
        [sys.executable, "-c", program, *map(str, words)],
        cwd=slurm.work,
        env=os.environ | place | (variables or {}),
        capture_output=True,
        text=True,
        timeout=120,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
