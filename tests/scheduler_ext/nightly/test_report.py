"""The report's figures, and its page in a real browser."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import ingest
import policies
from forecast import Settings, train
from ingest.job_names import name_stem
from ingest.workflow_steps import step_of
from scheduler_ext.nightly.versions import list_versions
from scheduler_ext.report.findings import Examination
from scheduler_ext.report.gains import find_gains
from scheduler_ext.report.page import render_page
from scheduler_ext.report.waste import measure_waste
from tests.slurm.cluster import require

HOSTILE = (
    "<script>document.title='x'</script>",
    '"><img src=x onerror=alert()>',
    "</table></svg><!--",
    "{{ 7 * 7 }} $\\frac{$ &amp;",
    "\u202eesrever\x1b[31m",
    "W" * 3000,
)
SECTIONS = [
    "Requested against used",
    "Can the forecasts be trusted?",
    "What the policy would do to waits",
    "Who has most to gain",
    "Survival curves",
    "Model history",
]


@pytest.fixture(scope="module")
def hostile_jobs(exports):
    def spoiled(names):
        which = pd.factorize(names)[0]
        return [f"{HOSTILE[n % len(HOSTILE)]}secret{'z' * n}" for n in which]

    jobs = exports.jobs
    names = {"name": spoiled(jobs.work_dir), "user": spoiled(jobs.user)}
    names |= {"account": spoiled(jobs.account), "cluster": HOSTILE[1] + "secret"}
    return ingest.job_table(jobs.assign(**names))


@pytest.fixture(scope="module")
def findings(yesterday, hostile_jobs, tmp_path_factory):
    state = yesterday.copy(tmp_path_factory.mktemp("tuned")).state
    tuning = policies.tune(hostile_jobs, state.folder / "tuning", settings=state.settings, trials=3)
    (state.folder / "tuning.json").write_text(tuning.model_dump_json())
    return Examination(hostile_jobs, state).finish(versions=list_versions(state.models()))


@pytest.fixture(scope="module")
def page_file(findings, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(render_page(findings), "utf-8")
    return path


@pytest.fixture(scope="module")
def browser():
    require(shutil.which("chromium"), "chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_is_whole_offline_and_fits_the_window(browser, page_file, findings, width):
    # With its own guard off, so that the guard cannot hide a name that was not escaped.
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, bypass_csp=True)
    heard = []
    page.on("request", lambda request: heard.append(request.url))
    page.on("console", lambda message: heard.append(message.text))
    page.goto(page_file.as_uri())

    assert heard == [page_file.as_uri()]
    assert page.locator("h1").inner_text() == findings.verdict
    assert page.locator("h2").all_inner_texts() == SECTIONS
    assert page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == width
    for part in page.locator("svg, .paste code").all():
        box = part.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= width
    assert page.locator("#tuning svg").count() == 1
    assert page.locator("#curves svg").count() >= 3
    shown = page.locator("main").inner_text()
    assert all(name in shown for name in HOSTILE[:4])
    assert "\u202e" not in shown
    assert "W" * 50 not in shown
    assert not re.search(r"\b(nan|inf)\b", shown)


def test_a_click_selects_the_whole_line_to_paste(browser, page_file):
    page = browser.new_page()
    page.goto(page_file.as_uri())
    page.locator(".paste code").first.click()
    selected = page.evaluate("getSelection().toString()")
    assert re.fullmatch(r"#SBATCH --time=(\d+-)?\d\d:\d\d:00", selected.strip())


def test_charts_follow_the_dark_scheme(browser, page_file):
    page = browser.new_page(color_scheme="dark")
    page.goto(page_file.as_uri())
    label = page.locator("svg text").first.evaluate("text => getComputedStyle(text).fill")
    assert label == page.locator("footer").evaluate("text => getComputedStyle(text).color")


def test_an_anonymous_page_has_the_same_figures_and_no_name(findings, page_file):
    named, anonymous = page_file.read_text(), render_page(findings, anonymous=True)
    assert "secret" in named
    assert "secret" not in anonymous
    assert "WWW" not in anonymous

    def without_names(page):
        return re.sub(r"<bdi>.*?</bdi>", "", page.partition("<footer>")[0])

    assert without_names(anonymous) == without_names(named)
    assert all(
        re.fullmatch(r"(user|account|job|cluster) \d+|[\d–]+", name)
        for name in re.findall(r"<bdi>(.*?)</bdi>", anonymous)
    )


def test_waste_by_hand():
    columns = ["state", "nodes", "limit_s", "elapsed_s", "end"]
    rows = [
        ("COMPLETED", 2, 7200, 1800, 1),
        ("TIMEOUT", 4, 3600, 3620, 1),
        ("RUNNING", 8, 3600, 60, np.nan),
        ("COMPLETED", 8, np.inf, 60, 1),
        ("CANCELLED", 8, 3600, np.nan, 1),
    ]
    jobs = ingest.job_table(pd.DataFrame(rows, columns=columns))
    waste = measure_waste(jobs)
    assert (waste.jobs, waste.unit, waste.used_share) == (2, "node-hours", 0.5)
    assert (waste.requested_h, waste.used_h, waste.timeout_h) == pytest.approx((8, 5, 4))
    assert measure_waste(jobs.assign(cpus=jobs.nodes, nodes=np.nan)).unit == "CPU-hours"


def test_a_shorter_line_fits_its_owners_recent_runs(findings, hostile_jobs):
    shorter = [kind for kind in findings.kinds if kind.advised_s < kind.limit_s]
    assert len(shorter) >= 10
    ended = hostile_jobs[hostile_jobs.end.notna()]
    steps = [step_of(*texts) for texts in ended[["name", "comment"]].fillna("").to_numpy()]
    step_names = np.array([step and step.name for step in steps])
    for kind in shorter:
        alike = (ended.name.map(name_stem) == name_stem(kind.name)) | (step_names == kind.name)
        runs = ended[alike & (ended.user == kind.owner) & (ended.limit_s == kind.limit_s)].tail(100)
        assert (runs.elapsed_s > kind.advised_s).mean() <= 0.1


@pytest.mark.parametrize(("given_longer", "advised_h"), [(1, []), (3, [1.5])])
def test_a_longer_line_is_one_that_several_users_have_been_given(given_longer, advised_h):
    start = 7200.0 * np.arange(24)
    jobs = pd.DataFrame({"job_id": np.arange(24), "submit": start, "start": start, "nodes": 1})
    jobs = jobs.assign(user="short", limit_s=3600, elapsed_s=3000, state="COMPLETED")
    jobs.loc[23, ["elapsed_s", "state"]] = 3600, "TIMEOUT"
    jobs.loc[:3, "user"], jobs.loc[: given_longer - 1, "limit_s"] = list("abcd"), 5400
    jobs, settings = ingest.job_table(jobs.assign(end=jobs.start + jobs.elapsed_s)), Settings()
    kinds = find_gains(jobs, train(jobs, settings), settings)
    assert [kind.advised_s / 3600 for kind in kinds] == advised_h


def test_the_verdict_admits_a_policy_that_does_not_help(findings):
    def verdict(**outcome):
        return replace(findings, comparison=replace(findings.comparison, **outcome)).verdict

    assert "would have cut mean slowdown" in verdict(helps=True, gain=2.0)
    assert "at a price" in verdict(helps=False, gain=2.0)
    assert "would not have helped" in verdict(helps=False, gain=0.9)


ODD_HISTORIES = {
    "one job": (lambda jobs: jobs[:1], "does not yet support shorter limits"),
    "all running": (lambda jobs: jobs[:50].assign(state="RUNNING", end=np.nan), "nothing to judge"),
    "all timed out": (
        lambda jobs: jobs[:200].assign(
            state="TIMEOUT", elapsed_s=jobs.limit_s, end=jobs.start + jobs.limit_s
        ),
        "Jobs used 100%",
    ),
    "no limits": (lambda jobs: jobs[:200].assign(limit_s=np.inf), "nothing to judge"),
    "no names or sizes": (
        lambda jobs: jobs[:400].assign(user="", account="", name="", cpus=np.nan, nodes=np.nan),
        "Jobs used",
    ),
}


@pytest.mark.parametrize("odd", ODD_HISTORIES)
def test_an_export_gets_a_sensible_page_and_nothing_else_is_written(
    exports, walltime, tmp_path, odd
):
    change, words = ODD_HISTORIES[odd]
    ingest.write_sacct(change(exports.jobs), tmp_path / "export")
    done = walltime("report", "export", "--json")
    assert done.err == ""
    assert words in json.loads(done.out)["verdict"]
    assert {path.name for path in tmp_path.iterdir()} == {"export", "walltime-report.html"}
    assert not re.search(r"\b(nan|inf)\b", (tmp_path / "walltime-report.html").read_text())


def test_mistakes_are_named_before_the_work(exports, walltime):
    assert "run `walltime ingest`, or name a file" in walltime("report").err
    assert "cannot write" in walltime("report", exports.earlier, "--output", "no/such.html").err
    assert walltime("report", exports.earlier, "--output", exports.earlier).status == 2


def test_findings_are_the_same_on_one_thread_and_side_by_side(site):
    def findings_on(threads):
        site.state.config_file.write_text(f"[model]\ntrees = 8\nthreads = {threads}\n")
        told = []
        examination = Examination(
            site.exports.jobs, site.state, progress=lambda done, total: told.append(done / total)
        )
        found = examination.finish()
        assert max(told) == 1
        return found

    one = findings_on(1)
    other = findings_on(2)
    assert one.comparison.runs == other.comparison.runs
    pd.testing.assert_frame_equal(
        one.evaluation.forecasts, other.evaluation.forecasts, check_exact=True
    )
