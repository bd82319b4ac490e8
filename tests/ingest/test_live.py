"""Live ingest from a real slurmdbd, through its faults."""

import itertools
import os
import shutil
import signal
import time

import pytest

from ingest import Added, Sacct, Store, Tally, WalltimeError, ingest_live
from ingest.records.fields import EXPORT_COMMAND
from tests.ingest.exports import assert_same
from tests.slurm.cluster import wait_until

DAY_S = 86400
HOLD = "perl -e '$x = q(x); $x x= $ARGV[0] << 20; sleep 4' $1\n"


@pytest.fixture
def store(tmp_path):
    return Store(f"sqlite:///{tmp_path}/jobs.sqlite")


def finished(slurm, count=1):
    job_ids = [slurm.sbatch("-t5") for _ in range(count)]
    for job_id in job_ids:
        slurm.wait_for_accounting(job_id)
    return job_ids


def backdate(slurm, job_id, days):
    """Move a finished job into the past, in the sandbox's own database."""
    wait_until(lambda: not slurm.run("squeue", "-h").stdout)
    moments = ("time_submit", "time_eligible", "time_start", "time_end")
    changes = ", ".join(f"{name} = {name} - {int(days * DAY_S)}" for name in moments)
    statement = f"UPDATE slurm_acct_db.sandbox_job_table SET {changes} WHERE id_job = {job_id}"
    slurm.run("mariadb", "--no-defaults", "-S", str(slurm.folder / "db/sock"), "-e", statement)


def stored(store, job_ids):
    jobs = store.jobs()
    return jobs[jobs.job_id.isin(job_ids)].set_index("job_id")


def put_before_sacct(monkeypatch, folder, script):
    """`script` stands in for sacct, and may call the real one as $real."""
    (folder / "sacct").write_text(f"#!/bin/sh\nreal={shutil.which('sacct')}\n{script}\n")
    (folder / "sacct").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def test_live_ingest_gives_what_the_advised_export_gives_and_keeps_odd_names(slurm, store, read):
    names = ["a|b\nc", "tab\t\x1f\x01🚀", "=cmd()"]
    job_ids = [slurm.sbatch("-t5", f"-J{name}", f"--comment={name}") for name in names]
    hostile = slurm.sbatch("-t5", "-Ja\rb\udcff", '--comment=\n"x"\n1|2')
    for job_id in (*job_ids, hostile):
        slurm.wait_for_accounting(job_id)
    wait_until(lambda: not slurm.run("squeue", "-h").stdout)
    assert not ingest_live(store, days=1).tally.set_aside
    jobs = stored(store, job_ids)
    assert jobs.name.tolist() == jobs.comment.tolist() == names
    assert stored(store, [hostile]).name.tolist() == ["a\rb?"]
    assert ingest_live(store).added == Added(0, 0)
    exported = read(slurm.run("sh", "-c", f"{EXPORT_COMMAND} -j {','.join(job_ids)}").stdout).jobs
    assert_same(exported, jobs.reset_index())


def test_open_jobs_are_censored_until_a_later_ingest_completes_them(slurm, store):
    array = slurm.sbatch("-t5", "--array=0-4:2%1", command="sleep 300")
    tasks = [f"{array}_{task}" for task in (0, 2, 4)]

    def states():
        ingest_live(store, days=0.1)
        return stored(store, tasks).state.tolist()

    wait_until(lambda: states() == ["RUNNING", "PENDING", "PENDING"])
    assert stored(store, tasks).array_size.tolist() == [3] * 3
    assert stored(store, tasks).end.isna().all()
    slurm.run("scancel", array)
    wait_until(lambda: states() == ["CANCELLED"] * 3)
    assert stored(store, tasks).start.notna().tolist() == [True, False, False]
    assert store.open_jobs().empty


