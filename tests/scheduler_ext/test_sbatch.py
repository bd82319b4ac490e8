import math
import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ingest import Store, WalltimeError, ingest_live
from scheduler_ext.sbatch import read_sbatch, separate_own_options
from tests.slurm.cluster import wait_until


def call_of(tmp_path, script, options="", environment=None):
    path = tmp_path / "job.sh"
    path.write_bytes(script.encode(errors="surrogateescape"))
    return read_sbatch([*shlex.split(options), str(path)], "ann", environment or {})


def request_of(*arguments):
    return call_of(*arguments).request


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


CLEAN = "#!/bin/sh\n#SBATCH -J 'a b'\n#SBATCH --time=5 --mem 1G \\\n#PBS -l nodes=2:gpus=1\n"


@pytest.mark.parametrize(
    ("script", "flaw"),
    [
        ("\ufeff" + CLEAN, "byte order mark"),
        (CLEAN.replace("\n", "\r\n"), "carriage returns"),
        (CLEAN.replace("\n", "\r"), "carriage returns"),
        (CLEAN.removeprefix("#!/bin/sh\n"), "must name an interpreter"),
        (CLEAN + "exit\n\0", "NUL"),
    ],
)
def test_a_flawed_script_reads_as_a_clean_one_and_the_flaw_is_named(tmp_path, script, flaw):
    clean = call_of(tmp_path, CLEAN)
    flawed = call_of(tmp_path, script)
    assert (flawed.request, flawed.restated) == (clean.request, clean.restated)
    assert [flaw in remark for remark in flawed.remarks] == [True]


@pytest.mark.parametrize(
    ("options", "gpus"),
    [
        ("-N2 --gres=gpu:a100:2,scratch:10G", 4), ("--gres gpu", 1), ("-G v100:3", 3),
        ("-n4 --gpus-per-task=2", 8), ("-N3 --gpus-per-node=a100:1,v100:1", 6),
    ],
)  # fmt: skip
def test_gpus_are_counted_for_the_whole_job(options, gpus):
    assert read_sbatch(options.split(), environment={}).request.gpus == gpus


