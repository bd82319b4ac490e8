import re

from ingest.spellings import limit_s


def test_the_demo_tells_its_story_and_ends_at_the_report(demo):
    commands = re.findall(r"^\$ walltime (\w+)", demo.printed, re.MULTILINE)
    assert " ".join(commands) == "ingest train workflow nightly suggest jobs digest models report"
    assert re.findall(r"(?m)^(\w+) +Name ", demo.printed) == ["Waiting", "Running", "Ended"]
    assert re.search(r"(?m)^Waiting .*\n.*\d\d:\d\d, in ", demo.printed)
    asked, advised = map(limit_s, re.findall(r"#SBATCH --time=(\S+)", demo.printed)[:2])
    assert advised < asked / 2
    assert re.search(r"As written, it will probably wait \d", demo.printed)
    assert "set-resources:\n  fastqc:" in demo.printed
    assert "\nSubject: Your jobs on synthetic" in demo.printed
    assert "Promoted model 2" in demo.printed
    page = demo.folder / "report.html"
    assert demo.printed.endswith(f"Open {page.as_uri()}\n")
    assert "Synthetic data" in page.read_text()
    assert not demo.users_state.exists()


def test_the_demo_keeps_out_of_a_real_state_folder(site, walltime):
    assert "holds other files" in walltime("demo", "--state", site.folder).err
    assert site.serving == 1