def test_peak_memory_is_that_of_the_fullest_node(slurm, store):
    (slurm.work / "hold").write_text(HOLD)
    step = "srun -n1 --exact --mem=200M sh hold 80"
    cases = {  # megabytes that the tasks of one node hold together
        slurm.sbatch("-t5", "--mem=1G", *options.split(), command=command): megabytes
        for options, command, megabytes in (
            ("-N1 -n4", "srun sh hold 60", 240),
            ("-N2 --ntasks-per-node=2", "srun sh hold 90", 180),
            ("-N1 -n3", "srun sh -c 'sh hold $((SLURM_PROCID ? 20 : 200))'", 240),
            ("-N1 -n2", f"{step} & {step}; wait", 160),
            ("-n1", "srun sh hold 150; srun sh hold 100", 150),
            ("-c2", "sh hold 80 & sh hold 80; wait", 160),
        )
    }
    for job_id in cases:
        slurm.wait_for_accounting(job_id)
    # Slurm fills the first node: 16 tasks and 2, where an even share would be 9.
    uneven = slurm.sbatch(
        "-t5", "--mem=1G", "-n18", command="srun sh -c 'echo >>on.$SLURMD_NODENAME; sh hold 40'"
    )
    slurm.wait_for_accounting(uneven)
    cases[uneven] = 40 * max(len(path.read_text()) for path in slurm.work.glob("on.n?"))
    ingest_live(store, days=0.1)
    peaks = stored(store, cases).peak_mem_mb
    for job_id, megabytes in cases.items():
        assert megabytes < peaks[job_id] < 1.35 * megabytes + 25


def test_a_waiting_job_has_the_rule_that_its_submit_line_names(slurm, store):
    options = ("-t5", "--begin=now+60", "--comment", "rule_sort_wildcards_a")
    job_id = slurm.sbatch(*options, command='cat "a b" | sort && exit 0')

    def comments():
        ingest_live(store, days=0.1)
        return stored(store, [job_id]).comment.tolist()

    assert wait_until(comments) == ["rule_sort_wildcards_a"]


def test_a_job_on_two_nodes_has_usage_only_if_its_steps_reached_both(slurm, store):
    # In whole seconds, `srun hostname` may count as two or three. That must be a small part.
    job_ids = [
        slurm.sbatch("-t5", "-N2", command=command)
        for command in ("sleep 4", "srun hostname; sleep 60", "srun sleep 4")
    ]
    for job_id in job_ids:
        slurm.wait_for_accounting(job_id)
    ingest_live(store, days=0.1)
    jobs = stored(store, job_ids)
    assert jobs.cpu_s.notna().tolist() == jobs.peak_mem_mb.notna().tolist() == [False, False, True]


def test_the_windows_that_sacct_truncates_give_the_job_that_it_shows_whole(slurm, read):
    slurm.wait_for_accounting(job_id := slurm.sbatch("-t5", command="sleep 8"))

    def exported(options=""):
        return slurm.run("sh", "-c", f"{EXPORT_COMMAND} -j {job_id} {options}").stdout

    whole = read(exported()).jobs
    edges = [int(whole.start[0]) + seconds for seconds in (-60, 3, 6, 60)]
    windows = [exported(f"-T -S uts{a} -E uts{b}") for a, b in itertools.pairwise(edges)]
    reading = read(windows[2], windows[0], windows[1])
    assert reading.merged == 2
    assert_same(reading.jobs, whole.drop(columns="window_end"))


def test_a_week_of_missed_runs_is_caught_up_a_day_at_a_time(slurm, store, monkeypatch, tmp_path):
    job_ids = finished(slurm, 4)
    for job_id, days in zip(job_ids, (8, 6.5, 3, 1), strict=True):
        backdate(slurm, job_id, days)
    ingest_live(store, days=2, now=time.time() - 7 * DAY_S)
    assert stored(store, job_ids).index.tolist() == job_ids[:1]
    ingest_live(store, recent=True)  # the service's polls must not hide the gap
    put_before_sacct(monkeypatch, tmp_path, f'echo "$@" >>{tmp_path}/calls; exec $real "$@"')
    ingest_live(store)
    assert stored(store, job_ids).index.tolist() == job_ids
    assert (tmp_path / "calls").read_text().count("--state=") == 10


@pytest.mark.parametrize("error_days", [-3, 2])
def test_a_wrong_clock_loses_no_job(slurm, store, monkeypatch, error_days):
    monkeypatch.setattr("ingest.intake.FIRST_DAYS", 5)
    job_ids = finished(slurm)
    ingest_live(store, days=1)
    job_ids += finished(slurm)
    ingest_live(store, now=time.time() + error_days * DAY_S)
    job_ids += finished(slurm)
    ingest_live(store)
    assert stored(store, job_ids).state.tolist() == ["COMPLETED"] * 3


