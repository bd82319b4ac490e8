import json
import re
from pathlib import Path

import pytest

from ingest import WalltimeError
from scheduler_ext.config import Config, Stage


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "walltime.toml").write_text(text)
        return Config.read(tmp_path / "walltime.toml")

    return read


def test_without_a_file_nothing_may_be_changed(tmp_path):
    config = Config.read(tmp_path / "none.toml")
    assert config.stage_of("any") is Stage.SHADOW
    assert not config.uses(Stage.ADVISE)


def test_a_job_in_several_partitions_gets_the_most_cautious_stage(read):
    config = read('stage = "advise"\n[stages]\ngpu = "Soft"\nlong = "order"')
    stages = [config.stage_of(name) for name in ("gpu", "gpu,long", "long,other")]
    assert stages == [Stage.SOFT, Stage.ORDER, Stage.ADVISE]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('stag = "soft"', "did you mean 'stage'"),
        ("[service]\npoll_secs = 5", "did you mean 'poll_seconds'"),
        ('[service]\nstage = "soft"', "'stage' belongs at the top"),
        ("risk = 0.1", r"'risk' belongs under \[model\]"),
        ("[model]\nrisk = 5", "model.risk: .*0.5"),
        ('stage = "on"', "'shadow', 'advise', 'order' or 'soft'"),
        ("version = 2", "version"),
        ("stage = soft", "not TOML"),
    ],
)
def test_a_mistake_is_named_with_its_fix(read, text, message):
    with pytest.raises(WalltimeError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        'store_url = ["postgresql://me:hunter2@db/jobs"]',
        'store_url = {password = "hunter2"}',
        "store_url = postgresql://me:hunter2@db/jobs",
        'stage = "postgresql://me:hunter2@db/jobs"',
        'store = "postgresql://me:hunter2@db/jobs"',
        '[stages]\nstore_url = "postgresql://me:hunter2@db/jobs"',
        'store_url = "postgresql://me:hunter2@db/jobs"\nstage = 1',
    ],
)
def test_no_error_shows_a_password(read, text):
    with pytest.raises(WalltimeError) as caught:
        read(text)
    assert "hunter2" not in str(caught.value)
    assert "hunter2" not in repr(read('store_url = "postgresql://me:hunter2@db/jobs"'))


def test_the_docs_give_every_key_with_its_default(read):
    docs = Path(__file__).parents[2] / "docs"
    digest = (docs / "digest.md").read_text().partition("## Your own template")[0]
    page = (docs / "configuration.md").read_text() + digest
    defaults = Config().model_dump(mode="json")
    for table in ("model", "advice", "service", "digest"):
        defaults |= defaults.pop(table)
    rows = re.findall(r"(?m)^\| `(\w+)` \| (?:`(.*?)` )?\|", page)
    shown = {key: json.loads(default or "null") for key, default in rows}
    assert shown == defaults | {"stages": None, "addresses": None}
    assert read(re.search(r"(?s)```toml\n(.*?)```", page)[1]).stage_of("debug") is Stage.SOFT
