"""Requests with GPUs or memory limits resolve to what real Slurm's accounting showed for them."""

import math

import pytest

from scheduler_ext.hook.submission import resolve
from scheduler_ext.memory_form import MemoryForm
from scheduler_ext.slurm.limits import Limits
from scheduler_ext.slurm.site import Partition, Site

PARTITION = Partition(
    "main", is_default=True, node_mem=16_000, default_mem_per_cpu=100, default_mem_per_gpu=500,
    max_mem_per_cpu=1000,
)  # fmt: skip
TWO_GPUS = {"tres_per_job": "gres/gpu:2"}


def submitted(fields, version="24.11.5", tres="cpu,mem,gres/gpu"):
    site = Site({"SLURM_VERSION": version, "AccountingStorageTRES": tres}, {"main": PARTITION})
    unset = {"ntasks_per_tres": "65534", "cpus_per_task": "65534"}
    return resolve({"user_name": "al"} | unset | fields, site, Limits())


def resolved(*arguments, **options):
    return submitted(*arguments, **options).request


@pytest.mark.parametrize(
    ("fields", "version", "cpus", "mem_mb"),
    [
        (TWO_GPUS, "24.11.5", 1, 100),
        (TWO_GPUS, "26.05.5", 1, 1000),
        (TWO_GPUS | {"mem_per_tres": "gres/gpu:300"}, "24.11.5", 1, 600),
        (TWO_GPUS | {"ntasks_per_tres": "2", "cpus_per_task": "2"}, "24.11.5", 8, 800),
        ({"min_mem_per_node": "3000"}, "22.05.8", 1, 3000),
        ({"min_mem_per_node": "3000"}, "24.11.5", 3, 3000),
        ({"min_mem_per_node": "0"}, "24.11.5", 16, 16_000),
        ({"min_mem_per_cpu": "2500", "min_cpus": "2"}, "22.05.8", 6, 5000),
    ],
)
def test_cpus_and_memory_are_totals_after_slurms_adjustments(fields, version, cpus, mem_mb):
    request = resolved(fields, version)
    assert (request.cpus, request.mem_mb) == (cpus, mem_mb)


@pytest.mark.parametrize(
    ("fields", "form"),
    [
        ({"min_mem_per_node": "3000"}, ("mem", 3000, 1)),
        ({"min_mem_per_cpu": "500", "num_tasks": "8"}, ("mem-per-cpu", 500, 8)),
        ({"min_mem_per_cpu": "500", "num_tasks": "8", "max_nodes": "2"}, ("mem-per-cpu", 500, 2)),
        (TWO_GPUS | {"mem_per_tres": "gres/gpu:300"}, ("mem-per-gpu", 300, 2)),
    ],
)
def test_the_form_of_a_memory_request_is_kept(fields, form):
    assert submitted(fields).memory == MemoryForm(*form)


def test_gpus_count_only_where_accounting_records_them():
    fields = {"tres_per_node": "gres:gpu:a:2", "min_nodes": "3"}
    assert resolved(fields).gpus == 6
    assert math.isnan(resolved(fields, tres="cpu,mem").gpus)