def test_jobs_that_end_while_slurmdbd_is_down_are_caught_up(slurm, store):
    finished(slurm)
    ingest_live(store, days=1)
    before = store.progress(), store.revision()
    pid = slurm.slurmdbd_pid
    os.kill(pid, signal.SIGTERM)
    try:
        wait_until(lambda: slurm.run("sacct", check=False).returncode)
        slurm.wait(job_id := slurm.sbatch("-t5"), "COMPLETED")
        with pytest.raises(WalltimeError, match="Check that slurmdbd answers"):
            ingest_live(store)
        assert (store.progress(), store.revision()) == before
    finally:
        slurm.sandbox("restart")
    slurm.wait_for_accounting(job_id)
    ingest_live(store)
    assert stored(store, [job_id]).state.tolist() == ["COMPLETED"]


@pytest.mark.parametrize(
    "fault",
    [
        '$real "$@" | head -c -1', '$real "$@" | head -c -45', "true",
        '$real "$@" | head -n 2; kill -9 $$',
        '$real "$@" | head -n 1; echo "sacct: error: slurmdbd: Getting response" >&2',
    ],
)  # fmt: skip
def test_nothing_of_a_truncated_reply_is_stored(slurm_with_a_job, store, tmp_path, fault):
    with pytest.MonkeyPatch.context() as patch:
        put_before_sacct(patch, tmp_path, f'[ $1 = --helpformat ] && exec $real "$@"\n{fault}')
        with pytest.raises(WalltimeError, match="nothing is lost"):
            ingest_live(store, days=0.1)
    assert (store.count(), store.progress().swept_to) == (0, None)
    assert ingest_live(store, days=0.1).added.new


@pytest.fixture
def slurm_with_a_job(slurm):
    if not slurm.run("sacct", "-aXn", "-Snow-1hour", "-Enow", "-sCD").stdout:
        finished(slurm)


def test_an_older_sacct_is_asked_only_for_the_fields_it_has(slurm, store, monkeypatch, tmp_path):
    job_ids = finished(slurm)
    script = """case "$*" in
        --helpformat) $real -e | sed -E 's/TimelimitRaw|ElapsedRaw|TRESUsage[A-Za-z]*//g' ;;
        *TimelimitRaw* | *ElapsedRaw* | *TRESUsage*) exit 1 ;;
        *) exec $real "$@" ;;
    esac"""
    put_before_sacct(monkeypatch, tmp_path, script)
    ingest_live(store, days=0.1)
    assert stored(store, job_ids).limit_s.tolist() == [300]


def test_an_export_stored_in_the_wrong_zone_stops_the_first_live_ingest(slurm, store, tmp_path):
    finished(slurm, 2)
    ingest_live(right := Store(f"sqlite:///{tmp_path}/right.sqlite"), days=0.1)
    jobs = right.jobs()
    store.add(jobs.assign(**{name: jobs[name] - 3600 for name in ("submit", "start", "end")}))
    with pytest.raises(WalltimeError, match="1 h apart"):
        ingest_live(store, days=0.1)
    assert store.count() == len(jobs)


def test_a_job_that_accounting_has_forgotten_does_not_run_for_ever(slurm, store, history):
    ghost = history[:1].assign(
        cluster="sandbox", job_id="999999", state="RUNNING", end=float("nan")
    )
    store.add(ghost)
    ingest_live(store, days=0.1)
    assert stored(store, ["999999"]).state.tolist() == ["VANISHED"] and store.open_jobs().empty


def test_a_users_jobs_are_asked_for_in_parts_where_queries_must_be_narrow(
    slurm, monkeypatch, tmp_path
):
    job_ids = finished(slurm, 2)
    backdate(slurm, job_ids[0], 20)
    # MaxQueryTimeRange does not bind root, so this says what sacct then says to others.
    script = r"""for word; do case $word in
        --starttime=uts*) since=${word#*uts} ;;
        --endtime=uts*) until=${word#*uts} ;;
    esac; done
    [ $((${until:-0} - ${since:-0})) -le 604800 ] && exec $real "$@"
    echo 'sacct: error: Too wide of a date range in query' >&2; exit 95"""
    put_before_sacct(monkeypatch, tmp_path, script)
    now = time.time()
    batches = Sacct().ended_of_user("sbxalice", now - 30 * DAY_S, now + 60, Tally())
    assert set(job_ids) <= {job_id for jobs in batches for job_id in jobs.job_id}
