"""Runs what the docs show. Blocks marked `console` need Slurm or root, and have their own tests."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command

from scheduler_ext.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page, language):
    lines = "".join(blocks(page, language)).replace("\\\n", " ")
    found = re.findall(r"^ *(?:[$#] )?walltime (.*)", lines, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in found]


def pages(wanted):
    return pytest.mark.parametrize("page", [*filter(wanted, PAGES)], ids=lambda page: page.name)


@pages(lambda page: commands(page, "sh"))
def test_commands_work_on_the_demos_state(page, walltime, demo, tmp_path):
    shutil.copytree(demo.folder, tmp_path / "state")
    shutil.copytree(demo.folder, tmp_path, dirs_exist_ok=True)
    for words in commands(page, "sh"):
        outcome = walltime(*words)
        assert outcome.status == 0, (words, outcome.err)


@pages(lambda page: commands(page, "console"))
def test_commands_that_need_slurm_exist_with_their_options(page):
    known = get_command(app).commands
    for name, *words in commands(page, "console"):
        if name in known and name != "suggest":  # which also takes sbatch's options
            options = {option for param in known[name].params for option in param.opts}
            assert {word.split("=")[0] for word in words if word.startswith("--")} <= options
        else:
            assert name == "suggest" or name.startswith("--")


@pages(lambda page: blocks(page, "python"))
def test_python_examples_run_in_order(page, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(demo.folder, tmp_path / "demo"))
    exec("\n".join(blocks(page, "python")), {})


@pages(bool)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
