"""The report's figures, and its page in a real browser."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import ingest
import policies
from scheduler_ext.nightly.versions import list_versions
from scheduler_ext.report.answers import helping
from scheduler_ext.report.findings import Examination
from scheduler_ext.report.page import render_page
from tests.scheduler_ext.live_record.synthetic_site import DAY, NOW, SyntheticSite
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
    "Is it helping?",
    "What is wasted?",
    "What should I do next?",
    "Asked for against used",
    "The most wasteful jobs, and their fixes",
    "Where the waste is",
    "Time limits",
    "Can the forecasts be trusted?",
    "What the policy would do to waits",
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
    names |= {"partition": HOSTILE[2] + "secret", "qos": HOSTILE[0] + "secret"}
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
    assert page.locator("#helping p").inner_text() == helping(findings)
    answers = page.locator(".answers").bounding_box()
    assert answers["y"] + answers["height"] <= 640
    assert page.locator("h2").all_inner_texts() == SECTIONS
    assert page.locator("script, img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == width
    for part in page.locator("svg, .paste, #waste td, #groups td").all():
        box = part.bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= width
    assert page.locator("#tuning svg").count() == 1
    assert page.locator("#curves svg").count() >= 3
    shown = page.locator("main").inner_text()
    assert all(name in shown for name in HOSTILE[:4])
    assert "\u202e" not in shown
    assert "W" * 50 not in shown
    assert not re.search(r"\b(nan|inf)\b", shown)


def test_a_click_selects_all_the_lines_to_paste(browser, page_file):
    page = browser.new_page()
    page.goto(page_file.as_uri())
    page.locator(".paste").first.click()
    selected = page.evaluate("getSelection().toString()")
    assert selected.strip() == page.locator(".paste").first.inner_text()
    assert selected.startswith("#SBATCH --")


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
        return re.sub(r"(?s)<bdi>.*?</bdi>|<pre.*?</pre>", "", page.partition("<footer>")[0])

    assert without_names(anonymous) == without_names(named)
    assert all(
        re.fullmatch(r"(user|account|partition|QOS|job|cluster) \d+|[\d–]+", name)
        for name in re.findall(r"<bdi>(.*?)</bdi>", anonymous)
    )


def test_a_shorter_line_fits_its_owners_recent_runs(findings):
    fixes = findings.waste.fixes
    shorter = [fix for fix in fixes if fix.limit_s and fix.limit_s < fix.request.limit_s]
    assert len(shorter) >= 6
    assert all(fix.kind.jobs.elapsed_s.tail(50).max() < fix.limit_s for fix in shorter)


def test_an_anonymous_page_does_not_name_a_workflows_step(exports, site):
    steps = exports.jobs[exports.jobs.name.str.startswith("nf-")].reset_index(drop=True)
    found = Examination(steps, site.state).finish()
    assert "withName: &#39;RNASEQ" in render_page(found)
    assert "withName: &#39;job1&#39;" in render_page(found, anonymous=True)
    assert "RNASEQ" not in render_page(found, anonymous=True)


def test_the_live_record_comes_first_and_tells_what_auto_really_did(browser, site, walltime):
    service = SyntheticSite(site.state)
    for days_ago, stage in ((9, "shadow"), (1, "advise")):
        service.record_log.add_stage(NOW - days_ago * DAY, stage, {"secret": "shadow"})
    for job_id in range(6):
        service.submit(job_id, NOW - 900 + job_id, "limit_set", set_s=600, ended=None)
    service.close()
    night = site.night(with_report=True)

    page = browser.new_page(viewport={"width": 360, "height": 640})
    page.goto(Path(night.report).as_uri())
    assert page.locator("h2").all_inner_texts()[3] == "The live record"
    assert re.match(
        r"Stage advise\. .*auto set 6 limits", page.locator("#helping p").first.inner_text()
    )
    assert "systemctl start walltime" in page.locator("#next li").first.inner_text()
    assert "This is no experiment" in page.locator("#live").inner_text()
    assert "advise" in page.locator("#live svg").first.text_content()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    answers = page.locator(".answers").bounding_box()
    assert answers["y"] + answers["height"] <= 640

    shared = site.folder / "shared.html"
    walltime("report", "--anonymous", "--newest", 200, "-o", shared, "--state", site.folder)
    assert "auto set 6 limits" in shared.read_text()
    assert "secret" not in shared.read_text()
    assert str(site.folder) not in shared.read_text()


def test_the_verdict_admits_a_policy_that_does_not_help(findings):
    def verdict(**outcome):
        return helping(replace(findings, comparison=replace(findings.comparison, **outcome)))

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
