import math
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest import Store, WalltimeError, ingest_live
from scheduler_ext.sbatch import read_sbatch
from tests.slurm.cluster import wait_until


def request_of(tmp_path, script, options="", environment=None):
    path = tmp_path / "job.sh"
    path.write_bytes(script.encode(errors="surrogateescape"))
    return read_sbatch([*shlex.split(options), str(path)], "ann", environment or {}).request


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 5400), ("30:00", 1800), ("1:30", 120), ("2:03:00", 7380), ("2-12", 216_000),
        ("1-0:30", 88_200), ("1-00:00:01", 86_460), ("0", math.inf), ("UNLIMITED", math.inf),
    ],
)  # fmt: skip
def test_every_time_form_is_read_and_rounded_up_to_minutes(text, seconds):
    assert read_sbatch([f"--time={text}"], environment={}).request.limit_s == seconds


def test_the_command_line_outranks_the_environment_which_outranks_the_script(tmp_path):
    script = "#!/bin/sh\n#SBATCH -t 1 -p script -A script --mem=1G\n"
    environment = {"SBATCH_TIMELIMIT": "2", "SBATCH_PARTITION": "environment"}
    request = request_of(tmp_path, script, "-t3 -c4 --mem-per-cpu=100", environment)
    assert (request.limit_s, request.partition, request.account) == (180, "environment", "script")
    assert request.mem_mb == 400


def test_directives_end_at_the_first_command(tmp_path):
    script = "#!/bin/sh\n\n# why\n##SBATCH -c9\n #SBATCH -c8\n#SBATCH -t5 # -t6\nls\n#SBATCH -t7\n"
    request = request_of(tmp_path, script)
    assert (request.limit_s, request.cpus, request.name) == (300, 1, "job.sh")


def test_a_script_saved_on_windows_reads_the_same(tmp_path):
    script = "#!/bin/sh\n#SBATCH -J 'a b'\n#SBATCH --time=5 --mem 1G --gres=gpu\n"
    assert request_of(tmp_path, "\ufeff" + script.replace("\n", "\r\n")) == request_of(
        tmp_path, script
    )


@pytest.mark.parametrize(
    ("options", "gpus"),
    [
        ("-N2 --gres=gpu:a100:2,scratch:10G", 4), ("--gres gpu", 1), ("-G v100:3", 3),
        ("-n4 --gpus-per-task=2", 8), ("-N3 --gpus-per-node=a100:1,v100:1", 6),
    ],
)  # fmt: skip
def test_gpus_are_counted_for_the_whole_job(options, gpus):
    assert read_sbatch(options.split(), environment={}).request.gpus == gpus


def test_options_may_follow_the_script_and_its_own_arguments_are_left_out(tmp_path):
    (script := tmp_path / "job.sh").write_text("#!/bin/sh\n")
    call = read_sbatch(
        ["-J", "x", str(script), "data.txt", "--epochs=3", "-t", "5"], environment={}
    )
    assert (call.script, call.options, call.request.limit_s) == (
        str(script),
        ("-J", "x", "-t", "5"),
        300,
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--time=1.5", "--time='1.5' is not valid; write minutes"),
        ("--tmie=5", "did you mean --time"),
        ("--mem=1.5G", "--mem='1.5G' is not valid"), ("-J 'open", "line 2: no closing quotation"),
        ("time=5", "'time=5' in an #SBATCH line"), ("-t", "-t needs a value"),
        ("-a 9-1", "--array"),
        ("--mem=1G --mem-per-cpu=1G", "only one of"),
    ],
)  # fmt: skip
def test_what_sbatch_refuses_is_refused_by_name(tmp_path, line, message):
    with pytest.raises(WalltimeError, match=message):
        request_of(tmp_path, f"#!/bin/sh\n#SBATCH {line}\n")


@given(
    st.lists(
        st.sampled_from(["-t", "-n", "-N", "-c", "-a", "-G", "--mem", "--gres", "--tasks", ":"])
        | st.text("0123456789:-,%=kG.gpu'\" \\#", max_size=12)
    )
)  # fmt: skip
def test_any_directives_give_a_request_or_a_plain_refusal(tmp_path_factory, words):
    try:
        request = request_of(
            tmp_path_factory.getbasetemp(), f"#!/bin/sh\n#SBATCH {' '.join(words)}\n"
        )
    except WalltimeError:
        return
    assert request.cpus >= request.nodes >= 1 and request.array_size >= 1


def test_an_empty_script_is_refused(tmp_path):
    with pytest.raises(WalltimeError, match="is empty"):
        request_of(tmp_path, "\n")


def test_reading_a_script_does_not_import_numpy():
    check = "import sys, scheduler_ext.sbatch; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


REAL_CALLS = [
    ("-t 30:01 --mem=1G", "", {}),
    ("--time 1-2 -n4 -c2 --mem-per-cpu=50 -J 'say \"hi\"' # -c3", "", {}),
    ("-t5 -N2 --ntasks-per-node=3 --mem=200M", "", {}),
    ("-t5 -N1-2 -c3 --mem=2GB -a 1-9:4,20%2", "", {}),
    ("-t5 -N2 -n1 --mem=3000K", "", {}),
    ("-t5 -n20 --mem=100 --comment='walltime=size:3 x'", "", {}),
    ("-t5 --mem=10 -D /tmp", "", {}),
    ("-t5 --mem=1G --job=short --part open", "-vt7 -c2 --mem=30", {}),
    ("-t5 --mem=1G -J script", "-t9", {"SBATCH_TIMELIMIT": "8", "SBATCH_JOB_NAME": "inherited"}),
    ("-t5 --mem=10 -n2\n#SBATCH hetjob\n#SBATCH -t5 -n3 --mem=20", "", {}),
]


def test_requests_equal_what_the_real_sbatch_and_accounting_make_of_them(
    slurm, tmp_path, monkeypatch
):
    monkeypatch.chdir(slurm.work)
    expected = {}
    for number, (directives, options, environment) in enumerate(REAL_CALLS):
        script = slurm.work / f"call{number}.sh"
        script.write_text(f"#!/bin/sh\n#SBATCH -o /dev/null\n#SBATCH {directives}\n")
        arguments = [*options.split(), script.name]
        done = slurm.run("sbatch", "--parsable", *arguments, user="sbxalice", env=environment)
        expected[done.stdout.strip()] = read_sbatch(arguments, "sbxalice", environment).request
    wait_until(lambda: not slurm.run("squeue", "-h").stdout)
    for job_id, request in expected.items():
        # A short task may reach accounting seconds after the rest of its array.
        listing = ("sacct", "-nXP", f"-j{job_id}", "-oJobID")
        wait_until(lambda c=listing, n=request.array_size: slurm.run(*c).stdout.count("\n") >= n)
        slurm.wait_for_accounting(job_id)
    store = Store(f"sqlite:///{tmp_path}/jobs.sqlite")
    ingest_live(store, days=1)
    jobs = store.jobs().fillna({"comment": ""})
    fields = ("name", "work_dir", "comment", "limit_s", "cpus", "nodes", "mem_mb", "array_size")
    recorded = jobs.groupby(jobs.job_id.str.replace("[_+].*", "", regex=True)).first()
    assert {job_id: recorded.loc[job_id, list(fields)].tolist() for job_id in expected} == {
        job_id: [getattr(request, name) for name in fields] for job_id, request in expected.items()
    }
