"""A value that nothing can use is refused with its option's or key's name."""

from typing import get_type_hints

import pytest
from typer.main import get_command

from forecast import Settings
from ingest import WalltimeError
from policies import Cluster, Policy
from scheduler_ext.cli import app
from scheduler_ext.config import Config

NUMERIC_OPTIONS = [
    (name, option.opts[0])
    for name, command in get_command(app).commands.items()
    for option in command.params
    if get_type_hints(command.callback).get(option.name) in (int, float, int | None, float | None)
]


def test_the_numeric_options_are_found():
    assert {("replay", "--newest"), ("ingest", "--days")} <= set(NUMERIC_OPTIONS)


@pytest.mark.parametrize(("command", "option"), NUMERIC_OPTIONS)
@pytest.mark.parametrize("value", ["9" * 23, "-1", "nan", "inf"])
def test_an_extreme_option_is_a_usage_error(walltime, command, option, value):
    outcome = walltime(command, f"{option}={value}")
    assert outcome.status == 2
    assert f"Invalid value for '{option}'" in outcome.err


@pytest.mark.parametrize(
    ("kind", "text", "error"),
    [
        (Config, r'policy_file = "a\u0000"', "policy_file: must not hold a NUL"),
        (Config, r'cluster = "a\u0000"', "cluster: must not hold a NUL"),
        (Config, r'store_url = "mariadb://a:s3cret\u0000@b/c"', "store_url: must not hold a NUL"),
        (Config, r'service.socket = "\u0000"', "service.socket: must not hold a NUL"),
        (Config, r'service.metrics_file = "\u0000"', "service.metrics_file: must not hold a NUL"),
        (Config, r'advice.quiet_users = ["\u0000"]', "advice.quiet_users: must not hold a NUL"),
        (Config, r'stages."a\u0000" = "soft"', "stages: must not hold a NUL"),
        (Policy, r'exclude.users = ["\u0000"]', "exclude.users: must not hold a NUL"),
        (Config, f"model.window_jobs = {'9' * 23}", "model.window_jobs: .*(at most|less than)"),
        (Config, f"model.seed = {'9' * 5000}", "a number with too many digits"),
        (Config, "service.updates_per_second = 1e308", "updates_per_second: .*(at most|less than)"),
        (Policy, "partitions.a.ageing_h = 1e-320", "partitions.a.ageing_h: must be at least"),
        (Cluster, "size = 1\npriority.shares.lab = 1e308", "priority.shares: must be at most"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unusable_setting_is_refused_with_its_key(tmp_path, kind, text, error):
    path = tmp_path / "settings.toml"
    path.write_text(text)
    with pytest.raises(WalltimeError, match=error) as refusal:
        kind.load(path)
    assert "s3cret" not in str(refusal.value)


def test_no_more_threads_are_used_than_there_are_cores():
    assert Settings(threads=10**18).workers == Settings().workers


def test_running_out_of_memory_is_one_line(walltime, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr("ingest.read_jobs", exhausted)
    outcome = walltime("evaluate", "jobs.psv")
    assert outcome.status == 1
    assert outcome.err.startswith("walltime: out of memory")
