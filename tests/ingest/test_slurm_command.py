"""The runner of Slurm's commands, with the shell standing in for them."""

import pytest

from ingest.slurm_command import NoAnswerError, NotInstalledError, run_slurm

SHOW_SETTINGS = "sh", "-c", 'echo "$SQUEUE_USERS,$SLURM_CLUSTERS,$SLURM_TIME_FORMAT,$SLURM_CONF"'


@pytest.fixture
def personal_settings(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SQUEUE_USERS", "ada")
    monkeypatch.setenv("SLURM_CLUSTERS", "other")
    monkeypatch.setenv("SLURM_TIME_FORMAT", "relative")
    monkeypatch.setenv("SLURM_CONF", "site.conf")


def test_personal_settings_do_not_reshape_the_output(personal_settings):
    assert run_slurm(*SHOW_SETTINGS).stdout == ",,%s,site.conf\n"


def test_a_command_can_be_run_as_the_user_would_run_it(personal_settings):
    done = run_slurm(*SHOW_SETTINGS, personal_settings=True)
    assert done.stdout == "ada,other,relative,site.conf\n"


def test_any_bytes_pass_through_unchanged():
    done = run_slurm("cat", stdin="a\rb\udcff🚀")
    assert done.stdout == "a\rb\udcff🚀"
    assert done.stdout_bytes == b"a\rb\xff" + "🚀".encode()


def test_a_failure_is_left_to_the_caller():
    done = run_slurm("sh", "-c", "echo part; echo refused >&2; exit 3")
    assert (done.returncode, done.stdout, done.stderr) == (3, "part\n", "refused\n")


def test_a_command_that_hangs_is_given_up():
    with pytest.raises(NoAnswerError, match=r"sleep gave no answer in 0\.05 s"):
        run_slurm("sleep", "30", timeout_s=0.05)


def test_a_missing_command_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NotInstalledError, match="squeue is not on PATH"):
        run_slurm("squeue")