@pytest.mark.parametrize(
    ("directives", "expected"),
    [
        ("#SBATCH --time=2:00:00\n#SBATCH --cluster=north", {}),
        ("#SBATCH --time=2:00:00\n#SBATCH --array=[1-10]%2", {"array_size": 10}),
        ("#SBATCH --time=2:00:00\n#SBATCH --job-name=demo \\", {"name": "demo"}),
        ("#SBATCH --time=2:00:00 \\ \n#SBATCH -J a#b", {"name": "a"}),
        ("#SBATCH --time=2:00:00\n#SBATCH --container-image=/img.sqsh", {}),
        ("#SBATCH --container-image /img.sqsh --x11 -Z 3 --gpu-mps\n#SBATCH -t120", {}),
        (
            "#PBS -l walltime=02:00:00\n#PBS -N demo\n#PBS -l nodes=1:ppn=4",
            {"name": "demo", "cpus": 4},
        ),
        ("#SBATCH -t5\nls\n#PBS -P unknown -l walltime=120", {}),
        ("#SLURM -t120", {}),
        ("#SBATCH -t120 --array=1-N\n#SBATCH --array=1-5,3-8", {"array_size": 8}),
        ("#BSUB -W 120 -n 2,4\n#PBS -l walltime=5", {"cpus": 4}),
        ("#SBATCH -t120 -w n[08-10],n09,r[1-2]n[1-2]", {"nodes": 7}),
    ],
)
def test_what_sbatch_accepts_is_read_without_a_remark(tmp_path, directives, expected):
    call = call_of(tmp_path, f"#!/bin/bash\n{directives}\necho hi\n")
    assert (call.request.limit_s, call.remarks) == (7200, ())
    assert {name: getattr(call.request, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("options", "environment", "cluster"),
    [
        ("", {}, ""), ("--cluster=north", {}, "north"), ("-M north,south", {}, "north"),
        ("", {"SBATCH_CLUSTERS": "south"}, "south"), ("-Mall", {}, ""),
        ("--clusters north", {"SBATCH_CLUSTERS": "south"}, "north"),
    ],
)  # fmt: skip
def test_the_first_cluster_is_kept(options, environment, cluster):
    assert read_sbatch(options.split(), environment=environment).cluster == cluster


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -t120\n")
    (tmp_path / "bare.sh").write_text("#!/bin/sh\n")
    (tmp_path / "image.sqsh").write_bytes(b"hsqs\0")
    return tmp_path


@pytest.mark.parametrize(
    ("words", "remarked"),
    [
        ("-t 8 -c config.yaml", "-t"), ("data.txt --mem=4G", "--mem=4G"), ("-c config.yaml", ""),
        ("--epochs 3 --output x --help", ""), ("-- -t 8", ""), (": -t", ""),
    ],
)  # fmt: skip
def test_words_after_the_script_are_the_scripts(files, words, remarked):
    call = read_sbatch(["job.sh", *words.split()], environment={})
    assert (call.request.limit_s, call.request.cpus) == (7200, 1)
    assert call.as_typed == ("--", "job.sh")
    assert [remark.split()[0] for remark in call.remarks] == remarked.split()


@pytest.mark.parametrize(
    ("words", "script"),
    [
        ("--image=x job.sh", "job.sh"), ("--image x job.sh", "job.sh"),
        ("--image image.sqsh job.sh", "job.sh"), ("--x11 job.sh image.sqsh", "job.sh"),
        ("--x11 job.sh bare.sh", "job.sh"), ("--prolog bare.sh job.sh", "job.sh"),
        ("--x11 bare.sh data", "bare.sh"), ("--x11 -N1 job.sh", "job.sh"),
        ("-Z 3 --x11 -- job.sh", "job.sh"),
    ],
)  # fmt: skip
def test_the_script_is_found_after_an_unknown_option(files, words, script):
    call = read_sbatch(words.split(), environment={})
    assert (call.request.name, call.remarks) == (script, ())
    assert " ".join(call.as_typed).replace("-- ", "") in words.replace("-- ", "")


@pytest.mark.parametrize(
    ("words", "remark"),
    [
        ("--tmie=5 job.sh", "did you mean --time?"),
        ("--job_name x job.sh", "did you mean --job-name?"),
        ("--cpu-per-task=4 job.sh", "did you mean --cpus-per-task?"),
        ("--tim=5 job.sh", "did you mean --time or --time-min?"),
        ("-t120 --x11 missing.sh", "took 'missing.sh' for the value of --x11"),
    ],
)
def test_a_likely_mistake_gets_a_remark_and_still_a_request(files, words, remark):
    call = read_sbatch(words.split(), environment={})
    assert call.request.limit_s == 7200
    assert [remark in line for line in call.remarks] == [True]


def test_a_script_is_looked_for_in_the_jobs_folder_and_along_the_path(files):
    (files / "runs").mkdir()
    (files / "runs" / "job.sh").write_text("#!/bin/sh\n#SBATCH -t5\n")
    (files / "runs" / "tool").write_text("#!/bin/sh\n#SBATCH -t6\n")
    assert read_sbatch(["-Druns", "job.sh"], environment={}).request.limit_s == 300
    assert read_sbatch(["-Druns", "./job.sh"], environment={}).request.limit_s == 7200
    assert read_sbatch(["tool"], environment={"PATH": str(files / "runs")}).request.limit_s == 360


def test_nodes_may_be_listed_in_a_file(files):
    (files / "nodes").write_text("n[1-2]  # two\nn3*4,n1\n")
    for option in ("--nodefile=nodes", "--nodelist=./nodes"):
        assert read_sbatch([option], environment={}).request.nodes == 3


@pytest.mark.parametrize(
    ("words", "own", "others"),
    [
        ("--json job.sh --user ann --state=s", "--json --user ann --state=s", "job.sh"),
        ("job.sh --help -h -t 8", "", "job.sh --help -h -t 8"),
        ("job.sh --json -- --user bob --json", "--json", "job.sh -- --user bob --json"),
        ("job.sh --json=out --user -v --state", "", "job.sh --json=out --user -v --state"),
        ("-J --json --comment --help job.sh", "", "-J --json --comment --help job.sh"),
        ("--x11 job.sh --help", "", "--x11 job.sh --help"),
        ("-n1 : --help", "--help", "-n1 : --help"),
        ("-h", "--help", "-h"),
    ],
)
def test_our_own_options_are_told_from_sbatchs_and_the_scripts(files, words, own, others):
    found = separate_own_options(words.split(), ("--user", "--state"), ("--json",))
    assert found == (own.split(), others.split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("#SBATCH --time=1.5", "#SBATCH lines: --time='1.5' is not valid; write minutes"),
        ("#SBATCH --mem=1.5G", "--mem='1.5G' is not valid"),
        ("#SBATCH -J 'open", "line 2 has no closing quotation"),
        ("#SBATCH -n1 : -n2", "line 2 has a word that starts with ':'"),
        ("#SBATCH time=5", "'time=5' is not an option"),
        ("#SBATCH -t", "-t needs a value"),
        ("#SBATCH -a 9-1", "--array"),
        ("#SBATCH -a 0-99999999999", "below 4,000,001"),
        ("#SBATCH -w n[1-60000][1-60000]", "at most 65,536 names"),
        ("#SBATCH -w n[3-1]", "not a range of nodes"),
        ("#SBATCH -F /no/such/file", "cannot read the list of nodes"),
        ("#SBATCH --mem=1G --mem-per-cpu=1G", "only one of"),
        ("#PBS -l walltime=2h", "#PBS lines: --time='2h' is not valid"),
        pytest.param("#\n" * (3 << 20), "no command in its first 4 MiB", id="endless comments"),
    ],
)
def test_what_sbatch_refuses_is_refused_by_name(tmp_path, line, message):
    with pytest.raises(WalltimeError, match=message):
        request_of(tmp_path, f"#!/bin/sh\n{line}\n")


def test_a_bad_variable_is_named():
    with pytest.raises(WalltimeError, match="SBATCH_TIMELIMIT: --time='2h'"):
        read_sbatch([], environment={"SBATCH_TIMELIMIT": "2h"})


OPTION_WORDS = (
    "-t", "-n", "-N", "-c", "-a", "-G", "-B", "-w", "-M", "-W", "-l", "-O", "--mem", "--gres",
    "--tasks", "--ntasks-per-gpu", "--tres-per-task", "--mem-per-gpu", "-lnodes=", ":", "--", "--x",
    "-lselect=1:ncpus=2:mpiprocs=1",
)  # fmt: skip


@given(
    st.sampled_from(["#SBATCH", "#PBS", "#BSUB"]),
    st.lists(
        st.sampled_from(OPTION_WORDS)
        | st.text("0123456789:-,%=kG.gpu'\" \\#[]*+\0²", max_size=12)
    ),
)  # fmt: skip
def test_any_directives_give_a_request_or_a_plain_refusal(tmp_path_factory, mark, words):
    try:
        request = request_of(
            tmp_path_factory.getbasetemp(), f"#!/bin/sh\n\n{mark} {' '.join(words)}\n"
        )
    except WalltimeError:
        return
    assert min(request.cpus, request.nodes, request.array_size) >= 1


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
