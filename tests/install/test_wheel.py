"""What a wheel holds, and what the docs say of its dependencies."""

import re
import shutil
import tomllib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

CHECKOUT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]


@pytest.fixture
def tree(tmp_path):
    for package in PACKAGES:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / package, tmp_path / package, ignore=ignored)
    for name in ("pyproject.toml", "hatch_build.py", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, tmp_path)
    return tmp_path


def wheel_of(tree):
    (path,) = WheelBuilder(str(tree)).build(versions=["standard"])
    with zipfile.ZipFile(path) as wheel:
        names = [name for name in wheel.namelist() if ".dist-info/" not in name]
        assert len(names) == len(set(names))
        return {name: wheel.read(name) for name in names}


def test_a_wheel_holds_every_file_of_the_packages(tree):
    files = {path for package in PACKAGES for path in (tree / package).rglob("*") if path.is_file()}
    assert {tree / name for name in wheel_of(tree)} == files


def test_a_release_that_changes_one_kernel_outdates_the_compiled_copies_of_its_callers(tree):
    before = wheel_of(tree)
    with (tree / "abrsf/attention.py").open("a") as callee:
        callee.write("CHANGED = True\n")
    after = wheel_of(tree)
    assert after["forecast/kernel.py"] != before["forecast/kernel.py"]
    assert after["forecast/kernel.py"].startswith((tree / "forecast/kernel.py").read_bytes())


def test_the_docs_name_every_dependency_and_every_copyleft_one_beneath_them():
    page = (CHECKOUT / "docs/install.md").read_text().lower().partition("## licences")[2]
    direct = [Requirement(line).name for line in PROJECT["project"]["dependencies"]]
    assert [name for name in direct if name not in page] == []

    waiting, seen = direct.copy(), set()
    while waiting:
        if (name := waiting.pop().lower()) in seen:
            continue
        seen.add(name)
        about = distribution(name)
        needs = map(Requirement, about.requires or ())
        waiting += [r.name for r in needs if not r.marker or r.marker.evaluate({"extra": ""})]
        licence = about.metadata.get("License-Expression") or about.metadata.get("License") or ""
        if re.search("[GM]PL", licence[:60]):
            assert re.search(rf"\| [^|]*[gm]pl[^|]*\|[^|]*{name}", page), name
