"""Which jobs count as runs of one script."""

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ingest import Request, job_table
from ingest.history.keys import encode_jobs, encode_request
from ingest.job_names import Naming, identify
from ingest.workflow_steps import Engine, Step, rule_comments, rule_word, step_of

RUN = "3f2a9c1e-7b4d-4e8a-9c55-0d1e2f3a4b5c"
OTHER_RUN = "aaaaaaaa-7b4d-4e8a-9c55-0d1e2f3a4b5c"


def script(name, comment="", work_dir="/data/project"):
    return identify(name, comment, work_dir, "ann").script


@pytest.mark.parametrize(
    ("name", "comment", "engine", "step", "sample"),
    [
        (RUN, "rule_bwa_mem_wildcards_liver_2", Engine.SNAKEMAKE, "bwa_mem", "liver_2"),
        (RUN, "rule_multiqc", Engine.SNAKEMAKE, "multiqc", ""),
        (f"study_{RUN}", "rule_multiqc walltime=auto", Engine.SNAKEMAKE, "multiqc", ""),
        ("snakejob.pass2.17.sh", "", Engine.SNAKEMAKE, "pass2", ""),
        ("nf-RNASEQ_STAR_ALIGN_(liver_(2))", "", Engine.NEXTFLOW, "RNASEQ_STAR_ALIGN", "liver_(2)"),
        ("nf-MULTIQC", "", Engine.NEXTFLOW, "MULTIQC", ""),
        ("nf-ALIGN_(a_tag_that_was_cut", "", Engine.NEXTFLOW, "ALIGN", "a_tag_that_was_cut"),
        ("cromwell_deadbeef_Mutect2", "", Engine.CROMWELL, "Mutect2", ""),
    ],
)
def test_each_engines_step_is_recognised(name, comment, engine, step, sample):
    assert step_of(name, comment) == Step(engine, step, sample)


@pytest.mark.parametrize(
    ("name", "comment"), [("fit", "rule_of_thumb"), ("nf-core-rnaseq", ""), (RUN, ""), ("", "")]
)
def test_other_jobs_are_no_steps(name, comment):
    assert step_of(name, comment) is None


def test_a_step_is_one_script_whatever_its_run_sample_and_folder():
    assert script(RUN, "rule_a_wildcards_liver") == script(OTHER_RUN, "rule_a_wildcards_gut", "/b")
    assert script("nf-A_(liver)", work_dir="/w/1f/e3") == script("nf-A_(gut)", work_dir="/w/2c/aa")
    assert script("cromwell_deadbeef_Call") == script("cromwell_0123abcd_Call")


def test_steps_whose_names_differ_only_in_a_number_are_different_scripts():
    assert script(RUN, "rule_pass1") != script(RUN, "rule_pass2")
    assert script("nf-PASS1_(a)") != script("nf-PASS2_(a)")
    assert script("cromwell_deadbeef_Pass1") != script("cromwell_deadbeef_Pass2")


@pytest.mark.parametrize("name", ["wrap", "sbatch", "bash", "python3.14", "submitit", RUN])
def test_a_default_name_goes_by_its_folder_unless_that_says_nothing_either(name):
    assert script(name, work_dir="/data/p1/") == script(name, work_dir="/data/p1")
    assert script(name, work_dir="/data/p1") != script(name, work_dir="/data/p2")
    assert identify(name, "", "/data/p1", "ann").naming is Naming.BY_FOLDER
    for folder in ("", "/", "/tmp", "/home/ann", "/scratch/ann/"):
        assert identify(name, "", folder, "ann").naming is Naming.UNKNOWN


@settings(derandomize=True, deadline=None)
@given(st.from_regex(r"[a-z]\w{0,9}", fullmatch=True), st.text(max_size=12))
def test_the_submit_line_gives_the_step_that_the_comment_gives(rule, wildcards):
    comment = f"rule_{rule}_wildcards_{wildcards}"
    line = f"sbatch --job-name {RUN} --comment {comment} -t 5 --wrap=a --comment rule_other"
    (recovered,) = rule_comments(pa.array([line])).to_pylist()
    assert recovered == rule_word(comment)
    assert step_of(RUN, recovered) == step_of(RUN, comment) != None  # noqa: E711


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "name": st.sampled_from(["", "fit_1", "7", "wrap", RUN, "nf-A_(x)", f"p_{RUN}"]),
                "comment": st.sampled_from(["", "rule_a", "rule_b_wildcards_x", "walltime=size:2"]),
                "work_dir": st.sampled_from(["", "/home/ann", "/data/p1"]),
                "user": st.sampled_from(["ann", "bo"]),
            }
        ),
        min_size=1,
    )
)
def test_a_table_is_encoded_as_its_requests_are_one_by_one(rows):
    jobs = job_table(pd.DataFrame(rows).replace("", None).assign(submit=0))
    assert_array_equal(encode_jobs(jobs), [encode_request(Request(**row))[0] for row in rows])
